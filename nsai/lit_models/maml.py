"""MAML (Finn, Abbeel and Levine 2017), the source's baseline, through learn2learn."""

from importlib.util import find_spec

import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor, nn

from nsai.callbacks.trainer_state import callback_of
from nsai.errors import require
from nsai.fewshot import Episode, EpisodeOutput, FewShotSpec, Representation
from nsai.lit_models.episodic import EpisodicLearner
from nsai.networks.probing import output_shape
from nsai.networks.standardize import as_float


class MamlLearner(EpisodicLearner):
    """Learns starting weights from which a few gradient steps on the support classify the queries.

    In evaluation, batch normalisation takes its statistics from the support, so that no query affects another.

    Args:
        backbone: Maps images in [0, 1] to vectors or to feature maps.
        way: The classes of every episode.
        inner_lr: The size of a step on the support.
        inner_steps: The number of them in training.
        evaluation_steps: The number of them in validation and test.
        first_order: Whether to leave out the second derivatives.
        lr: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
    """

    predicts = False
    prefers_bf16 = False  # a small step is lost in 8 bits of mantissa

    def __init__(
        self,
        backbone: nn.Module,
        way: int = 5,
        inner_lr: float = 0.1,
        inner_steps: int = 1,
        evaluation_steps: int = 3,
        first_order: bool = False,
        lr: float = 3e-3,
        weight_decay: float = 0.0,
        warmup: float = 0.0,
    ) -> None:
        super().__init__(lr, weight_decay, warmup, networks={"maml.module.0": backbone})
        self.save_hyperparameters(ignore=["backbone"], logger=False)
        require(
            find_spec("learn2learn") is not None,
            "MAML needs learn2learn, which is not installed. `make test-learn2learn` in a checkout of nsai builds "
            "an environment with it; docs/fewshot.md has the commands for your own.",
        )
        from learn2learn.algorithms import MAML

        self.way, self.inner_steps, self.evaluation_steps = way, inner_steps, evaluation_steps
        self.maml = MAML(nn.Sequential(backbone, nn.Flatten(), nn.LazyLinear(way)), inner_lr, first_order)
        for module in self.maml.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.momentum = 1.0  # the running statistics are then the last batch's

    def connect(self, stage: str) -> None:
        """Refuse what MAML cannot do, before any work."""
        require(stage != "predict", "MAML is here as a baseline, and does not predict. Use PrototypeLearner.")
        require(
            callback_of(self.trainer, WeightAveraging) is None,
            "MAML is scored after WeightAveraging has put the averaged weights away. Remove that callback.",
        )
        super().connect(stage)

    def build_layers(self, spec: FewShotSpec) -> None:
        """Give the lazy layers their sizes."""
        output_shape(self.maml, spec.image_shape)

    def represent(self, images: Tensor) -> Representation:
        """Return the images themselves, since each episode has weights of its own."""
        return Representation(embeddings=images)

    def episode_loss(self, episode: Episode) -> EpisodeOutput:
        """Adapt a copy of the weights to the support, and compute its cross-entropy on the queries."""
        support, query = episode.split(as_float(episode.images))
        support_labels, query_labels = episode.labels
        self._check_way(len(episode.classes))
        logits = self._adapted(support, support_labels, self.inner_steps)(query)
        loss = F.cross_entropy(logits, query_labels)
        return EpisodeOutput(loss=loss, logits=logits.detach())

    def logits(self, support: Tensor, labels: Tensor, query: Tensor, way: int) -> Tensor:
        """Adapt to each episode's support in turn, and classify its queries."""
        self._check_way(way)
        episodes = []
        for images, classes, queries in zip(as_float(support), labels, as_float(query), strict=True):
            with torch.inference_mode(False), torch.enable_grad():  # the copies are no inference tensors
                learner = self._adapted(images.clone(), classes.clone(), self.evaluation_steps, first_order=True)
            with torch.no_grad():
                learner(images)
                episodes.append(learner.eval()(queries))
        return torch.stack(episodes)

    def _adapted(self, support: Tensor, labels: Tensor, steps: int, first_order: bool | None = None) -> nn.Module:
        learner = self.maml.clone(first_order).train()
        for _ in range(steps):
            learner.adapt(F.cross_entropy(learner(support), labels))
        return learner

    def _check_way(self, way: int) -> None:
        require(way == self.way, f"This MAML tells {self.way} classes apart, not {way}. Give model and data one `way`.")
