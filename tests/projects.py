"""Small stand-ins for a user's files and for a pretrained model. The handwriting is scikit-learn's."""

import csv
import functools
import random
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits
from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model

KNOWLEDGE = """
from nsai.abduction import KnowledgeBase

class Knowledge(KnowledgeBase):
    symbols = range(10)

    def deduce(self, reading):
        return sum(reading)
"""

CONFIG = """
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: knowledge.Knowledge
    network:
      class_path: nsai.networks.MLP
      init_args: {widths: [64], dropout: 0.1}
    lr: 0.01
data:
  class_path: nsai.datamodules.AbductionFiles
  init_args: {train: train.csv, test: test.csv, image_size: 8, batch_size: 16}
trainer:
  max_epochs: 2
  accelerator: cpu
  callbacks: [nsai.callbacks.AbductionInspector, nsai.callbacks.ShortcutCheck]
"""

digits = functools.cache(load_digits)


def write_sums_project(folder: Path, train=150, test=21):
    (folder / "scans").mkdir(parents=True)
    rng = random.Random(0)
    for name, count, first in [("train", train, 0), ("test", test, 2 * train)]:
        with (folder / f"{name}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["id", "input1", "input2", "result"])
            ids = rng.sample(range(first, first + 2 * count), 2 * count)
            for row, pair in enumerate(zip(ids[::2], ids[1::2], strict=True)):
                for image in pair:
                    Image.fromarray((digits().images[image] * 15).astype("uint8")).save(folder / f"scans/{image}.png")
                table.writerow([f"{name}-{row}", *(f"scans/{i}.png" for i in pair), digits().target[list(pair)].sum()])
    (folder / "knowledge.py").write_text(KNOWLEDGE)
    (folder / "sums.yaml").write_text(CONFIG)
    return folder


def write_tiny_dinov2(folder):
    Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(folder)
    BitImageProcessorPil().save_pretrained(folder)
