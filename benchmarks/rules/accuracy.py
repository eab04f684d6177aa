"""Test accuracy of the rule configs beside their baselines.

python -m benchmarks.rules.accuracy [splice] [trec] [agreement]
"""

import itertools
import random
import sys
import tempfile
from pathlib import Path

import torch
import yaml
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.harness import fit_and_test, record
from nsai.datamodules import Splice, Trec
from nsai.rules import load_rules
from nsai.rules.engine import RuleEngine
from tests.rules.generators import clingo_model, random_rules


def boosting(labels: int | None, seed: int) -> float:
    """On the same labelled rows, the validation ones included."""
    data = Splice(labels=labels, seed=seed)
    binding = data.reader.binding
    classes = [binding.base.index[name] for name in ("EI", "IE", "N")]
    train, val, test = (data.cases(split) for split in ("train", "val", "test"))
    parts = [cases for cases in (train, val) if len(cases.ids)]
    inputs = torch.cat([cases.inputs[cases.labelled] for cases in parts])
    targets = torch.cat([cases.labels[cases.labelled][:, classes].argmax(dim=1) for cases in parts])
    model = HistGradientBoostingClassifier(min_samples_leaf=min(20, len(inputs) // 10), random_state=0)
    return model.fit(inputs.numpy(), targets.numpy()).score(
        test.inputs.numpy(), test.labels[:, classes].argmax(dim=1).numpy()
    )


def splice() -> None:
    for labels in (20, 50, 200, 2190):
        runs = [
            fit_and_test(["--config=rules/splice", f"--data.labels={labels}", f"--data.seed={seed}"])
            for seed in range(5)
        ]
        scores = {name: [run[name] for run in runs] for name in ("accuracy", "accuracy_without_network")}
        record(
            "rules_accuracy", f"splice_{labels}", scores | {"boosting": [boosting(labels, seed) for seed in range(5)]}
        )


def trec() -> None:
    """Without rules, the same network and self-training see classes that nothing concludes."""
    classes = list(Trec.CLASSES.values())
    facts = [{"id": name, "source": "derived"} for name in classes]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "none.yaml")
        path.write_text(yaml.safe_dump({"facts": facts, "rules": [], "exclusive": [{"id": "class", "facts": classes}]}))
        for row, flags in [("trec", []), ("trec_without_rules", [f"--model.rules={path}"])]:
            runs = [fit_and_test(["--config=rules/trec", f"--seed_everything={seed}", *flags]) for seed in range(2)]
            record("rules_accuracy", row, {"accuracy": [run["accuracy"] for run in runs]})


def agreement() -> None:
    values = mismatches = 0
    worlds = [{f"x{n}" for n, bit in enumerate(bits) if bit} for bits in itertools.product([0, 1], repeat=5)]
    for seed, layers in enumerate([2] * 20 + [10] * 10 + [50, 100, 200]):
        base = load_rules(content := random_rules(random.Random(seed), layers))
        inputs, expected = (
            torch.tensor([[fact.id in true for fact in base.facts] for true in each]).float()
            for each in (worlds, [clingo_model(content, world) for world in worlds])
        )
        values += len(worlds) * len(base.supports)
        mismatches += int((RuleEngine(base)(inputs).confidences != expected).sum())
    record("rules_accuracy", "agreement_with_clingo", {"derived_values": values, "mismatches": mismatches})


if __name__ == "__main__":
    for part in sys.argv[1:] or ["splice", "trec", "agreement"]:
        {"splice": splice, "trec": trec, "agreement": agreement}[part]()
