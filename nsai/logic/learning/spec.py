"""The description of a program's training data."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from nsai.errors import UserError, require, suggestion
from nsai.io.columns import ColumnType
from nsai.io.pixel_range import EIGHT_BITS, PixelRange
from nsai.io.progress import with_progress
from nsai.logic.learning.examples import Example
from nsai.logic.learning.knowledge import Knowledge
from nsai.logic.learning.learnable import ParameterKey
from nsai.logic.terms import Predicate, Term, written
from nsai.networks.standardize import as_float, channel_statistics
from nsai.spec import Spec

log = logging.getLogger(__name__)

_INPUTS_MEASURED = 4096


class ProgramSpec(Spec):
    """What the training examples settle about the model of a program.

    Attributes:
        program: The program's text.
        file: Its name in error messages.
        supplied: The predicates that the examples have facts of.
        input_shapes: For each network that the examples use, the shape of its inputs when they are joined.
        learned: For each key of a learnable statement that the examples use, the shares that it starts from.
        always_answered: Whether every training example's query has an answer, so that a prediction always gives one.
        features: The order of each set of named features.
        columns: The types of the training table's features and facts, if the data came from a table.
        pixel_range: How the values of images are scaled.
        statistics: The mean and the standard deviation of each network's channels or features. The weights keep them.
        knowledge: The program, with the structures that were compiled to describe the examples.
    """

    program: str
    file: str
    supplied: tuple[Predicate, ...] = ()
    input_shapes: dict[str, tuple[int, ...]] = {}
    learned: tuple[tuple[int, str, tuple[float, ...]], ...] = ()
    always_answered: bool = False
    features: tuple[tuple[str, ...], ...] = ()
    columns: dict[str, ColumnType] = {}
    pixel_range: PixelRange | None = EIGHT_BITS
    statistics: dict[str, tuple[Tensor, Tensor]] = Field(default={}, exclude=True)
    knowledge: Knowledge | None = Field(default=None, exclude=True)

    @classmethod
    def of(cls, examples: Sequence[Example], knowledge: Knowledge, pixel_range: PixelRange | None = EIGHT_BITS) -> Self:
        """Compile and describe training examples."""
        supplied = sorted({fact.predicate for example in examples for fact in (*example.facts, *example.chances)})
        samples: dict[str, list[Tensor]] = defaultdict(list)
        learned: dict[ParameterKey, list[float]] = {}
        impossible = []
        # Spread over the file, since it may be sorted.
        stride = max(sum(len(example.inputs) for example in examples) // _INPUTS_MEASURED, 1)
        for number, example in enumerate(with_progress(examples, "Compiling the program for examples", len(examples))):
            structure = knowledge.structure(example, supplied)
            learned |= structure.learned
            if example.result is not None and structure.column_of(example.result) is None:
                impossible.append(example)
            for network, calls in structure.calls.items():
                if number % stride == 0 or network not in samples:
                    samples[network] += [_joined(example, network, names, samples[network]) for names in calls]
        _require_results(examples, impossible)
        return cls(
            program=knowledge.text,
            file=knowledge.file,
            supplied=tuple(supplied),
            input_shapes={network: tuple(inputs[0].shape) for network, inputs in samples.items()},
            learned=tuple((*key, tuple(starts)) for key, starts in sorted(learned.items())),
            always_answered=not any(example.result is False for example in examples),
            statistics={network: channel_statistics(torch.stack(inputs)) for network, inputs in samples.items()},
            knowledge=knowledge,
            pixel_range=pixel_range,
        )

    def require_same_layers(self, other: Self) -> None:
        """Refuse data that needs other networks or other learnable probabilities."""
        require(
            self.input_shapes == other.input_shapes,
            f"The networks' inputs have the shapes {other.input_shapes}, and had {self.input_shapes} in training.",
        )
        require(
            [entry[:2] for entry in self.learned] == [entry[:2] for entry in other.learned],
            "These examples use other learnable probabilities than the checkpoint has. Start a new run.",
        )


def missing_input(example: Example, network: str, name: Term) -> UserError:
    """Make the error for an example that lacks an input to which the program applies a network."""
    known = list(map(written, example.inputs))
    return example.place.error(
        f"the program applies the network {network} to the input {written(name)}, and the example has "
        f"{', '.join(known[:8]) or 'none'}.{suggestion(written(name), known)}"
    )


def _joined(example: Example, network: str, names: Sequence[Term], earlier: Sequence[Tensor]) -> Tensor:
    """Return the inputs of one call of a network, joined along their channels or features."""
    for name in names:
        if name not in example.inputs:
            raise missing_input(example, network, name)
    parts = [as_float(example.inputs[name]) for name in names]
    if len({part.shape[1:] for part in parts}) > 1:
        raise example.place.error(f"the network {network} gets inputs that cannot be joined: images and features.")
    joined = torch.cat(parts)
    if earlier and joined.shape != earlier[0].shape:
        shapes = f"{list(joined.shape)}, and earlier one of {list(earlier[0].shape)}"
        raise example.place.error(f"the network {network} gets an input of the shape {shapes}.")
    return joined


def _require_results(examples: Sequence[Example], impossible: Sequence[Example]) -> None:
    stated = sum(example.result is not None for example in examples)
    require(stated > 0, "There is nothing to learn from: no training example has a `result`.")
    if impossible:
        cause = f"the program cannot derive `{impossible[0].result}`, whatever it learns"
        if len(impossible) == stated:
            raise impossible[0].place.error(f"{cause}, nor any other example's result. Check the results' spelling.")
        log.warning(f"{impossible[0].place}: {cause}. Training leaves out all such examples: {len(impossible)}.")
