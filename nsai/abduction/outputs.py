"""What the learner's steps return, and so what callbacks receive."""

from typing import TypedDict

from torch import Tensor


class TrainingOutput(TypedDict):
    loss: Tensor
    log_probs: Tensor  # [batch, slots, symbols], the network's reading
    targets: Tensor  # [batch, slots, symbols], the pseudo-labels that it was trained on


class Evaluation(TypedDict):
    """One batch of validation or test. Readings are ``[batch, slots]`` symbol indices, ``ABSENT`` on padding."""

    log_probs: Tensor  # [batch, slots, symbols]
    raw: Tensor  # the network's own reading, with known slots filled in
    corrected: Tensor  # the most probable reading that explains the result; the raw one where none does
    consistent: Tensor  # [batch], whether the raw reading gives the result
    explained: Tensor  # [batch], whether any reading does
    score: Tensor  # [batch], the log-likelihood of result and labels, plus its gain over the average reading's
