"""Benchmarks whose inputs are MNIST digits, and whose only labels are on whole examples."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from nsai.datamodules.base import Split, held_out
from nsai.datamodules.logic.base import ProgramData
from nsai.datamodules.mnist import Digits, load_mnist
from nsai.errors import require
from nsai.logic.learning import Example
from nsai.logic.syntax import Place
from nsai.logic.terms import Struct

_SPLITS = ["train", "val", "test"]
_VAL_FRACTION = 0.1  # of MNIST's training images
_SCORED_EXAMPLES = {"val": 1000, "test": 2000}


class DigitPuzzles(ProgramData):
    """The base of the yes-or-no tasks on a row of digits, the inputs 1, 2, 3, ... No image is in two splits.

    Args:
        root: The folder that holds ``mnist/``. By default ``NSAI_DATA``; without a copy there, it is downloaded.
        puzzles: How many examples to train on. There are 1,000 to validate on, and 2,000 to test on.
        seed: Seeds the examples and the validation split.
    """

    def __init__(self, root: Path | None = None, puzzles: int = 4000, seed: int = 0, **batching: Any) -> None:
        super().__init__(**batching)
        require(puzzles > 0, f"puzzles must be at least 1, not {puzzles}.")
        self.root, self.puzzles, self.seed = Path(root) if root else None, puzzles, seed

    @abstractmethod
    def draw(self, holds: bool, generator: np.random.Generator) -> NDArray[np.int64]:
        """Draw the digits of an example for which the query holds, or fails."""

    def load(self, split: Split) -> Sequence[Example]:
        """Draw examples, of which every other one is true, and an image for each of their digits."""
        generator = np.random.default_rng([self.seed, _SPLITS.index(split)])
        truths = [number % 2 == 0 for number in range(_SCORED_EXAMPLES.get(split, self.puzzles))]
        shown = np.stack([self.draw(holds, generator) for holds in truths])  # [examples, inputs]
        digits = self._digits_of(split)
        chosen = np.empty_like(shown)
        for digit in np.unique(shown):  # an image repeats only once all of its digit have been used
            pool = generator.permutation((digits.labels.numpy() == digit).nonzero()[0])
            cells = generator.permutation(np.flatnonzero(shown == digit))
            chosen.flat[cells] = np.resize(pool, len(cells))

        query, images = self.program.query, digits.images.unbind()
        require(isinstance(query, Struct), f"{self.program.file} needs one `query(...)`, which asks yes or no.")
        assert isinstance(query, Struct)
        inputs = (dict(enumerate(map(images.__getitem__, row), start=1)) for row in chosen.tolist())
        return [
            Example(number, query, holds and query, own, place=Place(f"example {number} of the {split} split"))  # type: ignore[arg-type]
            for number, (holds, own) in enumerate(zip(truths, inputs, strict=True), start=1)
        ]

    def _digits_of(self, split: Split) -> Digits:
        if split == "test":
            return load_mnist("t10k", self.root)
        digits = self.remembered("mnist", lambda: load_mnist("train", self.root))
        return digits.select(held_out(len(digits.labels), _VAL_FRACTION, self.seed)[split == "val"])


class Sudoku(DigitPuzzles):
    """Filled Sudoku boards of the digits from 1, row by row. Half are valid, and half have one cell changed.

    Args:
        size: The side of a board.
    """

    def __init__(self, size: Literal[4, 9] = 4, **puzzles: Any) -> None:
        super().__init__(**puzzles)
        self.size = size

    def own_program(self) -> str:
        """Return the program for this size."""
        return f"sudoku{self.size}.pl"

    def draw(self, holds: bool, generator: np.random.Generator) -> NDArray[np.int64]:
        """Shuffle the digits, the rows, the columns, the bands and the stacks of a valid board."""
        size, box = self.size, math.isqrt(self.size)
        lines = np.arange(size).reshape(box, box)
        rows, columns = (generator.permutation(generator.permuted(lines, axis=1)).ravel() for _ in range(2))
        board = generator.permutation(size)[(box * (rows[:, None] % box) + rows[:, None] // box + columns) % size]
        cells = (board.T if generator.random() < 0.5 else board).flatten()
        if not holds:
            cell = generator.integers(len(cells))
            cells[cell] = (cells[cell] + generator.integers(1, size)) % size
        return cells + 1


class Reachability(DigitPuzzles):
    """A 4×4 grid whose 24 edges are digits. In half of the examples, open edges lead from one corner to its opposite.

    The edges along the rows come first, and then those along the columns, each from the top left.

    Args:
        open_digits: The digits that an open edge can show.
        closed_digits: Those of a closed edge.
    """

    def __init__(
        self,
        open_digits: Sequence[int] = (1, 3, 5, 7, 9),
        closed_digits: Sequence[int] = (0, 2, 4, 6, 8),
        **puzzles: Any,
    ) -> None:
        super().__init__(**puzzles)
        both = [*open_digits, *closed_digits]
        require(
            bool(open_digits and closed_digits) and len(set(both) & set(range(10))) == len(both),
            "open_digits and closed_digits must each list some of the digits from 0 to 9, and share none.",
        )
        self.open_digits, self.closed_digits = open_digits, closed_digits

    def own_program(self) -> str:
        """Return the program of paths."""
        return "reachability.pl"

    def draw(self, holds: bool, generator: np.random.Generator) -> NDArray[np.int64]:
        """Open each edge with probability 0.6, until a grid has the wanted answer. About half of all grids do."""
        edges = [(node, node + 1) for node in range(16) if node % 4 < 3] + [(node, node + 4) for node in range(12)]
        while True:
            is_open = generator.random(len(edges)) < 0.6
            parts: nx.utils.UnionFind[int] = nx.utils.UnionFind()
            for edge in itertools.compress(edges, is_open):
                parts.union(*edge)
            if (parts[0] == parts[15]) == holds:
                digits = (generator.choice(kind, len(edges)) for kind in (self.open_digits, self.closed_digits))
                return np.where(is_open, *digits)
