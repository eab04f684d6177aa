"""The four-block encoders of the few-shot literature."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.errors import require
from nsai.networks.convolutional import ChannelsLast

_PIXELS_PER_CHUNK = 2**16


class PooledConvolution(nn.Module):
    """A 3×3 convolution followed by 2×2 max-pooling.

    Args:
        width: The number of output channels.
        padding: The convolution's padding on each side.
    """

    def __init__(self, width: int, padding: int = 1) -> None:
        super().__init__()
        self.convolution = nn.LazyConv2d(width, 3, padding=padding, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map ``[images, channels, height, width]`` to feature maps of about half the height and width."""
        if not images.is_cpu:
            return self._convolve_and_pool(images)
        # In small chunks, the unpooled maps stay in the CPU's cache, which nearly halves a training step.
        chunk_size = max(_PIXELS_PER_CHUNK // images.shape[2:].numel(), 1)
        pooled = [self._convolve_and_pool(chunk) for chunk in images.split(chunk_size)]
        return torch.cat(pooled) if len(pooled) > 1 else pooled[0]

    def _convolve_and_pool(self, images: Tensor) -> Tensor:
        return F.max_pool2d(self.convolution(images), 2)


class GridAverage(nn.Module):
    """Averages a feature map down to a square grid, with the windows of ``nn.AdaptiveAvgPool2d``.

    That layer has no deterministic gradient on CUDA, and MPS refuses it unless the grid divides the map.

    Args:
        side: The side of the grid.
    """

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        """Map ``[images, channels, height, width]`` to ``[images, channels, side, side]``."""
        rows, columns = (self._weights(size, maps.device) for size in maps.shape[2:])
        weights = (rows[:, None, :, None] * columns[None, :, None, :]).flatten(2).flatten(0, 1)  # [cells, positions]
        with torch.autocast(maps.device.type, enabled=False):  # bfloat16 would round a weight of 1/3
            means = weights @ maps.flatten(2).mT.float()  # [images, cells, channels], which is channels-last
        return means.mT.unflatten(2, (self.side, self.side)).to(maps.dtype)

    def _weights(self, size: int, device: torch.device) -> Tensor:
        """Return ``[side, size]`` weights that average, for each cell of an axis, the positions that it overlaps."""
        cell_starts = torch.arange(self.side, device=device)[:, None] * size  # both in units of 1 / (side · size)
        position_starts = torch.arange(size, device=device) * self.side
        overlaps = (position_starts < cell_starts + size) & (cell_starts < position_starts + self.side)
        return overlaps / overlaps.sum(dim=1, keepdim=True)


def _block(width: int, padding: int = 1, pool: bool = True, pool_first: bool = False) -> list[nn.Module]:
    """Make a block's layers without its activation, which commutes with pooling and is cheaper after it."""
    if pool and pool_first:
        return [PooledConvolution(width, padding), nn.BatchNorm2d(width)]
    layers: list[nn.Module] = [nn.LazyConv2d(width, 3, padding=padding, bias=False), nn.BatchNorm2d(width)]
    if pool:
        layers.append(nn.MaxPool2d(2))
    return layers


class Conv4(ChannelsLast):
    """The standard few-shot backbone: blocks of a 3×3 convolution, batch normalisation, max-pooling and ReLU.

    Args:
        widths: The channels of each block.
        pools: How many blocks, from the first, halve the image.
        grid: The side that the last map is averaged down to. By default it stays as it is.
        pool_first: Whether pooling comes before batch normalisation, which is faster, or after it, as published.
        features: If set, a linear layer maps each position of the last map to this many channels.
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
        self._min_side = 2 ** min(pools, len(widths))
        for index, width in enumerate(widths):
            self.extend([*_block(width, pool=index < pools, pool_first=pool_first), nn.ReLU(inplace=True)])
        if features:
            self.append(nn.LazyConv2d(features, 1, bias=False))
        if grid:
            self.append(GridAverage(grid))

    def forward(self, input: Tensor) -> Tensor:
        """Map ``[images, channels, height, width]`` to feature maps, whose sides each pooling has halved."""
        require(
            min(input.shape[2:]) >= self._min_side,
            f"This Conv4 needs images of at least {self._min_side} pixels a side. Enlarge them, or lower `pools`.",
        )
        return super().forward(input)


class OmniglotEncoder(ChannelsLast):
    """Garcia and Bruna's (2018) encoder for 28×28 drawings. It returns ``[images, features]``.

    Args:
        features: The size of the output.
        pool_first: Whether pooling comes before batch normalisation, which is faster, or after it, as published.
    """

    def __init__(self, features: int = 120, pool_first: bool = False) -> None:
        super().__init__()
        for padding, pool in [(1, True), (1, True), (0, False), (0, False)]:
            self.extend([*_block(64, padding, pool, pool_first), nn.LeakyReLU(0.1)])
        self.extend([nn.Flatten(), nn.LazyLinear(features, bias=False), nn.BatchNorm1d(features), nn.LeakyReLU(0.1)])


class MiniImageNetEncoder(ChannelsLast):
    """Garcia and Bruna's (2018) encoder for 84×84 photographs. It returns ``[images, features]``.

    Args:
        features: The size of the output.
    """

    def __init__(self, features: int = 120) -> None:
        super().__init__()
        for width, padding, dropout in [(64, 1, 0), (96, 0, 0), (128, 1, 0.4), (256, 1, 0.5)]:
            self.extend([*_block(width, padding), nn.LeakyReLU(0.2), nn.Dropout2d(dropout)])
        self.extend([nn.Flatten(), nn.LazyLinear(features), nn.BatchNorm1d(features)])
