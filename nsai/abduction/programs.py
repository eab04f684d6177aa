"""A logic program as abduction's knowledge. Its decision diagram is read as an automaton over the slots."""

import graphlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch

from nsai.abduction.knowledge import KnowledgeBase, Result, State, StepwiseKnowledgeBase, Symbol
from nsai.errors import UserError, require
from nsai.logic.choices import Choice, Neural
from nsai.logic.diagram import FALSE, TRUE
from nsai.logic.learning import Example, Knowledge
from nsai.logic.learning.solvers import Exact
from nsai.logic.learning.structure import Structure
from nsai.logic.learning.values import plain, plain_result
from nsai.logic.syntax import Place
from nsai.logic.terms import Struct, Term

_OTHER_LEARNER = "Train this program with `--config logic/custom`."
_EVIDENCE = -1  # stands beside the numbers of the answers


class ProgramKnowledge(KnowledgeBase):
    """Knowledge in ProbLog's syntax, whose neural predicates read the slots 1, 2, 3, ... For a sum::

        nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).
        sum(S) :- digit(1, A), digit(2, B), S is A + B.
        query(sum(S)).

    The symbols are the values of the neural predicates. A reading's result is the value of the query's variables, or
    whether a query with none holds. A reading is impossible if it has no answer, or contradicts the evidence.
    ``input(Slot)`` holds for each slot of an example.

    Args:
        text: The program.
        file: Its name in error messages.
    """

    def __init__(self, text: str, file: str = "program") -> None:
        self.text, self.file = text, file
        self._program = Knowledge(text, file)
        require(isinstance(self._program.query, Struct), f"{file} needs one `query(...)`, which gives the result.")
        require(bool(self._program.networks), f"{file} has no neural predicate, such as `nn(net,[X],Y,[0,1])::d(X,Y).`")
        self.symbols = list(dict.fromkeys(s for values in self._program.networks.values() for s in _symbols(values)))
        self._automata: dict[int, _Automaton] = {}

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read the program from a file."""
        return cls(Knowledge.read(Path(path)).text, str(path))

    def deduce(self, reading: Sequence[Symbol]) -> Result | None:
        """Return the answer to the query under this reading."""
        return self.as_stepwise(len(reading)).deduce(reading)

    def alphabet(self, slot: int, length: int) -> Sequence[Symbol]:
        """Return the values of the predicate that reads a slot."""
        return list(self.as_stepwise(length).outcomes.get(slot, self.symbols))

    def as_stepwise(self, length: int) -> "_Automaton":
        """Compile the program for examples of this length."""
        if length not in self._automata:
            query: Any = self._program.query
            inputs: dict[Term, Any] = dict.fromkeys(range(1, length + 1), torch.empty(0))
            example = Example(0, query, inputs=inputs, place=Place(f"examples of {length} slots"))
            self._automata[length] = _Automaton(self._program.structure(example, ()), query, length, self.file)
        return self._automata[length]


def _symbols(values: Sequence[Term] | None) -> list[Symbol]:
    """A network for a single fact reads ``True`` or ``False``. A symbol must be hashable, so a list becomes text."""
    if values is None:
        return [True, False]
    return [str(value) if isinstance(symbol := plain(value), list) else symbol for value in values]


class _Automaton(StepwiseKnowledgeBase):
    """Follows the diagram from the roots of all answers at once, one slot at a time.

    A state is the number of slots read, and the node that each answer has reached, unless that is ``FALSE``.

    Attributes:
        outcomes: For each slot that the program reads, the column of each symbol.
    """

    def __init__(self, structure: Structure, query: Struct, length: int, file: str) -> None:
        solver = structure.solver
        if not isinstance(solver, Exact):
            raise UserError(
                f"{file} does not compile whole for {length} slots, which abduction needs. {_OTHER_LEARNER}"
            )
        self._query, self._answers, self._file = query, list(structure.answers), file
        program, choices, _ = structure.grounding
        self.outcomes: dict[int, dict[Symbol, int]] = {}
        slot_of: dict[int, int] = {}  # of each column
        for choice, columns in zip(choices, program.choices, strict=True):
            slot = _slot_of(choice, length)
            if slot in self.outcomes:
                raise choice.annotation.place.error(
                    f"slot {slot + 1} is read twice, and abduction gives it one symbol."
                )
            labels = [label.args[2:] for label in choice.annotation.labels if isinstance(label, Struct)]
            symbols = _symbols([value for (value,) in labels] if labels[0] else None)
            self.outcomes[slot] = dict(zip(symbols, columns, strict=True))
            slot_of |= dict.fromkeys(columns, slot)

        diagram, used = solver.part.evaluator.diagram, solver.part.columns.numpy()
        edges = list(
            zip(diagram.sources.tolist(), used[diagram.columns].tolist(), diagram.targets.tolist(), strict=True)
        )
        self._children = {(source, column): target for source, column, target in edges}
        self._slots = {source: slot_of[column] for source, column, _ in edges}  # that each node tests
        earlier: dict[int, set[int]] = {slot: set() for slot in range(length)}
        for source, _, target in edges:
            if target != TRUE:
                earlier[self._slots[target]].add(self._slots[source])
        self._order = list(graphlib.TopologicalSorter(earlier).static_order())

        roots = diagram.roots.tolist()
        nodes = [*enumerate(roots[column] for column in structure.marginal_columns)]
        nodes.append((_EVIDENCE, roots[-1] if structure.evidence else TRUE))
        self.start = 0, tuple((answer, node) for answer, node in nodes if node != FALSE)

    def order(self, length: int) -> Sequence[int]:
        return self._order

    def step(self, state: State, symbol: Symbol) -> State | None:
        done, nodes = state
        slot = self._order[done]
        if slot not in self.outcomes:
            return done + 1, nodes
        if (column := self.outcomes[slot].get(symbol)) is None:
            return None
        moved = (
            (answer, self._children.get((node, column), FALSE) if self._slots.get(node) == slot else node)
            for answer, node in nodes
        )
        return done + 1, tuple(pair for pair in moved if pair[1] != FALSE)

    def finish(self, state: State) -> Result | None:
        holding = dict(state[1])
        if holding.pop(_EVIDENCE, FALSE) == FALSE:
            return None
        answers = [self._answers[number] for number in holding]
        require(
            len(answers) < 2,
            f"{self._file}: one reading gives both `{'` and `'.join(map(str, answers[:2]))}`, and abduction needs a "
            f"single result. {_OTHER_LEARNER}",
        )
        return plain_result(self._query, answers[0] if answers else False)


def _slot_of(choice: Choice, length: int) -> int:
    """Return the slot, counted from 0, that a choice reads."""
    match choice.probabilities[0]:
        case Neural(_, (int(number),)) if 1 <= number <= length:
            return number - 1
        case Neural():
            cause = f"`{choice.heads[0]}` reads no slot of an example that has the slots 1 to {length}."
        case _:
            cause = f"`{choice.heads[0]}` has a probability, and abduction's knowledge is certain. {_OTHER_LEARNER}"
    raise choice.annotation.place.error(cause)
