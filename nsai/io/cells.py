"""Numbers and truth values as people type them."""

import re
from collections.abc import Iterable
from decimal import Decimal

TRUTH = dict.fromkeys(["true", "yes", "y", "t", "1"], True) | dict.fromkeys(["false", "no", "n", "f", "0"], False)
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?"})


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} '\u2019\u00a0\u202f]\d{{3}})+)"
    mark = re.escape(decimal)
    return re.compile(rf"[+\-\u2212]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][+-]?\d{{1,3}})?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {
    mark: str.maketrans({mark: ".", "\u2212": "-"} | dict.fromkeys(f"{grouping} '\u2019\u00a0\u202f"))
    for mark, grouping in [(".", ","), (",", ".")]
}


class Numbers:
    """Reads one table's numbers. Its decimal mark is that of the first cell which can be read only one way."""

    def __init__(self, decimal: str | None = None) -> None:
        self.decimal = decimal

    @staticmethod
    def fits(cell: str) -> bool:
        """Whether it is a number with either decimal mark."""
        return any(form.fullmatch(cell) for form in _PATTERNS.values())

    def learn(self, cells: Iterable[str]) -> None:
        if self.decimal is None:
            fitting = ([mark for mark, form in _PATTERNS.items() if form.fullmatch(cell)] for cell in cells)
            self.decimal = next((marks[0] for marks in fitting if len(marks) == 1), None)

    def plain(self, cell: str) -> str:
        """The number as Python writes it. Raises ``ValueError`` with the cause if it is none, or ambiguous."""
        mark = self.decimal or "."
        if not _PATTERNS[mark].fullmatch(cell):
            cause = f" with the decimal mark {mark!r}, which the rest of the table uses" if self.fits(cell) else ""
            raise ValueError(f"{cell[:40]!r} is not a number{cause}")
        if self.decimal is None and "," in cell:
            raise ValueError(f"in {cell!r} the comma may mark decimals or thousands; set the `decimal` option")
        if "." in cell:
            self.decimal = mark  # later chunks must read as this one did
        return cell.translate(_PLAIN[mark])

    def exact(self, cell: str) -> int | float:
        """An integer of any length stays exact; anything else becomes a float."""
        text = self.plain(cell)
        value = Decimal(text)  # unlike int(), it has no limit on digits
        return int(value) if "e" not in text.lower() and value == int(value) else float(value)


def truth(cell: str) -> bool:
    try:
        return TRUTH[cell.casefold()]
    except KeyError:
        raise ValueError(f"{cell[:40]!r} is not true/false, yes/no or 1/0") from None
