"""The fuzzy prototype network, and its controls."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.errors import UserError, require
from nsai.fewshot import (
    Corruption,
    Episode,
    EpisodeOutput,
    Explanation,
    FuzzyEmbedding,
    ImageSet,
    Queries,
    Representation,
    Trials,
    prototype_distances,
)
from nsai.fewshot.evaluation import score
from nsai.fewshot.gallery import Gallery
from nsai.fewshot.images import images_at_once
from nsai.fewshot.sphere import Sphere
from nsai.io.checkpoints import KEY
from nsai.lit_models.episodic import EpisodicLearner
from nsai.networks.modes import evaluating
from nsai.networks.pretrained import Pretrained
from nsai.prediction import Prediction

log = logging.getLogger(__name__)


class PrototypeLearner(EpisodicLearner):
    """Classifies an image by the nearest class mean of e(x) = λ·Linear(r(g(x))) + (1 − λ)·backbone(x).

    With no ``encoder`` and no ``rules`` it is a plain prototypical network.

    Args:
        backbone: Maps images in [0, 1] to vectors or to feature maps.
        encoder: g, the second branch's network. Without it, any rules read the backbone's features.
        rules: The number of fuzzy rules. With 0, the second branch has no fuzzy layer.
        literal: Whether the fuzzy layer is the source's own, whose rules hardly ever fire.
        dropout: The share of Linear's inputs to drop in training.
        normalize: Whether embeddings are centred on the training mean and scaled to length 1.
        scale: The starting value of a learned factor on the squared distances; null for no factor.
        class_weight: The weight of a loss over all training classes, beside 1 for the episode's.
        mirror: Whether evaluation averages each image's embedding with its mirror image's.
        compile: Whether a GPU trains through ``torch.compile``, which takes up to a minute to start.
        lr: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
        drop_every: If set, the learning rate is instead divided by 10 after each so many epochs.

    Attributes:
        gallery: The classes that `classify` and ``predict`` choose among.
    """

    embedding: FuzzyEmbedding

    def __init__(
        self,
        backbone: nn.Module,
        encoder: nn.Module | None = None,
        rules: int = 0,
        literal: bool = False,
        dropout: float = 0.0,
        normalize: bool = True,
        scale: float | None = 10.0,
        class_weight: float = 0.0,
        mirror: bool = False,
        compile: bool = False,
        lr: float = 2e-3,
        weight_decay: float = 0.05,
        warmup: float = 0.05,
        drop_every: int | None = None,
    ) -> None:
        super().__init__(lr, weight_decay, warmup)
        self.save_hyperparameters(ignore=["backbone", "encoder"], logger=False)
        require(rules >= 0 and class_weight >= 0, "rules and class_weight must be at least 0.")
        require(scale is None or scale > 0, f"scale must be above 0, or null, not {scale}.")
        require(drop_every is None or drop_every > 0, f"drop_every must be at least 1, or null, not {drop_every}.")
        require(0 <= dropout < 1, f"dropout must be from 0 to below 1, not {dropout}.")
        self.normalize, self.class_weight, self.mirror, self.drop_every = normalize, class_weight, mirror, drop_every
        self.needs_training = not isinstance(backbone, Pretrained) or encoder is not None or rules > 0
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale or 1)), requires_grad=scale is not None)
        self.gallery: Gallery | None = None
        self._networks = backbone, encoder  # they become submodules in `build`
        self._rules, self._literal, self._dropout, self._compile = rules, literal, dropout, compile
        self._compiled: Callable[[Episode], EpisodeOutput] | None = None

    def build(self, image_shape: tuple[int, ...], classes: int) -> None:
        self.embedding = FuzzyEmbedding(*self._networks, self._rules, image_shape, self._literal, self._dropout)
        features = self.embedding.features
        self.place = Sphere(features) if self.normalize else nn.Identity()
        self.place_branch_off = Sphere(features) if self.normalize else nn.Identity()
        if self.class_weight:
            require(classes > 0, "This data does not tell its training classes apart. Set class_weight to 0.")
            self.class_head = nn.Linear(features, classes, bias=False)

    def represent(self, images: Tensor) -> Representation:
        fused, backbone, firing = self.embedding(images)
        if self.mirror and not self.training:
            mirrored = self.embedding(images.flip(-1))
            fused, backbone = (fused + mirrored.fused) / 2, (backbone + mirrored.backbone) / 2
        representation: Representation = {"embeddings": self.place(fused)}  # torch.compile cannot call a TypedDict
        if self.embedding.branched:
            representation["branch_off"] = self.place_branch_off(backbone.detach())
        if firing is not None:
            representation["firing"] = firing
        return representation

    def logits(self, support: Tensor, labels: Tensor, query: Tensor, way: int) -> Tensor:
        return -self.log_scale.exp() * prototype_distances(support, labels, query, way)

    def scores(self, representation: Representation, trials: Trials) -> dict[str, Tensor]:
        if "branch_off" not in representation:
            return {}
        return {"accuracy_branch_off": score(representation["branch_off"], trials, self.logits).accuracy}

    def learn_from(self, episode: Episode) -> EpisodeOutput:
        way, each = episode.images.shape[:2]
        embeddings = self.represent(episode.images.flatten(0, 1))["embeddings"]
        support, query = episode.split(embeddings.unflatten(0, (way, each)))
        support_labels, query_labels = episode.labels
        logits = self.logits(support, support_labels, query, way)
        loss = F.cross_entropy(logits, query_labels)
        if self.class_weight:
            similarities = F.linear(embeddings, F.normalize(self.class_head.weight))
            classes = episode.classes.repeat_interleave(each)
            loss = loss + self.class_weight * F.cross_entropy(2 * self.log_scale.exp() * similarities, classes)
        return {"loss": loss, "logits": logits.detach()}

    def on_train_start(self) -> None:
        super().on_train_start()
        if self._compile and self.device.type == "cuda":
            # A CUDA graph overwrites its gradients at each step, so it cannot accumulate them.
            graphed = self.trainer.accumulate_grad_batches == 1 and self.trainer.world_size == 1
            self._compiled = torch.compile(self.learn_from, mode="reduce-overhead" if graphed else None, dynamic=False)

    def training_step(self, episode: Episode) -> EpisodeOutput:
        output = (self._compiled or self.learn_from)(episode)
        loss, logits = output["loss"].clone(), output["logits"].clone()  # a CUDA graph reuses its outputs' memory
        self.log_sparsely(loss)
        return EpisodeOutput(loss=loss, logits=logits)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        share = {"lambda": self.embedding.share} if self.embedding.branched else {}
        self.log_scores("train", {"scale": self.log_scale.exp(), **share})

    def lr_factor(self, step: int) -> float:
        if self.drop_every is None:
            return super().lr_factor(step)
        epoch_steps = math.ceil(len(self.data.episode_indices) / self.trainer.accumulate_grad_batches)
        return 0.1 ** (step // (epoch_steps * self.drop_every))

    def make_optimizer(self, trained: Sequence[Tensor]) -> torch.optim.Optimizer:
        """Weight decay spares the scale, λ, the fuzzy sets and the normalisations, for which 0 is nothing special."""
        fuzzy_sets = set(self.embedding.rules.parameters() if self.embedding.rules else ())
        spared = [parameter for parameter in trained if parameter.ndim < 2 or parameter in fuzzy_sets]
        decayed = [parameter for parameter in trained if parameter.ndim > 1 and parameter not in fuzzy_sets]
        return self.adamw([{"params": decayed}, {"params": spared, "weight_decay": 0.0}])

    def enrol(self, support: ImageSet) -> None:
        """Make these the classes to predict. Nothing is trained."""
        self.check_ready(tuple(support.images.shape[1:]))
        batches = support.images.split(images_at_once(support.images.shape[-1]))
        self.gallery = Gallery.of(support, torch.cat([self._embedded(batch) for batch in batches]))

    def classify(self, queries: Queries) -> list[Prediction[Explanation | None]]:
        if self.gallery is None:
            raise UserError("Name the classes to choose among with --data.support, a folder of class folders.")
        with torch.no_grad():
            embeddings = self._embedded(queries.images)
            return list(self.gallery.predictions(queries.names, embeddings, self.logits, self.explains))

    def on_predict_start(self) -> None:
        self.check_ready(self._data_shape)
        support = self.data.support_images()
        if support is None and self.data.support:
            log.warning(
                f"The support folder {self.data.support} does not exist. Predictions use the classes and support "
                "images stored in the checkpoint. To use others, set --data.support to their folder."
            )
        if support and not (self.gallery and self.gallery.digest == support.digest):
            with self.trainer.precision_plugin.forward_context():
                self.enrol(support)

    def predict_step(self, queries: Queries) -> list[Prediction[Explanation | None]]:
        return self.classify(queries) if queries else []  # a rank may have nothing to predict

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.gallery = None  # its embeddings are those of the old weights

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.trainer.state.fn == "fit" and (support := self.data.support_images()):
            self._enrol_as_validated(support)
        checkpoint[KEY]["gallery"] = self.gallery and self.gallery._asdict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # `build` calls the networks, and a pretrained one that is still empty would be downloaded.
        for prefix, network in zip(("embedding.backbone.", "embedding.encoder."), self._networks, strict=True):
            if isinstance(network, Pretrained) and (state := checkpoint["state_dict"].get(f"{prefix}_extra_state")):
                network.set_extra_state(state)
        super().on_load_checkpoint(checkpoint)
        self.gallery = (saved := checkpoint[KEY]["gallery"]) and Gallery(**copy.deepcopy(saved))  # off the file

    def _enrol_as_validated(self, support: ImageSet) -> None:
        """A folder's validation has just embedded its support, before its other images."""
        latest = (
            self.evaluation if self.evaluated_at == self.global_step and self.data.corruption == Corruption() else None
        )
        if latest and list(latest.images.names[: len(support)]) == list(support.names):
            self.gallery = Gallery.of(support, latest.representation["embeddings"][: len(support)])
        else:
            with self.trainer.precision_plugin.forward_context():
                self.enrol(support)

    def _embedded(self, images: Tensor) -> Tensor:
        with evaluating(self):
            return self.represent(images.to(self.device))["embeddings"]
