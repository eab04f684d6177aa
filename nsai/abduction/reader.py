"""The perception side of abduction: from each slot's input to a distribution over the symbols."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nsai.abduction.examples import Batch
from nsai.abduction.spec import AbductionSpec
from nsai.errors import require
from nsai.networks.activations import as_logits, final_activation
from nsai.networks.pretrained import normalizes_images
from nsai.networks.probing import output_width
from nsai.networks.standardize import Standardize


class SymbolReader(nn.Module):
    """Applies the user's network to each input by itself.

    Args:
        spec: Gives the shape of an input and the symbols.
        network: Maps ``[inputs, ...]`` to ``[inputs, width]``. If the width is the number of symbols, those are the
            logits. Otherwise a linear layer is put on top.
        separate_slots: The slots, counted from 0, that each get a copy of the network to themselves.
        standardize: Whether inputs are given zero mean and unit variance, by the statistics of the training data.
            A `PretrainedImageEncoder` normalises its own inputs, and always gets them in [0, 1].
    """

    def __init__(
        self, spec: AbductionSpec, network: nn.Module, separate_slots: Sequence[int] = (), standardize: bool = True
    ) -> None:
        super().__init__()
        require(
            spec.slots is None or all(0 <= slot < spec.slots for slot in separate_slots),
            f"separate_slots must be between 1 and {spec.slots}, the length of the longest example.",
        )
        self.symbols = len(spec.symbols)
        self.separate_slots = list(separate_slots)
        if normalizes_images(network):
            _require_unit_range(spec.statistics)
            standardize = False
        self.standardize = Standardize(spec.input_shape, spec.statistics if standardize else None)
        networks = [network, *(copy.deepcopy(network) for _ in separate_slots)]
        self.networks = nn.ModuleList(self._with_head(one, spec.input_shape) for one in networks)
        self.activation = final_activation(network, spec.input_shape)

    def forward(self, inputs: Tensor, slots: Tensor | None = None) -> Tensor:
        """Classify inputs.

        Args:
            inputs: ``[inputs, ...]``.
            slots: ``[inputs]``, the slot in which each stands. Without it, the shared network reads them all.

        Returns:
            ``[inputs, symbols]`` log-probabilities.
        """
        inputs = self.standardize(inputs)
        if slots is None or not self.separate_slots:
            return self._logits(self.networks[0], inputs).log_softmax(-1, dtype=inputs.dtype)
        separate = [slots == slot for slot in self.separate_slots]
        shared = ~torch.stack(separate).any(dim=0)
        logits = inputs.new_zeros(len(inputs), self.symbols)
        for network, chosen in zip(self.networks, [shared, *separate], strict=True):
            logits[chosen] = self._logits(network, inputs[chosen]).to(logits.dtype)
        return logits.log_softmax(-1)

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Classify the inputs of a batch and of its rehearsal, in one pass through the network.

        Returns:
            The batch's ``[batch, slots, symbols]`` log-probabilities, which are 0 where a slot has no input, and the
            rehearsal's ``[rehearsed, symbols]``.
        """
        inputs, slots = batch.inputs, batch.cells % batch.seen.shape[1]
        if batch.rehearsal:
            inputs = torch.cat([inputs, batch.rehearsal.inputs])
            slots = torch.cat([slots, batch.rehearsal.slots])
        log_probs, rehearsed = self(inputs, slots).tensor_split([len(batch.inputs)])
        if len(log_probs) < batch.seen.numel():
            log_probs = log_probs.new_zeros(batch.seen.numel(), self.symbols).index_copy(0, batch.cells, log_probs)
        return log_probs.view(*batch.seen.shape, self.symbols), rehearsed

    def hidden_matrices(self) -> list[Tensor]:
        """Return the weight matrices and kernels of every layer but each network's last, which Muon can train."""
        hidden: list[Tensor] = []
        for network in self.networks:
            matrices = [parameter for parameter in network.parameters() if parameter.ndim > 1]
            hidden += matrices[:-1]
        return hidden

    def _logits(self, network_with_head: nn.Module, inputs: Tensor) -> Tensor:
        network, head = network_with_head.children()
        return head(as_logits(network(inputs), self.activation))

    def _with_head(self, network: nn.Module, input_shape: tuple[int, ...]) -> nn.Module:
        advice = "For rows of features, use nsai.networks.MLP." if len(input_shape) == 1 else ""
        width = output_width(network, input_shape, advice)
        return nn.Sequential(network, nn.Identity() if width == self.symbols else nn.Linear(width, self.symbols))


def _require_unit_range(statistics: tuple[Tensor, Tensor] | None) -> None:
    """Refuse images whose statistics show that they are not in [0, 1], where the variance is at most m·(1 − m)."""
    if statistics is not None:
        mean, spread = statistics
        is_constant = (spread == 1) & (mean >= 0) & (mean <= 1)  # `channel_statistics` gives such a channel a 1
        require(
            bool((is_constant | (spread.square() <= mean * (1 - mean) + 0.05)).all()),
            "PretrainedImageEncoder normalises images itself, and these are not from 0 to 1. Give them unnormalised.",
        )
