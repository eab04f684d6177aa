"""Classifying by the nearest class mean (Snell, Swersky and Zemel 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def prototype_distances(support: Tensor, labels: Tensor, query: Tensor, way: int) -> Tensor:
    """Squared distances from each query to each class's mean, in float32.

    The mean of n images lies, on average, s²/n further from every query than the class's true centre, where s²
    is the variance within a class. That excess is taken off, so that small classes do not lose to large ones.
    Where all classes have as many images it is one constant, which changes no probability.

    Args:
        support: ``[..., support, features]``.
        labels: ``[..., support]``, from 0 to ``way - 1``, each at least once.
        query: ``[..., queries, features]``.
        way: The number of classes.

    Returns:
        ``[..., queries, way]``.
    """
    with torch.autocast(query.device.type, enabled=False):  # the expanded square cancels too much for 16 bits
        support, query = support.float(), query.float()
        members = F.one_hot(labels, way).float()  # [..., support, way]
        counts = members.sum(dim=-2, keepdim=True)
        prototypes = (members / counts).mT @ support  # [..., way, features]
        lengths = _squared_lengths(prototypes).mT
        scatter = _squared_lengths(support).sum(dim=-2, keepdim=True) - (counts * lengths).sum(dim=-1, keepdim=True)
        excess = scatter / max(labels.shape[-1] - way, 1) / counts
        return _squared_lengths(query) - 2 * query @ prototypes.mT + lengths - excess


def _squared_lengths(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).square()
