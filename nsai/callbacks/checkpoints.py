"""``last.ckpt`` and ``best.ckpt``."""

import copy
import math
import shutil
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from nsai.callbacks.protocols import Monitored
from nsai.io.atomic import replacing
from nsai.io.checkpoints import KEY, read_checkpoint, write_checkpoint


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own save moves across file systems, which is not atomic, and it trusts a URL's pickle."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return read_checkpoint(path)


class RunCheckpoints(Checkpoint):
    """Saves ``last.ckpt`` after each epoch, and ``best.ckpt`` too when the model's monitor is highest.

    Args:
        folder: Where the two go.
        config: The run's settings, which make a checkpoint enough by itself.
    """

    def __init__(self, folder: Path, config: dict[str, Any] | None = None) -> None:
        self.folder, self._config = Path(folder), config
        self.best_scores: dict[str, float] = {}
        self._scores: dict[str, float] = {}
        self._comparable = True  # whether a resumed run's scores mean what the earlier ones did

    @property
    def best_model_path(self) -> str:
        return str(self.folder / "best.ckpt")

    @property
    def last_model_path(self) -> str:
        return str(self.folder / "last.ckpt")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A resumed run starts with the best checkpoint of the run that it continues."""
        if trainer.ckpt_path and self.best_scores and trainer.is_global_zero:
            earlier = Path(trainer.ckpt_path).with_name("best.ckpt")
            if earlier.is_file() and read_checkpoint(earlier)["callbacks"].get(self.state_key) == self.state_dict():
                _copy(earlier, self.best_model_path)
            else:
                self.best_scores = {}

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # so that Lightning validates an epoch which max_steps cuts short

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            logged = trainer.callback_metrics.items()
            self._scores = {name: float(score) for name, score in logged if name.startswith("val/")}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        monitor = cast(Monitored, pl_module).monitor
        best, score = self.best_scores.get(monitor, math.nan), self._scores.get(monitor, -math.inf)
        improved = math.isnan(best) or score > best  # until there is a score, the newest is the best
        if improved:
            self.best_scores = self._scores
        self._scores = {}
        # The best comes first: a run that is killed in between then repeats this epoch, and finds it again.
        trainer.save_checkpoint(self.best_model_path if improved else self.last_model_path, weights_only=False)
        if improved and trainer.is_global_zero:
            _copy(self.best_model_path, self.last_model_path)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(KEY, {})["config"] = self._stored_config(pl_module)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        earlier, now = checkpoint[KEY].get("config") or {}, self._stored_config(pl_module) or {}
        self._comparable = all(earlier.get(key) == now.get(key) for key in ("model", "data"))

    def state_dict(self) -> dict[str, Any]:
        return {"best_scores": self.best_scores}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_scores = state_dict["best_scores"] if self._comparable else {}

    def _stored_config(self, pl_module: LightningModule) -> dict[str, Any] | None:
        if config := copy.deepcopy(self._config):
            config["held_files"] = list(cast(Monitored, pl_module).file_arguments)
            config["model"]["init_args"].update(dict.fromkeys(config["held_files"]))
        return config


def _copy(source: str | Path, target: str) -> None:
    with Path(source).open("rb") as original, replacing(Path(target)) as duplicate:
        shutil.copyfileobj(original, duplicate)
