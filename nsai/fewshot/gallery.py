"""The classes that a model predicts: their support images, embedded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor

from nsai.fewshot.evaluation import Classifier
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

    def predictions(self, ids: Sequence[str], query: Tensor, classify: Classifier) -> Iterator[Prediction[Explanation]]:
        """One for each of the ``[queries, features]`` embeddings."""
        support = self.embeddings.to(query.device)
        logits = classify(support, self.labels.to(query.device), query, len(self.classes))
        likeliest = logits.softmax(dim=-1).topk(min(_CLASSES_SHOWN, len(self.classes)))
        apart = torch.cdist(query, support, compute_mode="donot_use_mm_for_euclid_dist")  # exactly 0 for a copy
        nearest = apart.topk(min(_NEIGHBOURS, len(support)), largest=False)
        tables = [table.tolist() for table in (*likeliest, *nearest)]
        for name, chances, labels, distances, images in zip(ids, *tables, strict=True):
            probabilities = {self.classes[label]: round(p, 4) for label, p in zip(labels, chances, strict=True)}
            neighbours = [
                Neighbour(image=self.names[image], label=self.classes[self.labels[image]], distance=round(distance, 4))
                for image, distance in zip(images, distances, strict=True)
            ]
            best = self.classes[labels[0]]
            explanation = Explanation(probabilities=probabilities, nearest=neighbours)
            yield Prediction(id=name, prediction=best, confidence=probabilities[best], explanation=explanation)
