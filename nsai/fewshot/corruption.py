"""Corrupt evaluation data on purpose, to measure how robust a model is."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.errors import require
from nsai.fewshot.episodes import Trials
from nsai.networks.standardize import as_float


@dataclass(frozen=True)
class Corruption:
    """Settings for degrading the validation and test data. The corruption is seeded, so every run gets the same.

    Args:
        blur: The standard deviation of a Gaussian blur, in pixels.
        noise: The standard deviation of Gaussian noise, for pixels in [0, 1].
        wrong_labels: The fraction of each episode's support images that get the label of another of its classes.
    """

    blur: float = 0.0
    noise: float = 0.0
    wrong_labels: float = 0.0

    def __post_init__(self) -> None:
        require(
            self.blur >= 0 and self.noise >= 0 and 0 <= self.wrong_labels <= 1,
            f"blur and noise must be at least 0, and wrong_labels from 0 to 1, unlike in {self}.",
        )

    def of_images(self, images: Tensor, seed: int) -> Tensor:
        """Blur the images, and then add noise to them.

        Args:
            images: ``[images, channels, height, width]``, as bytes or in [0, 1].
            seed: Seeds the noise.

        Returns:
            Floats in [0, 1] of the same shape, or ``images`` itself if neither blur nor noise is set.
        """
        if self.blur:
            images = _gaussian_blur(as_float(images), self.blur)
        if self.noise:
            noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(seed))
            images = (as_float(images) + self.noise * noise).clamp(0, 1)
        return images

    def of_trials(self, trials: Trials) -> Trials:
        """Mislabel some support images of each episode.

        The chosen images exchange their labels, so that each class keeps its number of support images.

        Returns:
            The same episodes, with new ``support_labels``.
        """
        if not self.wrong_labels:
            return trials
        labels = trials.support_labels  # [episodes, support]
        count = round(self.wrong_labels * labels.shape[1])
        require(count > 1, f"wrong_labels must cover at least 2 of an episode's {labels.shape[1]} support images.")

        # Choose images round-robin: the first of each class, with the classes in random order, then the second of each.
        generator = torch.Generator().manual_seed(0)
        class_order = torch.rand(len(labels), trials.way, generator=generator).gather(1, labels)  # in [0, 1)
        rank_in_class = F.one_hot(labels).cumsum(dim=1).gather(2, labels[..., None])[..., 0]
        chosen = (rank_in_class + class_order).argsort(dim=1)[:, :count]

        # Group them by class. A rotation by the size of the largest group then leaves no label in place.
        grouped = chosen.gather(1, labels.gather(1, chosen).argsort(dim=1, stable=True))
        largest_group = math.ceil(count / trials.way)
        wrong = labels.gather(1, grouped).roll(largest_group, dims=1)
        return trials._replace(support_labels=labels.scatter(1, grouped, wrong))


def _gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """Convolve each channel with a Gaussian, first along the rows and then along the columns."""
    radius = math.ceil(3 * sigma)
    channels = images.shape[1]
    offsets = torch.arange(-radius, radius + 1) / sigma
    kernel = offsets.square().mul(-0.5).softmax(dim=0).expand(channels, 1, 1, -1)  # exp(−x²/2), summing to 1
    padded = F.pad(images, [radius] * 4, mode="replicate")
    return F.conv2d(F.conv2d(padded, kernel, groups=channels), kernel.mT, groups=channels)
