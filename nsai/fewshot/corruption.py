"""Making evaluation data ambiguous on purpose."""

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
    """Damage to validation and test data. It is the same in every run.

    Args:
        blur: The standard deviation of a Gaussian blur, in pixels.
        noise: The standard deviation of Gaussian noise, for pixels in [0, 1].
        wrong_labels: The share of each episode's support images that get another of its classes' label.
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
        """From ``[images, channels, height, width]`` to the same."""
        if self.blur:
            reach, channels = math.ceil(3 * self.blur), images.shape[1]
            bell = (torch.arange(-reach, reach + 1) / self.blur).square().mul(-0.5).softmax(dim=0)
            across = bell.expand(channels, 1, 1, -1)
            images = F.pad(as_float(images), [reach] * 4, mode="replicate")
            images = F.conv2d(F.conv2d(images, across, groups=channels), across.mT, groups=channels)
        if self.noise:
            noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(seed))
            images = (as_float(images) + self.noise * noise).clamp(0, 1)
        return images

    def of_trials(self, trials: Trials) -> Trials:
        """Labels are passed round among the chosen images, so that each class keeps its number of them."""
        labels = trials.support_labels
        wrong = round(self.wrong_labels * labels.shape[1])
        if not self.wrong_labels:
            return trials
        require(wrong > 1, f"wrong_labels must cover at least 2 of an episode's {labels.shape[1]} support images.")
        # Classes give up their images in turns, so that a roll by the most that one gave up leaves no label in place.
        generator = torch.Generator().manual_seed(0)
        order = torch.rand(len(labels), trials.way, generator=generator).gather(1, labels)
        turns = F.one_hot(labels).cumsum(dim=1).gather(2, labels[..., None])[..., 0]
        chosen = (turns + order).argsort(dim=1)[:, :wrong]
        grouped = chosen.gather(1, labels.gather(1, chosen).argsort(dim=1, stable=True))
        passed = labels.gather(1, grouped).roll(math.ceil(wrong / trials.way), dims=1)
        return trials._replace(support_labels=labels.scatter(1, grouped, passed))
