"""How many cases each score rests on.

A count is logged beside its score, and so reaches checkpoints and leaves spawned ranks in the same way. It is kept
from loggers, so it is found only in ``trainer.callback_metrics``.
"""

from collections.abc import Mapping
from typing import SupportsFloat

from lightning.pytorch import LightningModule

from nsai.callbacks.ranks import log_agreed
from nsai.ratios import Count


def log_counts(module: LightningModule, stage: str, counts: Mapping[str, Count]) -> None:
    """Log what each named score of ``stage`` rests on. The counts must be those of all ranks together."""
    for name, (number, unit) in counts.items():
        log_agreed(module, f"{stage}/count/{unit}/{name}", float(number), logger=False)


def logged_counts(logged: Mapping[str, SupportsFloat]) -> dict[str, Count]:
    """Find the counts among logged values, and return each under its score's name, such as ``val/accuracy``."""
    counts = {}
    for key, value in logged.items():
        match key.split("/", 3):
            case stage, "count", unit, name:
                counts[f"{stage}/{name}"] = Count(round(float(value)), unit)
    return counts
