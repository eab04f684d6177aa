"""What reaches the network in each method that reads images, in training and from a checkpoint."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

from nsai.abduction import KnowledgeBase
from nsai.datamodules import AbductionFiles, ImageFolders, RuleTables
from nsai.errors import UserError
from nsai.lit_models import AbductiveLearner, PrototypeLearner, RuleLearner
from nsai.networks import PretrainedImageEncoder
from tests.projects import write_tiny_dinov2

RULES = {"facts": ["seen", "result"], "rules": [{"id": "r", "premises": ["seen"], "conclusion": "result"}]}
SIDE = 14
STORED = np.random.default_rng(0).integers(1000, 3001, size=(8, SIDE, SIDE), dtype=np.uint16)
STORED[:, 0, :2] = 1000, 3000
NEW = np.random.default_rng(1).integers(1500, 2000, size=(1, SIDE, SIDE), dtype=np.uint16)
METHODS = ["abduction", "rules", "fewshot"]


class Itself(KnowledgeBase):
    symbols = range(2)

    def deduce(self, reading):
        return reading[0]


class Watched(nn.Sequential):
    def forward(self, images):
        self.seen = images.detach()[:, 0]
        return super().forward(images)


def learner(method, network):
    if method == "abduction":
        return AbductiveLearner(Itself(), network, standardize=isinstance(network[0], PretrainedImageEncoder))
    return RuleLearner(RULES, network) if method == "rules" else PrototypeLearner(network)


def write(name, images):
    for number, image in enumerate(images):
        Path(f"{name}/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"{name}/{number % 2}/{number}.png")
    rows = [f"{name}/{number % 2}/{number}.png,{number % 2}\n" for number in range(len(images))]
    Path(f"{name}.csv").write_text("input1,result\n" + "".join(rows))


def files(method, **options):
    if method == "abduction":
        return AbductionFiles(Path("train.csv"), image_size=SIDE, **options)
    if method == "rules":
        return RuleTables(Path("train.csv"), image="input1", image_size=SIDE, channels=1, **options)
    return ImageFolders(support=Path("train"), size=SIDE, channels=1, episodes=1, **options)


def loader(method, images):
    tensors = torch.from_numpy(images[:, None, None] if method == "abduction" else images[:, None])
    keys = ("image", "label") if method == "fewshot" else ("inputs", "result")
    return DataLoader([dict(zip(keys, (x, n % 2), strict=True)) for n, x in enumerate(tensors)], batch_size=8)


def trainer():
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(max_steps=1, accelerator="cpu", num_sanity_val_steps=0, **quiet)


def fit_and_reload(model, data, fresh):
    (first := trainer()).fit(model, data)
    first.save_checkpoint("a.ckpt")
    shutil.rmtree("tiny", ignore_errors=True)
    fresh.restore(torch.load("a.ckpt"))


def assert_among(seen, stored, black=1000, white=3000):
    expected = torch.from_numpy((stored.astype(np.float32) - black) / (white - black))
    assert (seen[:, None] - expected).abs().amax(dim=(2, 3)).amin(dim=1).max() < 1e-6


def linear():
    return Watched(nn.Flatten(), nn.LazyLinear(3))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("pretrained", [False, True])
def test_a_checkpoint_alone_scales_files_as_training_did(method, pretrained):
    write_tiny_dinov2("tiny")
    write("train", STORED)
    write("new", NEW)
    write("far", NEW * 20)
    network, again = (Watched(PretrainedImageEncoder("tiny")) if pretrained else linear() for _ in range(2))
    fit_and_reload(learner(method, network), files(method), model := learner(method, again))
    assert_among(network.seen, STORED)

    shutil.rmtree("train")
    suffix = "" if method == "fewshot" else ".csv"
    data = ImageFolders(size=SIDE, channels=1) if method == "fewshot" else files(method)
    model.predict(f"new{suffix}", data)
    assert_among(again.seen, NEW)
    with pytest.raises(UserError, match=r"0\.png has values from .* training images from 1000 to 3000"):
        model.predict(f"far{suffix}", data)


@pytest.mark.parametrize("method", METHODS)
def test_a_range_can_be_given(method):
    write("train", STORED)
    trainer().fit(learner(method, network := linear()), files(method, pixel_range=(0, 4095)))
    assert_among(network.seen, STORED, 0, 4095)


@pytest.mark.parametrize("method", METHODS)
def test_a_checkpoint_scales_tensors_as_training_did(method):
    network, again = linear(), linear()
    fit_and_reload(learner(method, network), loader(method, STORED), model := learner(method, again))
    assert_among(network.seen, STORED)
    trainer().validate(model, loader(method, NEW.repeat(4, axis=0)), verbose=False)
    assert_among(again.seen, NEW)
    image = torch.from_numpy(STORED[:1, None])
    model.eval()(
        *{"abduction": [image[None]], "rules": [torch.full((1, 2), torch.nan), image], "fewshot": [image]}[method]
    )
    assert_among(again.seen, STORED[:1])
