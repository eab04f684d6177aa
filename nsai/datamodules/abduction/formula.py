"""Equations ``a + b = c`` and ``a - b = c``, drawn on a canvas from MNIST digits and cut into tiles again."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.abduction import Examples
from nsai.abduction.tasks import Equation
from nsai.datamodules.abduction.digits import DigitTask, choose_images
from nsai.datamodules.base import Split
from nsai.errors import require

# Sizes in pixels. The canvas has five cells side by side, for a, the operator, b, the equals sign and c.
WIDTH, HEIGHT = 120, 40
TILE = 16
_CELL = WIDTH // 5
_GLYPH = 28  # the side of an MNIST image

_PLUS = Equation.symbols.index("+")
_MINUS = Equation.symbols.index("-")
_SLOT_CELLS = [0, 1, 2, 4]  # the equals sign is drawn, but is not a slot
_A, _OPERATOR, _B, _C = range(4)  # the slots
_FORMULAS_PER_CHUNK = 1000


class Formulas(DigitTask):
    """True equations, whose four slots are a, the operator, b and c.

    The operator always has its label. c has one only through the ``labels`` setting.

    Args:
        formulas: How many to draw for training. Validation has a tenth as many, and testing 5,000.
        label_operands: Whether a and b have their labels in training and validation.
        bad_cuts: The fraction of the training tiles that are cut in the wrong place.
    """

    side, box = TILE, 11

    def __init__(
        self, formulas: int = 20_000, label_operands: bool = True, bad_cuts: float = 0.05, **source: Any
    ) -> None:
        super().__init__(**source)
        require(formulas >= 10, f"formulas must be at least 10, not {formulas}.")
        require(0 <= bad_cuts <= 1, f"bad_cuts must be between 0 and 1, not {bad_cuts}.")
        self.formulas = formulas
        self.label_operands = label_operands
        self.bad_cuts = bad_cuts

    def load(self, split: Split) -> Examples:
        """Choose random true equations, draw each on a canvas, and cut it into one tile per slot."""
        digits = self.digits_of(split)
        generator = self.generator(split)
        count = {"train": self.formulas, "val": self.formulas // 10, "test": len(digits.labels) // 2}[split]
        equations = _true_equations()
        truth = equations[torch.randint(len(equations), (count,), generator=generator)]
        image_ids = choose_images(truth[:, [_A, _B, _C]], digits, generator)

        bad_cuts = self.bad_cuts if split == "train" else 0.0
        tiles = []
        for ids, chunk in zip(image_ids.split(_FORMULAS_PER_CHUNK), truth.split(_FORMULAS_PER_CHUNK), strict=True):
            canvases = draw(digits.images[ids, 0] / 255, chunk[:, _OPERATOR] == _PLUS, generator)
            tiles.append(cut_tiles(canvases, bad_cuts, generator))

        labels = self.visible_labels(split, truth)
        labelled_slots = [_A, _OPERATOR, _B] if self.label_operands and split != "test" else [_OPERATOR]
        labels[:, labelled_slots] = truth[:, labelled_slots]
        return Examples(
            inputs=torch.cat(tiles).flatten(0, 1),
            slots=torch.arange(4 * count).view(count, 4),
            labels=labels,
            truth=truth,
            results=[True] * count,
            symbols=Equation.symbols,
            names=range(count),
        )

    def picture_inputs(self, path: Path) -> list[Tensor]:
        """Cut a user's picture of a formula into tiles, without the equals sign. It may also show one symbol."""
        tiles = super().picture_inputs(path)
        require(
            len(tiles) in (1, 5),
            f"{path} falls into {len(tiles)} symbols, and a formula has 5. Leave a clear gap between symbols.",
        )
        return [tiles[cell] for cell in _SLOT_CELLS] if len(tiles) == 5 else tiles


def _true_equations() -> Tensor:
    """List every true equation of single digits, as ``[equations, 4]`` symbol indices."""
    equations = []
    for a in range(10):
        for b in range(10):
            if a + b <= 9:
                equations.append((a, _PLUS, b, a + b))
            if a - b >= 0:
                equations.append((a, _MINUS, b, a - b))
    return torch.tensor(equations)


def draw(digits: Tensor, plus: Tensor, generator: torch.Generator) -> Tensor:
    """Draw formulas, with each glyph scaled and moved a little at random.

    Args:
        digits: ``[formulas, 3, 28, 28]`` in [0, 1], the images of a, b and c.
        plus: ``[formulas]``, whether the operator is a plus and not a minus.
        generator: Draws the operators' strokes and the distortions.

    Returns:
        ``[formulas, HEIGHT, WIDTH]`` canvases in [0, 1].
    """
    count = len(digits)
    horizontal = _stroke(count, generator)
    vertical = _stroke(count, generator).transpose(1, 2) * plus[:, None, None]
    operator = horizontal.maximum(vertical)
    equals = horizontal.roll(-4, dims=1).maximum(_stroke(count, generator).roll(4, dims=1))
    glyphs = torch.stack([digits[:, 0], operator, digits[:, 1], equals, digits[:, 2]], dim=1)

    scale, stretch, shift_x, shift_y = torch.empty(4, count, 5, 1).uniform_(-1, 1, generator=generator)
    height = _CELL * (1 + 0.12 * scale)
    width = height * (1 + 0.12 * stretch)
    centre_x = (torch.arange(5)[:, None] + 0.5) * _CELL + 2 * shift_x
    # Where each column and each row of the canvas falls within each glyph.
    glyph_x = (torch.arange(WIDTH) + 0.5 - centre_x) * _GLYPH / width + _GLYPH // 2
    glyph_y = (torch.arange(HEIGHT) + 0.5 - HEIGHT / 2 - 2 * shift_y) * _GLYPH / height + _GLYPH // 2
    # Bilinear resampling is one matrix product per axis. f is a formula, g a glyph, and r and c the glyph's pixels.
    row_weights = _interpolation_weights(glyph_y, _GLYPH)
    column_weights = _interpolation_weights(glyph_x, _GLYPH)
    return torch.einsum("fgyr,fgrc,fgxc->fyx", row_weights, glyphs, column_weights).clamp(0, 1)


def cut_tiles(canvases: Tensor, bad_cuts: float, generator: torch.Generator) -> Tensor:
    """Cut the cell of each slot out of the canvases, and shrink it to a tile.

    Args:
        canvases: ``[formulas, HEIGHT, WIDTH]`` in [0, 1].
        bad_cuts: The probability that a cut is off by up to half a cell, into a neighbour.
        generator: Draws the bad cuts.

    Returns:
        ``[formulas, 4, 1, TILE, TILE]``, uint8.
    """
    chance, error = torch.rand(2, len(canvases), 4, 1, generator=generator)
    offsets = torch.where(chance < bad_cuts, (error - 0.5) * _CELL, 0)
    left_edges = torch.tensor(_SLOT_CELLS)[:, None] * _CELL + offsets
    column_weights = _interpolation_weights(left_edges + torch.arange(_CELL) + 0.5, WIDTH)
    margin = (HEIGHT - _CELL) // 2
    cells = torch.einsum("fyx,fscx->fsyc", canvases[:, margin:-margin], column_weights)  # s is a slot
    tiles = F.interpolate(cells, size=TILE, mode="bilinear", antialias=True)
    return (tiles[:, :, None] * 255).round().to(torch.uint8)


def _stroke(count: int, generator: torch.Generator) -> Tensor:
    """Draw ``[count, 28, 28]`` roughly horizontal pen strokes, of random tilt, length and thickness."""
    tilt, length, thickness = torch.rand(3, count, 1, 1, generator=generator)
    x = torch.arange(_GLYPH) - (_GLYPH - 1) / 2
    y = x[:, None]
    distance_from_line = (y - 0.3 * (tilt - 0.5) * x).abs()
    within_thickness = (1.5 + thickness - distance_from_line).clamp(0, 1)
    within_length = (7 + 3 * length - x.abs()).clamp(0, 1)
    return within_thickness * within_length


def _interpolation_weights(positions: Tensor, size: int) -> Tensor:
    """Return the ``[..., positions, size]`` weights that interpolate a row of ``size`` pixels linearly."""
    distances = (positions[..., None] - 0.5 - torch.arange(size)).abs_()  # pixel n has its centre at n + 0.5
    return (1 - distances).clamp_min_(0)
