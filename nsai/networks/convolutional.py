"""Small convolutional encoders. They pool before the activation, which then costs a quarter as much."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ChannelsLast(nn.Sequential):
    """Pooling and batch normalisation are several times faster in this layout."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.to(memory_format=torch.channels_last))  # type: ignore[no-untyped-call]


class LeNet(ChannelsLast):
    """The LeNet of the neuro-symbolic literature, up to its 84 features. Images must be at least 16×16."""

    def __init__(self) -> None:
        super().__init__(
            *(nn.LazyConv2d(6, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
            nn.Flatten(),
            *(nn.LazyLinear(120), nn.ReLU()),
            *(nn.Linear(120, 84), nn.ReLU()),
        )


class ConvNet(ChannelsLast):
    """Stages of 3×3 convolutions with batch normalisation, each halving the image, then one dense layer.

    Args:
        widths: The channels of each stage.
        depth: The convolutions in each stage after the first, which has one.
        features: The size of the output.
    """

    def __init__(self, widths: Sequence[int] = (16, 32, 64), depth: int = 1, features: int = 128) -> None:
        super().__init__()
        for stage, width in enumerate(widths):
            for _ in range(depth - 1 if stage else 0):
                self.extend([_convolution(width), nn.BatchNorm2d(width), nn.ReLU()])
            self.extend([_convolution(width), nn.MaxPool2d(2), nn.BatchNorm2d(width), nn.ReLU()])
        self.extend([nn.Flatten(), nn.LazyLinear(features), nn.LayerNorm(features), nn.ReLU()])


def _convolution(width: int) -> nn.Module:
    return nn.LazyConv2d(width, 3, padding=1, bias=False)
