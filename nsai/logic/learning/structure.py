"""A program that is grounded and compiled for one query and one set of facts."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.logic.choices import Choice, Input, Learned, Neural
from nsai.logic.learning.learnable import Learnables, ParameterKey
from nsai.logic.learning.solvers import NO_ANSWER, Solver, solver_for
from nsai.logic.learning.values import as_stated
from nsai.logic.queries import GroundQuestions
from nsai.logic.terms import Struct, Term, variables
from nsai.transfer import to_device


class _Source(NamedTuple):
    """Where an outcome's log-probability comes from: an entry of a row of some block, plus a constant."""

    block: object
    row: int = 0
    entry: int = 0
    offset: float = 0.0


_CONSTANTS, _CHANCES, _LEARNED = range(3)  # the blocks beside those of the networks, which go by their names


class Structure:
    """All that examples with the same query and facts share: the ground program, and the solver of its answers.

    Attributes:
        grounding: The ground program and its choices.
        answers: The instances of the query that may hold, and their literals.
        evidence: The literals that are given.
        solver: Gives the table of the answers' log-probabilities.
        calls: For each network, the distinct lists of inputs that it is applied to.
        chances: The example's facts whose probabilities are needed.
        learned: The learnable choices that are needed, each with the probabilities that it starts from.
    """

    def __init__(
        self, query: Struct, questions: GroundQuestions, learnables: Learnables, max_nodes: int, samples: int
    ) -> None:
        self.grounding, queries, self.evidence = questions
        self.answers = {answer: literal for answer, literal in queries.items() if not variables(answer)}
        self.solver: Solver = solver_for(
            self.grounding.program, list(self.answers.values()), self.evidence, max_nodes, samples
        )
        self.calls: dict[str, dict[tuple[Term, ...], int]] = defaultdict(dict)
        self.chances: dict[Struct, int] = {}
        self.learned: dict[ParameterKey, list[float]] = {}
        self._learned_rows: dict[ParameterKey, int] = {}
        self._columns: dict[object, int] = {
            as_stated(query, answer): n for n, answer in enumerate(self.answers, start=NO_ANSWER + 1)
        }

        sources = [source for choice in self.grounding.choices for source in self._sources(choice, learnables)]
        widths = {_CONSTANTS: 1, _CHANCES: 2, _LEARNED: learnables.width} | {
            source.block: source.entry + 1 for source in sources if source.block in self.calls
        }
        starts, total = {}, 0
        counts = {_CONSTANTS: 1, _CHANCES: len(self.chances), _LEARNED: len(self.learned)}
        for block, count in [*counts.items(), *((name, len(calls)) for name, calls in self.calls.items())]:
            starts[block], total = total, total + count * widths[block]
        positions = [starts[block] + row * widths[block] + entry for block, row, entry, _ in sources]
        self._positions = torch.tensor(positions, dtype=torch.long)
        self._offsets = torch.tensor([source.offset for source in sources])

    def _sources(self, choice: Choice, learnables: Learnables) -> list[_Source]:
        outcomes = range(len(choice.probabilities))
        match choice.probabilities[0]:
            case Neural(network, inputs):
                row = self.calls[network].setdefault(inputs, len(self.calls[network]))
                return [_Source(network, row, outcome) for outcome in outcomes]
            case Input(fact):
                row = self.chances.setdefault(fact, len(self.chances))
                return [_Source(_CHANCES, row, outcome) for outcome in outcomes]

        # The learnable heads and the remainder share what the written probabilities leave.
        fixed = math.fsum(p for p in choice.probabilities if isinstance(p, float))
        log_free = _log(1 - fixed)
        remainder = _Source(_CONSTANTS, offset=log_free)
        if any(isinstance(probability, Learned) for probability in choice.probabilities):
            key = learnables.key_of(choice)
            self.learned.setdefault(key, learnables.starts_of(choice, 1 - fixed))
            row = self._learned_rows.setdefault(key, len(self._learned_rows))
            remainder = _Source(_LEARNED, row, learnables.width - 1, log_free)
        return [
            _Source(_CONSTANTS, offset=_log(probability / max(fixed, 1)))
            if isinstance(probability, float)
            else remainder._replace(entry=remainder.entry if probability is None else outcome)
            for outcome, probability in enumerate(choice.probabilities)
        ]

    def log_outcomes(self, chances: Tensor, learned: Tensor, neural: Mapping[str, Tensor]) -> Tensor:
        """Arrange log-probabilities as the ground program's outcomes.

        Args:
            chances: ``[batch, chances, 2]``, that each fact holds and that it does not.
            learned: ``[learned, width]``.
            neural: For each network, ``[batch, calls, values]``.

        Returns:
            ``[batch, outcomes]``.
        """
        rows = len(chances)
        blocks = [chances.new_zeros(rows, 1), chances.flatten(1), learned.flatten().expand(rows, -1)]
        table = torch.cat([*blocks, *(neural[name].flatten(1) for name in self.calls)], dim=1)
        device = table.device
        return table.index_select(1, to_device(self._positions, device)) + to_device(self._offsets, device)

    def column_of(self, result: Struct | bool | None) -> int | None:
        """Return the column of the solver's table that is an example's likelihood, if its result can come about."""
        return NO_ANSWER if result is False else self._columns.get(result)

    @property
    def marginal_columns(self) -> range:
        """The columns of the solver's table that have the probability of each answer."""
        return range(1 + len(self.answers), 1 + 2 * len(self.answers))

    def marginal_column(self, answer: Term | bool) -> int:
        """Return the column that has the probability of an answer, or for ``False`` that of there being none."""
        return NO_ANSWER if answer is False else self.marginal_columns[list(self.answers).index(answer)]

    @cached_property
    def size(self) -> int:
        """A measure of the memory that it takes."""
        return sum(map(len, self.grounding.program.rules)) + len(self._positions) + 100


def _log(probability: float) -> float:
    return math.log(probability) if probability > 0 else -math.inf
