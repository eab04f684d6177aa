"""Small real inputs for the few-shot tests, with no download."""

from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image
from sklearn.datasets import load_digits

from nsai.fewshot import ImageSet

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
DIGITS = load_digits()

SMALL_FPN = {
    "model": {
        "class_path": "nsai.lit_models.PrototypeLearner",
        "init_args": {
            "backbone": {"class_path": "nsai.networks.Conv4", "init_args": {"widths": [16, 16], "pools": 1}},
            "encoder": {"class_path": "nsai.networks.Conv4", "init_args": {"widths": [8]}},
            "rules": 8,
            "class_weight": 0.5,
            "lr": 0.01,
        },
    },
    "data": {
        "class_path": "nsai.datamodules.ImageFolders",
        "init_args": {"size": 8, "channels": 1, "episodes": 20, "augmentation": {"noise": 0.05}},
    },
    "trainer": {"max_epochs": 2, "precision": 32, "enable_progress_bar": False},
}


def digit_set(digits=range(10)):
    chosen = np.isin(DIGITS.target, digits)
    images = torch.from_numpy(DIGITS.images[chosen, None] * 15).byte()
    return ImageSet(images, torch.from_numpy(DIGITS.target[chosen]), NAMES)


def digit_folders(folder, counts, skip=0):
    """``counts`` maps a digit to its number of images, which are those after its first ``skip``."""
    for digit, count in counts.items():
        (Path(folder) / NAMES[digit]).mkdir(parents=True, exist_ok=True)
        for number, pixels in enumerate(DIGITS.images[DIGITS.target == digit][skip : skip + count]):
            Image.fromarray((pixels * 15).astype(np.uint8)).save(Path(folder) / NAMES[digit] / f"{number}.png")
    return Path(folder)


def config_file(settings, name="small.yaml"):
    Path(name).write_text(yaml.safe_dump(settings))
    return name


def accuracy_of(records):
    return np.mean([record["prediction"] == record["id"].partition("/")[0] for record in records])
