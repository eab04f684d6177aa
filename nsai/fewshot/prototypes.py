"""The classifier of prototypical networks (Snell, Swersky and Zemel 2017): the nearest class mean."""

import torch
import torch.nn.functional as F
from torch import Tensor


def prototype_distances(support: Tensor, labels: Tensor, query: Tensor, way: int) -> Tensor:
    """Compute the squared distance from each query to each class's prototype, which is the mean of its support.

    For a query q and a class of n support images with the mean p, the distance is ``‖q − p‖² − s² / n``.

    The mean of n images lies, on average, s²/n further from every query than the class's true centre, where s²
    is the pooled variance within the classes. That bias is subtracted, so that small classes do not lose to large ones.
    Where all classes have equally many images it is one constant, which changes no probability.

    Args:
        support: ``[..., support, features]``.
        labels: ``[..., support]``, from 0 to ``way - 1``, each at least once.
        query: ``[..., queries, features]``.
        way: The number of classes.

    Returns:
        ``[..., queries, way]`` in float32, even under autocast. Their negatives serve as logits.
    """
    with torch.autocast(query.device.type, enabled=False):  # the expanded square cancels too much for 16 bits
        support, query = support.float(), query.float()
        members = F.one_hot(labels, way).float()  # [..., support, way]
        counts = members.sum(dim=-2, keepdim=True)  # [..., 1, way]
        prototypes = (members / counts).mT @ support  # [..., way, features]
        prototype_norms = _squared_norms(prototypes).mT  # [..., 1, way]

        # The sum of squares within the classes is the total one minus that of the class means.
        total_squares = _squared_norms(support).sum(dim=-2, keepdim=True)
        within_squares = total_squares - (counts * prototype_norms).sum(dim=-1, keepdim=True)
        variance = within_squares / max(labels.shape[-1] - way, 1)
        bias = variance / counts

        return _squared_norms(query) - 2 * query @ prototypes.mT + prototype_norms - bias


def _squared_norms(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).square()
