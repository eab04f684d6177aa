"""The learnable probabilities of a program: how they are named, where they start, and how weak ones are dropped."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nsai.logic.choices import Choice, Learned
from nsai.logic.program import Annotation, Clause, Literal, Program
from nsai.logic.syntax import parse_term
from nsai.logic.terms import Struct, Term, Variable, instance, unify, written

_LEAST_START = 1e-4  # a probability of 0 would have no gradient
_KEY = "key"


class ParameterKey(NamedTuple):
    """Names the parameters of one learnable statement, for one value of the further arguments of its ``t(...)``."""

    statement: int  # counted among the learnable statements
    values: str


class Learnables:
    """The statements of a program that have a ``t(...)``.

    The parameters of a key are a distribution over `width` entries: one for each head, and the last for no head. It
    shares out what the statement's written probabilities leave.
    """

    def __init__(self, program: Program) -> None:
        clauses = itertools.chain.from_iterable(program.clauses.values())
        annotations = dict.fromkeys(clause.annotation for clause in clauses if clause.annotation)
        self.statements = [one for one in annotations if any(map(_is_learnable, one.labels))]
        self.width = 1 + max((len(statement.heads) for statement in self.statements), default=0)
        self._numbers = {statement: number for number, statement in enumerate(self.statements)}

    def key_of(self, choice: Choice) -> ParameterKey:
        """Return the key of a choice that has a learnable head."""
        values = dict.fromkeys(
            (pattern, value)
            for label, probability in zip(choice.annotation.labels, choice.probabilities, strict=False)
            if isinstance(probability, Learned) and isinstance(label, Struct)
            for pattern, value in zip(label.args[1:], probability.key, strict=True)
        )
        return ParameterKey(self._numbers[choice.annotation], written(Struct(_KEY, tuple(v for _, v in values))))

    def starts_of(self, choice: Choice, free: float) -> list[float]:
        """Return the `width` shares of the ``free`` probability from which a choice starts.

        The heads with no written start share evenly, with the last entry, what the others leave.
        """
        starts = {n: p.start for n, p in enumerate(choice.probabilities) if isinstance(p, Learned)}
        starts[self.width - 1] = None
        written_shares = {n: start / max(free, _LEAST_START) for n, start in starts.items() if start is not None}
        even = (1 - math.fsum(written_shares.values())) / (len(starts) - len(written_shares))
        shares = {n: max(written_shares.get(n, even), _LEAST_START) for n in starts}
        return [shares.get(n, 0) / math.fsum(shares.values()) for n in range(self.width)]

    def unmet_shares(self, key: ParameterKey, starts: Sequence[float]) -> list[float]:
        """Return the shares of a key that training never met. A head has its written start, and otherwise 0."""
        shares = [0.0] * self.width
        for outcome, label in enumerate(self.statements[key.statement].labels):
            if _has_start(label):
                shares[outcome] = starts[outcome]
        shares[-1] = max(1 - math.fsum(shares), 0)
        return shares

    def heads_of(self, key: ParameterKey) -> Iterator[tuple[int, Struct]]:
        """Yield the number and the atom of each learnable head, with the key's values in place."""
        statement = self.statements[key.statement]
        bindings = unify(_key_pattern(statement), parse_term(key.values)) or {}
        for outcome, (head, label) in enumerate(zip(statement.heads, statement.labels, strict=True)):
            if _is_learnable(label):
                yield outcome, instance(head, bindings)

    def pruned(self, program: Program, is_kept: Mapping[ParameterKey, Sequence[bool]]) -> Program:
        """Return the program without the heads that are not kept, which grounding then never visits.

        Each learnable clause gets a last goal that looks its key up in a table of facts.
        """
        program = program.extended()
        tables: dict[tuple[Annotation, int], list[Term]] = {}
        for key, kept in is_kept.items():
            statement = self.statements[key.statement]
            for outcome, label in enumerate(statement.labels):
                if kept[outcome] != _has_start(label):  # a table lists the exceptions to how an unmet key fares
                    tables.setdefault((statement, outcome), []).append(parse_term(key.values))
        for clauses in list(program.clauses.values()):
            for position, clause in enumerate(clauses):
                if (own := clause.annotation) and _is_learnable(label := own.labels[clause.outcome]):
                    table = Struct(f"$exception {self._numbers[own]} {clause.outcome}", (_key_pattern(own),))
                    rows = tables.get((own, clause.outcome), [])
                    program.clauses[table.predicate] = [Clause(table._replace(args=(r,)), (), own.place) for r in rows]
                    clauses[position] = replace(clause, body=(*clause.body, Literal(table, _has_start(label))))
        return program


def _is_learnable(label: Term) -> bool:
    return isinstance(label, Struct) and label.name == "t" and bool(label.args)


def _has_start(label: Term) -> bool:
    return isinstance(label, Struct) and _is_learnable(label) and not isinstance(label.args[0], Variable)


def _key_pattern(statement: Annotation) -> Struct:
    labels = [label for label in statement.labels if isinstance(label, Struct) and _is_learnable(label)]
    return Struct(_KEY, tuple(dict.fromkeys(argument for label in labels for argument in label.args[1:])))
