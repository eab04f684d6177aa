"""The gallery: the embedded support images against which a trained model classifies new images."""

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
    """A support image near a query, with its Euclidean distance in the embedding space."""

    image: str
    label: str
    distance: float


class Explanation(TypedDict):
    """The evidence for one prediction."""

    probabilities: dict[str, float]  # of the likeliest classes, highest first
    nearest: list[Neighbour]  # support images, nearest first


class Gallery(NamedTuple):
    """The embeddings, labels and names of the support images, which is all that prediction needs of them."""

    embeddings: Tensor  # [support, features]
    labels: Tensor  # [support], indices into `classes`
    classes: list[str]
    names: list[str]  # of the support images
    digest: str  # of the images and their labels

    @classmethod
    def of(cls, support: ImageSet, embeddings: Tensor) -> "Gallery":
        """Make a gallery on the CPU from the support images and their ``[support, features]`` embeddings."""
        names = list(support.names or map(str, range(len(support))))
        return cls(embeddings.to("cpu", copy=True), support.labels, list(support.classes), names, support.digest)

    def predictions(
        self, ids: Sequence[str | int], query: Tensor, classify: Classifier, explained: bool
    ) -> Iterator[Prediction[Explanation | None]]:
        """Classify embedded images among the gallery's classes.

        Args:
            ids: The name of each query.
            query: ``[queries, features]`` embeddings.
            classify: Computes logits from the support and the queries.
            explained: Whether to give the explanations.

        Yields:
            One record per query.
        """
        support = self.embeddings.to(query.device)
        logits = classify(support, self.labels.to(query.device), query, len(self.classes))
        top = logits.softmax(dim=-1).topk(min(_CLASSES_SHOWN, len(self.classes)))
        neighbours = self._neighbours(query, support) if explained else None
        for name, labels, probs in zip(ids, top.indices.tolist(), top.values.tolist(), strict=True):
            probabilities = {self.classes[label]: round(prob, 4) for label, prob in zip(labels, probs, strict=True)}
            best = self.classes[labels[0]]
            explanation = Explanation(probabilities=probabilities, nearest=next(neighbours)) if neighbours else None
            yield Prediction(id=name, prediction=best, confidence=probabilities[best], explanation=explanation)

    def _neighbours(self, query: Tensor, support: Tensor) -> Iterator[list[Neighbour]]:
        """Yield the nearest support images of each query."""
        # Without the matrix product, a copy of a support image is at a distance of exactly 0.
        all_distances = torch.cdist(query, support, compute_mode="donot_use_mm_for_euclid_dist")
        distances, images = all_distances.topk(min(_NEIGHBOURS, len(support)), largest=False)
        labels = self.labels[images.cpu()]
        for row in zip(images.tolist(), labels.tolist(), distances.tolist(), strict=True):
            yield [
                Neighbour(image=self.names[image], label=self.classes[label], distance=round(distance, 4))
                for image, label, distance in zip(*row, strict=True)
            ]
