"""The network of a rule model, which gives a logit for each perceived fact and a residual for each conclusion."""

import torch
from torch import Tensor, nn

from nsai.networks.standardize import as_float


class Perception(nn.Module):
    """An encoder, followed by standardisation of its features, dropout and one linear layer.

    Args:
        encoder: Maps the cases' inputs to ``[cases, width]``.
        width: The size of the encoder's output.
        outputs: How many logits to give.
        dropout: The share of the features to drop in training.
    """

    def __init__(self, encoder: nn.Module, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.encoder, self.width, self.dropout = encoder, width, dropout
        # Pretrained features share a large offset, which would swamp the few labels.
        self.centre = nn.Identity() if isinstance(encoder, nn.Identity) else nn.BatchNorm1d(width, affine=False)
        self.head = nn.Linear(width, outputs)
        nn.init.normal_(self.head.weight, std=1e-3)
        nn.init.zeros_(self.head.bias)

    def features(self, inputs: Tensor | list[str]) -> Tensor:
        """Encode rows of features, images or texts as ``[cases, width]``."""
        dtype = self.head.weight.dtype
        if isinstance(inputs, Tensor):
            inputs = (inputs if inputs.is_floating_point() else as_float(inputs)).to(dtype)
        features = self.encoder(inputs)
        if isinstance(self.centre, nn.BatchNorm1d) and self.training and len(features) == 1:
            # A DataLoader's last batch may hold one case, which has no variance of its own.
            return nn.functional.batch_norm(features, self.centre.running_mean, self.centre.running_var)
        return self.centre(features)

    def logits(self, features: Tensor, noisy: bool) -> Tensor:
        """Map ``[cases, width]`` features to ``[cases, outputs]`` logits, with dropout if ``noisy``."""
        if noisy and self.dropout:  # on a CPU, torch's own dropout takes longer to draw than the head to run
            kept = torch.rand(features.shape, device=features.device).ge_(self.dropout)
            features = features * kept.div_(1 - self.dropout)
        return self.head(features).to(self.head.weight.dtype)
