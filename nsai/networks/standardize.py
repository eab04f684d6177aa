"""Scale the inputs of a network."""

import math

import torch
from torch import Tensor, nn

_MAX_IMAGES_MEASURED = 2048


class Standardize(nn.Module):
    """Gives each channel or feature zero mean and unit variance: ``(x − mean) / spread``.

    The statistics are buffers, so they are saved with the weights. They are 0 and 1 until `measure` is called.

    Args:
        shape: The shape of one input, with the channels or features first.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, *spatial = shape
        per_channel = [channels] + [1] * len(spatial)
        self.register_buffer("mean", torch.zeros(per_channel))
        self.register_buffer("spread", torch.ones(per_channel))

    def measure(self, inputs: Tensor) -> None:
        """Set the statistics from ``[count, channels, ...]`` inputs. A constant channel gets a spread of 1."""
        if inputs.ndim > 2:  # images have so many pixels that an evenly spaced sample is enough
            inputs = inputs[:: math.ceil(len(inputs) / _MAX_IMAGES_MEASURED)]
        by_channel = as_float(inputs).transpose(0, 1).flatten(1)
        spread, mean = torch.std_mean(by_channel, dim=1, correction=0)
        self.mean.copy_(mean.view_as(self.mean))
        self.spread.copy_(spread.where(spread > 0, 1).view_as(self.spread))

    def forward(self, inputs: Tensor) -> Tensor:
        """Standardise ``[batch, channels, ...]`` inputs. Bytes are first scaled to [0, 1]."""
        return (as_float(inputs) - self.mean).div_(self.spread)


def as_float(inputs: Tensor) -> Tensor:
    """Convert inputs to floats. Bytes are taken as pixels, and scaled to [0, 1]."""
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs.float()
