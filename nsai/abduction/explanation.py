"""Predictions in the user's own names, each with what the knowledge changed."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from torch import Tensor

from nsai.abduction.evaluation import raw_reading
from nsai.abduction.examples import ABSENT, Batch
from nsai.abduction.knowledge import Result, Symbol
from nsai.abduction.reasoner import Reasoner
from nsai.abduction.teacher import obeying
from nsai.prediction import Prediction

Change = TypedDict("Change", {"slot": int, "from": Symbol, "to": Symbol})


class Explanation(TypedDict):
    raw_reading: list[Symbol]  # the network's own
    raw_confidences: list[float]
    reading: list[Symbol] | None  # the most probable that the knowledge allows, given any stated result
    changed: list[Change]  # slots count from 1
    agreement: float  # the probability that the network gives to readings which the knowledge allows


def predictions(
    reasoner: Reasoner, batch: Batch, log_probs: Tensor, checks_only: bool, explained: bool
) -> Iterator[Prediction[Explanation | None]]:
    """One an example.

    Args:
        reasoner: Holds the knowledge.
        batch: The examples. A stated result shapes the explanation, and never a predicted result.
        log_probs: ``[batch, slots, symbols]``.
        checks_only: Whether the knowledge only says what is valid. The prediction is then the reading.
        explained: Whether to give the explanations.
    """
    # The answer is the model's own: it takes known slots from the file, and neither labels nor results.
    unaided = obeying(batch.labels.masked_fill(batch.seen, ABSENT), log_probs)
    assumed = batch.results if checks_only else [None] * len(batch.results)
    chosen, log_chosen = _best_readings(reasoner, unaided, assumed, batch.lengths)
    if checks_only:
        answers: list[Any] = [reading and _named(reasoner, reading) for reading in chosen]
        log_confidences = log_chosen - reasoner.abduce(unaided, assumed, batch.lengths).log_weight
    else:
        answers = [reading and reasoner.deduce(reading) for reading in chosen]
        log_confidences = reasoner.abduce(unaided, answers, batch.lengths).log_weight
    confidences = log_confidences.exp().nan_to_num(0).clamp_max(1).tolist()
    lone_log_confidences, lone_symbols = (part.tolist() for part in log_probs[:, 0].max(-1))
    explanations = _explanations(reasoner, batch, log_probs) if explained else [None] * len(answers)
    for row, (length, explanation) in enumerate(zip(batch.lengths, explanations, strict=True)):
        yield Prediction(
            id=batch.names[row],
            prediction=answers[row] if length else reasoner.symbols[lone_symbols[row]],
            confidence=round(confidences[row] if length else math.exp(lone_log_confidences[row]), 6),
            explanation=explanation,
        )


def _explanations(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> Iterator[Explanation]:
    weights = obeying(batch.labels, log_probs)
    allowed, _ = _best_readings(reasoner, weights, batch.results, batch.lengths)
    agreements = reasoner.abduce(weights, batch.results, batch.lengths).log_weight.exp().clamp_max(1).tolist()
    raws, sureness = raw_reading(batch, log_probs).tolist(), log_probs.amax(-1).exp().tolist()
    for row, (length, reading) in enumerate(zip(batch.lengths, allowed, strict=True)):
        raw = _named(reasoner, raws[row][: length or 1])
        corrected = (reading and _named(reasoner, reading)) if length else raw
        pairs = enumerate(zip(raw, corrected or raw, strict=True), start=1)
        yield Explanation(
            raw_reading=raw,
            raw_confidences=[round(value, 6) for value in sureness[row][: len(raw)]],
            reading=corrected,
            changed=[{"slot": slot, "from": old, "to": new} for slot, (old, new) in pairs if old != new],
            agreement=round(agreements[row], 6) if length else 1.0,
        )


def _best_readings(
    reasoner: Reasoner, weights: Tensor, results: Sequence[Result | None], lengths: Sequence[int]
) -> tuple[list[list[int] | None], Tensor]:
    best = reasoner.abduce(weights, results, lengths, hard=True)
    rows = zip(best.posterior.argmax(-1).tolist(), lengths, best.explained.tolist(), strict=True)
    return [reading[:length] if explained else None for reading, length, explained in rows], best.log_weight


def _named(reasoner: Reasoner, reading: Sequence[int]) -> list[Symbol]:
    return [reasoner.symbols[index] for index in reading]
