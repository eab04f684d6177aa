"""What a frozen encoder has made of each text."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Computes each text's value once, in bounded memory.

    Args:
        compute: The values of several texts.
        most: How many to hold, beside those that are kept for good.
    """

    def __init__(self, compute: Callable[[list[str]], Iterable[T]], most: int) -> None:
        self._compute, self._most = compute, most
        self._values: dict[str, T] = {}
        self._kept: dict[str, T] = {}

    def __call__(self, texts: Sequence[str]) -> list[T]:
        if len(self._values) > len(self._kept) + self._most:
            self._values = dict(self._kept)
        if new := [text for text in dict.fromkeys(texts) if text not in self._values]:
            self._values.update(zip(new, self._compute(new), strict=True))
        return [self._values[text] for text in texts]

    def keep(self, texts: Iterable[str]) -> None:
        """Compute these together, and hold them for good.

        A value's last digits depend on its batch. So a resumed run repeats an unbroken one only if both start here.
        """
        distinct = list(dict.fromkeys(texts))
        self._kept = dict(zip(distinct, self(distinct), strict=True))
