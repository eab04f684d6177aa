"""Centre embeddings and project them onto the unit sphere."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_MOMENTUM = 0.05


class Sphere(nn.Module):
    """Computes ``(x − mean) / ‖x − mean‖`` for each embedding x.

    As in batch normalisation, the mean is that of the batch in training, and a running mean in evaluation.

    Args:
        features: The size of an embedding.
    """

    mean: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Centre and normalise ``[images, features]`` embeddings. In training, also update the running mean."""
        if not self.training:
            return F.normalize(embeddings - self.mean)
        mean = embeddings.mean(dim=0)
        self.mean.lerp_(mean.detach(), _MOMENTUM)
        return F.normalize(embeddings - mean)
