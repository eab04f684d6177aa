"""The fuzzy layer of Du, Lyu and Jiao (2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class FuzzyRules(nn.Module):
    """Rules of the form "feature 1 is near c₁ and feature 2 is near c₂ and …".

    Feature i belongs to rule m's set to the degree μ_mi = exp(−(h_i − c_mi)² / σ_mi²), and the rule fires with
    ∏_i μ_mi. A product of a hundred such degrees is nil, and so is its gradient. It is therefore taken in log
    space and divided by its sum over the rules.

    Args:
        features: The size of the input, which should have about zero mean and unit variance.
        rules: The number of rules.
        literal: Whether to use the bare product, and the source's starting values.
    """

    def __init__(self, features: int, rules: int, literal: bool = False) -> None:
        super().__init__()
        self.literal = literal
        noise = torch.randn(2, rules, features)
        if literal:
            centres, widths = 0.15 + 0.05**0.5 * noise[0], (1 + 0.05**0.5 * noise[1]).abs()
        else:
            # Centres start where the inputs lie. At these widths the rules' log-firings differ by about 2,
            # whatever the number of features: no rule is dead, and none takes all.
            centres, widths = F.normalize(noise[0]) * features**0.5, torch.full_like(noise[1], features**0.25)
        self.centres = nn.Parameter(centres)
        self.log_widths = nn.Parameter(widths.log())

    def memberships(self, values: Tensor) -> Tensor:
        """From ``[..., features]`` to the ``[..., rules, features]`` degrees μ."""
        return ((values[..., None, :] - self.centres) / self.log_widths.exp()).square().neg().exp()

    def forward(self, values: Tensor) -> Tensor:
        """From ``[..., features]`` to ``[..., rules]`` firing strengths, in float32."""
        with torch.autocast(values.device.type, enabled=False):
            values, sharpness = values.float(), (-2 * self.log_widths).exp()
            # The square, expanded into one matrix product, needs no [..., rules, features] tensor.
            log_firing = F.linear(
                torch.cat([values, values.square()], dim=-1),
                torch.cat([2 * self.centres * sharpness, -sharpness], dim=-1),
                -(self.centres.square() * sharpness).sum(dim=-1),
            )
            return log_firing.exp() if self.literal else log_firing.softmax(dim=-1)
