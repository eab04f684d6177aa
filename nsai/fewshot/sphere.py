import torch
import torch.nn.functional as F
from torch import Tensor, nn

_MOMENTUM = 0.05


class Sphere(nn.Module):
    """Centres ``[images, features]`` embeddings on their training mean, and scales each to length 1."""

    mean: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))

    def forward(self, embeddings: Tensor) -> Tensor:
        if not self.training:
            return F.normalize(embeddings - self.mean)
        mean = embeddings.mean(dim=0)
        self.mean.lerp_(mean.detach(), _MOMENTUM)
        return F.normalize(embeddings - mean)
