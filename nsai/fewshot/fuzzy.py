"""The fuzzy layer of Du, Lyu and Jiao (2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class FuzzyRules(nn.Module):
    """A layer of fuzzy rules of the form "feature 1 is near c₁ and feature 2 is near c₂ and …".

    Rule m has a Gaussian membership function for each feature i, with a learned centre and width::

        μ_mi = exp(−(h_i − c_mi)² / σ_mi²)

    The rule's firing strength is the product ∏_i μ_mi. A product of a hundred such degrees underflows, and so does its
    gradient. It is therefore computed in log space and normalised over the rules, which makes it a softmax.

    Args:
        features: The size of the input, which should have about zero mean and unit variance.
        rules: The number of rules.
        literal: Whether to follow the paper exactly, with the unnormalised product and its initialisation.
    """

    def __init__(self, features: int, rules: int, literal: bool = False) -> None:
        super().__init__()
        self.literal = literal
        noise = torch.randn(2, rules, features)
        if literal:
            centres = 0.15 + 0.05**0.5 * noise[0]
            widths = (1 + 0.05**0.5 * noise[1]).abs()
        else:
            # Centres start where the inputs lie. At these widths the rules' log-firings differ by about 2,
            # whatever the number of features: no rule is dead, and none dominates.
            centres = F.normalize(noise[0]) * features**0.5
            widths = torch.full_like(noise[1], features**0.25)
        self.centres = nn.Parameter(centres)
        self.log_widths = nn.Parameter(widths.log())

    def memberships(self, values: Tensor) -> Tensor:
        """Compute the membership degrees μ, of shape ``[..., rules, features]``, of ``[..., features]`` values."""
        standardized = (values[..., None, :] - self.centres) / self.log_widths.exp()
        return standardized.square().neg().exp()

    def forward(self, values: Tensor) -> Tensor:
        """Compute the firing strength of each rule.

        Args:
            values: ``[..., features]``.

        Returns:
            ``[..., rules]`` in float32, even under autocast. They sum to 1 unless the layer is ``literal``.
        """
        with torch.autocast(values.device.type, enabled=False):
            values = values.float()
            precision = (-2 * self.log_widths).exp()  # 1 / σ²
            # −(h − c)² / σ² = (2c·h − h² − c²) / σ² is linear in h and h². So one matrix product sums it over the
            # features, and no [..., rules, features] tensor is needed.
            inputs = torch.cat([values, values.square()], dim=-1)
            weight = torch.cat([2 * self.centres * precision, -precision], dim=-1)
            bias = -(self.centres.square() * precision).sum(dim=-1)
            log_firing = F.linear(inputs, weight, bias)
            return log_firing.exp() if self.literal else log_firing.softmax(dim=-1)
