"""The steps of "Adding a method" in docs/architecture.md, for a method that fits a line."""

import json
from pathlib import Path

import pytest

METHOD = """
import torch
from torch import nn

from nsai.datamodules import Data
from nsai.lit_models import Learner
from nsai.prediction import Prediction
from nsai.ratios import RatioMetric
from nsai.spec import Spec


class LineSpec(Spec):
    features: int


class Points(Data):
    spec_type = LineSpec

    def __init__(self, features: int = 3):
        super().__init__()
        self.points = torch.randn(64, features)

    def describe(self):
        return LineSpec(features=self.points.shape[1])

    def load(self, batches):
        return (self.points[ids] for ids in batches)

    def train_dataloader(self):
        return self.shuffled(len(self.points), 8, self.load)

    def val_dataloader(self):
        return self.ordered(len(self.points), 8, self.load)

    def batches_from(self, path):
        yield torch.tensor([[float(cell) for cell in line.split()] for line in path.read_text().splitlines()])


class Line(Learner):
    spec_type = LineSpec

    def __init__(self, lr: float = 0.2):
        super().__init__(lr, weight_decay=0, warmup=0)
        self.metrics = RatioMetric({"accuracy": "points"})

    def build_layers(self, spec):
        self.layer = nn.Linear(spec.features, 1)

    def errors(self, points):
        return (self.layer(points)[:, 0] - points.sum(1)).abs()

    def training_step(self, points):
        return {"loss": self.errors(points).square().mean()}

    def validation_step(self, points):
        self.metrics.update({"accuracy": (int((self.errors(points) < 0.1).sum()), len(points))})

    def on_validation_epoch_end(self):
        self.report("val", self.metrics)

    def predict_step(self, points):
        sums = enumerate(self.layer(points)[:, 0].tolist(), start=1)
        return [Prediction(id=row, prediction=total, confidence=1.0, explanation=None) for row, total in sums]
"""


def test_a_new_method_trains_resumes_and_predicts(nsai):
    Path("line.py").write_text(METHOD)
    Path("line.yaml").write_text(json.dumps({"model": "line.Line", "data": "line.Points"}))
    Path("points.txt").write_text("1 2 3\n0 0 -1\n")
    nsai("fit", "--config=line.yaml", "--trainer.max_epochs=1")
    opening = "--config=runs/line-1/config.yaml", "--ckpt_path=runs/line-1/checkpoints/last.ckpt"
    assert "Validation accuracy: 100.0%" in nsai("fit", *opening, "--trainer.max_epochs=20").out
    [best] = set(Path("runs").glob("*/checkpoints/best.ckpt")) - {Path("runs/line-1/checkpoints/best.ckpt")}
    records = nsai("predict", opening[0], f"--ckpt_path={best}", "--input=points.txt").records
    assert [record["prediction"] for record in records] == pytest.approx([6, -1], abs=0.2)
