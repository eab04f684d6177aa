"""Tasks on strings of handwritten digits. A split's images are its own: none occurs in another."""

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

_TEST_SUMS = 2000


class DigitTask(Handwriting):
    """Digits from MNIST.

    Args:
        root: The folder that holds ``mnist/``. By default ``NSAI_DATA``; without a copy there, it is downloaded.
        labels: How many training digits have a label, spread evenly over the ten.
        val_fraction: The share of the training images that is held out for validation.
        seed: Draws that share, the examples and the labels.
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
        self.root, self.labels, self.val_fraction, self.seed = root and Path(root), labels, val_fraction, seed

    def published(self, test: bool) -> Digits:
        return load_mnist("t10k" if test else "train", self.root)

    def digits_of(self, split: Split) -> Digits:
        return self.published(test=True) if split == "test" else self._train_and_val[split == "val"]

    @functools.cached_property
    def _train_and_val(self) -> list[Digits]:
        digits = self.published(test=False)
        return [digits.select(ids) for ids in held_out(len(digits.labels), self.val_fraction, self.seed)]

    def generator(self, split: Split) -> torch.Generator:
        return torch.Generator().manual_seed(3 * self.seed + ["train", "val", "test"].index(split))

    def few_labels(self, split: Split, truth: Tensor) -> Tensor:
        """``truth`` with only the first few of each digit left, and none outside training."""
        labels = torch.full_like(truth, ABSENT)
        for digit in range(10 if split == "train" else 0):
            share = self.labels // 10 + (digit < self.labels % 10)
            labels.view(-1)[(truth.view(-1) == digit).nonzero()[:share]] = digit
        return labels

    def strings(self, split: Split, digits: Digits, slots: Tensor, results: list[Result]) -> Examples:
        truth = digits.labels[slots]
        return Examples(
            digits.images, slots, self.few_labels(split, truth), truth, results, range(10), range(len(slots))
        )


class MnistAddition(DigitTask):
    """Two numbers and their sum. Each training image is used once.

    Args:
        digits: The length of each number.
    """

    def __init__(self, digits: int = 1, **source: Any) -> None:
        super().__init__(**source)
        require(digits >= 1, f"digits must be at least 1, not {digits}.")
        self.digits = digits

    def shuffles(self, split: Split, sums: int) -> int:
        """Long sums are few, so the test digits are dealt out again until there are enough for a steady score."""
        return math.ceil(_TEST_SUMS / sums) if split == "test" else 1

    def load(self, split: Split) -> Examples:
        digits, length, generator = self.digits_of(split), 2 * self.digits, self.generator(split)
        count = len(digits.labels)
        require(
            count >= length,
            f"A sum needs {length} images, and the {split} split has {count}. Lower --data.digits.",
        )
        deals = range(self.shuffles(split, count // length))
        slots = torch.cat([torch.randperm(count, generator=generator)[count % length :] for _ in deals]).view(
            -1, length
        )
        columns = digits.labels[slots].view(-1, 2, self.digits).sum(dim=1).tolist()
        sums = [functools.reduce(lambda total, column: 10 * total + column, row) for row in columns]
        return self.strings(split, digits, slots, sums)


class DigitsSum(MnistAddition):
    """Sums of the 1,797 8×8 digits that come with scikit-learn, of which a fifth are kept for testing."""

    side = box = 8

    def published(self, test: bool) -> Digits:
        from sklearn.datasets import load_digits  # half a second that no other command should pay

        pixels, labels = load_digits(return_X_y=True)
        images = (torch.from_numpy(pixels).view(-1, 1, 8, 8) * (255 / 16)).round().to(torch.uint8)
        return Digits(images, torch.from_numpy(labels).long()).select(held_out(len(labels), 0.2, seed=0)[test])

    def shuffles(self, split: Split, sums: int) -> int:
        return 10


class Checksums(DigitTask):
    """Strings that pass the Luhn check, as on a payment form.

    Args:
        length: The digits in a string.
    """

    def __init__(self, length: int = 16, **source: Any) -> None:
        super().__init__(**source)
        require(length >= 2, f"length must be at least 2, not {length}.")
        self.length = length

    def load(self, split: Split) -> Examples:
        digits, generator, luhn = self.digits_of(split), self.generator(split), Luhn()
        count = max(len(digits.labels) // self.length, 1)
        bodies = torch.randint(10, (count, self.length - 1), generator=generator).tolist()
        strings = [next([*body, last] for last in range(10) if luhn.deduce([*body, last])) for body in bodies]
        return self.strings(split, digits, written(torch.tensor(strings), digits, generator), [True] * count)


def written(wanted: Tensor, digits: Digits, generator: torch.Generator) -> Tensor:
    """For each wanted digit, the id of an image of it. No image repeats until all of its digit are used."""
    ids = torch.empty_like(wanted)
    for digit in range(10):
        pool, places = (digits.labels == digit).nonzero().view(-1), wanted == digit
        require(len(pool) > 0, f"A split has no image of the digit {digit}. Raise --data.val_fraction.")
        ids[places] = pool[torch.randperm(len(pool), generator=generator)][torch.arange(int(places.sum())) % len(pool)]
    return ids
