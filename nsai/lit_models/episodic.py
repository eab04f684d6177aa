"""What the few-shot learners share: each image is represented once, and then many episodes are scored."""

import logging
from abc import ABC, abstractmethod
from typing import Any, Literal, cast

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from nsai.callbacks.ranks import in_input_order
from nsai.datamodules.fewshot.base import FewShotData
from nsai.errors import require
from nsai.fewshot import Evaluation, ImageBatch, Representation, Trials
from nsai.fewshot.evaluation import score
from nsai.io.checkpoints import KEY
from nsai.lit_models.base import Learner

log = logging.getLogger(__name__)


class EpisodicLearner(Learner, ABC):
    """Trains on one episode a step.

    Attributes:
        evaluation: The latest validation or test, whole on every rank, for callbacks to read as it ends.
        evaluated_at: The training step that it is from.
    """

    prefers_bf16 = True

    def __init__(self, lr: float, weight_decay: float, warmup: float) -> None:
        super().__init__(lr, weight_decay, warmup)
        self.evaluation: Evaluation | None = None
        self.evaluated_at = -1
        self.image_shape: tuple[int, ...] | None = None
        self._classes = 0
        self._scored_on = ""
        self._trials: dict[str, dict[str, Trials]] = {}
        self._represented: list[dict[str, Any]] = []

    @abstractmethod
    def build(self, image_shape: tuple[int, ...], classes: int) -> None:
        """Make the layers whose sizes depend on the images, or on the number of training classes."""

    @abstractmethod
    def represent(self, images: Tensor) -> Representation:
        """What `logits` needs of each image. It must not depend on the other images."""

    @abstractmethod
    def logits(self, support: Tensor, labels: Tensor, query: Tensor, way: int) -> Tensor:
        """``[episodes, queries, way]``, from the embeddings of each episode's support and queries."""

    @property
    def data(self) -> FewShotData:
        return self.data_of(FewShotData)

    def setup(self, stage: str) -> None:
        if stage != "predict":  # an impossible episode is refused before any work
            split: Literal["val", "test"] = "test" if stage == "test" else "val"
            self._trials[split] = self.data.trials(split)
            episodes, queries = self._trials[split][""].query.shape
            self._scored_on = f"{episodes:,} episodes" if episodes > 1 else f"{queries} image{'s' * (queries > 1)}"
            self.headlines = {"val/accuracy": f"of {'queries' if episodes > 1 else self._scored_on}"}
        if stage == "fit":
            self._build_once(self._data_shape, self.data.training_classes)
            self.train()  # Lightning would leave layers that an earlier evaluation built in evaluation mode

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        if stage in ("validate", "test") and self.evaluation and self.trainer.is_global_zero:
            log.info(f"The scores rest on {self._scored_on}.")

    def check_ready(self, image_shape: tuple[int, ...]) -> None:
        """Before any evaluation: there must be weights, trained or pretrained, for images of this shape."""
        require(
            self.image_shape is not None or not self.needs_training,
            "This model has no trained weights. Fit it, or give a checkpoint.",
        )
        self._build_once(image_shape, classes=0)

    def on_validation_start(self) -> None:
        self.check_ready(self._data_shape)
        self.evaluation = None

    def on_test_start(self) -> None:
        self.on_validation_start()

    def validation_step(self, batch: ImageBatch) -> Representation | None:
        if not len(batch.ids):  # a rank with nothing to embed
            return None
        representation = self.represent(batch.images)
        self._represented.append(dict(representation))
        return representation

    def test_step(self, batch: ImageBatch) -> Representation | None:
        return self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._score("val")

    def on_test_epoch_end(self) -> None:
        self._score("test")

    def scores(self, representation: Representation, trials: Trials) -> dict[str, Tensor]:
        """Any scores beside the accuracy and its interval."""
        return {}

    def _score(self, split: Literal["val", "test"]) -> None:
        images, representation = self.data.images(split), self._gathered()
        if len(representation["embeddings"]) < len(images):
            if not (self.trainer.sanity_checking or self.trainer.fast_dev_run):  # type: ignore[attr-defined]
                log.warning(f"Nothing is scored: limit_{split}_batches leaves out images that the episodes need.")
            return
        for ending, trials in self._trials[split].items():
            scored = score(representation["embeddings"], trials, self.logits)
            scores = {"accuracy": scored.accuracy, "interval": scored.interval} | self.scores(representation, trials)
            self.log_scores(split, {name + ending: value.float().to(self.device) for name, value in scores.items()})
            if not ending:
                self.evaluation, self.evaluated_at = Evaluation(images, representation, scored), self.global_step

    def _gathered(self) -> Representation:
        """Every rank's batches, in the order of the images."""
        mine = move_data_to_device(self._represented, "cpu") if self.trainer.world_size > 1 else self._represented
        batches = in_input_order(self.trainer, mine)
        self._represented = []
        joined = {key: torch.cat([batch[key] for batch in batches]).to(self.device) for key in batches[0]}
        return cast(Representation, joined)

    @property
    def _data_shape(self) -> tuple[int, ...]:
        return self.data.channels, self.data.size, self.data.size

    def _build_once(self, image_shape: tuple[int, ...], classes: int) -> None:
        if self.image_shape is None:
            with torch.inference_mode(False):
                self.build(image_shape, classes)
                self.to(self.device).train(self.training)
            self.image_shape, self._classes = image_shape, classes
        require(
            self.image_shape == image_shape,
            f"The model is for images of the shape {self.image_shape}, not {image_shape}. "
            "Restore --data.size and --data.channels.",
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY].update(image_shape=self.image_shape, classes=self._classes)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._build_once(checkpoint[KEY]["image_shape"], checkpoint[KEY]["classes"])
