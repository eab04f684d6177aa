"""The settings of the rule engine: how it combines confidences, and what it learns."""

from dataclasses import dataclass
from typing import Literal

from nsai.errors import require


@dataclass(frozen=True)
class Semantics:
    """Says how the engine combines confidences.

    Args:
        kind: ``exact`` gives each fact's probability, where every input, weight and strength is an independent
            chance. ``product`` has a product for AND and a noisy-OR, which count a shared premise twice, and
            ``minmax`` has min and max. ``sigmoid`` is the source article's update as it stands, which is not logic:
            it lets even observed facts decay.
        max_steps: The most iterations of a cycle; by default 1,000 more than the cycle has facts. For ``sigmoid``,
            the number of updates; by default 5.
        threshold: For ``sigmoid``, the confidence at which a premise counts neither for nor against its rule.
        alpha: For ``sigmoid``, the steepness of the match.
        damping: For ``sigmoid``, the share of each update that is taken.
        max_nodes: For ``exact``, the budget of compilation, in nodes of a decision diagram. Past it, values are
            sampled, and training takes its gradients from ``product``.
        samples: How many worlds are then sampled for each case.
        seed: The seed of those samples.
    """

    kind: Literal["exact", "product", "minmax", "sigmoid"] = "exact"
    max_steps: int | None = None
    threshold: float = 0.5
    alpha: float = 5.0
    damping: float = 0.3
    max_nodes: int = 2_000_000
    samples: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.max_steps is None or self.max_steps > 0, f"max_steps must be at least 1, not {self.max_steps}.")
        require(0 < self.damping <= 1, f"damping must be above 0 and at most 1, not {self.damping}.")
        require(0 <= self.max_nodes <= 10**9, f"max_nodes must be from 0 to 1,000,000,000, not {self.max_nodes}.")
        require(self.samples > 0, f"samples must be at least 1, not {self.samples}.")
        require(self.seed >= 0, f"seed must be at least 0, not {self.seed}.")


@dataclass(frozen=True)
class Learning:
    """Says what training may change in rules that are not hard.

    Args:
        weights: Whether each rule's weight is learned.
        strengths: Whether each premise's strength is learned, in rules with more than one premise.
        slack: How far inside its range training starts a value that is written as 0 or 1. At a strength of 1, a
            false premise would leave no gradient.
        leak: With a residual, the confidence that a conclusion starts with where no rule supports it.
    """

    weights: bool = True
    strengths: bool = True
    slack: float = 0.02
    leak: float = 0.05

    def __post_init__(self) -> None:
        require(0 < self.leak < 1, f"leak must be above 0 and below 1, not {self.leak}.")
        require(1e-4 <= self.slack <= 0.5, f"slack must be between 0.0001 and 0.5, not {self.slack}.")
