import torch
from torch import Tensor, nn

_SAMPLE = 2048


class Standardize(nn.Module):
    """Gives each channel or feature zero mean and unit variance, by statistics kept with the weights.

    Inputs are ``[batch, channels, ...]``. Bytes are first scaled to [0, 1].
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        per_channel = (shape[0], *[1] * (len(shape) - 1))
        self.register_buffer("mean", torch.zeros(per_channel))
        self.register_buffer("spread", torch.ones(per_channel))

    def measure(self, inputs: Tensor) -> None:
        if inputs.ndim > 2:  # an image has pixels enough for a sample to do
            inputs = inputs[:: -(-len(inputs) // _SAMPLE)]
        spread, mean = torch.std_mean(as_float(inputs).transpose(0, 1).flatten(1), dim=1, correction=0)
        self.mean.copy_(mean.view_as(self.mean))
        self.spread.copy_(spread.where(spread > 0, 1).view_as(self.spread))

    def forward(self, inputs: Tensor) -> Tensor:
        return (as_float(inputs) - self.mean).div_(self.spread)


def as_float(inputs: Tensor) -> Tensor:
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs.float()
