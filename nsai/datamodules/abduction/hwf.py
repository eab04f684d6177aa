"""HWF, the handwritten formulas of Li et al. (ICML 2020), on xainano's handwritten math symbols."""

import json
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
_CLEAN_TEST_FRACTION = 0.2


class _Corpus(TypedDict):
    """The decoded data set, as it is cached. ``slots`` and ``results`` have the keys ``train`` and ``test``."""

    images: Tensor  # [distinct images, 1, side, side]: files with the same bytes are one image
    symbols: Tensor  # [distinct images]
    slots: dict[str, Tensor]  # [formulas, 7], indices into `images`, padded with ABSENT
    results: dict[str, list[float]]


class HWF(Handwriting):
    """Formulas of 1, 3, 5 or 7 symbols, labelled only with their values.

    Args:
        root: The folder that holds ``hwf/``. By default ``NSAI_DATA``.
        split: In the ``published`` split, 77% of the test symbols are copies of training images. The
            ``clean`` one keeps the formulas, but gives each split images that no other has.
        val_fraction: The fraction of the training formulas that is held out for validation.
        seed: Seeds the validation split, and the clean split's images.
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
        self.root = Path(root) if root else None
        self.split = split
        self.val_fraction = val_fraction
        self.seed = seed

    def load(self, split: Split) -> Examples:
        """Load one split. Validation is held out from the published training formulas."""
        path = SOURCE.locate(self.root)
        corpus = cached(f"hwf-{self.side}", files_under(path), lambda: _read_corpus(path, self.side))
        part = "test" if split == "test" else "train"
        slots, results = corpus["slots"][part], corpus["results"][part]
        truth = corpus["symbols"][slots].where(slots != ABSENT, ABSENT)
        if self.split == "clean":
            slots = self._clean_slots(truth, corpus["symbols"], split)
        examples = Examples(
            inputs=corpus["images"],
            slots=slots,
            labels=torch.full_like(slots, ABSENT),
            truth=truth,
            results=results,
            symbols=Arithmetic.symbols,
            names=range(len(slots)),
        )
        if split == "test":
            return examples
        train_ids, val_ids = held_out(len(slots), self.val_fraction, self.seed)
        return examples.select(val_ids if split == "val" else train_ids)

    def _clean_slots(self, truth: Tensor, symbols: Tensor, split: Split) -> Tensor:
        """Divide each symbol's images among the splits, and fill the slots of ``truth`` from this split's part."""
        slots = torch.full_like(truth, ABSENT)
        for symbol in symbols.unique().tolist():
            images = (symbols == symbol).nonzero().view(-1)
            rest, test = (images[ids] for ids in held_out(len(images), _CLEAN_TEST_FRACTION, self.seed))
            train, val = (rest[ids] for ids in held_out(len(rest), self.val_fraction, self.seed))
            pool = {"train": train, "val": val, "test": test}[split].numpy()
            shuffled = np.random.default_rng([self.seed, symbol]).permutation(pool)
            is_symbol = truth == symbol
            slots[is_symbol] = torch.from_numpy(np.resize(shuffled, int(is_symbol.sum())))  # repeats them if need be
        return slots


def _read_corpus(path: Path, side: int) -> _Corpus:
    """Read the data set from an archive or a folder, and report any fault as a damaged copy."""
    try:
        files = {_short_name(name): contents for name, contents in members(path)}
        return _parse_corpus(files, side)
    except KeyError as error:
        raise SOURCE.damaged(path, f"it lacks {error}") from None
    except (*DAMAGE, ValueError, TypeError, UserError) as error:
        raise SOURCE.damaged(path, str(error).splitlines()[0].rstrip(":.")) from None


def _short_name(path: str) -> str:
    """Name a list of formulas by its file alone, and an image by folder and file, as the formulas do."""
    parts = path.split("/")
    return parts[-1] if path.endswith(".json") else "/".join(parts[-2:])


def _parse_corpus(files: dict[str, bytes], side: int) -> _Corpus:
    """Decode the formulas and their images. There is no published hash, so each formula is checked by its value."""
    knowledge = Arithmetic()
    image_ids: dict[tuple[int, bytes], int] = {}  # by symbol and contents
    slots, results = {}, {}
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
            rows.append([image_ids.setdefault(image, len(image_ids)) for image in images])
        slots[part] = padded(rows)
        results[part] = [float(formula["res"]) for formula in formulas]
    dark_on_bright = torch.stack([read_image(contents, side, channels=1) for _, contents in image_ids])
    symbols = torch.tensor([symbol for symbol, _ in image_ids])
    return _Corpus(images=255 - dark_on_bright, symbols=symbols, slots=slots, results=results)
