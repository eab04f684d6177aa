"""Muon (Jordan et al., 2024), which needs far fewer steps than AdamW to train a small network from scratch.

``torch.optim.Muon`` refuses convolution kernels, and computes in bf16, which most CPUs only emulate.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.8
_ITERATIONS = 3
_QUINTIC = (3.4445, -4.775, 2.0315)


class MuonAdamW(torch.optim.AdamW):
    """Orthogonalised momentum for ``matrices`` at ``muon_lr``, and AdamW for ``others`` at ``lr``."""

    def __init__(
        self, matrices: Sequence[Tensor], others: Sequence[Tensor], muon_lr: float, lr: float, weight_decay: float
    ) -> None:
        groups: list[dict[str, Any]] = [{"params": matrices, "lr": muon_lr}, {"params": others, "fused": True}]
        super().__init__(groups, lr, weight_decay=weight_decay)  # were it all fused, fp16's gradients would stay scaled

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[0]
        with torch.no_grad(), torch.autocast(group["params"][0].device.type, enabled=False):
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                state = self.state[matrix]
                if not state:  # AdamW expects a step count in any state that it loads
                    state.update(momentum=torch.zeros_like(matrix), step=torch.zeros(()))
                ahead = matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(orthogonalized(ahead.flatten(1)).view_as(matrix), alpha=group["lr"])
                matrix.grad = None  # AdamW then passes it over
        super().step()
        return loss


def orthogonalized(matrix: Tensor) -> Tensor:
    """The matrix with its larger singular values brought near 1, by Newton–Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
