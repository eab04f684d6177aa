"""T5's decoder, run one token at a time, with a key-value cache for beams that branch and end.

transformers gives every beam its own copy of its prompt's cross-attention keys and values. Here the beams of a
prompt share one copy, and attend to it together as if they were the positions of one sequence. The layers and their
weights are the model's own, so the logits are those of the model's ``forward``.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nsai.networks.pretrained_text import by_length

_MAX_ROWS_FOR_TRANSPOSED_PRODUCT = 300


class _KeyValues(NamedTuple):
    """One attention layer's cache. Both tensors are ``[batch, heads, tokens, head_dim]``, in float32."""

    keys: Tensor
    values: Tensor

    def select(self, rows: Tensor) -> "_KeyValues":
        return _KeyValues(self.keys.index_select(0, rows), self.values.index_select(0, rows))

    def append(self, new: "_KeyValues") -> "_KeyValues":
        return _KeyValues(torch.cat([self.keys, new.keys], dim=2), torch.cat([self.values, new.values], dim=2))


class BeamDecoder:
    """The decoder's state during one beam search. It starts with an empty beam for each prompt, in their order.

    Args:
        model: A T5 model of transformers, in evaluation mode.
        inputs: The ``input_ids`` and the ``attention_mask``, each ``[prompts, tokens]`` and padded on the right.
        beams: The largest number of beams that a prompt will have.
        max_tokens: The largest number of tokens that a beam will have.
    """

    def __init__(self, model: Any, inputs: Mapping[str, Tensor], beams: int, max_tokens: int) -> None:
        self._model = model
        self._beams = beams
        self._heads = model.config.num_heads
        # Each block has a self-attention, a cross-attention and a feed-forward layer.
        self._blocks = [block.layer for block in model.decoder.block]

        # Cross-attention has a cache row per prompt.
        mask = inputs["attention_mask"]
        encoded = _encode(model.encoder, inputs["input_ids"], mask)
        self._cached_prompts = list(range(len(mask)))
        self._cross_cache = [self._key_values(cross.EncDecAttention, encoded) for _, cross, _ in self._blocks]
        self._padding_bias = mask[:, None, None].float().log()  # 0 for a token, and -inf for padding

        # Self-attention has a cache row per beam, with no tokens yet. All blocks use the first one's position bias.
        self._self_cache = [_KeyValues(keys[:, :, :0], values[:, :, :0]) for keys, values in self._cross_cache]
        self._position_bias = self._blocks[0][0].SelfAttention.compute_bias(max_tokens, max_tokens).float()

    def step(self, tokens: Tensor, parents: Tensor, prompts: Sequence[int]) -> Tensor:
        """Feed one more token to each live beam. The beams of one prompt must be adjacent.

        Args:
            tokens: ``[live]``, each beam's newest token.
            parents: ``[live]``, the row of the previous call that each beam continues.
            prompts: The prompt that each beam answers.

        Returns:
            ``[live, vocabulary]``, the logits of each beam's next token.
        """
        self._drop_finished_prompts(prompts)
        slots = self._query_slots(prompts)
        position = self._self_cache[0].keys.shape[2]
        position_bias = self._position_bias[:, :, position : position + 1, : position + 1]

        decoder = self._model.decoder
        hidden = decoder.embed_tokens(tokens)[:, None]  # [live, 1, d_model]
        for depth, (self_layer, cross_layer, feed_forward) in enumerate(self._blocks):
            hidden = hidden + self._self_attention(self_layer, depth, hidden, parents, position_bias)
            hidden = hidden + self._cross_attention(cross_layer, depth, hidden, slots)
            hidden = hidden + _feed_forward(feed_forward.DenseReluDense, feed_forward.layer_norm(hidden))
        hidden = decoder.final_layer_norm(hidden[:, 0])
        if self._model.config.scale_decoder_outputs:
            hidden = hidden * hidden.shape[1] ** -0.5
        return _linear(self._model.lm_head, hidden)

    def _drop_finished_prompts(self, prompts: Sequence[int]) -> None:
        """Shrink the cross-attention cache once a third of it is unused. Until then, the copy would not pay."""
        live = list(dict.fromkeys(prompts))
        if 3 * len(live) <= 2 * len(self._cached_prompts):
            rows = [self._cached_prompts.index(prompt) for prompt in live]
            kept = torch.tensor(rows, device=self._padding_bias.device)
            self._cross_cache = [cache.select(kept) for cache in self._cross_cache]
            self._padding_bias = self._padding_bias[kept]
            self._cached_prompts = live

    def _query_slots(self, prompts: Sequence[int]) -> Tensor:
        """Give each live beam a cell of its own in the flattened ``[cached prompts, beams]`` grid of queries."""
        first_slot = {prompt: position * self._beams for position, prompt in enumerate(self._cached_prompts)}
        # A prompt has at most `beams` rows, and they are adjacent, so their remainders all differ.
        slots = [first_slot[prompt] + row % self._beams for row, prompt in enumerate(prompts)]
        return torch.tensor(slots, device=self._padding_bias.device)

    def _self_attention(self, layer: Any, depth: int, hidden: Tensor, parents: Tensor, bias: Tensor) -> Tensor:
        """Let each beam take over its parent's cache, add the new token to it, and attend to it."""
        attention = layer.SelfAttention
        normed = layer.layer_norm(hidden)
        cache = self._self_cache[depth].select(parents).append(self._key_values(attention, normed))
        self._self_cache[depth] = cache
        return _linear(attention.o, self._attend(_linear(attention.q, normed), cache, bias))

    def _cross_attention(self, layer: Any, depth: int, hidden: Tensor, slots: Tensor) -> Tensor:
        """Scatter the beams' queries into a grid with a row per prompt, attend to the prompts, and gather again."""
        attention = layer.EncDecAttention
        queries = _linear(attention.q, layer.layer_norm(hidden))  # [live, 1, heads * head_dim]
        prompt_count = len(self._cached_prompts)
        grid = queries.new_zeros(prompt_count * self._beams, *queries.shape[1:]).index_copy_(0, slots, queries)
        attended = self._attend(grid.view(prompt_count, self._beams, -1), self._cross_cache[depth], self._padding_bias)
        return _linear(attention.o, attended.reshape_as(grid).index_select(0, slots))

    def _key_values(self, attention: Any, states: Tensor) -> _KeyValues:
        keys = self._split_heads(_linear(attention.k, states))
        values = self._split_heads(_linear(attention.v, states))
        return _KeyValues(keys, values)

    def _attend(self, queries: Tensor, cache: _KeyValues, bias: Tensor) -> Tensor:
        """Compute ``softmax(Q K^T + bias) V`` for ``[batch, queries, heads * head_dim]``. T5 does not scale Q K^T."""
        # In bfloat16, a CPU compiles a kernel for each new shape, and here every step has new ones.
        with torch.autocast(bias.device.type, enabled=False):
            weights = (self._split_heads(queries) @ cache.keys.mT + bias).softmax(dim=-1)
            return (weights @ cache.values).transpose(1, 2).flatten(2).to(queries.dtype)

    def _split_heads(self, states: Tensor) -> Tensor:
        """Reshape ``[batch, tokens, heads * head_dim]`` to ``[batch, heads, tokens, head_dim]``, in float32."""
        return states.unflatten(2, (self._heads, -1)).transpose(1, 2).contiguous().float()


def _linear(layer: nn.Linear, states: Tensor) -> Tensor:
    """Apply a layer without a bias, as all of T5's are. For few rows in float32, a CPU is faster at ``(W x^T)^T``."""
    rows = states.flatten(0, -2)
    if len(rows) > _MAX_ROWS_FOR_TRANSPOSED_PRODUCT or not states.is_cpu or torch.is_autocast_enabled("cpu"):
        return layer(states)
    return (layer.weight @ rows.T).T.contiguous().view(*states.shape[:-1], -1)


def _feed_forward(dense: Any, states: Tensor) -> Tensor:
    """Apply the feed-forward layer, which is plain in the original T5 and gated in flan-T5."""
    if hasattr(dense, "wi"):
        return _linear(dense.wo, dense.act(_linear(dense.wi, states)))
    return _linear(dense.wo, dense.act(_linear(dense.wi_0, states)) * _linear(dense.wi_1, states))


def _encode(encoder: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """Run the encoder on groups of prompts of similar length, since padding all to the longest can cost severalfold."""
    lengths = mask.sum(dim=1).tolist()
    encoded = torch.zeros(*ids.shape, encoder.config.d_model, dtype=encoder.dtype, device=ids.device)
    for group in by_length(lengths):
        longest = lengths[group[-1]]
        output = encoder(input_ids=ids[group, :longest], attention_mask=mask[group, :longest])
        encoded[group, :longest] = output.last_hidden_state
    return encoded
