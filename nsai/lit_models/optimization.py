"""The learners' own optimiser and schedule: AdamW with a linear warm-up and a cosine decay."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch.optim.lr_scheduler import LRScheduler

ParameterGroup = dict[str, Any]
"""``params`` with their peak ``lr`` and their ``weight_decay``, as torch's optimisers take them."""

_SHORTEST_ASSUMED_RUN = 200  # steps


def adamw(groups: list[ParameterGroup], trainer: Trainer) -> torch.optim.Optimizer:
    """Make AdamW, in its fused form where that is safe."""
    # In float16, a fused optimiser's gradients are still scaled when they would be clipped.
    fused = not (trainer.gradient_clip_val and trainer.scaler)
    return torch.optim.AdamW(groups, fused=fused)


def planned_steps(trainer: Trainer) -> int | None:
    """Return the number of optimiser steps of the whole run, as it stands at the start of an epoch.

    Returns:
        ``None`` if nothing limits the run, and in the first epoch on a stream, whose length is not yet known.
    """
    limits = [trainer.max_steps] if trainer.max_steps > 0 else []
    if trainer.max_epochs and trainer.max_epochs > 0:
        if math.isfinite(trainer.num_training_batches):
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            limits.append(trainer.global_step + per_epoch * (trainer.max_epochs - trainer.current_epoch))
        elif trainer.current_epoch > 0:
            limits.append(trainer.global_step * trainer.max_epochs // trainer.current_epoch)
    return max(min(limits), 1) if limits else None


def assumed_steps(step: int) -> int:
    """Return the length to assume for a run of unknown length. It warms up, and then stays a third of the way in."""
    return max(_SHORTEST_ASSUMED_RUN, 3 * step)


def warmup_cosine(step: int, steps: int, warmup: float) -> float:
    """Return the factor on the peak rate: it rises to 1 over the share ``warmup`` of the steps, then falls to 0."""
    warm_steps = warmup * steps
    if step + 1 < warm_steps:
        return (step + 1) / warm_steps
    decayed = min(max(step - warm_steps, 0) / (steps - warm_steps), 1)
    return (1 + math.cos(math.pi * decayed)) / 2


class RateSchedule(LRScheduler):
    """Sets each parameter group's rate to its peak rate times a factor that depends on the step.

    It has no state of its own, so the settings of a resumed run win over the rates in its checkpoint. A group that a
    callback adds later, as ``BackboneFinetuning`` does, is left to that callback.

    Args:
        optimizer: Its groups' rates are the peak rates.
        factors: Gives, from the number of steps taken, a factor for each of those groups or one for all.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, factors: Callable[[int], Sequence[float]]) -> None:
        self._factors = factors
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        """Return the rate of each group for the next step."""
        factors = itertools.cycle(self._factors(self.last_epoch))
        scheduled = [peak * factor for peak, factor in zip(self.base_lrs, factors, strict=False)]
        return scheduled + [group["lr"] for group in self.optimizer.param_groups[len(scheduled) :]]

    def set_peaks(self, groups: Sequence[ParameterGroup]) -> None:
        """Take the peak rates and the weight decay from these groups."""
        self.base_lrs = [group["lr"] for group in groups[: len(self.base_lrs)]]
        for own, peak, group in zip(self.optimizer.param_groups, self.base_lrs, groups, strict=False):
            own.update(initial_lr=peak, weight_decay=group["weight_decay"])

    def move_to(self, step: int) -> None:
        """Set the rates for that step, by the factors as they now stand."""
        self.last_epoch = step
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        """Return nothing, since the step and the settings decide the rates."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Ignore the state; see `state_dict`."""
