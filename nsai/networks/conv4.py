"""The four-block encoders of the few-shot literature."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.errors import require
from nsai.networks.convolutional import ChannelsLast

_CACHED_PIXELS = 2**16


class PooledConvolution(nn.Module):
    """A 3×3 convolution, then 2×2 max-pooling."""

    def __init__(self, width: int, padding: int = 1) -> None:
        super().__init__()
        self.convolution = nn.LazyConv2d(width, 3, padding=padding, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        # A few images at a time, the unpooled maps stay in a CPU's cache, which nearly halves a training step.
        parts = images.split(max(_CACHED_PIXELS // images.shape[2:].numel(), 1)) if images.is_cpu else [images]
        pooled = [F.max_pool2d(self.convolution(part), 2) for part in parts]
        return torch.cat(pooled) if len(pooled) > 1 else pooled[0]


def _block(width: int, padding: int = 1, pool: bool = True, pool_first: bool = False) -> list[nn.Module]:
    """All but the activation, which commutes with pooling and costs a quarter as much after it."""
    if pool and pool_first:
        return [PooledConvolution(width, padding), nn.BatchNorm2d(width)]
    return [nn.LazyConv2d(width, 3, padding=padding, bias=False), nn.BatchNorm2d(width), *[nn.MaxPool2d(2)] * pool]


class Conv4(ChannelsLast):
    """Blocks of a 3×3 convolution, batch normalisation, pooling and ReLU. It gives a feature map.

    Args:
        widths: The channels of each block.
        pools: How many blocks, from the first, halve the image.
        grid: The side that the last map is averaged down to. By default it stays as it is.
        pool_first: Whether pooling comes before batch normalisation, which is faster, or after it, as published.
        features: If set, a linear layer maps each place of the last map to this many channels.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 64, 64, 64),
        pools: int = 4,
        grid: int | None = None,
        pool_first: bool = True,
        features: int | None = None,
    ) -> None:
        super().__init__()
        self._least_side = 2 ** min(pools, len(widths))
        for place, width in enumerate(widths):
            self.extend([*_block(width, pool=place < pools, pool_first=pool_first), nn.ReLU(inplace=True)])
        if features:
            self.append(nn.LazyConv2d(features, 1, bias=False))
        if grid:
            self.append(nn.AdaptiveAvgPool2d(grid))

    def forward(self, input: Tensor) -> Tensor:
        require(
            min(input.shape[2:]) >= self._least_side,
            f"This Conv4 needs images of at least {self._least_side} pixels a side. Enlarge them, or lower `pools`.",
        )
        return super().forward(input)


class OmniglotEncoder(ChannelsLast):
    """Garcia and Bruna's (2018) encoder for 28×28 drawings, with ``features`` outputs.

    Args:
        features: The size of the output.
        pool_first: As for `Conv4`.
    """

    def __init__(self, features: int = 120, pool_first: bool = False) -> None:
        super().__init__()
        for pool in (True, True, False, False):
            self.extend([*_block(64, int(pool), pool, pool_first), nn.LeakyReLU(0.1)])
        self.extend([nn.Flatten(), nn.LazyLinear(features, bias=False), nn.BatchNorm1d(features), nn.LeakyReLU(0.1)])


class MiniImageNetEncoder(ChannelsLast):
    """Garcia and Bruna's (2018) encoder for 84×84 photographs, with ``features`` outputs."""

    def __init__(self, features: int = 120) -> None:
        super().__init__()
        for width, padding, dropout in [(64, 1, 0), (96, 0, 0), (128, 1, 0.4), (256, 1, 0.5)]:
            self.extend([*_block(width, padding), nn.LeakyReLU(0.2), nn.Dropout2d(dropout)])
        self.extend([nn.Flatten(), nn.LazyLinear(features), nn.BatchNorm1d(features)])
