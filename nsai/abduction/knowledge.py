"""The base classes with which users state what they know.

An example is a row of *slots*, each with an input such as an image. A *reading* assigns one symbol to each slot, and
the knowledge deduces a *result* from it. Abduction runs that backwards, from a result to the readings that give it.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from nsai.errors import require

# Users choose these types, so that their overrides may narrow them freely.
Symbol: TypeAlias = Any
State: TypeAlias = Any
Result: TypeAlias = Any


class KnowledgeBase(ABC):
    """Knowledge as a plain function from a reading, which has one symbol per slot, to its result.

    Example::

        class Sum(KnowledgeBase):
            symbols = range(10)

            def deduce(self, reading):
                return sum(reading)

    Attributes:
        symbols: Every symbol, in the order of the network's outputs.
        tolerance: How far a result may be from the stated one, where either is not an integer.
    """

    symbols: Sequence[Symbol] = ()
    tolerance: float = 1e-6

    @abstractmethod
    def deduce(self, reading: Sequence[Symbol]) -> Result | None:
        """Return the reading's result, or ``None`` if the reading is impossible."""

    def alphabet(self, slot: int, length: int) -> Sequence[Symbol]:
        """Return the symbols that can stand at ``slot`` (from 0) in an example of ``length`` slots."""
        return self.symbols

    def attempts(self) -> Iterator["KnowledgeBase"]:
        """Yield the variants of this knowledge to try on an example, strictest first, until one explains it."""
        yield self

    def as_stepwise(self, length: int) -> "StepwiseKnowledgeBase | None":
        """Return the same knowledge in stepwise form for examples of this length, or ``None`` if it has none."""
        return None


def require_instance(knowledge: object) -> None:
    """Raise a `UserError` unless this is a `KnowledgeBase` object. The usual mistake is to pass the class."""
    name = getattr(knowledge, "__name__", repr(knowledge))
    require(isinstance(knowledge, KnowledgeBase), f"Knowledge must be a KnowledgeBase object, such as {name}().")


class Emit(NamedTuple):
    """A return value of ``step`` that moves to ``state`` and also outputs the next piece of the result."""

    state: State
    output: Hashable


class StepwiseKnowledgeBase(KnowledgeBase):
    """Knowledge that takes one symbol at a time, so that its cost is linear in the length.

    It is a deterministic finite-state transducer. Readings that reach equal states are merged, so keep in the state
    only what later steps need.
    A reading's *outputs* are those that its steps emit, followed by ``finish(last state)``.

    Attributes:
        start: The state before the first symbol. States must be hashable, and cannot be ``None``.
    """

    start: State = 0

    @abstractmethod
    def step(self, state: State, symbol: Symbol) -> State | Emit | None:
        """Return the next state, an `Emit` to give an output too, or ``None`` if the symbol is impossible here."""

    def finish(self, state: State) -> Result | None:
        """Return the last output, or ``None`` if a reading cannot end in this state."""
        return state

    def order(self, length: int) -> Sequence[int]:
        """Return the slots, counted from 0, in the order in which ``step`` takes them."""
        return range(length)

    def join(self, outputs: Sequence[Any]) -> Result:
        """Combine a reading's outputs into its result."""
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def split(self, result: Result, length: int) -> Sequence[Any]:
        """Take a result apart into its outputs. This is the inverse of ``join``, and is called only if a step emits."""
        require(
            isinstance(result, tuple),
            f"{type(self).__name__} emits outputs, so it needs `join` and `split` to turn them into a result and back.",
        )
        return tuple(result)

    def deduce(self, reading: Sequence[Symbol]) -> Result | None:
        """Run the steps over a whole reading, and return its result, or ``None`` if it is impossible."""
        state = self.start
        outputs = []
        for slot in self.order(len(reading)):
            state = self.step(state, reading[slot])
            if isinstance(state, Emit):
                state, output = state
                outputs.append(output)
            if state is None:
                return None
        last = self.finish(state)
        return None if last is None else self.join([*outputs, last])

    def as_stepwise(self, length: int) -> "StepwiseKnowledgeBase":
        """Return this object, which is stepwise already."""
        return self
