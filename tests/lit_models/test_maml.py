import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from nsai.fewshot import Episode, FewShotSpec
from nsai.lit_models import MamlLearner
from nsai.networks import Conv4

needs_learn2learn = pytest.mark.skipif(not find_spec("learn2learn"), reason="needs learn2learn: make test-learn2learn")


def test_without_learn2learn_the_remedy_is_named(nsai, monkeypatch):
    monkeypatch.setattr("nsai.lit_models.maml.find_spec", lambda name: None)
    assert "MAML needs learn2learn" in nsai("fit", "--config=fewshot/omniglot_maml", status=1).err


@needs_learn2learn
def test_the_gradient_passes_through_the_inner_step():
    model, images = MamlLearner(nn.Identity(), way=2, inner_lr=0.5), torch.rand(2, 3, 1, 2, 2)
    model.build(FewShotSpec(image_shape=(1, 2, 2)))
    start = list(model.parameters())
    ours = torch.autograd.grad(model.episode_loss(Episode(images, torch.arange(2), shot=1))["loss"], start)

    inner = F.cross_entropy(F.linear(images[:, 0].flatten(1), *start), torch.arange(2))
    steps = torch.autograd.grad(inner, start, create_graph=True)
    adapted = [weight - 0.5 * step for weight, step in zip(start, steps, strict=True)]
    outer = F.cross_entropy(F.linear(images[:, 1:].reshape(4, 4), *adapted), torch.tensor([0, 0, 1, 1]))
    torch.testing.assert_close(ours, torch.autograd.grad(outer, start))


@needs_learn2learn
def test_a_query_does_not_depend_on_the_others():
    model, support, query = (
        MamlLearner(Conv4([8, 8]), way=3).eval(),
        torch.rand(1, 3, 1, 8, 8),
        torch.rand(1, 6, 1, 8, 8),
    )
    model.build(FewShotSpec(image_shape=(1, 8, 8)))
    together, alone = (model.logits(support, torch.arange(3)[None], part, 3) for part in (query, query[:, :1]))
    torch.testing.assert_close(together[:, :1], alone)


@needs_learn2learn
def test_maml_learns_omniglot(nsai, real_data):
    short = ["--data.episodes=400", "--data.val_episodes=10", "--trainer.accumulate_grad_batches=4"]
    nsai("fit", "--config=fewshot/omniglot_maml", "--trainer.max_epochs=1", *short)
    run = Path("runs/omniglot_maml-1")
    nsai("test", f"--ckpt_path={run}/checkpoints/best.ckpt", "--data.test_episodes=50")
    assert json.loads((run / "test_metrics.json").read_text())["test/accuracy"] > 0.6
