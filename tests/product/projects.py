"""Each method's example project, cut down to a few steps."""

import runpy
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch

from tests.figures import BLANK
from tests.processes import command_line, run_forked
from tests.proofs.samples import write_models

EXAMPLES = Path(__file__).parents[2] / "examples"
METHODS = ["abduction", "rules", "fewshot", "proofs", "logic"]
TWO = ["--trainer.devices=2", "--trainer.strategy=ddp", "--trainer.accelerator=cpu"]
EXACT = "--trainer.precision=32"
EPOCHS = 3


@dataclass
class Project:
    method: str
    folder: Path
    flags: list[str]
    input: Path  # for `predict` and for `--data.test`; it makes three batches, the last one short

    @property
    def config(self):
        [path] = (path for path in self.folder.glob("*.yaml") if path.stem != "rules")
        return path

    @property
    def run(self):
        """The first run in the working folder."""
        return Path(f"runs/{self.config.stem}-1")

    def fit(self, *more):
        return ["fit", f"--config={self.config}", f"--trainer.max_epochs={EPOCHS}", EXACT, *self.flags, *more]

    def opening(self, checkpoint):
        """The flags that open a checkpoint of the project."""
        own = ["--model.knowledge=knowledge.OrderSlip", f"--import_from={self.folder}"]
        return [f"--ckpt_path={checkpoint}", *own * (self.method == "abduction")]


def copy_example(method, parent):
    folder = Path(shutil.copytree(EXAMPLES / method, parent / method, ignore=shutil.ignore_patterns("data", "runs")))
    runpy.run_path(str(folder / "make_data.py"))
    return folder


def run_apart(arguments):
    """For fixtures that outlive a test, and so must leave no import path or module behind."""
    [outcome] = run_forked(command_line, *arguments, "--trainer.enable_progress_bar=false", environments=[{BLANK: 1}])
    assert outcome.status == 0, outcome.err


def make_project(method, parent):
    folder = copy_example(method, parent)
    data = folder / "data"
    if method == "abduction":
        flags = ["--trainer.limit_train_batches=4", "--trainer.callbacks+=nsai.callbacks.EmaPseudoLabels"]
        return Project(method, folder, flags, _repeated(data / "test.csv", 4))
    if method == "logic":
        return Project(method, folder, ["--trainer.limit_train_batches=4"], _shortened(data / "test.csv", 70))
    if method == "rules":
        return Project(method, folder, ["--model.encoder=nsai.networks.MLP"], _repeated(data / "test.csv", 19))
    if method == "fewshot":
        for image in data.glob("support/*/*.png"):
            if int(image.stem) > 3:
                image.unlink()
        flags = ["--data.size=112", "--data.episodes=2", "--data.episode=[4,2,1]"]  # large images make small batches
        flags += ["--model.backbone.widths=[4,4,4]", "--model.backbone.pools=3"]
        return Project(method, folder, flags, data / "test")
    write_models(folder, (data / "train.jsonl").read_text() + (data / "test.jsonl").read_text(), t5_layers=1)
    flags = [f"--model.entailer.name={folder}/t5", f"--model.entailer.encoder={folder}/bert"]
    for role, option in [("verifier", "name"), ("retriever", "encoder")]:
        where = f"--data.train={data}/train.jsonl", f"--trainer.default_root_dir={folder}"
        run_apart(
            [
                "fit",
                f"--config=proofs/custom_{role}",
                f"--model.{option}={folder}/bert",
                *where,
                "--trainer.max_steps=1",
                "--trainer.max_epochs=1",
            ]
        )
        flags.append(f"--model.{role}={folder}/custom_{role}-1/checkpoints/best.ckpt")
    flags += ["--data.eval_batch_size=4", "--data.train_fraction=0.3", "--data.batch_size=12", "--model.lr=0.005"]
    flags += ["--model.search.max_steps=2", "--model.search.beams=2", "--model.search.wordings=1"]
    (data / "val.jsonl").write_text("".join((data / "test.jsonl").read_text().splitlines(keepends=True)[:3]))
    flags.append(f"--data.val={data}/val.jsonl")
    return Project(method, folder, flags, data / "test.jsonl")


def _repeated(table, times):
    header, *rows = table.read_text().splitlines()
    lines = (f"{copy}-{row}" for copy in range(times) for row in rows)
    (path := table.with_name("many.csv")).write_text("\n".join([header, *lines]))
    return path


def _shortened(table, rows):
    (path := table.with_name("few.csv")).write_text("\n".join(table.read_text().splitlines()[: rows + 1]))
    return path


def learned(checkpoint):
    """Everything in a checkpoint that training changes."""
    saved = torch.load(checkpoint)
    weights = {name: value for name, value in saved["state_dict"].items() if isinstance(value, torch.Tensor)}
    tables = [state["table"] for state in saved["callbacks"].values() if "table" in state]
    return weights, tables, [optimizer["state"] for optimizer in saved["optimizer_states"]], saved["global_step"]
