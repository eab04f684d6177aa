"""A program as a model's knowledge: what it needs from networks and examples, and its structure for each example."""

import copy
import itertools
import logging
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nsai.errors import UserError, require, suggestion
from nsai.io.text import read_text
from nsai.logic.builtins import BUILTINS
from nsai.logic.compilation import MAX_NODES
from nsai.logic.grounding import MAX_ATOMS
from nsai.logic.learning.examples import Example
from nsai.logic.learning.learnable import Learnables, ParameterKey
from nsai.logic.learning.structure import Structure
from nsai.logic.program import Program, Question
from nsai.logic.queries import ground_questions
from nsai.logic.terms import Predicate, Struct, Term, split_list, standard_order, written

log = logging.getLogger(__name__)

INPUT_NAMES = ("input", 1)
"""Unless the program defines this predicate, it holds for the name of each of an example's inputs."""

_MOST_RULES_KEPT = 3_000_000  # about a gigabyte
_NOTICES = {
    "factored": "so its constraints are compiled apart, and their probabilities multiplied as if independent",
    "sampled": "so its probabilities and their gradients are estimated by sampling",
}


@dataclass(frozen=True)
class Budgets:
    """How much work one structure may take. They are counts, so a result never depends on the machine's load.

    Args:
        max_atoms: The budget of grounding. Past it, the example is refused.
        max_nodes: The budget of compilation. Past it, the query is factored or sampled.
        samples: How many worlds to sample for each example then.
    """

    max_atoms: int = MAX_ATOMS
    max_nodes: int = MAX_NODES
    samples: int = 10_000

    def __post_init__(self) -> None:
        require(
            min(self.max_atoms, self.max_nodes + 1, self.samples) > 0 and self.max_nodes <= 10**9,
            f"max_atoms and samples must be at least 1, and max_nodes from 0 to 10^9, in {self}.",
        )


class Knowledge:
    """A program, with a cache of its structures. It never changes, so the copies of a model share it.

    Args:
        text: The program.
        file: Its name in error messages.
        budgets: The limits of grounding and compiling.

    Attributes:
        query: What is asked of an example that has no query of its own, if the program has just one query.
        networks: For each network, its values, or ``None`` if it gives the probability of a single fact.
        learnables: The learnable statements.
        open_predicates: Those that the program calls and does not define, so that only examples can give them facts.
        predicates: All that it calls or defines.
        derived: Those that it gives a rule or a probability.
    """

    def __init__(self, text: str, file: str = "program", budgets: Budgets | None = None) -> None:
        self.text, self.file, self.budgets = text, file, budgets or Budgets()
        self._program = program = Program(text, file)
        queries = [question for question in program.questions if question.head.name == "query"]
        self.query = queries[0].head.args[0] if len(queries) == 1 and queries[0].condition is None else None
        self.networks = _networks_of(program)
        self.learnables = Learnables(program)
        clauses = itertools.chain.from_iterable(program.clauses.values())
        called = {literal.goal.predicate for clause in clauses for literal in clause.body}
        self.open_predicates = called - program.clauses.keys() - BUILTINS.keys()
        self.predicates = self.open_predicates | program.clauses.keys()
        self.derived = {
            predicate
            for predicate, clauses in program.clauses.items()
            if any(clause.body or clause.annotation for clause in clauses)
        }
        self._structures: dict[Hashable, Structure] = {}
        self._size = 0
        self._noticed: set[str] = set()

    @classmethod
    def read(cls, path: Path, budgets: Budgets | None = None) -> Self:
        """Read a program from a file."""
        require(Path(path).is_file(), f"The program {path} does not exist.")
        return cls(read_text(Path(path)), str(path), budgets)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_structures": {}, "_size": 0}

    def pruned(self, is_kept: Mapping[ParameterKey, Sequence[bool]]) -> Self:
        """Return the knowledge without some learnable heads. See `Learnables.pruned`."""
        knowledge = copy.copy(self)  # its cache starts empty
        knowledge._program = self.learnables.pruned(self._program, is_kept)  # noqa: SLF001
        return knowledge

    def require_takes(self, fact: Struct) -> None:
        """Refuse a fact of a predicate that the program never mentions, which would be ignored."""
        if fact.predicate not in self.predicates:
            known = [f"{name}/{arity}" for name, arity in sorted(self.predicates)]
            name = f"{fact.name}/{len(fact.args)}"
            raise UserError(f"the program does not use {name}, so `{fact}` says nothing.{suggestion(name, known)}")

    def structure(self, example: Example, supplied: Collection[Predicate]) -> Structure:
        """Ground and compile the program for an example, unless that was done for one with its query and facts.

        Args:
            example: The example.
            supplied: The predicates that some examples have facts of. Any other that has no clauses is a mistake.
        """
        names = frozenset(example.inputs) if INPUT_NAMES in self.open_predicates else None
        key = example.query, example.facts, frozenset(example.chances), example.evidence, names
        if (structure := self._structures.get(key)) is None:
            try:
                structure = self._structures[key] = self._built(example, supplied, names)
            except UserError as error:
                raise UserError(f"{error} That is for {example.place}.") from None
            self._size += structure.size
            while self._size > _MOST_RULES_KEPT and len(self._structures) > 1:
                self._size -= self._structures.pop(next(iter(self._structures))).size
        return structure

    def _built(self, example: Example, supplied: Collection[Predicate], names: Collection[Term] | None) -> Structure:
        facts = [*example.facts, *(Struct(INPUT_NAMES[0], (name,)) for name in names or ())]
        chances = [[fact] for fact in sorted(example.chances, key=standard_order)]
        program = self._program.extended(sorted(facts, key=standard_order), chances)
        for predicate in {*supplied, INPUT_NAMES} & self.open_predicates:
            program.clauses.setdefault(predicate, [])
        questions = [question for question in program.questions if question.head.name == "evidence"]
        questions += [
            Question(Struct("evidence", (goal,)), None, example.place)
            for goal in sorted(example.evidence, key=standard_order)
        ]
        questions.append(Question(Struct("query", (example.query,)), None, example.place))
        budgets = self.budgets
        grounded = ground_questions(program, questions, budgets.max_atoms)
        structure = Structure(example.query, grounded, self.learnables, budgets.max_nodes, budgets.samples)
        if (method := structure.solver.method) in _NOTICES.keys() - self._noticed:
            self._noticed.add(method)
            log.warning(
                f"`{written(example.query)}` does not compile within {budgets.max_nodes:,} nodes, {_NOTICES[method]}. "
                'Such predictions have "exact": false.'
            )
        return structure


def _networks_of(program: Program) -> dict[str, tuple[Term, ...] | None]:
    networks: dict[str, tuple[Term, ...] | None] = {}
    clauses = itertools.chain.from_iterable(program.clauses.values())
    for statement in dict.fromkeys(clause.annotation for clause in clauses if clause.annotation):
        match statement.labels[0]:
            case Struct("nn", (Struct(name), inputs, *value)):
                values = tuple(label.args[2] for label in statement.labels) if value else None  # type: ignore[union-attr]
                if not split_list(inputs)[0]:
                    raise statement.place.error(f"the network {name} has no inputs. For a number to learn, write t(_).")
                if len(networks.setdefault(name, values) or ()) != len(values or ()):
                    raise statement.place.error(f"the network {name} has another number of values in an earlier line.")
    return networks
