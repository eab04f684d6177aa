"""HWF, the handwritten formulas of Li et al. (ICML 2020), on xainano's handwritten math symbols."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np
import torch
from torch import Tensor

from nsai.abduction import Examples
from nsai.abduction.examples import ABSENT
from nsai.abduction.inputs.rows import padded
from nsai.abduction.results import matches
from nsai.abduction.tasks import Arithmetic
from nsai.datamodules.abduction.handwriting import Handwriting
from nsai.datamodules.base import Split, held_out
from nsai.errors import UserError
from nsai.io.archives import DAMAGE, files_under, members
from nsai.io.cache import cached
from nsai.io.datasets import Source
from nsai.io.images import read_image

SOURCE = Source(
    "hwf",
    ["HWF.zip", "HWF.tar.xz", "data", "HWF"],
    "https://drive.google.com/file/d/1G07kw-wK-rqbg_85tuB7FNfA49q8lvoy/view",
)
COUNTS = {"train": 10_000, "test": 2_000}
_FOLDERS = {str(symbol): index for index, symbol in enumerate([*range(1, 10), "+", "-", "times", "div"])}
_CLEAN_TEST_SHARE = 0.2


class _Corpus(TypedDict):
    images: Tensor  # [distinct images, 1, side, side]: files with the same bytes are one image
    symbols: Tensor  # [distinct images]
    slots: dict[str, Tensor]
    results: dict[str, list[float]]


class HWF(Handwriting):
    """Formulas of 1, 3, 5 or 7 symbols, labelled only with their values.

    Args:
        root: The folder that holds ``hwf/``. By default ``NSAI_DATA``.
        split: In the ``published`` split, 77% of the test symbols are copies of training images. The
            ``clean`` one keeps the formulas, and writes each split's with images of its own.
        val_fraction: The share of the training formulas that is held out for validation.
        seed: Draws that share, and the clean split's images.
    """

    side = box = 28

    def __init__(
        self,
        root: Path | None = None,
        split: Literal["published", "clean"] = "published",
        val_fraction: float = 0.05,
        seed: int = 0,
        **batching: Any,
    ) -> None:
        super().__init__(**batching)
        self.root, self.split, self.val_fraction, self.seed = root and Path(root), split, val_fraction, seed

    def load(self, split: Split) -> Examples:
        path = SOURCE.locate(self.root)
        corpus = cached(f"hwf-{self.side}", files_under(path), lambda: _read(path, self.side))
        part = "test" if split == "test" else "train"
        slots, results = corpus["slots"][part], corpus["results"][part]
        truth = corpus["symbols"][slots].where(slots != ABSENT, ABSENT)
        if self.split == "clean":
            slots = self._rewritten(truth, corpus["symbols"], split)
        unlabelled = torch.full_like(slots, ABSENT)
        examples = Examples(corpus["images"], slots, unlabelled, truth, results, Arithmetic.symbols, range(len(slots)))
        return (
            examples
            if split == "test"
            else examples.select(held_out(len(slots), self.val_fraction, self.seed)[split == "val"])
        )

    def _rewritten(self, truth: Tensor, symbols: Tensor, split: Split) -> Tensor:
        slots = torch.full_like(truth, ABSENT)
        for symbol in symbols.unique().tolist():
            images = (symbols == symbol).nonzero().view(-1)
            rest, test = (images[ids] for ids in held_out(len(images), _CLEAN_TEST_SHARE, self.seed))
            train, val = (rest[ids] for ids in held_out(len(rest), self.val_fraction, self.seed))
            pool = {"train": train, "val": val, "test": test}[split].numpy()
            places = truth == symbol
            order = np.random.default_rng([self.seed, symbol]).permutation(pool)
            slots[places] = torch.from_numpy(np.resize(order, int(places.sum())))
        return slots


def _read(path: Path, side: int) -> _Corpus:
    try:
        # Images are named by folder and file, as the formulas name them; the two lists by file alone.
        files = {
            "/".join(name.split("/")[-1 if name.endswith(".json") else -2 :]): data for name, data in members(path)
        }
        return _checked(files, side)
    except KeyError as error:
        raise SOURCE.damaged(path, f"it lacks {error}") from None
    except (*DAMAGE, ValueError, TypeError, UserError) as error:
        raise SOURCE.damaged(path, str(error).splitlines()[0].rstrip(":.")) from None


def _checked(files: dict[str, bytes], side: int) -> _Corpus:
    numbers: dict[tuple[int, bytes], int] = defaultdict(lambda: len(numbers))
    knowledge, slots, results = Arithmetic(), {}, {}
    for part, count in COUNTS.items():
        formulas = json.loads(files[f"expr_{part}.json"])
        if len(formulas) != count:
            raise ValueError(f"it has {len(formulas)} {part} formulas, not {count}")
        rows = []
        for formula in formulas:
            images = [(_FOLDERS[name.split("/")[0]], files[name]) for name in formula["img_paths"]]
            value = knowledge.deduce([knowledge.symbols[symbol] for symbol, _ in images])
            if formula["res"] is None or not matches(value, formula["res"], knowledge.tolerance):
                raise ValueError(f"the images of {formula['id']} do not give its result")
            rows.append([numbers[image] for image in images])
        slots[part], results[part] = padded(rows), [float(formula["res"]) for formula in formulas]
    pixels = 255 - torch.stack([read_image(data, side, channels=1) for _, data in numbers])
    return _Corpus(images=pixels, symbols=torch.tensor([symbol for symbol, _ in numbers]), slots=slots, results=results)
