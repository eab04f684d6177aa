"""The network: one logit for each perceived fact, and one residual for each conclusion."""

import torch
from torch import Tensor, nn

from nsai.errors import UserError, require
from nsai.networks.modes import evaluating
from nsai.networks.standardize import as_float


class Perception(nn.Module):
    """An encoder, then standardised features, dropout and one linear layer.

    Args:
        encoder: From the inputs to ``[cases, width]``.
        width: See `width_of`.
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
        return self.centre(_encoded(self.encoder, inputs))

    def logits(self, features: Tensor, noisy: bool) -> Tensor:
        if noisy and self.dropout:  # on a CPU, torch's own dropout takes longer to draw than the head to run
            kept = torch.rand(features.shape, device=features.device).ge_(self.dropout)
            features = features * kept.div_(1 - self.dropout)
        return self.head(features).to(self.head.weight.dtype)


def width_of(encoder: nn.Module, sample: Tensor | list[str]) -> int:
    """Also gives a lazy encoder its sizes."""
    name, kind = (
        type(encoder).__name__,
        "texts" if isinstance(sample, list) else f"inputs of shape {list(sample.shape[1:])}",
    )
    try:
        with evaluating(encoder):
            features = _encoded(encoder, sample)
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise UserError(f"The encoder {name} cannot take {kind}: {error}") from error
    require(
        isinstance(features, torch.Tensor) and features.ndim == 2,
        f"The encoder {name} does not turn {kind} into [cases, features]. Set --model.encoder to "
        "nsai.networks.PretrainedTextEncoder for text, or nsai.networks.ConvNet for images.",
    )
    return features.shape[1]


def _encoded(encoder: nn.Module, inputs: Tensor | list[str]) -> Tensor:
    return encoder(as_float(inputs) if isinstance(inputs, Tensor) else inputs)
