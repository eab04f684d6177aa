"""Abduction tasks on strings of handwritten digits. No image occurs in more than one split."""

import functools
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsai.abduction import Examples
from nsai.abduction.examples import ABSENT
from nsai.abduction.knowledge import Result
from nsai.abduction.tasks import Luhn
from nsai.datamodules.abduction.handwriting import Handwriting
from nsai.datamodules.base import Split, held_out
from nsai.datamodules.mnist import Digits, load_mnist
from nsai.errors import require

_MIN_TEST_SUMS = 2000


class DigitTask(Handwriting):
    """The base of the tasks whose examples are put together from MNIST digits.

    Args:
        root: The folder that holds ``mnist/``. By default ``NSAI_DATA``; without a copy there, it is downloaded.
        labels: How many training digits have a label, spread evenly over the ten.
        val_fraction: The fraction of the training images that is held out for validation.
        seed: Seeds the validation split, the examples and the labels.
    """

    def __init__(
        self,
        root: Path | None = None,
        labels: int = 0,
        val_fraction: float = 0.05,
        seed: int = 0,
        **batching: Any,
    ) -> None:
        super().__init__(**batching)
        require(labels >= 0, f"labels must be at least 0, not {labels}.")
        self.root = Path(root) if root else None
        self.labels = labels
        self.val_fraction = val_fraction
        self.seed = seed

    def source_digits(self, test: bool) -> Digits:
        """Load the source's test set, or else its training set. Override this to use other digits than MNIST's."""
        return load_mnist("t10k" if test else "train", self.root)

    def digits_of(self, split: Split) -> Digits:
        """Return the images that a split's examples are made of."""
        if split == "test":
            return self.source_digits(test=True)
        return self._train_and_val[split]

    @functools.cached_property
    def _train_and_val(self) -> dict[Split, Digits]:
        digits = self.source_digits(test=False)
        train_ids, val_ids = held_out(len(digits.labels), self.val_fraction, self.seed)
        return {"train": digits.select(train_ids), "val": digits.select(val_ids)}

    def generator(self, split: Split) -> torch.Generator:
        """Make a random generator whose seed differs for each split and each ``seed``."""
        return torch.Generator().manual_seed(3 * self.seed + ["train", "val", "test"].index(split))

    def visible_labels(self, split: Split, truth: Tensor) -> Tensor:
        """Choose the labels that training may use: the first few of each digit, ``self.labels`` in all.

        Args:
            split: Only the training split has labels.
            truth: ``[examples, slots]``, the true symbols.

        Returns:
            ``[examples, slots]``, with ``ABSENT`` in the slots that have no label.
        """
        labels = torch.full_like(truth, ABSENT)
        if split != "train":
            return labels
        per_digit, remainder = divmod(self.labels, 10)
        for digit in range(10):
            count = per_digit + 1 if digit < remainder else per_digit
            positions = (truth.view(-1) == digit).nonzero()[:count]
            labels.view(-1)[positions] = digit
        return labels

    def make_examples(self, split: Split, digits: Digits, slots: Tensor, results: list[Result]) -> Examples:
        """Make a split from ``[examples, slots]`` indices into ``digits``, and one result per example."""
        truth = digits.labels[slots]
        return Examples(
            inputs=digits.images,
            slots=slots,
            labels=self.visible_labels(split, truth),
            truth=truth,
            results=results,
            symbols=range(10),
            names=range(len(slots)),
        )


class MnistAddition(DigitTask):
    """Images of the digits of two numbers, labelled with the numbers' sum. Each training image is used once.

    Args:
        digits: The length of each number.
    """

    def __init__(self, digits: int = 1, **source: Any) -> None:
        super().__init__(**source)
        require(digits >= 1, f"digits must be at least 1, not {digits}.")
        self.digits = digits

    def passes(self, split: Split, sums_per_pass: int) -> int:
        """Tell how many times a split's images are shuffled and grouped into sums.

        One pass gives few long sums, so the test images are reused until there are enough for a steady score.
        """
        return math.ceil(_MIN_TEST_SUMS / sums_per_pass) if split == "test" else 1

    def load(self, split: Split) -> Examples:
        """Shuffle the split's images, and group them into sums."""
        digits = self.digits_of(split)
        count = len(digits.labels)
        length = 2 * self.digits
        require(
            count >= length,
            f"A sum needs {length} images, and the {split} split has {count}. Lower --data.digits.",
        )
        generator = self.generator(split)
        sums_per_pass, left_over = divmod(count, length)
        passes = self.passes(split, sums_per_pass)
        orders = [torch.randperm(count, generator=generator)[left_over:] for _ in range(passes)]
        slots = torch.cat(orders).view(-1, length)
        column_totals = digits.labels[slots].view(-1, 2, self.digits).sum(dim=1).tolist()
        return self.make_examples(split, digits, slots, [_decimal_value(row) for row in column_totals])


class DigitsSum(MnistAddition):
    """Sums of the 1,797 8×8 digits that come with scikit-learn, of which a fifth are kept for testing."""

    side = box = 8

    def source_digits(self, test: bool) -> Digits:
        """Load scikit-learn's digits, and split them in the same way whatever ``seed`` is."""
        from sklearn.datasets import load_digits  # half a second that no other command should pay

        pixels, labels = load_digits(return_X_y=True)
        images = (torch.from_numpy(pixels).view(-1, 1, 8, 8) * (255 / 16)).round().to(torch.uint8)
        train_ids, test_ids = held_out(len(labels), 0.2, seed=0)
        return Digits(images, torch.from_numpy(labels).long()).select(test_ids if test else train_ids)

    def passes(self, split: Split, sums_per_pass: int) -> int:
        """Use every image ten times, because there are so few."""
        return 10


class Checksums(DigitTask):
    """Strings of digits that pass the Luhn check, as on a payment form.

    Args:
        length: The digits in a string.
    """

    def __init__(self, length: int = 16, **source: Any) -> None:
        super().__init__(**source)
        require(length >= 2, f"length must be at least 2, not {length}.")
        self.length = length

    def load(self, split: Split) -> Examples:
        """Draw random strings, complete each with its check digit, and choose an image for every digit."""
        digits = self.digits_of(split)
        generator = self.generator(split)
        count = max(len(digits.labels) // self.length, 1)
        payloads = torch.randint(10, (count, self.length - 1), generator=generator).tolist()
        strings = torch.tensor([[*payload, _luhn_check_digit(payload)] for payload in payloads])
        return self.make_examples(split, digits, choose_images(strings, digits, generator), [True] * count)


def choose_images(wanted: Tensor, digits: Digits, generator: torch.Generator) -> Tensor:
    """Choose a random image of each wanted digit. No image repeats until all images of its digit have been used.

    Args:
        wanted: Digits from 0 to 9, in any shape.
        digits: The images to choose from.
        generator: Shuffles them.

    Returns:
        Indices into ``digits``, in the shape of ``wanted``.
    """
    ids = torch.empty_like(wanted)
    for digit in range(10):
        pool = (digits.labels == digit).nonzero().view(-1)
        require(len(pool) > 0, f"A split has no image of the digit {digit}. Raise --data.val_fraction.")
        shuffled = pool[torch.randperm(len(pool), generator=generator)]
        is_digit = wanted == digit
        ids[is_digit] = shuffled[torch.arange(int(is_digit.sum())) % len(pool)]
    return ids


def _decimal_value(columns: list[int]) -> int:
    """Add up column totals, the most significant first. Python's integers hold sums that would overflow a tensor."""
    value = 0
    for column in columns:
        value = 10 * value + column
    return value


def _luhn_check_digit(payload: list[int]) -> int:
    luhn = Luhn()
    return next(digit for digit in range(10) if luhn.deduce([*payload, digit]))
