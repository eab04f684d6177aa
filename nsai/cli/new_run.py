"""The run folder of a ``fit``, from its making to the lines that the command ends with."""

import copy
import itertools
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging

from nsai.callbacks.counts import logged_counts
from nsai.callbacks.trainer_state import callback_of
from nsai.cli.settings import as_text
from nsai.datamodules import Data
from nsai.errors import require
from nsai.io.checkpoints import KEY, read_checkpoint
from nsai.lit_models import Learner


class NewRun(Callback):
    """Makes the folder ``root/name-N``, and notes whether the run takes any step.

    Args:
        root: A folder or a URL.
        name: What the run is called.
        settings: The run's whole config.
        writes: Whether this process writes the folder, which only the first rank does.
    """

    def __init__(self, root: Path, name: str, settings: dict[str, Any], writes: bool) -> None:
        self.folder = _claimed(root, name) if writes else root / name
        self.checkpoints = self.folder / "checkpoints"
        self._name, self._settings, self._writes, self._stepped = name, settings, writes, False

    def stored_config(self, learner: Learner) -> dict[str, Any]:
        """Return the config for checkpoints, which hold the contents of the model's files in place of their names."""
        config = copy.deepcopy(self._settings)
        config["name"] = self._name
        config["model"].setdefault("init_args", {}).update(dict.fromkeys(learner.file_arguments))
        return config

    def write_config(self, learner: Learner) -> None:
        """Write ``config.yaml``, with copies of the model's files so that later edits to those leave the run alone."""
        if not self._writes:
            return
        settings = copy.deepcopy(self._settings)
        arguments = settings["model"].get("init_args", {})
        for name in learner.file_arguments:
            if isinstance(source := arguments.get(name), str):
                arguments[name] = f"{name}{Path(source).suffix}"
                (self.folder / arguments[name]).write_bytes(Path(source).read_bytes())
        (self.folder / "config.yaml").write_text(as_text(settings), encoding="utf-8")

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        """Note that the run has taken a step."""
        self._stepped = True

    def abandon(self) -> str | None:
        """Remove the folder of a failed run that never took a step. For any other, return advice on how to go on."""
        if not self._writes:
            return None
        if self._path_of("last").exists():
            return f"The run stopped early. To go on from its last whole epoch:\n  nsai fit {self._opening('last')}"
        if any(self.folder.rglob("*.ckpt")):  # spawned ranks take their steps unseen
            return f"The run stopped early. What it had saved is in {self.folder}."
        if self._stepped:
            return "The run stopped before it had saved a checkpoint."
        if "://" in str(self.folder):
            self.folder.rmdir(recursive=True)  # type: ignore[call-arg]
        else:
            shutil.rmtree(self.folder)
        return None

    def closing_lines(self, trainer: Trainer, learner: Learner) -> str:
        """Return the scores of ``best.ckpt``, the run folder, and the commands to run next."""
        stepped = self._stepped or self._path_of("last").exists()  # spawned ranks take their steps unseen
        require(stepped, f"Nothing was trained. {_why_no_step(trainer)}")
        if not self._path_of("best").exists():
            return f"\nNo checkpoint was saved.\nRun folder: {self.folder}"
        scores = read_checkpoint(self._path_of("best"))[KEY].get("scores")  # weights-only checkpoints have none
        lines = [""] if scores is None else ["", *_score_lines(scores, learner.headlines)]
        if callback_of(trainer, StochasticWeightAveraging):
            lines.append(f"The averaged weights are in {self._path_of('last')}.")
        lines += [f"Run folder: {self.folder}", "Next:"]
        data = self._settings["data"].get("init_args", {})
        reads_files = isinstance(trainer.datamodule, Data)  # type: ignore[attr-defined]
        lacking = {split for split in ("test", "predict") if split in data and data[split] is None}
        test_data = f" --data.test {'PATH' if reads_files else 'DATASET'}" if "test" in lacking else ""
        lines.append(f"  nsai test {self._opening('best')}{test_data}")
        if learner.predicts:
            inputs = " --input PATH" if reads_files else " --data.predict DATASET" if "predict" in lacking else ""
            lines.append(f"  nsai predict {self._opening('best')}{inputs}")
        if trainer.loggers:
            lines.append(f"  tensorboard --logdir {shlex.quote(str(self.folder.parent))}")
        return "\n".join(lines)

    def _path_of(self, checkpoint: str) -> Path:
        return self.checkpoints / f"{checkpoint}.ckpt"

    def _opening(self, checkpoint: str) -> str:
        """Return the flags that open a checkpoint, with the config that vouches for any Python of the user's."""
        config = ["--config", str(self.folder / "config.yaml")] if self._settings["import_from"] else []
        return shlex.join([*config, "--ckpt_path", str(self._path_of(checkpoint))])


def _score_lines(scores: Mapping[str, float], headlines: Mapping[str, str]) -> list[str]:
    if not scores:
        return ["There was no validation, so best.ckpt is the last epoch."]
    said, counts = [], logged_counts(scores)
    for name, words in headlines.items():
        if name in scores:  # a resumed run may keep the best checkpoint of a release that stored no counts
            said.append(f"{scores[name]:.1%} {words}" + (f" ({counts[name]})" if name in counts else ""))
    return [f"Validation accuracy: {', '.join(said)}"] if said else []


def _claimed(root: Path, name: str) -> Path:
    """Create ``name-N``, past the highest N there. Creating it is the claim, so two runs never share a folder."""
    root.mkdir(parents=True, exist_ok=True)
    # An object store has no empty folders, so the root may still not exist.
    taken = [path.name.removeprefix(f"{name}-") for path in root.iterdir()] if root.exists() else []
    for number in itertools.count(max((int(n) for n in taken if n.isdecimal()), default=0) + 1):
        try:
            (folder := root / f"{name}-{number}").mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _why_no_step(trainer: Trainer) -> str:
    if not trainer.global_step:
        return "--trainer.max_epochs, max_steps and limit_train_batches must be above 0."
    limit = "max_time"
    if 0 <= trainer.max_steps <= trainer.global_step:
        limit = "max_steps"
    elif 0 <= (trainer.max_epochs or -1) <= trainer.current_epoch:
        limit = "max_epochs"
    return f"That run had already finished. To train it further, raise --trainer.{limit}."
