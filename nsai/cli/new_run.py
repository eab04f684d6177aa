"""A `fit`'s run folder, from its making to the lines that the command ends with."""

import copy
import itertools
import shlex
import shutil
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from nsai.callbacks import RunCheckpoints
from nsai.cli.settings import as_text
from nsai.errors import require
from nsai.lit_models import Learner


class NewRun(Callback):
    """Makes ``root/name-N``, unless this process ``writes`` nothing, as on any rank but the first."""

    def __init__(self, root: Path, name: str, settings: dict[str, Any], writes: bool) -> None:
        self.folder = _claimed(root, name) if writes else root / name
        self.checkpoints = RunCheckpoints(self.folder / "checkpoints", settings | {"name": name})
        self._settings, self._writes, self._stepped = settings, writes, False

    def write_config(self, learner: Learner) -> None:
        """With copies of the files that the model is made from, so that later edits to those leave the run alone."""
        if self._writes:
            settings = copy.deepcopy(self._settings)
            arguments = settings["model"].get("init_args", {})
            for name in learner.file_arguments:
                if isinstance(source := arguments.get(name), str):
                    arguments[name] = shutil.copyfile(source, self.folder / f"{name}{Path(source).suffix}").name
            (self.folder / "config.yaml").write_text(as_text(settings), encoding="utf-8")

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self._stepped = True

    def abandon(self) -> str | None:
        """Takes away the folder of a run that never took a step. Of any other, it says how to go on."""
        if not self._writes:
            return None
        if Path(self.checkpoints.last_model_path).exists():
            return f"The run stopped early. To go on from its last whole epoch:\n  nsai fit {self._opening('last')}"
        if any(self.folder.rglob("*.ckpt")):  # spawned ranks take their steps unseen
            return f"The run stopped early. What it had saved is in {self.folder}."
        if self._stepped:
            return "The run stopped before it had saved a checkpoint."
        shutil.rmtree(self.folder)
        return None

    def closing_lines(self, trainer: Trainer, learner: Learner) -> str:
        saved = Path(self.checkpoints.last_model_path).exists()  # spawned ranks take their steps unseen
        require(self._stepped or saved, f"Nothing was trained. {_why_no_step(trainer)}")
        lines, scores = [f"Run folder: {self.folder}"], self.checkpoints.best_scores
        if said := [f"{scores[name]:.1%} {words}" for name, words in learner.headlines.items() if name in scores]:
            lines.insert(0, f"Validation accuracy: {', '.join(said)}")
        elif not saved:
            lines.insert(0, "No checkpoint was saved.")
        elif not scores:
            lines.insert(0, "There was no validation, so best.ckpt is the last epoch.")
        if saved:
            data = self._settings["data"].get("init_args", {})
            test_data = " --data.test PATH" if "test" in data and data["test"] is None else ""
            lines += ["Next:", f"  nsai test {self._opening('best')}{test_data}"]
            lines += [f"  nsai predict {self._opening('best')} --input PATH"] * learner.predicts
            lines += [f"  tensorboard --logdir {shlex.quote(str(self.folder.parent))}"] * bool(trainer.loggers)
        return "\n".join(["", *lines])

    def _opening(self, checkpoint: str) -> str:
        """The flags that open a checkpoint, with the config that vouches for any Python of the user's."""
        config = ["--config", str(self.folder / "config.yaml")] * bool(self._settings["import_from"])
        return shlex.join([*config, "--ckpt_path", str(self.checkpoints.folder / f"{checkpoint}.ckpt")])


def _claimed(root: Path, name: str) -> Path:
    """Past the highest N there. Creating the folder is the claim, so two runs never share one."""
    root.mkdir(parents=True, exist_ok=True)
    taken = (path.name.removeprefix(f"{name}-") for path in root.iterdir())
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
