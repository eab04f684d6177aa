"""Random distortions of a whole batch of images, on its device."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.errors import require
from nsai.networks.standardize import as_float
from nsai.transfer import to_device


@dataclass(frozen=True)
class Augmentation:
    """Each image draws its own distortion, up to these amounts.

    Args:
        shift: A share of the image's side.
        rotate: In degrees.
        scale: A share of the size, drawn apart for width and height.
        shear: A share of the height.
        noise: The standard deviation of Gaussian noise, for pixels in [0, 1].
        occlude: The chance that a square of a third of the side is blanked.
        slide: A shift by whole pixels, which unlike ``shift`` does not blur.
        flip: The chance of a mirror image.
        jitter: A share of the brightness, the contrast and the saturation.
    """

    shift: float = 0.0
    rotate: float = 0.0
    scale: float = 0.0
    shear: float = 0.0
    noise: float = 0.0
    occlude: float = 0.0
    slide: int = 0
    flip: float = 0.0
    jitter: float = 0.0

    def __call__(self, images: Tensor) -> Tensor:
        """From ``[images, channels, height, width]`` to the same, as floats."""
        if not any(vars(self).values()):
            return images
        require(images.ndim == 4, "Augmentation is for images, and these inputs are rows of features.")
        images = as_float(self._moved(images) if self.slide or self.flip else images)
        if self.jitter:
            images = self._recoloured(images)
        if self.shift or self.rotate or self.scale or self.shear:
            images = self._warped(images)
        if self.occlude:
            images = images * self._unoccluded(images)
        return images + self.noise * torch.randn_like(images) if self.noise else images

    def _moved(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        down, right = torch.randint(-self.slide, self.slide + 1, (2, count, 1), device=images.device)
        rows = (torch.arange(height, device=images.device) + down).clamp(0, height - 1)
        columns = (torch.arange(width, device=images.device) + right).clamp(0, width - 1)
        columns = columns.where(torch.rand(count, 1, device=images.device) >= self.flip, columns.flip(1))
        pixels = (rows[:, :, None] * width + columns[:, None]).view(count, 1, -1)
        return images.flatten(2).gather(2, pixels.expand(-1, channels, -1)).view(images.shape)

    def _recoloured(self, images: Tensor) -> Tensor:
        factors = images.new_empty(3, len(images), 1, 1, 1).uniform_(1 - self.jitter, 1 + self.jitter)
        brightness, contrast, saturation = factors
        grey = images.mean(dim=1, keepdim=True)
        images = grey.mean(dim=(2, 3), keepdim=True).lerp(grey.lerp(images, saturation), contrast)
        return images.mul_(brightness).clamp_(0, 1)

    def _warped(self, images: Tensor) -> Tensor:
        amounts = [
            math.radians(self.rotate),
            self.shear,
            self.scale,
            self.scale,
            2 * self.shift,
            2 * self.shift,
        ]
        draws = torch.empty(6, len(images), device=images.device).uniform_(-1, 1)
        angle, shear, wide, tall, right, down = draws * to_device(torch.tensor(amounts), images.device)[:, None]
        cos, sin = angle.cos(), angle.sin()
        maps = torch.stack([cos * (1 + wide), shear - sin, right, sin, cos * (1 + tall), down], dim=1)
        grid = F.affine_grid(maps.view(-1, 2, 3), list(images.shape), align_corners=False)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)

    def _unoccluded(self, images: Tensor) -> Tensor:
        chance, top, left = torch.rand(3, len(images), 1, 1, 1, device=images.device)
        rows, columns = (torch.linspace(0, 1, side, device=images.device) for side in images.shape[2:])
        inside = ((rows[:, None] - top).abs() < 1 / 6) & ((columns - left).abs() < 1 / 6)
        return ~(inside & (chance < self.occlude))
