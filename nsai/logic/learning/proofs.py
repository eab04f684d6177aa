"""Finds the likeliest proof of an answer, in the names that the program's author gave."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NotRequired, TypedDict

import torch
from torch import Tensor

from nsai.logic.choices import Neural
from nsai.logic.ground import Rule, atom_of
from nsai.logic.learning.solvers import NO_ANSWER
from nsai.logic.learning.structure import Structure
from nsai.logic.program import Clause, is_helper
from nsai.logic.terms import Struct, Term, written


class Step(TypedDict):
    """One step of a proof. The steps that prove its premises come later in the list."""

    goal: str  # an atom, or `\\+atom`
    line: NotRequired[int]  # that of the clause, unless the goal is one of the example's facts, or needs no choice
    probability: NotRequired[float]  # that of the clause, if it has one
    premises: NotRequired[list[str]]


class Proof(NamedTuple):
    """The steps of a proof, or ``None`` if none was found, and what the networks read in the world where it holds."""

    steps: list[Step] | None
    readings: dict[str, float]


def likeliest_proofs(structure: Structure, log_outcomes: Tensor, answers: Sequence[Term | bool]) -> Iterator[Proof]:
    """Prove each row's answer, or for ``False`` that the query fails.

    The proof is read off the heaviest world in which the answer holds. There, it costs nothing to leave out a fact that
    stands under no negation. So among the proofs from such facts, the one with the highest product is found.

    Args:
        structure: The rows' structure.
        log_outcomes: ``[rows, outcomes]``.
        answers: For each row, one of the structure's answers, or ``False``.
    """
    program = structure.grounding.program
    literals = list(structure.answers.values())
    components = program.components([*literals, *structure.evidence])
    columns = list(map(structure.marginal_column, answers))

    is_free = torch.zeros(log_outcomes.shape[1], dtype=torch.bool)
    is_free[_free_remainders(structure)] = True
    is_free = is_free & torch.tensor([column != NO_ANSWER for column in columns])[:, None]
    weights = log_outcomes.detach().masked_fill(is_free.to(log_outcomes.device), 0)
    scores = weights.masked_fill(structure.solver.worlds(weights, columns) > 0, torch.inf)
    for answer, row, own in zip(answers, log_outcomes.tolist(), scores.tolist(), strict=True):
        world = _World(structure, {max(choice, key=own.__getitem__) for choice in program.choices}, row)
        for atoms, cyclic in components:
            while any([world.improve(atom) for atom in atoms]) and cyclic:  # noqa: C419
                pass
        goals = [~literal for literal in literals] if answer is False else [structure.answers[answer]]
        yield Proof(world.steps(goals) if all(map(world.holds, goals)) else None, world.readings())


def _free_remainders(structure: Structure) -> list[int]:
    """List the columns of the outcomes with no head, of the choices that no negation or evidence depends on."""
    program, choices, _ = structure.grounding
    named = (rules for name, rules in zip(program.names, program.rules, strict=True) if name is not None)
    negated = [literal for rules in named for rule in rules for literal in rule.body if literal < 0]
    negated += [literal for literal in structure.answers.values() if literal < 0]
    atoms = (atoms[0] for atoms, _ in program.components([*negated, *structure.evidence]))
    bound = {program.outcomes[atom][0] for atom in atoms if atom in program.outcomes}
    return [program.choices[n][-1] for n, one in enumerate(choices) if one.probabilities[-1] is None and n not in bound]


class _World:
    """One outcome of each choice, and the best derivation of each atom that then holds."""

    def __init__(self, structure: Structure, columns: set[int], log_outcomes: Sequence[float]) -> None:
        self._program, self._choices, _ = structure.grounding
        self._columns, self._log_outcomes = columns, log_outcomes
        outcomes = self._program.outcomes.items()
        self._scores = {atom: min(log_outcomes[column], 0) for atom, (_, column) in outcomes if column in columns}
        self._rules: dict[int, Rule] = {}

    def holds(self, literal: int) -> bool:
        return (atom_of(literal) in self._scores) == (literal >= 0)

    def improve(self, atom: int) -> bool:
        """Derive an atom by its most probable rule, and say whether that is news. No cycle can gain probability."""
        before = self._scores.get(atom)
        for rule in self._program.rules[atom]:
            if all(map(self.holds, rule.body)):
                score = sum(self._scores[literal] for literal in rule.body if literal >= 0)
                if atom not in self._scores or score > self._scores[atom]:
                    self._scores[atom], self._rules[atom] = score, rule
        return self._scores.get(atom) != before

    def readings(self) -> dict[str, float]:
        readings = {}
        for choice, columns in zip(self._choices, self._program.choices, strict=True):
            if isinstance(choice.probabilities[0], Neural):
                [column] = self._columns.intersection(columns)
                heads = [*map(str, choice.heads), f"\\+{choice.heads[0]}"]
                readings[heads[column - columns.start]] = self._probability(column)
        return readings

    def steps(self, goals: Sequence[int]) -> list[Step]:
        """List the step of each literal that the goals rest on, once."""
        steps = []
        queue = list(dict.fromkeys(self._through_helpers(goals)))
        listed = set(queue)
        for literal in queue:  # the list grows meanwhile
            step = Step(goal=self._text(literal))
            rule = self._rules.get(literal)
            if rule and isinstance(rule.source, Clause) and rule.source.place.line is not None:
                step["line"] = rule.source.place.line
            for premise in rule.body if rule else ():
                if premise in self._program.outcomes:
                    step["probability"] = self._probability(self._program.outcomes[premise][1])
            if premises := list(dict.fromkeys(self._through_helpers(self._reasons(literal)))):
                step["premises"] = list(map(self._text, premises))
            queue += [premise for premise in premises if premise not in listed]
            listed.update(premises)
            steps.append(step)
        return steps

    def _reasons(self, literal: int) -> Sequence[int]:
        """Return the body that derives an atom, or why the only rule of a false atom fails. Several are too many."""
        if literal >= 0:
            return self._rules[literal].body
        match self._program.rules[~literal]:
            case [rule]:
                return [~next(premise for premise in rule.body if not self.holds(premise))]
        return ()

    def _through_helpers(self, literals: Sequence[int]) -> Iterator[int]:
        """Replace each helper by its reasons, and leave outcomes out."""
        stack, opened = list(reversed(literals)), set()
        while stack:
            literal = stack.pop()
            name = self._program.names[atom_of(literal)]
            if isinstance(name, Struct) and not is_helper(name):
                yield literal
            elif name is not None and literal not in opened:
                opened.add(literal)
                stack += reversed(self._reasons(literal))

    def _text(self, literal: int) -> str:
        name = self._program.names[atom_of(literal)]
        assert isinstance(name, Struct)
        return written(name if literal >= 0 else Struct("\\+", (name,)))

    def _probability(self, column: int) -> float:
        return round(math.exp(self._log_outcomes[column]), 6)
