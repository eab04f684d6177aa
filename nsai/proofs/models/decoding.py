"""Beam search that drops each answer from the batch as soon as it ends.

transformers' ``generate`` runs every beam of every prompt until the longest has ended, at twice the cost.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nsai.proofs.models.beams import BeamDecoder

_ROWS_IN_CACHE = 8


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
    decoder = BeamDecoder(model, inputs, beams, longest)
    ended: list[list[_Beam]] = [[] for _ in mask]
    live = [_Beam(prompt, [], 0.0, prompt) for prompt in range(len(mask))]
    while live:
        last = mask.new_tensor(
            [beam.tokens[-1] if beam.tokens else model.config.decoder_start_token_id for beam in live]
        )
        logits = decoder.logits(last, mask.new_tensor([beam.parent for beam in live]), [beam.prompt for beam in live])
        likeliest = (rows.float().log_softmax(dim=1).topk(beams) for rows in logits.split(_ROWS_IN_CACHE))
        log_ps, tokens = (torch.cat(parts).tolist() for parts in zip(*likeliest, strict=True))
        grown = (
            _Beam(beam.prompt, [*beam.tokens, token], beam.log_p + log_p, row)
            for row, beam in enumerate(live)
            for token, log_p in zip(tokens[row], log_ps[row], strict=True)
        )
        kept: list[_Beam] = []
        for prompt, own in itertools.groupby(grown, lambda beam: beam.prompt):
            for beam in sorted(own, key=lambda beam: -beam.log_p)[: beams - len(ended[prompt])]:
                (ended[prompt] if beam.tokens[-1] == end or len(beam.tokens) == longest else kept).append(beam)
        live = kept
    answers = [[(beam.tokens, math.exp(beam.log_p / len(beam.tokens))) for beam in own] for own in ended]
    return [sorted(own, key=lambda answer: -answer[1]) for own in answers]
