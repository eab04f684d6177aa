import io
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from nsai.datamodules import MiniImageNet, Omniglot
from nsai.errors import UserError


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_omniglot_has_the_published_split(real_data, split):
    images = Omniglot().images(split)
    assert sorted(images.classes) == sorted((real_data / f"omniglot/splits/vinyals/{split}.txt").read_text().split())
    assert (images.labels.bincount() == 20).all()


def test_an_omniglot_class_is_its_drawings_turned(real_data):
    with zipfile.ZipFile(real_data / "omniglot/images_background.zip") as archive:
        name = min(name for name in archive.namelist() if "Greek/character03" in name and name.endswith("png"))
        drawing = Image.open(io.BytesIO(archive.read(name))).convert("L").resize((28, 28), Image.Resampling.BILINEAR)
    images = Omniglot(mirrored=True).images("train")
    first = images.images[images.labels == images.classes.index("Greek/character03/rot090/mirrored")][0, 0]
    np.testing.assert_array_equal(first, np.fliplr(255 - np.array(drawing.rotate(90))))


def test_omniglot_has_16_queries_where_they_fit(real_data):
    assert [Omniglot(shot=shot).training_sampler().shape.queries for shot in (1, 5)] == [16, 15]
    with pytest.raises(UserError, match=r"21 images a class .*rot000' has 20\. Lower --data\.way"):
        Omniglot(shot=5, queries=16).trials("val")


def test_a_short_omniglot_archive_is_refused(tmp_path):
    (tmp_path / "omniglot/images_background").mkdir(parents=True)
    with pytest.raises(UserError, match="holds 0 drawings, not 19280"):
        Omniglot(root=tmp_path).images("train")


def test_miniimagenet_has_the_published_split(real_data):
    published, images = pd.read_csv(real_data / "miniimagenet/ravi_classes.csv"), MiniImageNet().images("val")
    assert images.classes == sorted(published.label[published.split == "val"])
    assert images.labels.bincount().tolist() == [600] * 16
    assert images.images.shape[1:] == (3, 84, 84)


def test_miniimagenet_is_the_same_loose_or_packed_and_a_missing_image_is_named(tmp_path):
    loose, packed = tmp_path / "loose/miniimagenet", tmp_path / "packed/miniimagenet"
    (loose / "images").mkdir(parents=True)
    packed.mkdir(parents=True)
    names = [f"n0000000{label}0000000{number}.jpg" for label in (2, 1) for number in range(2)]
    (loose / "train.csv").write_text("filename,label\n" + "".join(f"{name},{name[:9]}\n" for name in names))
    for shade, name in enumerate(names):
        Image.new("RGB", (100, 90), (60 * shade,) * 3).save(loose / "images" / name)
    with tarfile.open(packed / "miniimagenet_84_1of3.tar.gz", "w:gz") as archive:
        archive.add(loose, ".")
    for folder in (loose, packed):
        images = MiniImageNet(root=folder.parent).images("train")
        assert images.labels.tolist() == [1, 1, 0, 0]
        assert torch.equal(images.images[:, 0, 0, 0], 60 * torch.arange(4))
    (loose / "images" / names[2]).unlink()
    with pytest.raises(UserError, match=f"lacks 1 images of train.csv.*{names[2]}"):
        MiniImageNet(root=loose.parent).images("train")
