"""The examples that a program is asked about, and batches of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from nsai.logic.syntax import Place
from nsai.logic.terms import Struct, Term
from nsai.transfer import to_device


@dataclass(frozen=True, slots=True)
class Example:
    """One question to a program.

    Attributes:
        name: The user's id for it.
        query: What is asked. It may have variables.
        result: The one instance of the query that holds, ``False`` if none does, or ``None`` if that is not known.
        inputs: The images and rows of features, each by the term that a neural predicate calls it.
        facts: The facts that are certain.
        chances: The facts that have a probability. Examples that differ only in those numbers share a diagram.
        evidence: The atoms that are observed to hold, and the negations of those that are observed not to.
        place: Where it stands, for error messages.
    """

    name: str | int
    query: Struct
    result: Struct | bool | None = None
    inputs: Mapping[Term, Tensor] = field(default_factory=dict)
    facts: frozenset[Struct] = frozenset()
    chances: Mapping[Struct, float] = field(default_factory=dict)
    evidence: frozenset[Term] = frozenset()
    place: Place = Place("An example")  # noqa: RUF009


@dataclass(frozen=True)
class Batch:
    """Some examples, with their inputs stacked by shape so that they are augmented and moved together.

    Attributes:
        examples: The examples.
        stacks: One ``[inputs, ...]`` tensor for each shape and type of input.
        positions: For each example, the stack and the row of each of its inputs.
    """

    examples: Sequence[Example]
    stacks: Sequence[Tensor]
    positions: Sequence[Mapping[Term, tuple[int, int]]]

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        """Stack the inputs of some examples."""
        numbers: dict[object, int] = {}
        stacks: dict[int, list[Tensor]] = defaultdict(list)
        positions: list[dict[Term, tuple[int, int]]] = [{} for _ in examples]
        for example, own in zip(examples, positions, strict=True):
            for name, tensor in example.inputs.items():
                number = numbers.setdefault((tensor.shape, tensor.dtype), len(numbers))
                own[name] = number, len(stacks[number])
                stacks[number].append(tensor)
        return cls(examples, [torch.stack(stack) for stack in stacks.values()], positions)

    def __len__(self) -> int:
        return len(self.examples)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """Return the batch with its stacks on a device."""
        return replace(self, stacks=[to_device(stack, device) for stack in self.stacks])
