"""Find out whether a user's network ends in a softmax or a sigmoid, and undo that."""

from typing import Literal

import torch
from torch import Tensor, nn

from nsai.networks.modes import evaluating

Activation = Literal["softmax", "sigmoid"]

_PROBES = 4
# The autograd nodes of operations that may follow the activation without changing what it means.
_TRANSPARENT = ("Alias", "Clamp", "Clone", "ReshapeAlias", "Squeeze", "ToCopy", "UnsafeView", "Unsqueeze", "View")


def final_activation(network: nn.Module, input_shape: tuple[int, ...]) -> Activation | None:
    """Call a network on random inputs, to see whether it gives probabilities, be it by a module or a function.

    A log-softmax counts as no activation, since log-probabilities are logits already.

    Args:
        network: Maps ``[inputs, *input_shape]`` to ``[inputs, width]``.
        input_shape: The shape of one input.
    """
    inputs = torch.rand(_PROBES, *input_shape, generator=torch.Generator().manual_seed(0))
    with evaluating(network), torch.enable_grad():
        outputs = network(inputs.to(next(network.parameters(), inputs).device))
    if outputs.min() >= 0 and (outputs.sum(dim=1) - 1).abs().max() < 1e-3:
        return "softmax"
    # An untrained network's logits can all lie between 0 and 1, so only the last operation tells a sigmoid.
    node = outputs.grad_fn
    while node is not None and node.name().startswith(_TRANSPARENT):
        node = node.next_functions[0][0]
    return "sigmoid" if node is not None and node.name().startswith("Sigmoid") else None


def as_logits(outputs: Tensor, activation: Activation | None) -> Tensor:
    """Turn a network's ``[inputs, width]`` outputs into what they were before ``activation``.

    For a softmax that is so up to a constant per row. Probabilities of 0 and 1 give finite logits.
    """
    if activation is None:
        return outputs
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    limits = torch.finfo(outputs.dtype)
    log_p = outputs.clamp_min(limits.tiny**0.5).log()  # the root keeps the derivative, 1 / p, far from overflow
    return log_p if activation == "softmax" else log_p - (1 - outputs).clamp_min(limits.eps).log()
