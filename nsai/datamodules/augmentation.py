"""Data augmentation that works on a whole batch of images at once, on the batch's device."""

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
    """Random distortions of images. Each image draws its own, up to these amounts, and 0 turns one off.

    Args:
        shift: The largest translation, as a fraction of the image's side.
        rotate: The largest rotation, in degrees.
        scale: The largest relative change of size, drawn separately for width and height.
        shear: The largest horizontal shear, as a fraction of the height.
        noise: The standard deviation of Gaussian noise, for pixels in [0, 1].
        occlude: The probability that a square of a third of the side is set to 0.
        slide: The largest translation by whole pixels, which unlike ``shift`` does not blur.
        flip: The probability of a horizontal flip.
        jitter: The largest relative change of the brightness, the contrast and the saturation.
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
        """Distort a batch, with random numbers from torch's global generator.

        Args:
            images: ``[images, channels, height, width]``, as bytes or in [0, 1].

        Returns:
            Floats of the same shape, or ``images`` itself if every amount is 0.
        """
        if not any(vars(self).values()):
            return images
        require(images.ndim == 4, "Augmentation is for images, and these inputs are rows of features.")
        if self.slide or self.flip:
            images = self._slide_and_flip(images)  # before the conversion, since bytes are cheaper to move
        images = as_float(images)
        if self.jitter:
            images = self._colour_jitter(images)
        if self.shift or self.rotate or self.scale or self.shear:
            images = self._random_affine(images)
        if self.occlude:
            images = self._cutout(images)
        if self.noise:
            images = images + self.noise * torch.randn_like(images)
        return images

    def _slide_and_flip(self, images: Tensor) -> Tensor:
        """Do both in one gather. Pixels from beyond the border repeat the border."""
        count, channels, height, width = images.shape
        down, right = torch.randint(-self.slide, self.slide + 1, (2, count, 1), device=images.device)
        rows = (torch.arange(height, device=images.device) + down).clamp(0, height - 1)  # [images, height]
        columns = (torch.arange(width, device=images.device) + right).clamp(0, width - 1)  # [images, width]
        flipped = torch.rand(count, 1, device=images.device) < self.flip
        columns = torch.where(flipped, columns.flip(1), columns)
        source_pixels = (rows[:, :, None] * width + columns[:, None]).view(count, 1, -1)
        return images.flatten(2).gather(2, source_pixels.expand(-1, channels, -1)).view(images.shape)

    def _colour_jitter(self, images: Tensor) -> Tensor:
        factors = images.new_empty(3, len(images), 1, 1, 1).uniform_(1 - self.jitter, 1 + self.jitter)
        brightness, contrast, saturation = factors
        grey = images.mean(dim=1, keepdim=True)
        mean_grey = grey.mean(dim=(2, 3), keepdim=True)
        images = grey.lerp(images, saturation)
        images = mean_grey.lerp(images, contrast)
        return images.mul_(brightness).clamp_(0, 1)

    def _random_affine(self, images: Tensor) -> Tensor:
        shift = 2 * self.shift  # the grid's coordinates run from -1 to 1
        limits = torch.tensor([math.radians(self.rotate), self.shear, self.scale, self.scale, shift, shift])
        draws = torch.empty(6, len(images), device=images.device).uniform_(-1, 1)
        angle, shear, scale_x, scale_y, shift_x, shift_y = draws * to_device(limits, images.device)[:, None]
        cos, sin = angle.cos(), angle.sin()
        row_x = [cos * (1 + scale_x), shear - sin, shift_x]
        row_y = [sin, cos * (1 + scale_y), shift_y]
        matrices = torch.stack(row_x + row_y, dim=1).view(-1, 2, 3)
        grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)

    def _cutout(self, images: Tensor) -> Tensor:
        draw, centre_y, centre_x = torch.rand(3, len(images), 1, 1, 1, device=images.device)
        y = torch.linspace(0, 1, images.shape[2], device=images.device)[:, None]
        x = torch.linspace(0, 1, images.shape[3], device=images.device)
        in_square = ((y - centre_y).abs() < 1 / 6) & ((x - centre_x).abs() < 1 / 6)
        hidden = in_square & (draw < self.occlude)
        return images * ~hidden
