"""A file with a flipped bit is never used."""

import random
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from nsai.datamodules import RuleTables
from nsai.errors import UserError
from nsai.io.cache import cached
from nsai.io.checkpoints import FORMAT, KEY, read_checkpoint, write_checkpoint
from nsai.lit_models import RuleLearner

WEIGHTS = torch.arange(100.0)


def flipped(contents, bit):
    changed = bytearray(contents)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def test_a_checkpoint_is_refused_or_else_unchanged():
    """Some bits of a zip file, such as its padding, mean nothing."""
    write_checkpoint({KEY: {"format": FORMAT}, "weights": WEIGHTS}, "sound.ckpt")
    contents, refused = Path("sound.ckpt").read_bytes(), 0
    for bit in random.Random(0).sample(range(8 * len(contents)), 500):
        Path(f"{bit}.ckpt").write_bytes(flipped(contents, bit))
        try:
            checkpoint = read_checkpoint(f"{bit}.ckpt")
        except UserError:
            refused += 1
        else:
            assert checkpoint.pop("weights").equal(WEIGHTS)
            assert checkpoint == {KEY: {"format": FORMAT}}
    assert refused > 200


def test_a_cache_file_is_made_again(monkeypatch):
    monkeypatch.setenv("NSAI_CACHE", "cache")
    cached("x", [], WEIGHTS.clone)
    [file] = Path("cache").rglob("*.pt")
    contents = file.read_bytes()
    file.write_bytes(flipped(contents, 8 * contents.index(WEIGHTS.numpy().tobytes()) + 100))
    assert cached("x", [], WEIGHTS.clone).equal(WEIGHTS)


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_a_users_own_trainer_refuses_a_damaged_checkpoint(prefix):
    sound = Path(__file__).parents[1] / "released/0.1.0/python.ckpt"
    contents, weights = sound.read_bytes(), torch.load(sound)["state_dict"]["model.perception.head.weight"]
    Path("bad.ckpt").write_bytes(flipped(contents, 8 * contents.index(weights.numpy().tobytes())))
    trainer, data = Trainer(logger=False), RuleTables(features=["heat", "kind"])
    with pytest.raises(UserError, match=r"bad\.ckpt .* is damaged"):
        trainer.predict(RuleLearner(residual=True), data, ckpt_path=f"{prefix}{Path('bad.ckpt').absolute()}")
