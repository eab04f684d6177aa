"""The fuzzy prototype network as one torch module."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.errors import require
from nsai.fewshot.embedding import FuzzyEmbedding
from nsai.fewshot.episodes import Episode
from nsai.fewshot.outputs import EpisodeOutput, Representation
from nsai.fewshot.prototypes import prototype_distances
from nsai.fewshot.spec import FewShotSpec
from nsai.fewshot.sphere import Sphere


class PrototypeNetwork(nn.Module):
    """Embeds images with a `FuzzyEmbedding`, and classifies a query by the nearest mean of a class's support.

    Args:
        spec: Gives the shape of an image and the number of training classes.
        backbone: Maps images in [0, 1] to vectors or to feature maps.
        encoder: The network of the second branch. Without it, any rules read the backbone's features.
        rules: The number of fuzzy rules. With 0, the second branch has no fuzzy layer.
        literal: Whether the fuzzy layer is the source's own, whose rules hardly ever fire.
        dropout: The share of the second branch's values to drop in training.
        normalize: Whether embeddings are centred on the training mean and scaled to length 1.
        scale: The starting value of a learned factor on the squared distances, or ``None`` for no factor.
        class_weight: The weight of a loss over all training classes, beside 1 for the episode's.
        mirror: Whether evaluation averages each image's embedding with its mirror image's.
    """

    def __init__(
        self,
        spec: FewShotSpec,
        backbone: nn.Module,
        encoder: nn.Module | None = None,
        rules: int = 0,
        literal: bool = False,
        dropout: float = 0.0,
        normalize: bool = True,
        scale: float | None = 10.0,
        class_weight: float = 0.0,
        mirror: bool = False,
    ) -> None:
        super().__init__()
        self.class_weight, self.mirror = class_weight, mirror
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale or 1)), requires_grad=scale is not None)
        self.embedding = FuzzyEmbedding(backbone, encoder, rules, spec.image_shape, literal, dropout)
        features = self.embedding.features
        self.place = Sphere(features) if normalize else nn.Identity()
        self.place_branch_off = Sphere(features) if normalize else nn.Identity()
        if class_weight:
            require(spec.classes > 0, "This data does not tell its training classes apart. Set class_weight to 0.")
            self.class_head = nn.Linear(features, spec.classes, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        """Embed ``[images, channels, height, width]`` as ``[images, features]``."""
        return self.represent(images)["embeddings"]

    def represent(self, images: Tensor) -> Representation:
        """Return the images' embeddings, and with a second branch also those without it and the rules' firing."""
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
        """Return ``−scale · ‖query − prototype‖²`` as ``[..., queries, way]``; see `prototype_distances`."""
        return -self.log_scale.exp() * prototype_distances(support, labels, query, way)

    def episode_loss(self, episode: Episode) -> EpisodeOutput:
        """Compute the cross-entropy of an episode's queries, plus ``class_weight`` times that of a cosine classifier.

        That classifier has a learned vector for each training class, and sees every image of the episode.
        """
        way, images_per_class = episode.images.shape[:2]
        embeddings = self(episode.images.flatten(0, 1))
        support, query = episode.split(embeddings.unflatten(0, (way, images_per_class)))
        support_labels, query_labels = episode.labels
        logits = self.logits(support, support_labels, query, way)
        loss = F.cross_entropy(logits, query_labels)
        if self.class_weight:
            similarities = F.linear(embeddings, F.normalize(self.class_head.weight))
            classes = episode.classes.repeat_interleave(images_per_class)
            loss = loss + self.class_weight * F.cross_entropy(2 * self.log_scale.exp() * similarities, classes)
        return {"loss": loss, "logits": logits.detach()}
