"""The two forms in which users state what they know."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from nsai.errors import require

# Users choose these types, so that their overrides may narrow them freely.
Symbol: TypeAlias = Any
State: TypeAlias = Any
Result: TypeAlias = Any


class KnowledgeBase(ABC):
    """A function from a reading, one symbol a slot, to its result.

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
        """The reading's result, or ``None`` if the reading is impossible."""

    def alphabet(self, slot: int, length: int) -> Sequence[Symbol]:
        """The symbols that can stand at ``slot`` (from 0) in an example of ``length`` slots."""
        return self.symbols

    def attempts(self) -> Iterator["KnowledgeBase"]:
        """The knowledge to try on an example, strictest first, until one explains it."""
        yield self

    def as_stepwise(self, length: int) -> "StepwiseKnowledgeBase | None":
        """The same knowledge in stepwise form, where it has one."""
        return None


def require_instance(knowledge: object) -> None:
    name = getattr(knowledge, "__name__", repr(knowledge))
    require(isinstance(knowledge, KnowledgeBase), f"Knowledge must be a KnowledgeBase object, such as {name}().")


class Emit(NamedTuple):
    """What ``step`` returns to move to ``state`` and also produce the next piece of the result."""

    state: State
    output: Hashable


class StepwiseKnowledgeBase(KnowledgeBase):
    """Knowledge that takes one symbol at a time, so that its cost is linear in the length.

    Readings that reach equal states are merged: keep in the state only what later steps need.
    A reading's *outputs* are those that its steps emit, followed by ``finish(last state)``.

    Attributes:
        start: The state before the first symbol. States must be hashable, and cannot be ``None``.
    """

    start: State = 0

    @abstractmethod
    def step(self, state: State, symbol: Symbol) -> State | Emit | None:
        """The next state, or ``None`` if the symbol is impossible here."""

    def finish(self, state: State) -> Result | None:
        """The last output, or ``None`` if a reading cannot end in this state."""
        return state

    def order(self, length: int) -> Sequence[int]:
        """The order in which ``step`` takes the slots."""
        return range(length)

    def join(self, outputs: Sequence[Any]) -> Result:
        """The result that a reading's outputs make."""
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def split(self, result: Result, length: int) -> Sequence[Any]:
        """The outputs that make ``result``: the inverse of ``join``. Asked only if some step emits."""
        require(
            isinstance(result, tuple),
            f"{type(self).__name__} emits outputs, so it needs `join` and `split` to turn them into a result and back.",
        )
        return tuple(result)

    def deduce(self, reading: Sequence[Symbol]) -> Result | None:
        state, outputs = self.start, []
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
        return self
