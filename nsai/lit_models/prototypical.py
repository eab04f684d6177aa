"""The fuzzy prototype network, and its controls."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from nsai.callbacks.trainer_state import averages_weights
from nsai.errors import UserError, require
from nsai.fewshot import (
    Episode,
    EpisodeOutput,
    Explanation,
    FewShotSpec,
    ImageSet,
    PrototypeNetwork,
    Queries,
    Representation,
    Trials,
)
from nsai.fewshot.evaluation import score
from nsai.fewshot.gallery import Gallery
from nsai.fewshot.images import images_at_once
from nsai.fewshot.items import image_set_of
from nsai.io.checkpoints import KEY
from nsai.io.pixel_range import scaled_tensors
from nsai.lit_models.episodic import EpisodicLearner
from nsai.lit_models.optimization import ParameterGroup
from nsai.networks.modes import evaluating
from nsai.networks.pretrained import Pretrained
from nsai.prediction import Prediction

_BACKBONE, _ENCODER = "network.embedding.backbone", "network.embedding.encoder"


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

    network: PrototypeNetwork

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
        super().__init__(lr, weight_decay, warmup, networks={_BACKBONE: backbone, _ENCODER: encoder})
        self.save_hyperparameters(ignore=["backbone", "encoder"], logger=False)
        require(rules >= 0 and class_weight >= 0, "rules and class_weight must be at least 0.")
        require(scale is None or scale > 0, f"scale must be above 0, or null, not {scale}.")
        require(drop_every is None or drop_every > 0, f"drop_every must be at least 1, or null, not {drop_every}.")
        require(0 <= dropout < 1, f"dropout must be from 0 to below 1, not {dropout}.")
        self.needs_training = not isinstance(backbone, Pretrained) or encoder is not None or rules > 0
        self.drop_every = drop_every
        self.gallery: Gallery | None = None
        self._network_settings = rules, literal, dropout, normalize, scale, class_weight, mirror
        self._compile = compile
        self._compiled: Callable[[Episode], EpisodeOutput] | None = None

    @property
    def backbone(self) -> nn.Module:
        """The backbone, which Lightning's ``BackboneFinetuning`` looks for under this name."""
        return self.given_networks[_BACKBONE]

    def build_layers(self, spec: FewShotSpec) -> None:
        """Build the `PrototypeNetwork`."""
        self.network = PrototypeNetwork(spec, self.backbone, self.given_networks.get(_ENCODER), *self._network_settings)

    def forward(self, images: Tensor) -> Tensor:
        """Embed ``[images, channels, height, width]``, on the training data's scale, as ``[images, features]``."""
        pixel_range = self.settle_range(images)
        self.prepare_for(images)
        return self.network(scaled_tensors(images, pixel_range))

    # Training.

    def parameter_groups(self, trained: list[nn.Parameter]) -> list[ParameterGroup]:
        """Spare the scale, λ, the fuzzy sets and the normalisations from weight decay, which would favour 0."""
        rules = self.network.embedding.rules
        spared = {parameter for parameter in trained if parameter.ndim < 2} | set(rules.parameters() if rules else ())
        decayed_groups = super().parameter_groups([parameter for parameter in trained if parameter not in spared])
        return [*decayed_groups, {"params": [p for p in trained if p in spared], "lr": self.lr, "weight_decay": 0.0}]

    def lr_factors(self, step: int) -> Sequence[float]:
        """Return the cosine schedule's factor or, with ``drop_every``, a tenth for each so many epochs."""
        if self.drop_every is None:
            return super().lr_factors(step)
        return [0.1 ** (self.current_epoch // self.drop_every)]

    def on_train_start(self) -> None:
        """Compile the training step, if that was asked for and there is a GPU."""
        super().on_train_start()
        if self._compile and self.device.type == "cuda":
            # A CUDA graph overwrites its gradients at each step, so it cannot accumulate them.
            graphed = self.trainer.accumulate_grad_batches == 1 and self.trainer.world_size == 1
            mode = "reduce-overhead" if graphed else None
            self._compiled = torch.compile(self.network.episode_loss, mode=mode, dynamic=False)

    def on_train_epoch_start(self) -> None:
        """Drop the gallery, whose embeddings are those of the old weights."""
        super().on_train_epoch_start()
        self.gallery = None

    def episode_loss(self, episode: Episode) -> EpisodeOutput:
        """Embed the episode's images, and classify its queries by the nearest prototype of its support."""
        output = (self._compiled or self.network.episode_loss)(episode)
        # A CUDA graph reuses the memory of its outputs.
        return EpisodeOutput(loss=output["loss"].clone(), logits=output["logits"].clone())

    def on_train_epoch_end(self) -> None:
        """Log the scale of the distances, and λ."""
        super().on_train_epoch_end()
        embedding = self.network.embedding
        share = {"lambda": embedding.share} if embedding.branched else {}
        self.log_scores("train", {"scale": self.network.log_scale.exp(), **share})

    def on_train_end(self) -> None:
        """Drop the compiled step, which cannot be copied or pickled."""
        self._compiled = None

    # Evaluation.

    def represent(self, images: Tensor) -> Representation:
        """Embed a batch of images."""
        return self.network.represent(images)

    def logits(self, support: Tensor, labels: Tensor, query: Tensor, way: int) -> Tensor:
        """Score each query against each class's prototype."""
        return self.network.logits(support, labels, query, way)

    def scores(self, representation: Representation, trials: Trials) -> dict[str, Tensor]:
        """Return the accuracy with the second branch off, if there is one."""
        if "branch_off" not in representation:
            return {}
        return {"accuracy_branch_off": score(representation["branch_off"], trials, self.logits).accuracy}

    # Prediction.

    def enrol(self, support: ImageSet | Dataset[Any] | Sequence[Any]) -> None:
        """Make these the classes to predict, until the model is trained again. Nothing is trained.

        Args:
            support: An `ImageSet`, or a Dataset or a list whose items each have an image and a label.
        """
        support = support if isinstance(support, ImageSet) else image_set_of(support)
        support.require_every_class()
        digest = support.digest
        if support.pixel_range is None:  # the user's own tensors
            support = replace(support, images=scaled_tensors(support.images, self.settle_range(support.images)))
        self.prepare_for(support.images)
        self.spec = self.spec.model_copy(update={"pixel_range": support.pixel_range or self.spec.pixel_range})
        self.gallery = self._gallery_of(support, self.network)._replace(digest=digest)

    def classify(self, queries: Queries | Tensor) -> list[Prediction[Explanation | None]]:
        """Return a record for each of the queries, or of ``[images, channels, height, width]``, from the gallery."""
        if self.gallery is None:
            raise UserError("Name the classes to choose among with --data.support or, in Python, with `enrol`.")
        if not isinstance(queries, Queries):
            queries = Queries(range(1, len(queries) + 1), torch.as_tensor(queries))
        self.prepare_for(queries.images)
        images, used, own = queries.images, queries.pixel_range, self.spec.pixel_range
        if used is None:  # the user's own tensors
            images = scaled_tensors(images, own)
        elif own and used != own and used.source != "given" and not (used.is_usual and own.is_usual):
            raise UserError(
                f"These images were scaled from {used}, and the model's from {own}. "
                "Call `data.use(spec=model.spec)` before reading them."
            )
        with evaluating(self):
            embeddings = self.network(images.to(self.device))
            return list(self.gallery.predictions(queries.names, embeddings, self.logits, self.explains))

    def predict_step(self, queries: Queries) -> list[Prediction[Explanation | None]]:
        """Classify a batch, after taking up its support if that differs from the gallery's."""
        if not queries:  # a rank with nothing to predict
            return []
        if queries.support and not (self.gallery and self.gallery.digest == queries.support.digest):
            self.enrol(queries.support)
        return self.classify(queries)

    def _gallery_of(self, support: ImageSet, network: PrototypeNetwork) -> Gallery:
        batches = support.images.split(images_at_once(support.images.shape[-1]))
        with evaluating(network):
            return Gallery.of(support, torch.cat([network(batch.to(self.device)) for batch in batches]))

    # Checkpoints.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the embedded support, so that the checkpoint predicts without its images."""
        super().on_save_checkpoint(checkpoint)
        if self.spec.support and self.trainer.state.fn == "fit":
            with self.trainer.precision_plugin.forward_context():
                self.gallery = self._gallery_for(checkpoint["state_dict"], self.spec.support)
        checkpoint[KEY]["gallery"] = self.gallery and self.gallery._asdict()

    def _gallery_for(self, state_dict: dict[str, Any], support: ImageSet) -> Gallery:
        """Embed the support with the weights that are being saved."""
        if averages_weights(self.trainer):  # those are then not the model's own
            averaged = copy.deepcopy(self.network)
            averaged.load_state_dict({key.removeprefix("network."): value for key, value in state_dict.items()})
            return self._gallery_of(support, averaged)
        latest = self.evaluation if self.evaluated_at == self.global_step else None
        names = latest.images.names[: len(support)] if latest and latest.images and not latest.corrupted else None
        if latest and names and list(names) == list(support.names):
            # A folder's validation has just embedded the support, before its other images.
            return Gallery.of(support, latest.representation["embeddings"][: len(support)])
        return self._gallery_of(support, self.network)

    def build_from(self, checkpoint: dict[str, Any]) -> None:
        """Build the network, and restore the gallery."""
        super().build_from(checkpoint)
        saved = copy.deepcopy(checkpoint[KEY]["gallery"])  # the tensors are mapped from the file
        self.gallery = saved and Gallery(**saved)
