"""The classes that a model predicts: their support images, embedded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor

from nsai.fewshot.evaluation import Classifier
from nsai.fewshot.images import ImageSet
from nsai.prediction import Prediction

_CLASSES_SHOWN = 20
_NEIGHBOURS = 3


class Neighbour(TypedDict):
    image: str
    label: str
    distance: float


class Explanation(TypedDict):
    probabilities: dict[str, float]  # of the likeliest classes, highest first
    nearest: list[Neighbour]  # support images, nearest first


class Gallery(NamedTuple):
    embeddings: Tensor  # [support, features]
    labels: Tensor  # [support]
    classes: list[str]
    names: list[str]  # of the support images
    digest: str  # of the images and their labels

    @classmethod
    def of(cls, support: ImageSet, embeddings: Tensor) -> "Gallery":
        names = list(support.names or map(str, range(len(support))))
        return cls(embeddings.to("cpu", copy=True), support.labels, list(support.classes), names, support.digest)

    def predictions(
        self, ids: Sequence[str], query: Tensor, classify: Classifier, explained: bool
    ) -> Iterator[Prediction[Explanation | None]]:
        """One for each of the ``[queries, features]`` embeddings."""
        support = self.embeddings.to(query.device)
        logits = classify(support, self.labels.to(query.device), query, len(self.classes))
        likeliest = logits.softmax(dim=-1).topk(min(_CLASSES_SHOWN, len(self.classes)))
        neighbours = self._neighbours(query, support) if explained else None
        for name, chances, labels in zip(ids, *(table.tolist() for table in likeliest), strict=True):
            probabilities = {self.classes[label]: round(p, 4) for label, p in zip(labels, chances, strict=True)}
            best = self.classes[labels[0]]
            explanation = Explanation(probabilities=probabilities, nearest=next(neighbours)) if neighbours else None
            yield Prediction(id=name, prediction=best, confidence=probabilities[best], explanation=explanation)

    def _neighbours(self, query: Tensor, support: Tensor) -> Iterator[list[Neighbour]]:
        apart = torch.cdist(query, support, compute_mode="donot_use_mm_for_euclid_dist")  # exactly 0 for a copy
        distances, images = apart.topk(min(_NEIGHBOURS, len(support)), largest=False)
        for row in zip(images.tolist(), self.labels[images.cpu()].tolist(), distances.tolist(), strict=True):
            yield [
                Neighbour(image=self.names[image], label=self.classes[label], distance=round(distance, 4))
                for image, label, distance in zip(*row, strict=True)
            ]
