"""Users' files of any size, unlike those that nsai was tuned on. Each function fills the working folder."""

import csv
import json
import os
import random
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.proofs.weights import brief_run
from nsai.abduction import KnowledgeBase
from nsai.datamodules.mnist import load_mnist
from nsai.proofs.formats.entailmentbank import Bank

_INPUTS, _CASES = 40, 128  # of a rule base


class Job(NamedTuple):
    fit: list[str]  # flags
    one: str  # inputs of `predict`
    many: str
    test: str
    opening: tuple[str, ...] = ()  # flags of the commands that open the checkpoint


class Invoice(KnowledgeBase):
    """Quantity times price, less a discount."""

    symbols = range(10)

    def deduce(self, reading):
        quantity, price, discount = reading
        return quantity * price - discount


def invoices(rows: int) -> Job:
    images, labels = load_mnist("train")
    Path("scans").mkdir()
    for number in range(3 * rows):
        Image.fromarray(images[number, 0].numpy()).save(f"scans/{number}.png")
    slots = torch.arange(3 * rows).view(rows, 3).tolist()
    lines = [[*(f"scans/{number}.png" for number in row), Invoice().deduce(labels[row].tolist())] for row in slots]
    _tables(["input1", "input2", "input3", "result"], lines)
    knowledge = f"--model.knowledge={__name__}.Invoice"
    config = Path(__file__).parents[2] / "configs/abduction/custom.yaml"
    Path("config.yaml").write_text(config.read_text().replace("knowledge.Knowledge", f"{__name__}.Invoice"))
    fit = ["--config=config.yaml", "--trainer.callbacks+=nsai.callbacks.EmaPseudoLabels"]
    return Job(fit, "one.csv", "train.csv", "train.csv", (knowledge,))


def rule_base(shape: str, count: int) -> Job:
    """``deep`` has 10 rules a layer, ``wide`` two layers, ``cyclic`` one large cycle, ``skewed`` one huge fact."""
    rng, inputs = random.Random(0), [f"x{n}" for n in range(_INPUTS)]
    derived = [f"d{n}" for n in range(count // 2)]

    def needed(fact: int, turn: int) -> list[str]:
        if shape == "deep":
            return [derived[fact - fact % 5 - 1 - rng.randrange(5)]] if fact >= 5 else []
        if shape == "cyclic" and (turn or fact % 10):
            return [rng.choice(derived) if turn else derived[fact - 1]]
        return []

    rules = [
        {"id": f"r{2 * fact + turn}", "premises": [*needed(fact, turn), *rng.sample(inputs, 2)], "conclusion": name}
        for fact, name in enumerate(derived)
        for turn in range(2)
    ]
    if shape == "skewed":
        for rule in rules[1::2]:
            rule["conclusion"] = derived[0]
    ends = derived[-5:] if shape == "deep" else derived
    rules.append({"id": "last", "premises": ends, "at_least": 2, "conclusion": "goal"})
    if shape == "deep":  # or the facts that nothing needs would count as conclusions
        rules[-1]["premises"] = derived
    Path("rules.yaml").write_text(json.dumps({"facts": [*inputs, *derived, "goal"], "rules": rules}, indent=1))
    _tables([*inputs, "goal"], [[int(rng.random() < 0.7) for _ in range(_INPUTS + 1)] for _ in range(_CASES)])
    return Job(["--config=rules/custom"], "one.csv", "train.csv", "train.csv")


def photographs(count: int) -> Job:
    """Of 12 megapixels. Half are the support, and half are to be named."""
    for label, pixels in enumerate(load_sample_images().images):
        photo = Image.fromarray(pixels).resize((4000, 3000), Image.Resampling.BICUBIC)
        grain = Image.effect_noise(photo.size, 30).convert("RGB")
        Image.blend(photo, grain, 0.15).save(original := f"{label}.jpg", quality=92)
        for folder in ("support", "new"):
            Path(folder, str(label)).mkdir(parents=True)
            for number in range(count // 4):
                os.link(original, f"{folder}/{label}/{number}.jpg")
    return Job(["--config=fewshot/folder", "--data.support=support", "--data.episodes=3"], "0.jpg", "new", "new")


def corpus(sentences: int) -> Job:
    """EntailmentBank's facts, and as many more as needed, each from the halves of two. 16 trees draw on them."""
    bank, rng = Bank(), random.Random(0)
    problems = [problem for problem in bank.problems(1, "dev") if len(problem.steps) < 4][:16]
    facts = dict.fromkeys(text for problem in problems for text in problem.facts.texts)
    halves = [text.split() for text in bank.corpus.texts]
    while len(facts) < sentences:
        first, second = rng.sample(halves, 2)
        facts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = None
    Path("facts.txt").write_text("\n".join(facts))
    trees = [
        json.dumps({"hypothesis": problem.hypothesis, "steps": [step._asdict() for step in problem.steps]})
        for problem in problems
    ]
    Path("one.jsonl").write_text(trees[0])
    Path("trees.jsonl").write_text("\n".join(trees))
    helpers = {"verifier": "verifier_small", "navigator": "navigator_small", "retriever": "corpus_retriever_small"}
    fit = [f"--model.{role}={brief_run(config)}" for role, config in helpers.items()]
    return Job(["--config=proofs/custom", "--data.facts=facts.txt", *fit], "one.jsonl", "trees.jsonl", "trees.jsonl")


def _tables(header: list[str], rows: list[list[object]]) -> None:
    for name, part in [("train.csv", rows), ("one.csv", rows[:1])]:
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *part])
