"""``a + b = c`` and ``a - b = c``, drawn on a canvas from MNIST digits and cut up again."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.abduction import Examples
from nsai.abduction.tasks import Equation
from nsai.datamodules.abduction.digits import DigitTask, written
from nsai.datamodules.base import Split
from nsai.errors import require

WIDTH, HEIGHT, TILE = 120, 40, 16
_CELL = WIDTH // 5
_PLUS, _MINUS = Equation.symbols.index("+"), Equation.symbols.index("-")
_SLOT_CELLS = [0, 1, 2, 4]  # the equals sign is drawn, and is no slot
_CHUNK = 1000


class Formulas(DigitTask):
    """Slots are a, the operator, b and c. The operator always has its label; c has none but by ``labels``.

    Args:
        formulas: How many to draw for training. Validation has a tenth as many, and testing 5,000.
        label_operands: Whether a and b have their labels in training and validation.
        bad_cuts: The share of the training tiles that are cut in the wrong place.
    """

    side, box = TILE, 11

    def __init__(
        self, formulas: int = 20_000, label_operands: bool = True, bad_cuts: float = 0.05, **source: Any
    ) -> None:
        super().__init__(**source)
        require(formulas >= 10, f"formulas must be at least 10, not {formulas}.")
        require(0 <= bad_cuts <= 1, f"bad_cuts must be between 0 and 1, not {bad_cuts}.")
        self.formulas, self.label_operands, self.bad_cuts = formulas, label_operands, bad_cuts

    def load(self, split: Split) -> Examples:
        digits, generator = self.digits_of(split), self.generator(split)
        count = {"train": self.formulas, "val": self.formulas // 10, "test": len(digits.labels) // 2}[split]
        true = [
            (a, op, b, c)
            for a in range(10)
            for b in range(10)
            for op, c in [(_PLUS, a + b), (_MINUS, a - b)]
            if 0 <= c <= 9
        ]
        truth = torch.tensor(true)[torch.randint(len(true), (count,), generator=generator)]
        images = written(truth[:, [0, 2, 3]], digits, generator)
        bad_cuts = self.bad_cuts if split == "train" else 0.0
        tiles = [
            cut_tiles(draw(digits.images[ids, 0] / 255, operators == _PLUS, generator), bad_cuts, generator)
            for ids, operators in zip(images.split(_CHUNK), truth[:, 1].split(_CHUNK), strict=True)
        ]
        labels = self.few_labels(split, truth)
        given = [0, 1, 2] if self.label_operands and split != "test" else [1]
        labels[:, given] = truth[:, given]
        slots = torch.arange(4 * count).view(count, 4)
        return Examples(
            torch.cat(tiles).flatten(0, 1),
            slots,
            labels,
            truth,
            [True] * count,
            Equation.symbols,
            range(count),
        )

    def picture_inputs(self, path: Path) -> list[Tensor]:
        tiles = super().picture_inputs(path)
        require(
            len(tiles) in (1, 5),
            f"{path} falls into {len(tiles)} symbols, and a formula has 5. Leave a clear gap between symbols.",
        )
        return [tiles[cell] for cell in _SLOT_CELLS] if len(tiles) == 5 else tiles


def draw(digits: Tensor, plus: Tensor, generator: torch.Generator) -> Tensor:
    """``[formulas, HEIGHT, WIDTH]`` in [0, 1], from ``[formulas, 3, 28, 28]`` digits and each one's operator."""
    count = len(digits)
    bar = _bar(count, generator)
    upright = _bar(count, generator).transpose(1, 2) * plus[:, None, None]
    equals = bar.roll(-4, dims=1).maximum(_bar(count, generator).roll(4, dims=1))
    glyphs = torch.stack([digits[:, 0], bar.maximum(upright), digits[:, 1], equals, digits[:, 2]], dim=1)

    scale, widen, right, down = torch.empty(4, count, 5, 1).uniform_(-1, 1, generator=generator)
    height = _CELL * (1 + 0.12 * scale)
    centres = (torch.arange(5)[:, None] + 0.5) * _CELL + 2 * right
    across = _resampling((torch.arange(WIDTH) + 0.5 - centres) * 28 / (height * (1 + 0.12 * widen)) + 14, 28)
    along = _resampling((torch.arange(HEIGHT) + 0.5 - HEIGHT / 2 - 2 * down) * 28 / height + 14, 28)
    return torch.einsum("fgyr,fgrc,fgxc->fyx", along, glyphs, across).clamp(0, 1)


def cut_tiles(canvases: Tensor, bad_cuts: float, generator: torch.Generator) -> Tensor:
    """``[formulas, 4, 1, TILE, TILE]``, uint8. A bad cut is off by up to half a cell, into a neighbour."""
    chance, error = torch.rand(2, len(canvases), 4, 1, generator=generator)
    lefts = torch.tensor(_SLOT_CELLS)[:, None] * _CELL + (chance < bad_cuts) * (error - 0.5) * _CELL
    across = _resampling(lefts + torch.arange(_CELL) + 0.5, WIDTH)
    margin = (HEIGHT - _CELL) // 2
    cells = torch.einsum("fyx,fscx->fsyc", canvases[:, margin:-margin], across)
    tiles = F.interpolate(cells, size=TILE, mode="bilinear", antialias=True)
    return (tiles[:, :, None] * 255).round().to(torch.uint8)


def _bar(count: int, generator: torch.Generator) -> Tensor:
    """``[count, 28, 28]``, a roughly level pen stroke."""
    slope, length, thickness = torch.rand(3, count, 1, 1, generator=generator)
    offsets = torch.arange(28) - 13.5
    across = (1.5 + thickness - (offsets[:, None] - 0.3 * (slope - 0.5) * offsets).abs()).clamp(0, 1)
    return across * (7 + 3 * length - offsets.abs()).clamp(0, 1)


def _resampling(positions: Tensor, size: int) -> Tensor:
    """``[..., positions, size]``, the weights that interpolate ``size`` pixels linearly at ``positions``."""
    return (1 - (positions[..., None] - 0.5 - torch.arange(size)).abs_()).clamp_min_(0)
