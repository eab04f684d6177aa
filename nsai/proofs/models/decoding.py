"""A beam search over tokens, which drops each answer from the batch as soon as it ends.

transformers' ``generate`` runs every beam of every prompt until the last one has ended. This search is faster for
that reason and for those in `beams`, and ``benchmarks/proofs/decoder.py`` measures by how much.

The two searches are the same until a prompt's first answer ends. After that, ``generate`` refills the prompt's beam,
while here it stays one narrower, so the later answers can differ.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nsai.proofs.models.beams import BeamDecoder

_ROWS_PER_SOFTMAX = 8  # the logits of so few rows stay in the CPU's cache


class _Beam(NamedTuple):
    prompt: int
    tokens: list[int]
    log_p: float
    parent: int  # the row that it grew from in the previous step


def beam_search(
    model: Any, inputs: Mapping[str, Tensor], beams: int, max_tokens: int
) -> list[list[tuple[list[int], float]]]:
    """Generate several answers for each prompt.

    Args:
        model: A T5 model of transformers, in evaluation mode.
        inputs: The ``input_ids`` and the ``attention_mask``, each ``[prompts, tokens]`` and padded on the right.
        beams: The number of answers per prompt.
        max_tokens: The length at which an answer is cut off. It then has no end-of-sequence token.

    Returns:
        Each prompt's answers, best first, as their tokens and the geometric mean of those tokens' probabilities.
    """
    ids = inputs["input_ids"]
    start_token = model.config.decoder_start_token_id
    eos_token = model.config.eos_token_id
    decoder = BeamDecoder(model, inputs, beams, max_tokens)
    finished: list[list[_Beam]] = [[] for _ in ids]
    live = [_Beam(prompt, tokens=[], log_p=0.0, parent=prompt) for prompt in range(len(ids))]
    while live:
        last_tokens = ids.new_tensor([beam.tokens[-1] if beam.tokens else start_token for beam in live])
        parents = ids.new_tensor([beam.parent for beam in live])
        logits = decoder.step(last_tokens, parents, [beam.prompt for beam in live])
        survivors = []
        for prompt, candidates in itertools.groupby(_extensions(live, logits, beams), key=lambda beam: beam.prompt):
            width = beams - len(finished[prompt])
            for beam in sorted(candidates, key=lambda beam: -beam.log_p)[:width]:
                if beam.tokens[-1] == eos_token or len(beam.tokens) == max_tokens:
                    finished[prompt].append(beam)
                else:
                    survivors.append(beam)
        live = survivors
    return [_ranked(answers) for answers in finished]


def _extensions(live: Sequence[_Beam], logits: Tensor, count: int) -> Iterator[_Beam]:
    """Extend each beam by each of its ``count`` likeliest tokens, given the ``[beams, vocabulary]`` logits."""
    best = [rows.float().log_softmax(dim=1).topk(count) for rows in logits.split(_ROWS_PER_SOFTMAX)]
    log_ps = torch.cat([top.values for top in best]).tolist()
    tokens = torch.cat([top.indices for top in best]).tolist()
    for row, beam in enumerate(live):
        for token, log_p in zip(tokens[row], log_ps[row], strict=True):
            yield _Beam(beam.prompt, [*beam.tokens, token], beam.log_p + log_p, parent=row)


def _ranked(beams: Sequence[_Beam]) -> list[tuple[list[int], float]]:
    answers = [(beam.tokens, math.exp(beam.log_p / len(beam.tokens))) for beam in beams]
    return sorted(answers, key=lambda answer: -answer[1])
