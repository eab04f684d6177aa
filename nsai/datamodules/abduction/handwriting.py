"""The base of the benchmarks on handwriting."""

from pathlib import Path

from torch import Tensor

from nsai.abduction.inputs.handwriting import centred_tile, ink_of, symbol_spans
from nsai.datamodules.abduction.base import AbductionData


class Handwriting(AbductionData):
    """A benchmark whose models can also read the user's own pictures of a line of symbols.

    Attributes:
        side: The size of a symbol's image.
        box: The size of the symbol within it.
    """

    side = 28
    box = 20

    def symbol_image(self, path: Path) -> Tensor:
        """Read a picture of one symbol, and make it look like the benchmark's."""
        return centred_tile(ink_of(path), self.side, self.box)

    def picture_inputs(self, path: Path) -> list[Tensor]:
        """Cut a picture of a line at the gaps between its symbols."""
        ink = ink_of(path)
        return [centred_tile(ink[:, left:right], self.side, self.box) for left, right in symbol_spans(ink)]
