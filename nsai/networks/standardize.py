"""Scaling a network's inputs."""

import math

import torch
from torch import Tensor, nn

_IMAGES_MEASURED = 2048


class Standardize(nn.Module):
    """Gives each channel or feature zero mean and unit variance, by statistics that are kept with the weights.

    Args:
        shape: The shape of one input, ``(channels, ...)``.
        statistics: What `channel_statistics` gives. Without them, inputs are only turned into floats.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...], statistics: tuple[Tensor, Tensor] | None = None) -> None:
        super().__init__()
        per_channel = (shape[0], *[1] * (len(shape) - 1))
        mean, spread = statistics or (torch.zeros(shape[0]), torch.ones(shape[0]))
        self.register_buffer("mean", mean.reshape(per_channel).clone())
        self.register_buffer("spread", spread.reshape(per_channel).clone())

    def forward(self, inputs: Tensor) -> Tensor:
        """Standardise ``[batch, channels, ...]`` inputs. Bytes are first scaled to [0, 1]."""
        return (as_float(inputs) - self.mean).div_(self.spread)


def channel_statistics(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Measure ``[inputs, channels, ...]``.

    Returns:
        Each channel's mean, and its standard deviation, which is 1 for a constant channel.
    """
    if inputs.ndim > 2:  # an image has pixels enough for a sample to do
        inputs = inputs[:: math.ceil(len(inputs) / _IMAGES_MEASURED)]
    spread, mean = torch.std_mean(as_float(inputs).transpose(0, 1).flatten(1), dim=1, correction=0)
    return mean, spread.where(spread > 0, 1)


def as_float(inputs: Tensor) -> Tensor:
    """Return the inputs in float32, with the bytes of images scaled to [0, 1]. Rows of features keep their values."""
    return inputs / 255 if inputs.dtype == torch.uint8 and inputs.ndim > 2 else inputs.float()
