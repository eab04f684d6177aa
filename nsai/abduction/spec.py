"""The description of abduction's training data."""

from collections.abc import Sequence
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch, Examples
from nsai.abduction.reasoner import Reasoner
from nsai.errors import require
from nsai.io.columns import ColumnType
from nsai.io.pixel_range import UNRECORDED, PixelRange, scaled_tensors
from nsai.networks.standardize import channel_statistics
from nsai.spec import Spec

_EXAMPLES_TRIED = 64


class AbductionSpec(Spec):
    """What abduction's training examples settle about a model.

    Attributes:
        input_shape: The shape of the input of one slot.
        symbols: The text of each symbol, in the order of the network's outputs.
        features: The names of an input's features, in order, if the data names them.
        columns: The types of the training table's features and results, if the data came from a table.
        checks_only: Whether the examples have no results, so that the knowledge only says which readings are valid.
        implied_result: The result of an example that states none: ``True`` where the knowledge is a test.
        slots: The length of the longest example.
        has_labels: Whether any slot has a label.
        pixel_range: How the values of images are scaled, or ``None`` if the inputs are rows of features.
        statistics: The mean and the standard deviation of each channel or feature. The model's weights keep them.
    """

    input_shape: tuple[int, ...]
    symbols: tuple[str, ...]
    features: tuple[str, ...] = ()
    columns: dict[str, ColumnType] = Field(default_factory=dict)
    checks_only: bool = False
    implied_result: bool | None = None
    slots: int | None = None
    has_labels: bool = True
    pixel_range: PixelRange | None = UNRECORDED
    statistics: tuple[Tensor, Tensor] | None = Field(default=None, exclude=True)

    @classmethod
    def of(
        cls,
        examples: Examples,
        reasoner: Reasoner | None,
        features: Sequence[str] = (),
        pixel_range: PixelRange | None = UNRECORDED,
    ) -> Self:
        """Describe training examples, and refuse those from which the knowledge could teach nothing."""
        has_labels = bool((examples.labels != ABSENT).any())
        checks_only = all(result is None or result is True for result in examples.results)
        length = max(examples.lengths)
        implied_result = None
        if reasoner:
            if checks_only and length > 0 and isinstance(reasoner.some_result(length), bool):
                implied_result = True
            if not has_labels:
                _require_an_explanation(examples, reasoner)
            if checks_only and not has_labels:
                _require_a_constraint(reasoner, length, implied_result)
        return cls(
            input_shape=tuple(examples.inputs.shape[1:]),
            symbols=tuple(map(str, reasoner.symbols if reasoner else examples.symbols)),
            features=tuple(features),
            checks_only=checks_only,
            implied_result=implied_result,
            slots=examples.slots.shape[1],
            has_labels=has_labels,
            pixel_range=pixel_range,
            statistics=channel_statistics(examples.inputs),
        )

    def scaled(self, inputs: Tensor) -> Tensor:
        """Scale a user's own ``[inputs, ...]`` as the training inputs were scaled."""
        return scaled_tensors(inputs, self.pixel_range)

    def require_same_layers(self, other: Self) -> None:
        """Refuse inputs of another shape."""
        self.require_shape(other.input_shape)

    def require_shape(self, shape: Sequence[int]) -> None:
        """Refuse an input whose shape is not that of the training inputs."""
        require(
            tuple(shape) == self.input_shape,
            f"The inputs have the shape {list(shape)}, and the model was trained on {list(self.input_shape)}.",
        )

    def with_implied_results(self, batch: Batch) -> Batch:
        """Return the batch with `implied_result` for each result that it does not state."""
        if self.implied_result is None:
            return batch
        return batch._replace(results=[self.implied_result if result is None else result for result in batch.results])


def _require_an_explanation(examples: Examples, reasoner: Reasoner) -> None:
    sample = examples.batch(torch.linspace(0, len(examples) - 1, _EXAMPLES_TRIED).long())
    weights = torch.zeros(*sample.seen.shape, len(reasoner.symbols))
    if reasoner.is_exact(sample.lengths):
        require(
            bool(reasoner.abduce(weights, sample.results, sample.lengths).explained.any()),
            f"The knowledge explains no training example. The first has the result {sample.results[0]!r}, and "
            f"one reading of that length gives {reasoner.some_result(sample.lengths[0])!r}. Check that "
            "`deduce` returns a value, of the same kind as the results.",
        )


def _require_a_constraint(reasoner: Reasoner, length: int, result: bool | None) -> None:
    uniform = torch.zeros(1, length, len(reasoner.symbols)).log_softmax(-1)
    log_share_allowed = float(reasoner.abduce(uniform, [result]).log_weight)
    require(
        log_share_allowed < -1e-4,
        "There is nothing to learn from: the training examples have no results and no labels, "
        "and the knowledge allows every reading. Results go in a column named `result`.",
    )
