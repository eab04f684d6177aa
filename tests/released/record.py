"""Trains a tiny model of each kind with the installed nsai, and records its checkpoints and their answers.

Run it once for each release, from that release's checkout: ``python -m tests.released.record FOLDER``.
``test_released.py`` then checks that every later version opens the files in ``tests/released/<version>/``.
"""

import contextlib
import csv
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

from lightning.pytorch import Trainer, seed_everything
from PIL import Image
from sklearn.datasets import load_digits

from nsai.datamodules import RuleTables
from nsai.lit_models import RuleLearner
from tests.proofs.samples import write_models, write_trees

RULES = """\
version: 1
facts:
  - {id: hot, name: too hot, when: heat > 60}
  - {id: shaky, when: "abs(shake) >= 0.5 and kind != 'spare'"}
  - {id: worn, source: perception}
  - {id: serviced, initial: 0}
  - {id: stressed}
  - &broken broken
  - fine
rules:
  - {id: 007, premises: [hot, shaky, worn], at_least: 2, conclusion: stressed, weight: 9e-1}
  - {id: no, premises: [stressed, not serviced], strengths: [1, 0.5], conclusion: *broken, weight: 0.8}
  - {id: calm, premises: [not hot], conclusion: fine, weight: 0.7}
exclusive:
  - {id: state, facts: [broken, fine]}
"""
FLAGS = {
    "abduction": "--model AbductiveLearner --data AbductionFiles --model.knowledge nsai.abduction.tasks.DigitSum "
    "--model.network nsai.networks.MLP --model.network.widths [12] --data.train sums.csv "
    "--data.batch_size 8 --model.muon_lr 0.03 "
    "--trainer.callbacks [nsai.callbacks.EmaPseudoLabels]",
    "rules": "--config rules/custom --model.rules rules.yaml --model.residual true --model.encoder nsai.networks.MLP "
    "--model.encoder.widths [8] --data.train pumps.csv --data.features [heat,shake,kind] --data.batch_size 8 "
    "--trainer.callbacks [nsai.callbacks.TrainingStages]",
    "fewshot": "--model PrototypeLearner --model.backbone nsai.networks.Conv4 --model.backbone.widths [4,4] "
    "--model.backbone.pools 2 --model.rules 4 --model.class_weight 0.5 --data ImageFolders --data.support classes "
    "--data.size 8 --data.channels 1 --data.episodes 5",
    "verifier": "--config proofs/custom_verifier --model.name bert --data.train trees.jsonl",
    "proofs": "--config proofs/custom --model.entailer.name t5 --model.entailer.encoder bert --data.train trees.jsonl "
    "--model.verifier verifier.ckpt --model.navigator null --model.retriever null --model.search.max_steps 3 "
    "--model.lr 0.01",
}
INPUTS = {"abduction": "sums.csv", "rules": "pumps.csv", "fewshot": "classes", "proofs": "trees.jsonl"}


def nsai(*words):
    return subprocess.run([sys.executable, "-m", "nsai", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def write_table(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def write_inputs():
    rng, digits = random.Random(0), load_digits()
    pairs = [(rng.randrange(10), rng.randrange(10)) for _ in range(40)]
    cells = [[round(value + rng.gauss(0, 0.1), 2) for n in pair for value in (n, n % 3)] for pair in pairs]
    header = ["input1_a", "input1_b", "input2_a", "input2_b", "label1", "result"]
    write_table(
        "sums.csv", [header, *([*row, a if b > 6 else "", a + b] for row, (a, b) in zip(cells, pairs, strict=True))]
    )

    pumps = [["id", "heat", "shake", "kind", "serviced", "worn", "state"]]
    for number in range(30):
        heat, shake = rng.randrange(30, 90), round(rng.uniform(-1, 1), 2)
        others = [rng.choice(["main", "spare"]), rng.choice(["yes", "no", ""]), int(shake > 0)]
        pumps.append([f"p{number}", heat if number != 3 else "", shake, *others, "broken" if heat > 62 else "fine"])
    write_table("pumps.csv", pumps)
    Path("rules.yaml").write_text(RULES)
    Path("observed.yaml").write_text(RULES.replace("source: perception", "source: column"))

    for number in [n for n in range(34) if digits.target[n] < 3]:
        (folder := Path("classes", str(digits.target[number]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray((digits.images[number] * 15).astype("uint8")).save(folder / f"{number}.png")
    write_trees("trees.jsonl", 8)
    write_models(Path())


def record_runs():
    for name, flags in FLAGS.items():
        epochs = "--trainer.max_epochs=2" if name in {"abduction", "rules", "fewshot"} else "--trainer.max_epochs=6"
        nsai("fit", *flags.split(), epochs, "--trainer.precision=32", f"--trainer.default_root_dir=runs/{name}")
        shutil.copy(next(Path("runs", name).glob("*/checkpoints/last.ckpt")), f"{name}.ckpt")
    for name, source in INPUTS.items():
        predictions = nsai("predict", f"--ckpt_path={name}.ckpt", f"--input={source}", "--trainer.precision=32")
        Path(f"{name}.answers.jsonl").write_text(predictions)
    Path("observed.answers.jsonl").write_text(nsai("rules", "run", "observed.yaml", "pumps.csv"))
    Path("exported.yaml").write_text(nsai("rules", "export", "rules.ckpt"))


def record_a_python_program():
    seed_everything(0)
    model, data = (
        RuleLearner(Path("rules.yaml"), residual=True),
        RuleTables(Path("pumps.csv"), features=["heat", "kind"]),
    )
    trainer = Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint("python.ckpt")
    Path("python.answers.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in model.predict("pumps.csv", data)))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        write_inputs()
        record_runs()
        record_a_python_program()
        for leftover in ("runs", "t5", "bert"):
            shutil.rmtree(leftover)
