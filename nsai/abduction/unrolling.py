"""Compile a stepwise function by unrolling it over the slots, with equal states merged."""

import functools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from nsai.abduction.calls import call
from nsai.abduction.graph import END, START, Graph, edge_array
from nsai.abduction.knowledge import Emit, Result, State, StepwiseKnowledgeBase, Symbol
from nsai.abduction.results import ResultIndex, plain
from nsai.errors import UserError, require

MAX_TRANSITIONS = 5_000_000
_SILENT = 0  # the output number of a step that emits nothing


class Unrolling:
    """Every transition that readings of one length can make. A result keeps those whose outputs agree."""

    def __init__(
        self, knowledge: StepwiseKnowledgeBase, symbols: Sequence[Symbol], alphabets: Sequence[Sequence[int]]
    ) -> None:
        self._knowledge, self._length = knowledge, len(alphabets)
        self._name = type(knowledge).__name__
        self._output_numbers: dict[Result, int] = {}
        move = functools.cache(lambda state, index: self._move(state, symbols[index]))

        rows: list[tuple[int, ...]] = []
        self._nodes = 2
        # A node is a state with the count of outputs so far, which says what the next one must match.
        layer = {(self._hashable(knowledge.start), 0): START}
        for step, slot in enumerate(self._order()):
            require(
                len(rows) + len(layer) * len(alphabets[slot]) <= MAX_TRANSITIONS,
                f"{self._name} has {len(layer):,} different states after {step} symbols, and passes the limit "
                f"of {MAX_TRANSITIONS:,} transitions. Keep in the state only what later steps need, and "
                "Emit the finished parts of the result.",
            )
            following: dict[tuple[State, int], int] = {}
            for (state, emitted), source in layer.items():
                for index in alphabets[slot]:
                    after, output = move(state, index)
                    if after is None:
                        continue
                    target, last = END, _SILENT
                    if step + 1 < self._length:
                        reached = (after, emitted + (output != _SILENT))
                        target = following.setdefault(reached, self._nodes + len(following))
                    elif (ending := plain(call(knowledge.finish, after))) is not None:
                        last = self._number(ending)
                    else:
                        continue
                    rows.append((step, slot, index, source, target, emitted, output, last))
            self._nodes += len(following)
            layer = following

        table = edge_array(rows, fields=8)
        self._edges, (self._emitted, self._output, self._last) = table[:5], table[5:]
        self._emits = bool(self._output.any())
        self._index = ResultIndex(self._output_numbers, knowledge.tolerance)

    def graphs(self, results: Sequence[Result | None]) -> Iterator[Graph]:
        return map(self._graph, results)

    def _graph(self, result: Result | None) -> Graph:
        if result is None:
            return Graph(self._edges, self._nodes)
        expected = list(call(self._knowledge.split, result, self._length)) if self._emits else [result]
        stride = len(self._output_numbers) + 1
        agreeing = [
            place * stride + self._output_numbers[output]
            for place, piece in enumerate(expected)
            for output in self._index.matching(plain(piece))
        ]
        emitted, speaks = self._emitted.astype(np.int64), self._output != _SILENT
        keep = ~speaks | np.isin(emitted * stride + self._output, agreeing)
        last_place = emitted + speaks
        ends_well = (last_place == len(expected) - 1) & np.isin(last_place * stride + self._last, agreeing)
        return Graph(self._edges[:, keep & ((self._last == _SILENT) | ends_well)], self._nodes)

    def _order(self) -> list[int]:
        order = list(call(self._knowledge.order, self._length))
        require(
            sorted(order) == list(range(self._length)),
            f"{self._name}.order({self._length}) must name each slot from 0 to {self._length - 1} once, "
            f"but gives {order}. Does the knowledge allow examples of this length?",
        )
        return order

    def _move(self, state: State, symbol: Symbol) -> tuple[State | None, int]:
        move = call(self._knowledge.step, state, symbol)
        if isinstance(move, Emit):
            return self._hashable(move.state), self._number(plain(move.output))
        return self._hashable(move), _SILENT

    def _number(self, output: Hashable) -> int:
        return self._output_numbers.setdefault(self._hashable(output), len(self._output_numbers) + 1)

    def _hashable(self, value: State) -> State:
        try:
            hash(value)
        except TypeError:
            raise UserError(
                f"{self._name} has the state or output {value!r}, which cannot be hashed. "
                "Use a tuple in place of a list, and a frozenset in place of a set."
            ) from None
        return value
