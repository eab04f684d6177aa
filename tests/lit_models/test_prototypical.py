import json
import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from PIL import Image
from sklearn.datasets import load_sample_image
from transformers import Dinov2Model

from nsai.datamodules import ImageFolders
from nsai.errors import UserError
from nsai.fewshot import Queries
from nsai.lit_models import PrototypeLearner
from nsai.networks import MLP
from tests.fewshot.samples import SMALL_FPN, accuracy_of, config_file, digit_folders, digit_set
from tests.projects import write_tiny_dinov2

BEST, LAST = (f"--ckpt_path=runs/small-1/checkpoints/{name}.ckpt" for name in ("best", "last"))
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def scores(run="small-1"):
    return json.loads(Path(f"runs/{run}/test_metrics.json").read_text())


def weights(run):
    return torch.load(f"runs/{run}/checkpoints/last.ckpt")["state_dict"]


@pytest.fixture
def fit(nsai):
    digit_folders("support", {0: 6, 1: 12, 2: 30, 3: 8, 4: 10})
    digit_folders("others", dict.fromkeys(range(5), 20), skip=50)
    return lambda *flags, **how: nsai("fit", "-c", config_file(SMALL_FPN), "--data.support=support", *flags, **how)


def test_a_checkpoint_predicts_without_its_images_and_as_test_scores_it(nsai, fit):
    fit()
    nsai("test", BEST, "--data.test=others", "--trainer.precision=32")
    shutil.rmtree("support")
    records = nsai("predict", BEST, "--input=others").records
    assert scores()["test/accuracy"] == pytest.approx(accuracy_of(records))
    assert scores()["test/accuracy"] > 0.8
    assert scores().keys() >= {"test/accuracy", "test/interval", "test/accuracy_branch_off"}
    for record in records:
        probabilities = record["explanation"]["probabilities"]
        assert sum(probabilities.values()) == pytest.approx(1, abs=1e-3)
        assert record["confidence"] == probabilities[record["prediction"]] == max(probabilities.values())
    assert "is not a folder" in nsai("predict", BEST, "--input=others", "--data.support=typo", status=1).err


def test_scores_say_how_many_images_they_rest_on(nsai, fit):
    assert "% of queries (13 images)" in fit("--trainer.max_steps=1").out
    assert "(13 images)" in nsai("validate", BEST).out
    assert "(100 images)" in nsai("test", BEST, "--data.test=others").out


def test_after_the_support_moves_predict_warns_and_test_names_the_flag(nsai, fit):
    fit("--trainer.max_steps=1")
    shutil.move("support", "moved")
    warning = nsai("predict", BEST, "--data.support=support", "--input=others/one/0.png").err
    assert "does not exist. Predictions use the classes and support images stored in the checkpoint" in warning
    assert "--data.support" in nsai("test", BEST, "--data.test=others", status=1).err
    nsai("test", BEST, "--data.test=others", "--data.support=moved")


def test_a_support_folder_replaces_the_classes_with_no_training(nsai, fit):
    fit()
    digit_folders("new", {6: 5, 7: 5})
    digit_folders("queries", {6: 20, 7: 20}, skip=50)
    assert accuracy_of(nsai("predict", BEST, "--data.support=new", "--input=queries").records) > 0.9
    digit_folders("support", {7: 3})
    [record] = nsai("predict", BEST, "--input=support/seven/1.png").records
    assert record["explanation"]["nearest"][0] == {"image": "seven/1.png", "label": "seven", "distance": 0}


def test_a_prediction_does_not_depend_on_the_other_queries(fit):
    fit("--model.mirror=true")
    model, images = PrototypeLearner.load_from_checkpoint(BEST.partition("=")[2]).train(), digit_set().images[:40]
    together = model.classify(Queries(["query"] * 40, images))
    for image, expected in zip(images, together, strict=True):
        [alone] = model.classify(Queries(["query"], image[None]))
        chances = expected["explanation"]["probabilities"]
        assert alone["explanation"]["probabilities"] == pytest.approx(chances, abs=2e-4)


def test_a_pretrained_backbone_needs_no_training_and_a_tuned_one_no_download(nsai):
    write_tiny_dinov2("tiny")
    digit_folders("support", {0: 4, 1: 4})
    settings = ["--config=fewshot/folder", "--data.support=support", "--model.backbone.name=tiny", "--data.size=28"]
    before = nsai("predict", *settings, "--input=support").records
    assert [record["explanation"]["nearest"][0]["image"] for record in before] == [record["id"] for record in before]
    assert "needs trained weights" in nsai("predict", *settings, "--model.rules=4", "--input=support", status=1).err

    nsai("fit", *settings, "--trainer.max_epochs=1", "--trainer.callbacks=null", "--model.lr=0.01")
    published = Dinov2Model.from_pretrained("tiny").layernorm.weight
    assert not torch.equal(weights("folder-1")["network.embedding.backbone.model.layernorm.weight"], published)
    shutil.rmtree("tiny")
    assert len(nsai("predict", "--ckpt_path=runs/folder-1/checkpoints/best.ckpt", "--input=support").records) == 8


def test_dinov2_names_a_photograph_from_one_example(nsai, real_data):
    for name in ("china", "flower"):
        photograph = Image.fromarray(load_sample_image(f"{name}.jpg"))
        for folder, box in {"support": (0, 0, 400, 400), "queries": (150, 50, 640, 427)}.items():
            Path(folder, name).mkdir(parents=True)
            photograph.crop(box).save(f"{folder}/{name}/photo.jpg")
    records = nsai("predict", "--config=fewshot/folder", "--data.support=support", "--input=queries").records
    assert accuracy_of(records) == 1
    assert min(record["confidence"] for record in records) > 0.9


def test_from_python_callbacks_see_episodes_and_the_rate_drops_by_epochs():
    seen = []

    class Watcher(Callback):
        def on_train_batch_start(self, trainer, model, episode, index):
            seen.append(trainer.optimizers[0].param_groups[0]["lr"])

        def on_train_batch_end(self, trainer, model, output, episode, index):
            assert output["logits"].shape == (len(episode.labels[1]), 3)

    data = ImageFolders(support=digit_folders("support", {0: 9, 1: 9, 2: 9}), size=8, episodes=2)
    model = PrototypeLearner(MLP(), scale=None, lr=0.01, drop_every=2)
    with pytest.raises(UserError, match="no trained weights"):
        Trainer(**QUIET).validate(model, data)
    Trainer(max_epochs=5, callbacks=Watcher(), **QUIET).fit(model, data)
    assert seen == pytest.approx([1e-2] * 4 + [1e-3] * 4 + [1e-4] * 2)
    assert model.network.log_scale == 0


def test_the_fuzzy_network_learns_omniglot_and_one_checkpoint_gives_every_shot(nsai, real_data):
    small = [
        "--model.rules=16",
        "--model.backbone.widths=[16,32,32]",
        "--model.encoder=null",
        "--data.train_way=32",
        "--data.episodes=250",
    ]
    nsai("fit", "--config=fewshot/omniglot", "--trainer.max_epochs=1", "--trainer.callbacks=null", *small)
    nsai("test", "--ckpt_path=runs/omniglot-1/checkpoints/best.ckpt", "--data.test_episodes=200", "--data.shot=5")
    tested = scores("omniglot-1")
    assert 0.85 < tested["test/accuracy_5way_1shot"] < tested["test/accuracy_5way_5shot"]
    assert tested["test/accuracy"] == tested["test/accuracy_5way_5shot"]
