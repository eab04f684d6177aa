"""Small convolutional encoders. They pool before the activation, which then costs a quarter as much."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ChannelsLast(nn.Sequential):
    """An ``nn.Sequential`` in channels-last layout, where pooling and batch normalisation are several times faster."""

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layers to ``[images, channels, height, width]``. Only the memory layout changes, not the shape."""
        return super().forward(input.to(memory_format=torch.channels_last))  # type: ignore[no-untyped-call]


class LeNet(ChannelsLast):
    """The LeNet of the neuro-symbolic literature. It maps images of at least 16×16 to ``[images, 84]``."""

    def __init__(self) -> None:
        super().__init__(
            nn.LazyConv2d(6, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(6, 16, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Flatten(),
            nn.LazyLinear(120),
            nn.ReLU(),
            nn.Linear(120, 84),
            nn.ReLU(),
        )


class ConvNet(ChannelsLast):
    """A small VGG-style network that maps images to ``[images, features]``.

    Each stage has 3×3 convolutions with batch normalisation, and halves the image. One dense layer follows.

    Args:
        widths: The channels of each stage.
        depth: The convolutions in each stage after the first, which has one.
        features: The size of the output.
    """

    def __init__(self, widths: Sequence[int] = (16, 32, 64), depth: int = 1, features: int = 128) -> None:
        super().__init__()
        for stage, width in enumerate(widths):
            convolutions = 1 if stage == 0 else depth
            for _ in range(convolutions - 1):
                self.extend([_convolution(width), nn.BatchNorm2d(width), nn.ReLU()])
            self.extend([_convolution(width), nn.MaxPool2d(2), nn.BatchNorm2d(width), nn.ReLU()])
        self.extend([nn.Flatten(), nn.LazyLinear(features), nn.LayerNorm(features), nn.ReLU()])


def _convolution(width: int) -> nn.Module:
    return nn.LazyConv2d(width, 3, padding=1, bias=False)
