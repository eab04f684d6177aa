"""The network of a neural predicate."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.networks.activations import as_logits, final_activation
from nsai.networks.convolutional import ConvNet
from nsai.networks.mlp import MLP
from nsai.networks.pretrained import normalizes_images
from nsai.networks.probing import output_width
from nsai.networks.standardize import Standardize


class NeuralPredicate(nn.Module):
    """Turns inputs into the log-probabilities of a neural predicate's outcomes.

    Args:
        network: Maps ``[inputs, *shape]`` to ``[inputs, width]``. Unless the width is the number of values, a linear
            layer is put on top. By default it is a `ConvNet` for images, and an `MLP` for features.
        shape: The shape of one input.
        values: The number of the predicate's values, or ``None`` for a single fact, which needs one logit.
        statistics: What `Standardize` takes. A network that normalises images itself gets them from 0 to 1.
    """

    def __init__(
        self,
        network: nn.Module | None,
        shape: tuple[int, ...],
        values: int | None,
        statistics: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.shape, self._is_fact = shape, values is None
        self.network = (ConvNet() if len(shape) == 3 else MLP()) if network is None else network
        self.standardize = Standardize(shape, None if normalizes_images(self.network) else statistics)
        width = output_width(self.network, shape, "For rows of features, use nsai.networks.MLP." * (len(shape) == 1))
        self.head = nn.Identity() if width == (values or 1) else nn.Linear(width, values or 1)
        self.activation = final_activation(self.network, shape)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map ``[inputs, *shape]`` to ``[inputs, values]``, or for a fact to ``[inputs, 2]``: true, then false."""
        logits = self.head(as_logits(self.network(self.standardize(inputs)), self.activation)).float()
        return F.logsigmoid(torch.cat([logits, -logits], dim=1)) if self._is_fact else logits.log_softmax(dim=1)
