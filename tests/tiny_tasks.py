"""For each method, a tiny learner and the items of a task that it can learn in a few steps."""

import random

import torch
from lightning.pytorch import Trainer
from torch import nn

from nsai.abduction import KnowledgeBase
from nsai.datamodules import Datasets, EpisodeDatasets
from nsai.lit_models import AbductiveLearner, PrototypeLearner, Prover, RuleLearner
from nsai.proofs.entailer import PointingEntailer
from nsai.proofs.settings import SearchSettings
from tests.proofs.samples import problem

METHODS = ["abduction", "rules", "fewshot", "proofs"]
RULES = {
    "facts": [{"id": "hot", "when": "temperature > 0"}, "cracked", "replace"],
    "rules": [{"id": "wear", "premises": ["hot", "cracked"], "conclusion": "replace", "weight": 0.9}],
}


class Sum(KnowledgeBase):
    symbols = range(3)

    def deduce(self, reading):
        return sum(reading)


def small_network(inputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 8), nn.Tanh())


def make_learner(method, models=None, width=4, **settings):
    """Return a learner whose network takes ``width`` features. ``models`` is the folder of tiny pretrained models."""
    settings = {"lr": 0.05} | settings
    if method == "abduction":
        return AbductiveLearner(Sum(), small_network(width), **settings)
    if method == "rules":
        return RuleLearner(RULES, small_network(width), **settings)
    if method == "fewshot":
        return PrototypeLearner(small_network(width), **settings)
    entailer = PointingEntailer(f"{models}/t5", encoder=f"{models}/bert")
    return Prover(entailer, search=SearchSettings(max_steps=2, beams=1, wordings=1), **settings)


def make_item(method, number, width=4):
    """Return the item with that number. It is always the same."""
    rng, noise = random.Random(number), torch.Generator().manual_seed(number)

    def features(kind):
        return (torch.arange(width) % 4 == kind) + 0.1 * torch.randn(width, generator=noise)

    if method == "abduction":
        digits = rng.randrange(3), rng.randrange(3)
        return {"inputs": torch.stack([features(digit) for digit in digits]), "result": sum(digits)}
    if method == "rules":
        temperature, cracked = rng.uniform(-1, 3), rng.random() < 0.5
        return {"temperature": temperature, "inputs": features(cracked), "replace": cracked and temperature > 0}
    if method == "fewshot":
        return {"image": features(number % 4).view(1, 2, -1), "label": number % 4}
    tree = problem(rng, distractors=1)
    steps = [{"premises": list(step.premises), "conclusion": step.conclusion} for step in tree.steps]
    return {"hypothesis": tree.hypothesis, "sentences": list(tree.facts.texts), "steps": steps}


def make_data(method, batches=4, **settings):
    """Return a DataModule with so many training batches, and one batch for each other split."""
    size = 2 if method == "proofs" else 16
    train = [make_item(method, number) for number in range(batches * size)]
    others = [make_item(method, 1000 + number) for number in range(size)]
    settings = {"train": train, "val": others, "test": others, "predict": others, "batch_size": size} | settings
    if method == "fewshot":
        return EpisodeDatasets(way=4, shot=1, queries=2, episodes=batches, **settings)
    return Datasets(**settings)


def make_trainer(*callbacks, **settings):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    brief = {"max_epochs": 2, "num_sanity_val_steps": 0, "enable_model_summary": False, "accelerator": "cpu"}
    return Trainer(callbacks=list(callbacks), **quiet | brief | settings)


def weights_of(model):
    """Return a copy of each parameter that is trained, by its name."""
    return {name: value.detach().clone() for name, value in model.named_parameters() if value.requires_grad}
