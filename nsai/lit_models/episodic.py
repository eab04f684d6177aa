"""What the few-shot learners share: training on episodes, and scoring many episodes from images embedded once."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, cast

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from nsai.callbacks.counts import log_counts
from nsai.callbacks.ranks import in_input_order
from nsai.callbacks.trainer_state import is_trial_run
from nsai.errors import require
from nsai.fewshot import Episode, EpisodeOutput, Evaluation, FewShotSpec, ImageBatch, Queries, Representation, Trials
from nsai.fewshot.evaluation import score
from nsai.fewshot.images import EvaluationSet
from nsai.fewshot.items import episode_of, images_of, labels_of, trials_of, way_and_shot_of
from nsai.io.items import Items
from nsai.io.pixel_range import PixelRange, range_of_tensors, scaled_tensors
from nsai.lit_models.base import Learner
from nsai.lit_models.sampling import Sample
from nsai.networks.pretrained import normalizes_images

log = logging.getLogger(__name__)

_BATCHES_BEFORE_GIVING_UP = 20


class EpisodicLearner(Learner, ABC):
    """Trains on one episode per step.

    Evaluation has two parts. Its steps only `represent` each image. When the split ends, `logits` classifies the
    queries of all its episodes from those representations.

    Attributes:
        evaluation: The latest validation or test, whole on every rank, for callbacks to read as it ends.
        evaluated_at: The training step that it is from.
    """

    headlines = {"val/accuracy": "of queries"}
    prefers_bf16 = True
    spec_type = FewShotSpec
    spec: FewShotSpec

    def __init__(self, lr: float, weight_decay: float, warmup: float, networks: Mapping[str, nn.Module | None]) -> None:
        super().__init__(lr, weight_decay, warmup, networks)
        self.evaluation: Evaluation | None = None
        self.evaluated_at = -1
        self._split: EvaluationSet | None = None
        self._represented: list[tuple[dict[str, Any], tuple[str, ...], tuple[int, int]]] = []  # one entry per batch
        self._batches = self._batches_without_episode = 0

    @abstractmethod
    def episode_loss(self, episode: Episode) -> EpisodeOutput:
        """Compute the loss of one training episode."""

    @abstractmethod
    def represent(self, images: Tensor) -> Representation:
        """Compute what `logits` needs of each image. It must not depend on the other images."""

    @abstractmethod
    def logits(self, support: Tensor, labels: Tensor, query: Tensor, way: int) -> Tensor:
        """Return ``[episodes, queries, way]`` logits, from the embeddings of each episode's support and queries."""

    def scores(self, representation: Representation, trials: Trials) -> dict[str, Tensor]:
        """Return any scores beside the accuracy and its interval."""
        return {}

    # Building, and a user's own Dataset.

    def prepare_for(self, images: Tensor, pixel_range: PixelRange | None = None) -> None:
        """Check that there are weights for images of this shape.

        A pretrained model is built here if it has none, and then keeps the range by which these images were scaled.
        """
        spec = FewShotSpec(image_shape=tuple(images.shape[1:]), pixel_range=pixel_range)
        if self.spec is None and not self.needs_training:
            self.build(spec)
            with torch.inference_mode(False):
                self.to(self.device).train(self.training)
        self.require_built()
        self.spec.require_same_layers(spec)

    def connect(self, stage: str) -> None:
        """Connect to the data. Layers that an earlier evaluation built are taken out of evaluation mode to train."""
        super().connect(stage)
        if stage == "fit" and self.evaluation is not None:
            self.train()

    def describe_sample(self, sample: Sample) -> FewShotSpec:
        """Describe a Dataset of images and labels."""
        labels_of(sample.items)
        images = images_of(sample.items)
        return FewShotSpec(image_shape=tuple(images.shape[1:]), pixel_range=self._range_for(images))

    def _range_for(self, images: Tensor) -> PixelRange | None:
        """Return the model's range or, if it has none yet, that of a user's images."""
        if self.spec and self.spec.pixel_range:
            return self.spec.pixel_range
        return range_of_tensors(images, any(map(normalizes_images, self.given_networks.values())))

    def settle_range(self, images: Tensor) -> PixelRange | None:
        """Return the range for a user's images. A pretrained model that was never fitted takes it from its first."""
        if self.spec is None or self.spec.pixel_range is None:
            pixel_range = self._range_for(images)
            require(
                not (pixel_range and pixel_range.is_deep) or self._trainer is None or self.trainer.world_size == 1,
                "Without `fit`, each device would scale these images differently. Give floats from 0 to 1.",
            )
            self.prepare_for(images)
            self.spec = self.spec.model_copy(update={"pixel_range": pixel_range})
        return self.spec.pixel_range

    def is_typed(self, batch: Any) -> bool:
        """Say whether a batch is one of the three kinds that the steps take."""
        return isinstance(batch, Episode | ImageBatch | Queries)

    def batch_of(self, batch: Items, first: int) -> Episode | ImageBatch | Queries:
        """Read a batch of images with their labels, as the kind of batch that the present step takes."""
        if self.trainer.training:
            return episode_of(batch, self.spec.pixel_range)
        stored = images_of(batch)
        if self.trainer.predicting:
            return Queries(batch.names(first), stored)
        images = scaled_tensors(stored, self.settle_range(stored))
        ids = torch.arange(first, first + len(batch))
        return ImageBatch(ids, images, labels=labels_of(batch), way_and_shot=way_and_shot_of(batch))

    # Training.

    def training_step(self, episode: Episode) -> EpisodeOutput:
        """Train on one episode. A batch of a user's loader that holds none leaves the weights alone."""
        self._batches += 1
        if len(episode.classes):
            output = self.episode_loss(episode)
        else:
            self._batches_without_episode += 1
            if self._batches >= _BATCHES_BEFORE_GIVING_UP:
                self._require_episodes()
            nothing = torch.zeros((), device=self.device, requires_grad=True)
            output = EpisodeOutput(loss=nothing.clone(), logits=nothing.new_zeros(0, 0))
        output["loss"] = self.with_unused_parameters(output["loss"])
        return output

    def on_train_epoch_end(self) -> None:
        """Check that the epoch had episodes to learn from."""
        self._require_episodes()
        self._batches = self._batches_without_episode = 0

    def _require_episodes(self) -> None:
        require(
            2 * self._batches_without_episode <= self._batches,
            "Most batches of the DataLoader make no episode, which needs two classes with two images each. Shuffle it "
            "and raise its batch_size, or draw episodes with nsai.datamodules.EpisodeDatasets.",
        )

    # Evaluation.

    def on_validation_start(self) -> None:
        """Forget the last evaluation."""
        super().on_validation_start()
        self.evaluation, self._split, self._represented = None, None, []

    def on_test_start(self) -> None:
        """Forget the last evaluation."""
        self.on_validation_start()

    def validation_step(self, batch: ImageBatch) -> Representation | None:
        """Represent a batch of images, and keep the result until the split ends."""
        if not batch:  # a rank with no items left
            return None
        self.prepare_for(batch.images, batch.split.images.pixel_range if batch.split else None)
        self._split = batch.split
        if not len(batch.ids):  # a rank with nothing to embed
            return None
        representation = self.represent(batch.images)
        self._represented.append((dict(representation), batch.labels, batch.way_and_shot))
        return representation

    def test_step(self, batch: ImageBatch) -> Representation | None:
        """Do as `validation_step` does."""
        return self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        """Score the validation episodes."""
        self._score("val")

    def on_test_epoch_end(self) -> None:
        """Score the test episodes."""
        self._score("test")

    def _score(self, stage: str) -> None:
        split, (representation, labels, way_and_shot) = self._split, self._gathered()
        if split is None and is_trial_run(self.trainer):  # so few images may make no episode
            return
        if split and len(representation["embeddings"]) < len(split.images):
            if not is_trial_run(self.trainer):
                log.warning(f"Nothing is scored: limit_{stage}_batches leaves out images that the episodes need.")
            return
        for ending, trials in (split.trials if split else {"": trials_of(labels, *way_and_shot)}).items():
            scored = score(representation["embeddings"], trials, self.logits)
            scores = {"accuracy": scored.accuracy, "interval": scored.interval} | self.scores(representation, trials)
            self.log_scores(stage, {name + ending: value.float().to(self.device) for name, value in scores.items()})
            log_counts(self, stage, {name + ending: scored.size for name in scores})
            if not ending:
                images, corrupted = (split.images, split.corrupted) if split else (None, False)
                self.evaluation = Evaluation(images, representation, scored, corrupted)
                self.evaluated_at = self.global_step

    def _gathered(self) -> tuple[Representation, list[str], tuple[int, int]]:
        """Return the representations and labels of all ranks, in the order of the images, and the way and shot."""
        own = move_data_to_device(self._represented, "cpu") if self.trainer.world_size > 1 else self._represented
        representations, labels, shapes = zip(*in_input_order(self.trainer, own), strict=True)
        self._represented = []
        joined = {key: torch.cat([one[key] for one in representations]).to(self.device) for key in representations[0]}
        return cast(Representation, joined), [label for batch in labels for label in batch], shapes[0]
