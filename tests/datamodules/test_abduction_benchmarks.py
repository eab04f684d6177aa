import gzip
import itertools
import json
import zipfile
from pathlib import Path

import pytest
import torch

from nsai.abduction.tasks import Arithmetic, Equation, Luhn
from nsai.datamodules import HWF, Checksums, DigitsSum, Formulas, MnistAddition
from nsai.datamodules.abduction.formula import cut_tiles
from nsai.datamodules.mnist import load_mnist
from nsai.errors import UserError

SPLITS = ("train", "val", "test")


def pictures(examples):
    return [image.numpy().tobytes() for image in examples.inputs[examples.slots[examples.slots >= 0]]]


def readings(examples):
    return [[examples.symbols[index] for index in row if index >= 0] for row in examples.truth.tolist()]


def assert_splits_share_no_image(data):
    for one, other in itertools.combinations([set(pictures(data.examples(split))) for split in SPLITS], 2):
        assert not one & other


def test_the_quick_start_has_no_labels_and_no_leak():
    data = DigitsSum()
    assert_splits_share_no_image(data)
    assert all((data.examples(split).labels == -1).all() for split in SPLITS)


def test_mnist_has_the_published_counts(real_data):
    assert load_mnist("t10k").labels.bincount().tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


def test_an_unpacked_copy_of_mnist_is_checked_by_its_contents(real_data):
    Path("mnist").mkdir()
    for packed in (real_data / "mnist").glob("t10k*.gz"):
        Path("mnist", packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    assert torch.equal(load_mnist("t10k", Path()).images, load_mnist("t10k").images)
    labels = Path("mnist/t10k-labels-idx1-ubyte")
    labels.write_bytes(labels.read_bytes()[:-1] + b"\x00")
    with pytest.raises(UserError, match="contents differ"):
        load_mnist("t10k", Path())


def test_a_web_page_in_place_of_a_data_set_is_refused():
    for name in ("mnist/t10k-images-idx3-ubyte.gz", "hwf/HWF.zip"):
        Path(name).parent.mkdir()
        Path(name).write_text("<html>Quota exceeded</html>")
    for load in (lambda: load_mnist("t10k", Path()), lambda: HWF(root=Path()).load("test")):
        with pytest.raises(UserError, match=r"not a whole copy.*Replace it"):
            load()


def test_long_sums_are_exact_and_use_each_image_once(real_data):
    examples = MnistAddition(digits=100).examples("train")
    assert len(examples.slots.unique()) == examples.slots.numel() == 57_000
    texts = ["".join(map(str, reading)) for reading in readings(examples)]
    assert [int(text[:100]) + int(text[100:]) for text in texts] == examples.results


def test_checksums_are_valid_and_few_are_labelled(real_data):
    data = Checksums(labels=50)
    examples = data.examples("train")
    assert all(map(Luhn().deduce, readings(examples)))
    assert examples.labels[examples.labels >= 0].bincount().tolist() == [5] * 10
    assert_splits_share_no_image(data)


def test_formulas_hold_and_c_has_no_label(real_data):
    data = Formulas(formulas=200)
    examples = data.examples("train")
    assert examples.inputs.shape == (800, 1, 16, 16)
    assert all(map(Equation().deduce, readings(examples)))
    assert torch.equal(examples.labels[:, :3], examples.truth[:, :3])
    assert (examples.labels[:, 3] == -1).all()


def test_a_bad_cut_takes_in_a_neighbour():
    canvases = torch.zeros(100, 40, 120)
    canvases[..., 24:48] = 1
    clean, bad = (cut_tiles(canvases, share, torch.Generator().manual_seed(0)) for share in (0, 1))
    assert clean.float().mean(dim=(0, 2, 3, 4)).tolist() == [0, 255, 0, 0]
    assert 0.3 < bad[:, 0].flatten(1).any(dim=1).float().mean() < 0.7


def test_hwf_has_the_known_leak_and_its_clean_split_none(real_data):
    published = HWF()
    seen = {*pictures(published.examples("train")), *pictures(published.examples("val"))}
    assert sum(picture in seen for picture in pictures(published.examples("test"))) == pytest.approx(8662, abs=10)
    clean = HWF(split="clean")
    assert_splits_share_no_image(clean)
    test = clean.examples("test")
    assert [Arithmetic().deduce(reading) for reading in readings(test)] == pytest.approx(test.results)


def test_hwf_as_a_zip_with_an_image_missing_is_refused():
    formulas = {
        "train": [{"id": "train_0", "img_paths": ["4/exp31399.jpg"], "res": 4}] * 10_000,
        "test": [{"id": "test_0", "img_paths": ["8/exp44832.jpg"], "res": 8}] * 2_000,
    }
    Path("hwf").mkdir()
    with zipfile.ZipFile("hwf/HWF.zip", "w") as archive:
        archive.writestr("data/Handwritten_Math_Symbols/4/exp31399.jpg", b"an image")
        for part, listed in formulas.items():
            archive.writestr(f"data/expr_{part}.json", json.dumps(listed))
    with pytest.raises(UserError, match=r"lacks '8/exp44832\.jpg'"):
        HWF(root=Path()).load("test")
