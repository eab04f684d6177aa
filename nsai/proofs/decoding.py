"""Beam search that drops each answer from the batch as soon as it ends.

transformers' ``generate`` runs every beam of every prompt until the longest has ended, at twice the cost.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Beam(NamedTuple):
    prompt: int
    tokens: list[int]
    log_p: float
    parent: int  # its row in the step before


def beam_search(
    model: Any, inputs: Mapping[str, Tensor], beams: int, longest: int
) -> list[list[tuple[list[int], float]]]:
    """Each prompt's answers, best first, with the geometric mean of their tokens' probabilities.

    An answer that ends takes one of its prompt's beams with it.
    """
    mask, end = inputs["attention_mask"], model.config.eos_token_id
    encoded = model.get_encoder()(**inputs).last_hidden_state
    cache: Any = None
    ended: list[list[_Beam]] = [[] for _ in mask]
    live = [_Beam(prompt, [], 0.0, prompt) for prompt in range(len(mask))]
    while live:
        last = mask.new_tensor([beam.tokens[-1:] or [model.config.decoder_start_token_id] for beam in live])
        # By position, since the cache's name differs among the versions of transformers.
        logits, cache, *_ = model(None, mask, last, None, (encoded,), cache, use_cache=True).to_tuple()
        log_ps, tokens = (part.tolist() for part in logits[:, 0].float().log_softmax(dim=1).topk(beams))
        grown = (
            _Beam(beam.prompt, [*beam.tokens, token], beam.log_p + log_p, row)
            for row, beam in enumerate(live)
            for token, log_p in zip(tokens[row], log_ps[row], strict=True)
        )
        kept: list[_Beam] = []
        for prompt, own in itertools.groupby(grown, lambda beam: beam.prompt):
            for beam in sorted(own, key=lambda beam: -beam.log_p)[: beams - len(ended[prompt])]:
                (ended[prompt] if beam.tokens[-1] == end or len(beam.tokens) == longest else kept).append(beam)
        parents = torch.tensor([beam.parent for beam in kept]).to(mask)
        cache.self_attention_cache.reorder_cache(parents)
        if [beam.prompt for beam in kept] != [beam.prompt for beam in live]:
            cache.cross_attention_cache.reorder_cache(parents)
            # With its keys and values cached, the encoder's output is no longer read.
            encoded, mask = encoded[:1].expand(len(kept), -1, -1), mask[parents]
        live = kept
    answers = [[(beam.tokens, math.exp(beam.log_p / len(beam.tokens))) for beam in own] for own in ended]
    return [sorted(own, key=lambda answer: -answer[1]) for own in answers]
