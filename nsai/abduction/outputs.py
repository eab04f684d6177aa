"""The dictionaries that the abductive learner's steps return, and that callbacks receive as ``outputs``."""

from typing import TypedDict

from torch import Tensor


class TrainingOutput(TypedDict):
    """The output of one training step."""

    loss: Tensor
    log_probs: Tensor  # [batch, slots, symbols], the network's prediction, detached
    targets: Tensor  # [batch, slots, symbols], the pseudo-labels that it was trained on


class Evaluation(TypedDict):
    """The output of one step of validation or test.

    Readings are ``[batch, slots]`` symbol indices, with ``ABSENT`` on padding.
    """

    log_probs: Tensor  # [batch, slots, symbols]
    raw: Tensor  # the network's most probable symbols, and the label where a slot has no input
    corrected: Tensor  # the most probable reading that gives the result, whatever the labels; else the raw one
    consistent: Tensor  # [batch], whether the raw reading gives the result
    checked: Tensor  # [batch], whether that says anything: it does not where a result is missing
    explained: Tensor  # [batch], whether any reading gives the result and has the labels
    score: Tensor  # [batch], the log-likelihood of result and labels, plus its gain over the average prediction's
