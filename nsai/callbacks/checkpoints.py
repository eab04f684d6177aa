"""A run's ``best.ckpt`` and ``last.ckpt``."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ModelPruning, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.plugins import TorchCheckpointIO

from nsai.callbacks.trainer_state import callback_of
from nsai.io.atomic import replacing
from nsai.io.checkpoints import KEY, read_checkpoint, write_checkpoint
from nsai.io.paths import as_path

_DEFINES_THE_SCORE = ("model", "data")  # the sections of a config; scores under other settings do not compare


class SafeCheckpointIO(TorchCheckpointIO):
    """Saves checkpoints whole or not at all, and loads them weights-only.

    Lightning's own save moves a file across file systems, which is not atomic, and it trusts a URL's pickle.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        """Write a checkpoint to a file or a URL."""
        write_checkpoint(checkpoint, path)

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        """Read a checkpoint from a file or a URL, onto the CPU."""
        return read_checkpoint(path)


class RunCheckpoints(ModelCheckpoint):
    """Lightning's ``ModelCheckpoint``, set to keep the weights with the highest validation score as ``best.ckpt``.

    It also saves ``last.ckpt`` after every epoch, which ``save_last`` would do only when the score improves. Until
    there is a score, ``best.ckpt`` is a copy of that. If a ``ModelCheckpoint`` of the user's writes either file, it
    is left to that one.

    Args:
        folder: Where the two files go.
        monitor: The validation score.
    """

    def __init__(self, folder: Path, monitor: str) -> None:
        super().__init__(str(folder), "best", monitor, mode="max", enable_version_counter=False)
        self._left_to_user: set[str] = set()
        self._scores: dict[str, float] = {}  # of the latest validation
        self._scored_at = -1  # its step

    def path_of(self, name: str) -> Path:
        """Return the path of ``best`` or ``last``."""
        return as_path(str(self.dirpath)) / f"{name}.ckpt"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Find out what the user's own callbacks write. A resumed run starts with the best of the run it continues."""
        super().on_train_start(trainer, pl_module)
        self._left_to_user = {name for other in trainer.checkpoint_callbacks for name in self._names_taken_by(other)}
        if "best" in self._left_to_user:
            self.save_top_k = 0
        elif trainer.ckpt_path:
            self._take_over_best(trainer, getattr(pl_module, "run_config", None) or {})

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """Have Lightning validate an epoch that ``max_steps`` cuts short."""
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Note the scores, and save the weights that got them if they are the best so far."""
        if not trainer.sanity_checking:
            logged = trainer.callback_metrics.items()
            self._scores = {name: float(score) for name, score in logged if name.startswith("val/")}
            self._scored_at = trainer.global_step
        # Saving waits for the end of the epoch, unless the weights would by then not be those that were scored.
        self._save_on_train_epoch_end = False if _weights_change_at_epoch_end(trainer) else None
        if self._is_scored(trainer):
            super().on_validation_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Save the best first: a run that is killed in between then repeats this epoch, and finds it again."""
        if self._is_scored(trainer):
            super().on_train_epoch_end(trainer, pl_module)
        self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Save once more after stochastic weight averaging, whose weights arrive only now."""
        if callback_of(trainer, StochasticWeightAveraging):
            self._scored_at = -1
            self._save_last(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Store the validation scores of these very weights, if there are any."""
        checkpoint.setdefault(KEY, {})["scores"] = self._scores if self._scored_at == trainer.global_step else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Ignore the state, which is about the files of another folder. `on_train_start` brings the best one over."""

    def _is_scored(self, trainer: Trainer) -> bool:
        return self._scored_at == trainer.global_step and self.monitor in self._scores

    def _save_last(self, trainer: Trainer) -> None:
        names = ["last"] if self.best_k_models else ["best", "last"]
        paths = [self.path_of(name) for name in names if name not in self._left_to_user]
        for path in paths[:1]:
            trainer.save_checkpoint(str(path), weights_only=False)
        if len(paths) > 1 and trainer.is_global_zero:
            _copy(*paths)
        self.last_model_path, self.best_model_path = str(self.path_of("last")), str(self.path_of("best"))

    def _names_taken_by(self, other: Callback) -> set[str]:
        if other is self or not isinstance(other, ModelCheckpoint):
            return set()
        if as_path(str(other.dirpath)).absolute() != self.path_of("best").parent.absolute():
            return set()
        return {str(other.filename), *(["last"] if other.save_last else [])}

    def _take_over_best(self, trainer: Trainer, config: Mapping[str, Any]) -> None:
        score, earlier = None, as_path(str(trainer.ckpt_path)).with_name("best.ckpt")
        if trainer.is_global_zero and earlier.is_file():
            checkpoint = read_checkpoint(earlier)
            saved = checkpoint[KEY]
            same_settings = all((saved.get("config") or {}).get(key) == config.get(key) for key in _DEFINES_THE_SCORE)
            if same_settings and checkpoint["global_step"] <= trainer.global_step:
                score = saved.get("scores", {}).get(self.monitor)
            if score is not None:
                _copy(earlier, self.path_of("best"))
        if (score := trainer.strategy.broadcast(score)) is not None:
            self.best_model_path = self.kth_best_model_path = self.format_checkpoint_name({})
            self.best_model_score = self.kth_value = torch.tensor(score, device=trainer.strategy.root_device)
            self.best_k_models = {self.best_model_path: self.kth_value}


def _weights_change_at_epoch_end(trainer: Trainer) -> bool:
    averaging = callback_of(trainer, WeightAveraging)
    averages_now = averaging is not None and averaging.should_update(epoch_idx=trainer.current_epoch)
    return averages_now or callback_of(trainer, ModelPruning) is not None


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, replacing(target) as duplicate:
        shutil.copyfileobj(original, duplicate)
