"""Compile stepwise knowledge by unrolling it over the slots.

A `StepwiseKnowledgeBase` is a deterministic finite-state transducer: it reads one symbol per step, changes its state,
and may emit an output. Unrolling it for a fixed length gives a trellis, with a layer per step and a node for each state
that can be reached there. Readings that reach equal states share a node, so the size of the trellis is the length times
the states times the symbols, however many readings there are.

The trellis is built once per length. The graph for a stated result is the trellis without the edges whose outputs
contradict that result. That can leave dead ends, to which inference gives no weight.
"""

import functools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from nsai.abduction.calls import call
from nsai.abduction.graph import END, START, Graph, edge_array
from nsai.abduction.knowledge import Emit, Result, State, StepwiseKnowledgeBase, Symbol
from nsai.abduction.results import ResultIndex, plain
from nsai.errors import UserError, require

MAX_TRANSITIONS = 5_000_000
_NO_OUTPUT = 0  # the ids of real outputs count from 1


class Unrolling:
    """The trellis of stepwise knowledge for examples of one length.

    Args:
        knowledge: The transducer to unroll.
        symbols: All symbols, in the order of the network's outputs.
        alphabets: For each slot, the indices of the symbols that can stand there.
    """

    def __init__(
        self, knowledge: StepwiseKnowledgeBase, symbols: Sequence[Symbol], alphabets: Sequence[Sequence[int]]
    ) -> None:
        self._knowledge = knowledge
        self._name = type(knowledge).__name__
        self._length = len(alphabets)
        self._output_ids: dict[Result, int] = {}

        rows, self._nodes = self._unroll(symbols, alphabets)
        table = edge_array(rows, fields=8)
        self._edges = table[:5]  # as in `Graph.edges`
        self._outputs_before = table[5]  # how many outputs were emitted on the way to each edge
        self._step_outputs = table[6]  # the id of what `step` emits on each edge
        self._final_outputs = table[7]  # the id of what `finish` returns, for the edges into END

        self._emits = bool(self._step_outputs.any())
        self._output_index = ResultIndex(self._output_ids, knowledge.tolerance)

    def graphs(self, results: Sequence[Result | None]) -> Iterator[Graph]:
        """Give, for each result, the graph of the readings that produce it. ``None`` admits every possible reading."""
        return map(self._graph_for, results)

    def _unroll(
        self, symbols: Sequence[Symbol], alphabets: Sequence[Sequence[int]]
    ) -> tuple[list[tuple[int, ...]], int]:
        """Explore the reachable states breadth first. Return a row for each edge, and the number of nodes."""

        @functools.cache  # the same states recur in most layers
        def transition(state: State, symbol_index: int) -> tuple[State | None, int]:
            return self._transition(state, symbols[symbol_index])

        rows: list[tuple[int, ...]] = []
        node_count = 2  # START and END
        # A node is a state together with the number of outputs so far, which tells what the next one must match.
        layer = {(self._require_hashable(self._knowledge.start), 0): START}
        for step, slot in enumerate(self._slot_order()):
            require(
                len(rows) + len(layer) * len(alphabets[slot]) <= MAX_TRANSITIONS,
                f"{self._name} has {len(layer):,} different states after {step} symbols, and passes the limit "
                f"of {MAX_TRANSITIONS:,} transitions. Keep in the state only what later steps need, and "
                "Emit the finished parts of the result.",
            )
            is_last_step = step == self._length - 1
            next_layer: dict[tuple[State, int], int] = {}
            for (state, outputs_before), source in layer.items():
                for symbol_index in alphabets[slot]:
                    next_state, output = transition(state, symbol_index)
                    if next_state is None:
                        continue
                    if is_last_step:
                        final_value = plain(call(self._knowledge.finish, next_state))
                        if final_value is None:
                            continue
                        target, final_output = END, self._output_id(final_value)
                    else:
                        outputs_after = outputs_before if output == _NO_OUTPUT else outputs_before + 1
                        target = next_layer.setdefault((next_state, outputs_after), node_count + len(next_layer))
                        final_output = _NO_OUTPUT
                    rows.append((step, slot, symbol_index, source, target, outputs_before, output, final_output))
            node_count += len(next_layer)
            layer = next_layer
        return rows, node_count

    def _graph_for(self, result: Result | None) -> Graph:
        """Keep the edges whose outputs agree with ``result``."""
        if result is None:
            return Graph(self._edges, self._nodes)
        expected = list(call(self._knowledge.split, result, self._length)) if self._emits else [result]

        # A pair (position among the outputs, output id) is packed into one integer, so that `np.isin` can test it.
        stride = len(self._output_ids) + 1
        allowed_pairs = [
            position * stride + self._output_ids[output]
            for position, value in enumerate(expected)
            for output in self._output_index.matching(plain(value))
        ]

        emits = self._step_outputs != _NO_OUTPUT
        step_positions = self._outputs_before.astype(np.int64)
        step_agrees = ~emits | np.isin(step_positions * stride + self._step_outputs, allowed_pairs)

        finishes = self._final_outputs != _NO_OUTPUT
        final_positions = step_positions + emits
        has_all_outputs = final_positions == len(expected) - 1
        final_matches = np.isin(final_positions * stride + self._final_outputs, allowed_pairs)
        finish_agrees = ~finishes | (has_all_outputs & final_matches)

        return Graph(self._edges[:, step_agrees & finish_agrees], self._nodes)

    def _slot_order(self) -> list[int]:
        order = list(call(self._knowledge.order, self._length))
        require(
            sorted(order) == list(range(self._length)),
            f"{self._name}.order({self._length}) must name each slot from 0 to {self._length - 1} once, "
            f"but gives {order}. Does the knowledge allow examples of this length?",
        )
        return order

    def _transition(self, state: State, symbol: Symbol) -> tuple[State | None, int]:
        """Return the next state, which is ``None`` if the symbol is impossible, and the id of the emitted output."""
        outcome = call(self._knowledge.step, state, symbol)
        if isinstance(outcome, Emit):
            return self._require_hashable(outcome.state), self._output_id(plain(outcome.output))
        return self._require_hashable(outcome), _NO_OUTPUT

    def _output_id(self, output: Hashable) -> int:
        return self._output_ids.setdefault(self._require_hashable(output), len(self._output_ids) + 1)

    def _require_hashable(self, value: State) -> State:
        try:
            hash(value)
        except TypeError:
            raise UserError(
                f"{self._name} has the state or output {value!r}, which cannot be hashed. "
                "Use a tuple in place of a list, and a frozenset in place of a set."
            ) from None
        return value
