"""Hold examples out for validation, so that training has none of their inputs and loses none of its rare labels."""

import hashlib
import logging
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_only
from numpy.typing import NDArray
from torch import Tensor

from nsai.datamodules.base import held_out_order

log = logging.getLogger(__name__)

_COMMON_SHARE, _COMMON_USES = 0.05, 4  # an input of more examples than both is too much for training to lose
_CONSTANT_RATIO = 10  # a common input that is also used this many times as often as the median one is a constant
_MOST_LOST = 3  # the examples that training may lose, as a multiple of those that validation asks for
_FEWEST_WORTH_A_LOSS = 10  # of validation examples, and of distinct inputs among them

Inputs = Sequence[Collection[Hashable]]
"""For each example, a key for each of its inputs. Equal keys stand for the same input."""


class Division(NamedTuple):
    """The sorted positions of the examples on each side. An example can be on neither."""

    train: Tensor
    val: Tensor


def held_out_apart(
    inputs: Inputs,
    labels: NDArray[np.bool_],
    share: float,
    seed: int,
    eligible: NDArray[np.bool_] | None = None,
    keep: int = 3,
) -> Division:
    """Split examples at random, so that the two sides share no input and training keeps labels of every class.

    Examples that shared inputs link go to the same side. If too few come apart in that way, a connected set of
    inputs is held out, and the examples that have inputs on both sides are left out. If even that gives too little
    to score, or costs training too much, all examples train and none validates.

    Args:
        inputs: The keys of each example's inputs.
        labels: ``[examples, classes]``, the classes for which each example has a label.
        share: The share of the eligible examples to hold out.
        seed: Draws them.
        eligible: ``[examples]``, those that can be scored. By default all.
        keep: The fewest labelled examples of a class that stay in training, if it has so many.
    """
    candidates = np.arange(len(inputs)) if eligible is None else eligible.nonzero()[0]
    positions, wanted = held_out_order(len(candidates), share, seed)
    order = candidates[positions.numpy()].tolist()
    counts = labels.sum(axis=0)
    spare_labels = (counts - np.maximum(keep, np.ceil(counts * (1 - share) / 2))).clip(min=0)
    most_lost = max(round(len(inputs) * min(_MOST_LOST * share, (1 + share) / 2)), 2 * wanted)

    split = _GrowingSplit(inputs, set(order), labels, spare_labels, min(most_lost, len(inputs) - 1))
    split.take_whole_groups(order, wanted)
    if 2 * len(split.val) < wanted:
        split.take_neighbouring_inputs(order, wanted)
    val, lost = split.val, split.sharing_with_validation()
    distinct_inputs = len({key for example in val for key in inputs[example]})
    if len(lost.intersection(order)) > 2 * len(val) and min(len(val), distinct_inputs) < _FEWEST_WORTH_A_LOSS:
        val, lost = set(), set()
    train = [example for example in range(len(inputs)) if example not in lost]
    return Division(torch.tensor(train, dtype=torch.long), torch.tensor(sorted(val), dtype=torch.long))


class _GrowingSplit:
    """The state of `held_out_apart`, in which validation grows as far as training can afford.

    Attributes:
        val: The examples that validate so far.
    """

    def __init__(
        self,
        inputs: Inputs,
        eligible: set[int],
        labels: NDArray[np.bool_],
        spare_labels: NDArray[np.float64],
        most_lost: int,
    ) -> None:
        self.val: set[int] = set()
        self._lost: set[int] = set()
        self._eligible, self._labels, self._spare_labels, self._most_lost = eligible, labels, spare_labels, most_lost
        uses = Counter(key for keys in inputs for key in set(keys))
        common = max(_COMMON_SHARE * len(inputs), _COMMON_USES)
        self._common = {key for key, count in uses.items() if count > common}
        # A constant, such as one picture of a plus sign, will be the same in new data, so it gives nothing away.
        many = _CONSTANT_RATIO * statistics.median(uses.values()) if self._common else 0
        constants = {key for key in self._common if uses[key] > many}

        self._shared: dict[int, list[Hashable]] = defaultdict(list)  # each example's inputs that others have too
        self._users: dict[Hashable, list[int]] = defaultdict(list)
        for example, keys in enumerate(inputs):
            for key in [key for key in dict.fromkeys(keys) if key not in constants] or keys:
                if uses[key] > 1:
                    self._shared[example].append(key)
                    self._users[key].append(example)

    def take_whole_groups(self, order: Sequence[int], wanted: int) -> None:
        """Hold out connected components of the graph in which shared inputs link the examples."""
        visited: set[int] = set()
        for first in order:
            if len(self.val) >= wanted:
                return
            if first not in visited:
                group, keys = self._component_of(first)
                visited |= group
                scored = group & self._eligible
                if not keys & self._common and len(self.val) + len(scored) <= 2 * wanted and self._give_up(group):
                    self.val |= scored

    def take_neighbouring_inputs(self, order: Sequence[int], wanted: int) -> None:
        """Hold out inputs breadth first, which completes the examples that training has lost already."""
        still_trained = {example: len(keys) for example, keys in self._shared.items()}
        tried = set(self._common)
        for first in order:
            queue = deque(self._shared[first])
            while queue and len(self.val) < wanted:
                if (key := queue.popleft()) in tried:
                    continue
                tried.add(key)
                newly_lost = [example for example in self._users[key] if example not in self._lost]
                if self._give_up(newly_lost):
                    queue.extend(other for example in newly_lost for other in self._shared[example])
                    for example in self._users[key]:
                        still_trained[example] -= 1
                        if not still_trained[example] and example in self._eligible:
                            self.val.add(example)

    def sharing_with_validation(self) -> set[int]:
        """Return the validation examples, and all others that have one of their inputs."""
        keys = {key for example in self.val for key in self._shared[example]}
        return self.val.union(*(self._users[key] for key in keys))

    def _component_of(self, first: int) -> tuple[set[int], set[Hashable]]:
        examples: set[int] = {first}
        keys: set[Hashable] = set()
        waiting = [first]
        while waiting:
            for key in set(self._shared[waiting.pop()]) - keys:
                keys.add(key)
                waiting += set(self._users[key]) - examples
                examples.update(self._users[key])
        return examples, keys

    def _give_up(self, examples: Collection[int]) -> bool:
        """Take these examples from training if it can spare them, and say whether it could."""
        spare_labels = self._spare_labels - self._labels[list(examples)].sum(axis=0)
        if len(self._lost) + len(examples) > self._most_lost or (spare_labels < 0).any():
            return False
        self._spare_labels = spare_labels
        self._lost.update(examples)
        return True


def content_keys(inputs: Tensor) -> list[Hashable]:
    """Give each of ``[inputs, ...]`` a key that only its copies share.

    Rows of features that take few values are often equal by chance. New data will repeat them just as often, so they
    are no copies, and each has a key of its own.
    """
    rows = inputs.detach().cpu().flatten(1).contiguous().view(torch.uint8).numpy()
    keys: list[Hashable] = [hashlib.blake2b(row, digest_size=16).digest() for row in rows]
    for row in _likely_to_recur(inputs) if inputs.ndim == 2 else ():
        keys[row] = object()
    return keys


def _likely_to_recur(features: Tensor) -> list[int]:
    """Find the rows that a table of this size is expected to hold at least once, were its columns independent."""
    expected = np.full(len(features), float(len(features)))
    for column in features.cpu().T:
        _, values, counts = column.unique(return_inverse=True, return_counts=True)
        expected *= counts[values].numpy() / len(features)
        if expected.max() < 0.5:
            break
    return np.flatnonzero(expected >= 0.5).tolist()


@rank_zero_only
def report_division(division: Division, count: int) -> None:
    """Tell the user where a division of ``count`` examples is not the plain one that they expect."""
    left_out = count - len(division.train) - len(division.val)
    if not len(division.val):
        log.warning(
            "There is no validation, since the examples share too many inputs, or have too few labels, to hold any "
            "out. For a score, name a file of other inputs with --data.val."
        )
    elif left_out:
        log.info(
            f"{len(division.train)} examples train and {len(division.val)} validate. The other {left_out} share an "
            "input with validation, and are left out. To train on all, set --data.val, or --data.val_fraction 0."
        )


@rank_zero_only
def report_overlap(train: Iterable[Collection[Hashable]], val: Inputs) -> None:
    """Tell the user how many examples of their own validation data have an input that training has too."""
    trained = {key for keys in train for key in keys}
    if shared := sum(not trained.isdisjoint(keys) for keys in val):
        log.warning(
            f"{shared} of the {len(val)} examples of --data.val share an input with the training data, so "
            "their scores can be higher than those on new inputs."
        )
