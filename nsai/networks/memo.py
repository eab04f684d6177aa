"""A cache for the outputs of a frozen text encoder."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Memoises a function that works on batches of texts, in bounded memory.

    When the cache is over its size, it is emptied of all but the texts that were pinned with `keep`.

    Args:
        compute: Returns one value per text. If the memo is to be copied or pickled with its encoder, this must be
            a bound method and not a closure, which would go on calling the original encoder.
        most: How many values to hold besides the pinned ones.
    """

    def __init__(self, compute: Callable[[list[str]], Iterable[T]], most: int) -> None:
        self._compute = compute
        self._max_unpinned = most
        self._values: dict[str, T] = {}  # the pinned ones included
        self._pinned: dict[str, T] = {}

    def __call__(self, texts: Sequence[str]) -> list[T]:
        """Return the value of each text. Those that are not cached are computed in one batch."""
        if len(self._values) > len(self._pinned) + self._max_unpinned:
            self._values = dict(self._pinned)
        if missing := [text for text in dict.fromkeys(texts) if text not in self._values]:
            self._values.update(zip(missing, self._compute(missing), strict=True))
        return [self._values[text] for text in texts]

    def keep(self, texts: Iterable[str]) -> None:
        """Compute these texts together and pin them, in place of any that were pinned before.

        A value's last digits depend on the batch that it was computed in. So a resumed run repeats an uninterrupted
        one exactly only if both start by pinning their texts.
        """
        distinct = list(dict.fromkeys(texts))
        self._pinned = dict(zip(distinct, self(distinct), strict=True))
