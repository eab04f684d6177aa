"""The fuzzy prototype network's embedding."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nsai.fewshot.fuzzy import FuzzyRules
from nsai.networks.probing import output_shape
from nsai.networks.standardize import as_float


class Embedded(NamedTuple):
    """What `FuzzyEmbedding` gives for a batch of images."""

    fused: Tensor  # [images, features], e(x)
    backbone: Tensor  # [images, features], e(x) with the second branch off
    firing: Tensor | None  # [images, rules]


class FuzzyEmbedding(nn.Module):
    """Embeds an image as e(x) = λ·Linear(r(g(x))) + (1 − λ)·backbone(x), with λ learned from 0.5.

    r is the square root of the rules' normalised firing, or in the literal form their bare firing.

    Args:
        backbone: Maps images in [0, 1] to vectors or to feature maps.
        encoder: g, likewise. Rules fire at each place of a feature map, and their firing is averaged.
            Without it, the rules read the backbone's features.
        rules: The number of rules. With 0, Linear reads g itself; with no g either, e is the backbone.
        image_shape: ``(channels, height, width)``.
        literal: Whether the rules are the source's, and λ may leave (0, 1) as it may there.
        dropout: The share of Linear's inputs to drop in training.
    """

    def __init__(
        self,
        backbone: nn.Module,
        encoder: nn.Module | None,
        rules: int,
        image_shape: tuple[int, ...],
        literal: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.backbone, self.encoder, self.literal = backbone, encoder, literal
        backbone_shape = output_shape(backbone, image_shape)
        inputs = (backbone_shape if encoder is None else output_shape(encoder, image_shape))[0]  # of the rules
        self.features = math.prod(backbone_shape)
        self.branched = encoder is not None or rules > 0
        self.rules = FuzzyRules(inputs, rules, literal) if rules else None
        if self.branched:
            self.standardize = nn.Identity() if literal else nn.BatchNorm1d(inputs, affine=False)
            self.dropout = nn.Dropout(dropout)
            self.linear = nn.Linear(rules or inputs, self.features)
            if rules and not literal:  # r has length 1, so each rule's column must be of full size by itself
                nn.init.normal_(self.linear.weight)
            self.raw_share = nn.Parameter(torch.tensor(0.5 if literal else 0.0))

    @property
    def share(self) -> Tensor:
        """λ, the share of the second branch in the embedding."""
        return self.raw_share if self.literal else self.raw_share.sigmoid()

    def forward(self, images: Tensor) -> Embedded:
        """Embed ``[images, channels, height, width]``, given as bytes or in [0, 1]."""
        images = as_float(images)
        output = self.backbone(images)
        features = output.flatten(1).float()
        if not self.branched:
            return Embedded(features, features, None)
        values = output if self.encoder is None else self.encoder(images)
        values = values.reshape(*values.shape[:2], -1).mT  # [images, places, inputs]
        values = self.standardize(values.flatten(0, 1)).view(values.shape)
        if self.rules is None:
            firing, evidence = None, values.mean(dim=1)
        else:
            firing = self.rules(values).mean(dim=1)
            # The root has length 1 however many rules share the firing; without it the backbone drowns the branch.
            evidence = firing if self.literal else (firing + 1e-6).sqrt()
        kept = (1 - self.share) * features
        return Embedded(kept + self.share * self.linear(self.dropout(evidence)), kept, firing)
