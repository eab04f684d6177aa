"""What the methods share: the optimiser and its schedule, seeding, sparse logging and checkpoint loading."""

import contextlib
import logging
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import Metric

from nsai.callbacks.ranks import log_agreed
from nsai.datamodules import Data
from nsai.errors import UserError, require
from nsai.io.checkpoints import FORMAT, KEY, read_checkpoint
from nsai.io.trust import foreign_classes, rebuilt, require_kind
from nsai.lit_models.precision import fastest_precision
from nsai.prediction import Prediction

log = logging.getLogger(__name__)

D = TypeVar("D", bound=Data)


class Learner(LightningModule):
    """AdamW with a linear warm-up and a cosine decay.

    Attributes:
        monitor: The validation score whose highest value makes ``best.ckpt``.
        headlines: The scores that ``fit`` ends with, and how to say each.
        needs_training: Whether evaluating without a checkpoint is refused.
        predicts: Whether ``predict`` can use it.
        file_arguments: The constructor arguments that name a file. A run keeps a copy of each, and a checkpoint has
            its content as JSON, under the argument's name.
        explains: Whether its predictions have explanations.
        prefers_bf16: Whether the command line and `predict` compute in bfloat16 where that is native.
        run_folder: Under the command line, the folder of this run or of its checkpoint.
        preprocessing: What the training data settled about reading inputs, such as its features' means.
    """

    monitor = "val/accuracy"
    headlines: Mapping[str, str] = {"val/accuracy": "accuracy"}
    needs_training = True
    predicts = True
    file_arguments: Sequence[str] = ()
    explains = True
    prefers_bf16 = False
    run_folder: Path | None = None

    def __init__(self, lr: float, weight_decay: float, warmup: float) -> None:
        super().__init__()
        require(
            lr > 0 and weight_decay >= 0,
            f"lr must be above 0 and weight_decay at least 0, not {lr} and {weight_decay}.",
        )
        require(0 <= warmup < 1, f"warmup is a share of the steps, from 0 to below 1, not {warmup}.")
        self.lr, self.weight_decay, self.warmup = lr, weight_decay, warmup
        self._seed = torch.initial_seed()
        self._total_steps = math.inf
        self._concerns: list[str] = []
        self.preprocessing: dict[str, Any] = {}

    def predict(self, path: str | Path, data: Data) -> list[Prediction[Any]]:
        """What ``nsai predict`` gives for a file or a folder, which ``data`` reads."""
        device, data.predict_input = self.device, Path(path)
        extras: dict[str, Any] = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
        extras["precision"] = fastest_precision(device.type) if self.prefers_bf16 else None
        # Lightning would search every value of a returned prediction for tensors, at thrice the cost of making it.
        records: list[Prediction[Any]] = []
        keeper = LambdaCallback(
            on_predict_batch_end=lambda _trainer, _model, outputs, *_, **__: records.extend(outputs)
        )
        with _without_greetings():
            devices = [device.index] if device.index else 1
            trainer = Trainer(accelerator=device.type, devices=devices, callbacks=keeper, **extras)
            trainer.predict(self, datamodule=data, return_predictions=False)
        self.to(device)  # Lightning leaves a model on the CPU
        return records

    def data_of(self, kind: Callable[..., D]) -> D:
        """The DataModule that is being run, which must be of that kind."""
        data = getattr(self.trainer, "datamodule", None)
        require(
            isinstance(data, cast(type, kind)),
            f"{type(self).__name__} needs a DataModule of the kind {kind.__name__}, not {type(data).__name__}.",
        )
        return cast(D, data)

    @property
    def progress(self) -> float:
        """From 0 at the first training step to 1 at the last. It stays 0 in a run of no set length."""
        return min(self.global_step / self._total_steps, 1.0)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        steps = self.trainer.estimated_stepping_batches
        self._total_steps = steps if steps > 0 else math.inf
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        require(bool(trained), "The model has no parameters to train.")
        optimizer = self.make_optimizer(trained)
        self._rates = [(group["lr"], group["weight_decay"]) for group in optimizer.param_groups]
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, self.lr_factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def lr_factor(self, step: int) -> float:
        warm_steps = self.warmup * self._total_steps if self._total_steps < math.inf else 0
        if step + 1 < warm_steps:
            return (step + 1) / warm_steps
        return (1 + math.cos(math.pi * max(step - warm_steps, 0) / (self._total_steps - warm_steps))) / 2

    def make_optimizer(self, trained: Sequence[Tensor]) -> torch.optim.Optimizer:
        return self.adamw([{"params": trained}])

    def adamw(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        # In float16, a fused optimiser's gradients are still scaled when they would be clipped.
        fused = not (self.trainer.gradient_clip_val and self.trainer.scaler)
        return torch.optim.AdamW(groups, self.lr, weight_decay=self.weight_decay, fused=fused)

    def configure_gradient_clipping(
        self, optimizer: torch.optim.Optimizer, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning would refuse a fused optimiser in bfloat16 too, where nothing is scaled."""
        kind = gradient_clip_algorithm or GradClipAlgorithmType.NORM
        Precision.clip_gradients(self.trainer.precision_plugin, optimizer, gradient_clip_val or 0, kind)

    def on_train_start(self) -> None:
        """After a resume, the settings win over the rates that the checkpoint restored."""
        for config in self.trainer.lr_scheduler_configs:
            schedule = config.scheduler
            schedule.base_lrs = [lr for lr, _ in self._rates]
            for group, (lr, decay) in zip(schedule.optimizer.param_groups, self._rates, strict=True):
                group.update(initial_lr=lr, lr=lr * self.lr_factor(schedule.last_epoch), weight_decay=decay)

    def on_train_epoch_end(self) -> None:
        """Comes before any checkpoint of the epoch."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self._require_finite(self._losses + nn.utils.get_total_norm(trained, math.inf))
        self.log_scores("train", {"epoch_loss": self._losses / max(self._steps, 1)})

    def on_train_epoch_start(self) -> None:
        # Dropout and augmentation then differ across ranks, and repeat after a resume.
        entropy = np.random.SeedSequence([self._seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        self._losses, self._steps = torch.zeros((), device=self.device), 0

    def touching_all(self, loss: Tensor) -> Tensor:
        """DDP wants a gradient for every parameter, whatever a step leaves out."""
        if self.trainer.world_size == 1:
            return loss
        return loss + 0 * sum(parameter.sum() for parameter in self.parameters() if parameter.requires_grad)

    def log_sparsely(self, loss: Tensor, **others: Tensor) -> None:
        """Log only on the steps that the logger writes: one ``self.log`` costs as much as a small network."""
        self._losses += loss.detach()  # a NaN stays in the sum, so no step has to wait for its own check
        self._steps += 1
        if (self.global_step + 1) % max(self.trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            self._require_finite(self._losses)
            self.log("train/loss", loss, prog_bar=True, batch_size=1)
            for name, value in others.items():
                self.log(f"train/{name}", value, batch_size=1)

    def _require_finite(self, value: Tensor) -> None:
        """All ranks stop together."""
        require(
            self.trainer.strategy.reduce_boolean_decision(bool(value.isfinite())),
            f"Training diverged: the loss or the weights are NaN or infinite by step {self.global_step}. "
            "The checkpoints hold the last sound epoch, if there was one. Lower --model.lr, and check the inputs.",
        )

    def log_scores(self, stage: str, scores: Mapping[str, Tensor]) -> None:
        """Log scores that are already the same on every rank, without Lightning syncing them again."""
        for name, score in scores.items():
            key = f"{stage}/{name}"
            log_agreed(self, key, score, prog_bar=key == next(iter(self.headlines)))

    def report(self, stage: str, metrics: Metric, leave_out: Collection[str] = ()) -> None:
        """Log and reset a split's scores."""
        scores = {name: score for name, score in metrics.compute().items() if name not in leave_out}
        metrics.reset()
        self.log_scores(stage, scores)
        self._concerns = self.concerns({name: float(score) for name, score in scores.items()})

    def concerns(self, scores: Mapping[str, float]) -> list[str]:
        """What the user must be told about these scores, if they are a run's last."""
        return []

    def conditions(self) -> Mapping[str, str]:
        """What the scores depend on besides the model and the data. It is saved beside them."""
        return {}

    def teardown(self, stage: str) -> None:
        if self.trainer.is_global_zero:
            for concern in self._concerns:
                log.error(concern)
        self._concerns = []

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(KEY, {}).update(format=FORMAT, seed=self._seed)
        if self.preprocessing:
            checkpoint[KEY]["preprocessing"] = self.preprocessing

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (config := checkpoint[KEY].get("config")) and not foreign_classes(config["model"] | {"init_args": None}):
            require_kind(type(self), config["model"], "The checkpoint")
        self._seed = checkpoint[KEY]["seed"]
        if (saved := checkpoint[KEY].get("preprocessing", {})) != self.preprocessing:  # or the data is read again
            self.preprocessing = saved

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        try:
            return super().load_state_dict(state_dict, strict, assign)
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()[:300]
            raise UserError(f"The checkpoint does not fit the model: {cause} Keep the network's settings.") from None

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: torch.device | str = "cpu", **arguments: Any
    ) -> Self:
        """The trained model, in evaluation mode. The file is read weights-only.

        Args:
            checkpoint_path: A file or a URL.
            map_location: The device to put the model on.
            arguments: Replace stored constructor arguments. Objects of your own classes, and any object
                of a run that was not started from the command line, must be passed here.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        config = checkpoint[KEY].get("config")
        stored = config["model"] if config else {"init_args": checkpoint.get("hyper_parameters", {})}
        model = rebuilt(cls, stored, arguments, checkpoint_path)
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
        return model.to(map_location).eval()


@contextlib.contextmanager
def _without_greetings() -> Iterator[None]:
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec")
            yield
    finally:
        logger.setLevel(level)
