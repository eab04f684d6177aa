"""Scores of a split, exact on any number of devices."""

import torch
from torch import Tensor
from torchmetrics import Metric

from nsai.abduction.examples import ABSENT, Batch
from nsai.abduction.outputs import Evaluation
from nsai.ratios import ratio_sums, ratios_of

_SLOTS_REPORTED = 8
_RATIOS = (
    "accuracy",
    "unexplained",
    "score",
    "symbol_accuracy",
    "corrected_symbol_accuracy",
    "corrected_accuracy",
)


class ReadingMetrics(Metric):
    """Each score is a ratio of two sums, and is left out where the data gives it nothing to count."""

    sums: Tensor  # [2, ratios]: numerators and denominators
    slot_sums: Tensor  # [2, slots]
    read: Tensor  # [symbols], how often each was the raw reading

    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(2, len(_RATIOS)), dist_reduce_fx="sum")
        self.add_state("slot_sums", torch.zeros(2, _SLOTS_REPORTED, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("read", torch.zeros(symbols, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, batch: Batch, evaluation: Evaluation) -> None:
        reasoned = torch.tensor(batch.lengths, device=self.device) > 0
        judged = batch.seen & (batch.truth != ABSENT)
        right, mended = (judged & (reading == batch.truth) for reading in (evaluation["raw"], evaluation["corrected"]))
        wholly_judged = reasoned & (judged == batch.seen).all(dim=1)
        ratios = [
            (evaluation["consistent"], reasoned),
            (reasoned & ~evaluation["explained"], reasoned),
            (evaluation["score"], batch.seen),
            (right, judged),
            (mended, judged),
            (wholly_judged & (mended == judged).all(dim=1), wholly_judged),
        ]
        self.sums += ratio_sums(ratios)
        if (slots := judged.shape[1]) <= _SLOTS_REPORTED:
            self.slot_sums[:, :slots] += torch.stack([right.sum(dim=0), judged.sum(dim=0)])
        self.read += evaluation["raw"].take(batch.cells).bincount(minlength=len(self.read))

    def compute(self) -> dict[str, Tensor]:
        names = [*_RATIOS, *(f"slot{slot + 1}_accuracy" for slot in range(_SLOTS_REPORTED))]
        scores = ratios_of(names, torch.cat([self.sums, self.slot_sums], dim=1))
        # A stray reading in a thousand does not make a symbol used.
        return scores | {"symbols_used": (self.read > self.read.sum() // 1000).float().mean()}
