"""T5's decoder for beams that branch and end.

transformers gives every beam a copy of its prompt's keys and values, and copies them again whenever one ends. Here
a prompt's beams read one copy together. The layers and their weights are the model's own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nsai.networks.pretrained_text import by_length

_FEW_ROWS = 300


class BeamDecoder:
    """Starts with one beam for each prompt, in their order.

    Args:
        model: A T5 of transformers, in evaluation mode.
        inputs: The prompts, padded at their ends.
        beams: The most that a prompt will have.
        longest: The most tokens that a beam will have.
    """

    def __init__(self, model: Any, inputs: Mapping[str, Tensor], beams: int, longest: int) -> None:
        self._model, self._beams, self._layers = model, beams, [block.layer for block in model.decoder.block]
        self._heads, mask = model.config.num_heads, inputs["attention_mask"]
        encoded = _encoded(model.encoder, inputs["input_ids"], mask)
        self._prompts = list(range(len(mask)))
        self._read = [self._keys_and_values(reading.EncDecAttention, encoded) for _, reading, _ in self._layers]
        self._padding = mask[:, None, None].float().log()
        self._written = [[part[:, :, :0] for part in pair] for pair in self._read]
        self._distances = self._layers[0][0].SelfAttention.compute_bias(longest, longest).float()

    def logits(self, tokens: Tensor, parents: Tensor, prompts: Sequence[int]) -> Tensor:
        """For beams that add ``tokens`` to the last call's rows ``parents``. Those of one prompt are adjacent."""
        decoder, seats = self._model.decoder, self._seats(prompts)
        position = self._written[0][0].shape[2]
        distances = self._distances[:, :, position : position + 1, : position + 1]
        hidden = decoder.embed_tokens(tokens)[:, None]
        for (own, reading, feed_forward), written, read in zip(self._layers, self._written, self._read, strict=True):
            attention, normed = own.SelfAttention, own.layer_norm(hidden)
            added = zip(written, self._keys_and_values(attention, normed), strict=True)
            written[:] = (torch.cat([old.index_select(0, parents), new], dim=2) for old, new in added)
            hidden = hidden + _through(attention.o, self._attended(_through(attention.q, normed), written, distances))
            attention = reading.EncDecAttention
            asked = _through(attention.q, reading.layer_norm(hidden))
            seated = asked.new_zeros(len(self._prompts) * self._beams, *asked.shape[1:]).index_copy_(0, seats, asked)
            found = self._attended(seated.view(len(self._prompts), self._beams, -1), read, self._padding)
            hidden = hidden + _through(attention.o, found.reshape_as(seated).index_select(0, seats))
            hidden = hidden + _fed(feed_forward.DenseReluDense, feed_forward.layer_norm(hidden))
        hidden = decoder.final_layer_norm(hidden[:, 0])
        if self._model.config.scale_decoder_outputs:
            hidden = hidden * hidden.shape[1] ** -0.5
        return _through(self._model.lm_head, hidden)

    def _seats(self, prompts: Sequence[int]) -> Tensor:
        """Each beam's row, where every prompt has room for all of its beams, in any order."""
        going = list(dict.fromkeys(prompts))
        if 3 * len(going) <= 2 * len(self._prompts):  # until then, reading for ended prompts costs less than a copy
            kept = torch.tensor([self._prompts.index(prompt) for prompt in going], device=self._padding.device)
            self._read = [[part.index_select(0, kept) for part in pair] for pair in self._read]
            self._prompts, self._padding = going, self._padding[kept]
        firsts = {prompt: place * self._beams for place, prompt in enumerate(self._prompts)}
        seats = [firsts[prompt] + row % self._beams for row, prompt in enumerate(prompts)]
        return torch.tensor(seats, device=self._padding.device)

    def _keys_and_values(self, attention: Any, states: Tensor) -> list[Tensor]:
        return [self._by_head(_through(layer, states)) for layer in (attention.k, attention.v)]

    def _attended(self, queries: Tensor, memory: Sequence[Tensor], bias: Tensor) -> Tensor:
        keys, values = memory
        # In bfloat16, a CPU compiles a kernel for each new shape, and here every step has new ones.
        with torch.autocast(bias.device.type, enabled=False):
            weights = (self._by_head(queries) @ keys.mT + bias).softmax(dim=-1)
            return (weights @ values).transpose(1, 2).flatten(2).to(queries.dtype)

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(2, (self._heads, -1)).transpose(1, 2).contiguous().float()


def _through(layer: nn.Linear, states: Tensor) -> Tensor:
    """For few rows in float32, a CPU is faster with the weights on the left. T5 has no biases."""
    rows = states.flatten(0, -2)
    if len(rows) > _FEW_ROWS or not states.is_cpu or torch.is_autocast_enabled("cpu"):
        return layer(states)
    return (layer.weight @ rows.T).T.contiguous().view(*states.shape[:-1], -1)


def _fed(dense: Any, states: Tensor) -> Tensor:
    """flan-T5's feed-forward layer has a gate, and the first T5's has none."""
    if hasattr(dense, "wi"):
        return _through(dense.wo, dense.act(_through(dense.wi, states)))
    return _through(dense.wo, dense.act(_through(dense.wi_0, states)) * _through(dense.wi_1, states))


def _encoded(encoder: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """In groups of like length, since the prompts of one search may differ severalfold."""
    lengths = mask.sum(dim=1).tolist()
    encoded = torch.zeros(*ids.shape, encoder.config.d_model, dtype=encoder.dtype, device=ids.device)
    for group in by_length(lengths):
        part = group, slice(lengths[group[-1]])
        encoded[part] = encoder(input_ids=ids[part], attention_mask=mask[part]).last_hidden_state
    return encoded
