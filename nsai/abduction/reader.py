"""The perception side: from each slot's input to a distribution over symbols."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nsai.abduction.examples import Batch
from nsai.errors import UserError, require
from nsai.networks.modes import evaluating
from nsai.networks.standardize import Standardize


class SymbolReader(nn.Module):
    """Applies the user's network to each input by itself.

    Args:
        network: Maps ``[inputs, ...]`` to ``[inputs, width]``. A width of ``symbols`` is taken as the
            logits; any other gets a linear layer on top.
        input_shape: The shape of one input.
        symbols: How many symbols there are.
        separate_slots: Slots that each get a copy of the network to themselves.
    """

    def __init__(
        self,
        network: nn.Module,
        input_shape: tuple[int, ...],
        symbols: int,
        separate_slots: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.input_shape, self.symbols, self.separate_slots = input_shape, symbols, list(separate_slots)
        self.standardize = Standardize(input_shape)
        networks = [network, *(copy.deepcopy(network) for _ in separate_slots)]
        self.networks = nn.ModuleList(map(self._completed, networks))

    def forward(self, inputs: Tensor, slots: Tensor) -> Tensor:
        """``[inputs, symbols]`` log-probabilities, given the slot in which each input stands."""
        inputs = self.standardize(inputs)
        shared, *separate = self.networks
        if not separate:
            return shared(inputs).log_softmax(-1, dtype=inputs.dtype)
        own = [slots == slot for slot in self.separate_slots]
        logits = inputs.new_zeros(len(inputs), self.symbols)
        for network, chosen in zip(self.networks, [~torch.stack(own).any(dim=0), *own], strict=True):
            logits[chosen] = network(inputs[chosen]).to(logits.dtype)
        return logits.log_softmax(-1)

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Log-probabilities for the batch and for its rehearsal, from one pass.

        Returns:
            ``[batch, slots, symbols]``, which is 0 where a slot has no input, and ``[rehearsed, symbols]``.
        """
        inputs, slots = batch.inputs, batch.cells % batch.seen.shape[1]
        if batch.rehearsal:
            inputs, slots = (
                torch.cat([inputs, batch.rehearsal.inputs]),
                torch.cat([slots, batch.rehearsal.slots]),
            )
        log_probs, rehearsed = self(inputs, slots).tensor_split([len(batch.inputs)])
        if len(log_probs) < batch.seen.numel():
            log_probs = log_probs.new_zeros(batch.seen.numel(), self.symbols).index_copy(0, batch.cells, log_probs)
        return log_probs.view(*batch.seen.shape, self.symbols), rehearsed

    def hidden_matrices(self) -> list[Tensor]:
        """The weight matrices and kernels of every layer but each network's last."""
        return [matrix for network in self.networks for matrix in [p for p in network.parameters() if p.ndim > 1][:-1]]

    def _completed(self, network: nn.Module) -> nn.Module:
        name = type(network).__name__
        try:
            with evaluating(network):  # also gives lazy layers their sizes
                device = next(network.parameters(), torch.empty(0)).device
                output = network(torch.zeros(2, *self.input_shape, device=device))
        except (RuntimeError, ValueError) as error:
            hint = " For rows of features, use nsai.networks.MLP." * (len(self.input_shape) == 1)
            raise UserError(
                f"The network {name} cannot take inputs of shape {list(self.input_shape)}: {error}.{hint}"
            ) from error
        require(
            isinstance(output, Tensor) and output.ndim == 2 and len(output) == 2,
            f"The network {name} must return one tensor of shape [inputs, width].",
        )
        width = output.shape[1]
        return nn.Sequential(network, nn.Identity() if width == self.symbols else nn.Linear(width, self.symbols))
