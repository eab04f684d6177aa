"""Muon (Jordan et al., 2024), which needs far fewer steps than AdamW to train a small network from scratch.

``torch.optim.Muon`` refuses convolution kernels, and computes in bf16, which most CPUs only emulate.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.8
_NEWTON_SCHULZ_ITERATIONS = 3
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class MuonAdamW(torch.optim.AdamW):
    """Trains weight matrices by Muon, and all other parameters by AdamW.

    Muon is SGD with Nesterov momentum whose update is orthogonalised. For a matrix W with the gradient G::

        M ← β·M + (1 − β)·G                                         with β = 0.8
        W ← (1 − lr·weight_decay)·W − lr·orthogonalized(β·M + (1 − β)·G)

    Parameter group 0 is Muon's. Every other group trains by AdamW, including any that ``add_param_group`` adds later.

    Args:
        matrices: Parameters of two or more dimensions. A convolution kernel counts as a matrix with one row per
            output channel.
        others: The remaining parameters.
        muon_lr: The learning rate of ``matrices``.
        lr: The learning rate of ``others``, and the default for groups that are added later.
        weight_decay: Decoupled weight decay, for all parameters.
    """

    def __init__(
        self, matrices: Sequence[Tensor], others: Sequence[Tensor], muon_lr: float, lr: float, weight_decay: float
    ) -> None:
        # `fused` is set on one group, not on the optimiser. In float16, GradScaler leaves the unscaling of gradients
        # to a fused optimiser, and the Muon update would get them still scaled.
        groups: list[dict[str, Any]] = [{"params": matrices, "lr": muon_lr}, {"params": others, "fused": True}]
        super().__init__(groups, lr, weight_decay=weight_decay)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. The matrices' gradients are ``None`` afterwards.

        Args:
            closure: Computes the loss and the gradients.

        Returns:
            What the closure returned, if there is one.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        group = self.param_groups[0]
        if matrices := [matrix for matrix in group["params"] if matrix.grad is not None]:
            with torch.no_grad(), torch.autocast(matrices[0].device.type, enabled=False):
                for matrix in matrices:
                    self._muon_update(matrix, matrix.grad, group["lr"], group["weight_decay"])
                    matrix.grad = None  # so that AdamW skips it
        super().step()
        return loss

    def _muon_update(self, matrix: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[matrix]
        if not state:
            # Muon needs no step count, but AdamW expects one in any state that it loads.
            state.update(momentum=torch.zeros_like(matrix), step=torch.zeros(()))
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        nesterov = gradient.lerp(momentum, _MOMENTUM)
        matrix.mul_(1 - lr * weight_decay)
        matrix.sub_(orthogonalized(nesterov.flatten(1)).view_as(matrix), alpha=lr)


def orthogonalized(matrix: Tensor) -> Tensor:
    """Approximate U·Vᵀ, where U·S·Vᵀ is the matrix's singular value decomposition, by Newton–Schulz iteration.

    The matrix is scaled to a Frobenius norm of 1. Each iteration then keeps the singular vectors, and maps each
    singular value s to ``a·s + b·s³ + c·s⁵``. The coefficients favour speed over convergence: three iterations bring
    every value above 0.02 to between about 0.7 and 1.2, and leave the smaller ones smaller.

    Args:
        matrix: ``[rows, columns]``.

    Returns:
        ``[rows, columns]``.
    """
    rows, columns = matrix.shape
    if rows > columns:  # the Gram matrix is smaller the other way round
        return orthogonalized(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = gram.addmm(gram, gram, beta=b, alpha=c)  # b·A + c·A², with A = X·Xᵀ
        matrix = matrix.addmm(polynomial, matrix, beta=a)  # a·X + (b·A + c·A²)·X
    return matrix
