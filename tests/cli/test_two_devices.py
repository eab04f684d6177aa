import json
from pathlib import Path

import pytest
import torch

TWO = ["--trainer.devices=2", "--trainer.strategy=ddp", "--trainer.accelerator=cpu"]
SPY = """
import torch
from lightning.pytorch import Callback

class Spy(Callback):
    ids = []

    def on_train_batch_start(self, trainer, model, batch, index):
        if trainer.current_epoch == 1:
            self.ids += batch.ids.tolist()
            self.table = model.fixed_targets

    def on_train_end(self, trainer, model):
        torch.save({"ids": self.ids, "table": self.table}, f"rank{trainer.global_rank}.pt")
"""


def test_two_ranks_share_the_work_and_agree_with_one(nsai, project):
    Path("spy.py").write_text(SPY)
    callbacks = ["--trainer.callbacks+=nsai.callbacks.EmaPseudoLabels", "--trainer.callbacks+=spy.Spy"]
    nsai("fit", "--config", project / "sums.yaml", *TWO, *callbacks, process=True)
    assert [path.name for path in Path("runs").iterdir()] == ["sums-1"]
    first, second = torch.load("rank0.pt"), torch.load("rank1.pt")
    assert sorted(first["ids"] + second["ids"]) == list(range(135))
    assert torch.equal(first["table"], second["table"])
    torch.testing.assert_close(first["table"].sum(-1), torch.ones(135, 2))

    run = ["--config=runs/sums-1/config.yaml", "--ckpt_path=runs/sums-1/checkpoints/best.ckpt"]
    scores = []
    for devices in (["--trainer.devices=1", "--trainer.strategy=auto"], TWO):  # one batch, so one rank has none
        nsai("test", *run, *devices, process=devices is TWO)
        scores.append(json.loads(Path("runs/sums-1/test_metrics.json").read_text()))
    assert scores[0] == pytest.approx(scores[1])

    header, *rows = (project / "train.csv").read_text().splitlines()
    (project / "many.csv").write_text("\n".join([header, *rows, *rows]))
    records = nsai("predict", *run, *TWO, "--input", project / "many.csv", process=True).records
    assert [record["id"] for record in records] == [row.split(",")[0] for row in rows] * 2
