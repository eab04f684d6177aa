"""A multilayer perceptron."""

from collections.abc import Sequence

from torch import nn


class MLP(nn.Sequential):
    """Fully connected layers, each with ReLU and dropout. It maps ``[batch, ...]`` to ``[batch, widths[-1]]``.

    Args:
        widths: The size of each layer.
        dropout: The fraction of each layer's outputs to drop in training.
    """

    def __init__(self, widths: Sequence[int] = (128, 128), dropout: float = 0.0) -> None:
        super().__init__(nn.Flatten())
        for width in widths:
            self.extend([nn.LazyLinear(width), nn.ReLU(), nn.Dropout(dropout)])
