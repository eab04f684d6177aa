"""Abduction's scores on a split, which are exact on any number of devices."""

import torch
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch
from nsai.abduction.outputs import Evaluation
from nsai.ratios import Count, RatioMetric

_SLOTS_REPORTED = 8
_UNITS = {
    "accuracy": "examples",
    "unexplained": "examples",
    "score": "inputs",
    "symbol_accuracy": "labelled inputs",
    "corrected_symbol_accuracy": "labelled inputs",
    "corrected_accuracy": "labelled examples",
}


class ReadingMetrics(RatioMetric):
    """How well examples and symbols are read, before and after the knowledge corrects them.

    Args:
        symbols: How many symbols there are.
    """

    times_read: Tensor  # [symbols], how often each was the raw reading

    def __init__(self, symbols: int) -> None:
        super().__init__(_UNITS | {f"slot{slot + 1}_accuracy": "labelled inputs" for slot in range(_SLOTS_REPORTED)})
        self.add_state("times_read", torch.zeros(symbols, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, batch: Batch, evaluation: Evaluation) -> None:  # type: ignore[override]
        """Count one batch."""
        has_knowledge = torch.tensor(batch.lengths, device=self.device) > 0  # a lone symbol has none
        checked = has_knowledge & evaluation["checked"]
        has_truth = batch.seen & (batch.truth != ABSENT)
        wholly_known = has_knowledge & (has_truth == batch.seen).all(dim=1)
        right = has_truth & (evaluation["raw"] == batch.truth)
        right_when_corrected = has_truth & (evaluation["corrected"] == batch.truth)
        by_slot = torch.stack([right.sum(dim=0), has_truth.sum(dim=0)])
        terms = [
            (evaluation["consistent"] & checked, checked),
            (has_knowledge & ~evaluation["explained"], has_knowledge),
            (evaluation["score"], batch.seen),
            (right, has_truth),
            (right_when_corrected, has_truth),
            (wholly_known & (right_when_corrected == has_truth).all(dim=1), wholly_known),
        ]
        self.add(terms, by_slot if by_slot.shape[1] <= _SLOTS_REPORTED else by_slot[:, :0])
        read = evaluation["raw"].flatten().index_select(0, batch.cells)
        self.times_read += read.bincount(minlength=len(self.times_read))

    def compute(self) -> dict[str, Tensor]:
        """Return the scores by name, with ``symbols_used``, the share of the symbols that the network ever reads."""
        # One stray reading in a thousand does not make a symbol used.
        used = self.times_read > self.times_read.sum() // 1000
        return super().compute() | {"symbols_used": used.float().mean()}

    def counts_of_state(self) -> dict[str, Count]:
        """Add the count of ``symbols_used``."""
        return super().counts_of_state() | {"symbols_used": Count(int(self.times_read.sum()), "inputs")}
