"""Finding the size of a network's output by calling it."""

import torch
from torch import Tensor, nn

from nsai.errors import UserError, require
from nsai.networks.modes import evaluating


def output_shape(network: nn.Module, input_shape: tuple[int, ...] | None, advice: str = "") -> tuple[int, ...]:
    """Call a network on two blank inputs, which also gives its lazy layers their sizes.

    Args:
        network: Any module. Its weights and running statistics are left as they are.
        input_shape: The shape of one input, or ``None`` for a network that takes a list of texts.
        advice: What to tell the user if the network cannot take such inputs.

    Returns:
        The shape of the output for one input.
    """
    name = type(network).__name__
    kind = "texts" if input_shape is None else f"inputs of shape {list(input_shape)}"
    device = next(network.parameters(), torch.empty(0)).device
    inputs = ["a", "b"] if input_shape is None else torch.zeros(2, *input_shape, device=device)
    try:
        with evaluating(network):
            output = network(inputs)
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise UserError(f"The network {name} cannot take {kind}: {error}. {advice}".strip()) from error
    require(
        isinstance(output, Tensor) and output.ndim > 1 and len(output) == 2,
        f"The network {name} does not turn {kind} into one tensor with a row for each. {advice}".strip(),
    )
    return tuple(output.shape[1:])


def output_width(network: nn.Module, input_shape: tuple[int, ...] | None, advice: str = "") -> int:
    """Return the width of a network that gives one vector for each input. The arguments are `output_shape`'s."""
    shape = output_shape(network, input_shape, advice)
    require(
        len(shape) == 1,
        f"The network {type(network).__name__} must return one tensor of shape [inputs, width], "
        f"not [inputs, {', '.join(map(str, shape))}]. {advice}".strip(),
    )
    return shape[0]
