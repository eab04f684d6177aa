"""Make predictions in the user's own symbols, each with an account of what the knowledge corrected."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from torch import Tensor

from nsai.abduction.evaluation import raw_reading, without_input_labels
from nsai.abduction.examples import Batch
from nsai.abduction.knowledge import Result, Symbol
from nsai.abduction.reasoner import Reasoner
from nsai.abduction.teacher import restrict_to_labels
from nsai.prediction import Prediction

Change = TypedDict("Change", {"slot": int, "from": Symbol, "to": Symbol})
"""One slot, counted from 1, in which the knowledge corrected the network."""


class Explanation(TypedDict):
    """What the network read in one example, and how the knowledge changed that."""

    raw_reading: list[Symbol]  # the network's most probable symbol in each slot
    raw_confidences: list[float]  # the probability of each of those
    reading: list[Symbol] | None  # the most probable reading that the knowledge allows, given any stated result
    changed: list[Change]  # where the two readings differ
    agreement: float  # the probability that the network gives to all readings which the knowledge allows


def predictions(
    reasoner: Reasoner, batch: Batch, log_probs: Tensor, checks_only: bool, explained: bool
) -> Iterator[Prediction[Explanation | None]]:
    """Predict the result of each example of a batch.

    Args:
        reasoner: Holds the knowledge.
        batch: The examples. A stated result shapes the explanation, and never a predicted result.
        log_probs: ``[batch, slots, symbols]``, the network's prediction.
        checks_only: Whether the knowledge only says what is valid. The prediction is then the reading.
        explained: Whether to give the explanations.

    Yields:
        One record per example. For a lone symbol, the prediction is that symbol.
    """
    log_weights = without_input_labels(batch, log_probs)
    predict = _predict_valid_readings if checks_only else _predict_results
    answers, log_confidences = predict(reasoner, batch, log_weights)
    confidences = log_confidences.exp().nan_to_num(0).clamp_max(1).tolist()

    first_slot = log_probs[:, 0].max(-1)
    lone_symbols, lone_log_probs = first_slot.indices.tolist(), first_slot.values.tolist()

    explanations = _explanations(reasoner, batch, log_probs) if explained else [None] * len(answers)
    for row, (length, explanation) in enumerate(zip(batch.lengths, explanations, strict=True)):
        if length:
            answer, confidence = answers[row], confidences[row]
        else:
            answer, confidence = reasoner.symbols[lone_symbols[row]], math.exp(lone_log_probs[row])
        yield Prediction(
            id=batch.names[row], prediction=answer, confidence=round(confidence, 6), explanation=explanation
        )


def _predict_results(reasoner: Reasoner, batch: Batch, log_weights: Tensor) -> tuple[list[Any], Tensor]:
    """Return the result of each example's best possible reading, and the log-probability of that result."""
    readings, _ = _best_readings(reasoner, log_weights, [None] * len(batch.results), batch.lengths)
    results = [reasoner.deduce(reading) if reading else None for reading in readings]
    return results, reasoner.abduce(log_weights, results, batch.lengths).log_weight


def _predict_valid_readings(reasoner: Reasoner, batch: Batch, log_weights: Tensor) -> tuple[list[Any], Tensor]:
    """Return each example's best valid reading, and its log-probability among the valid ones."""
    readings, best_log_weight = _best_readings(reasoner, log_weights, batch.results, batch.lengths)
    total_log_weight = reasoner.abduce(log_weights, batch.results, batch.lengths).log_weight
    answers = [_to_symbols(reasoner, reading) if reading else None for reading in readings]
    return answers, best_log_weight - total_log_weight


def _explanations(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> Iterator[Explanation]:
    log_weights = restrict_to_labels(log_probs, batch.labels)
    best_readings, _ = _best_readings(reasoner, log_weights, batch.results, batch.lengths)
    agreements = reasoner.abduce(log_weights, batch.results, batch.lengths).log_weight.exp().clamp_max(1).tolist()
    raw_readings = raw_reading(batch, log_probs).tolist()
    raw_confidences = log_probs.amax(-1).exp().tolist()

    for row, (length, best) in enumerate(zip(batch.lengths, best_readings, strict=True)):
        corrected: list[Symbol] | None
        if length:
            raw = _to_symbols(reasoner, raw_readings[row][:length])
            corrected = _to_symbols(reasoner, best) if best else None
            agreement = round(agreements[row], 6)
        else:  # a lone symbol, which the knowledge is not asked about
            raw = corrected = _to_symbols(reasoner, raw_readings[row][:1])
            agreement = 1.0
        pairs = enumerate(zip(raw, corrected or raw, strict=True), start=1)
        yield Explanation(
            raw_reading=raw,
            raw_confidences=[round(value, 6) for value in raw_confidences[row][: len(raw)]],
            reading=corrected,
            changed=[{"slot": slot, "from": old, "to": new} for slot, (old, new) in pairs if old != new],
            agreement=agreement,
        )


def _best_readings(
    reasoner: Reasoner, log_weights: Tensor, results: Sequence[Result | None], lengths: Sequence[int]
) -> tuple[list[list[int] | None], Tensor]:
    """Return each example's best consistent reading as symbol indices, or ``None``, and its log-weight."""
    best = reasoner.abduce(log_weights, results, lengths, hard=True)
    rows = zip(best.posterior.argmax(-1).tolist(), lengths, best.explained.tolist(), strict=True)
    return [reading[:length] if explained else None for reading, length, explained in rows], best.log_weight


def _to_symbols(reasoner: Reasoner, reading: Sequence[int]) -> list[Symbol]:
    return [reasoner.symbols[index] for index in reading]
