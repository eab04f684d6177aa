"""One cell as people type it: a number, a date, a truth value or a mark for a missing value.

Nothing here guesses. Where a cell can be read in two ways, the caller says which, or gets a ``ValueError``.
"""

import re
import unicodedata
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

DecimalMark = Literal[".", ","]
DateOrder = Literal["ymd", "dmy", "mdy"]

TRUTH = dict.fromkeys(["true", "yes", "y", "t", "1"], True) | dict.fromkeys(["false", "no", "n", "f", "0"], False)

MISSING_TEXT = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
"""What stands for a missing value in any column, in lower case."""
MISSING = MISSING_TEXT | {
    "none",
    "nat",
    "n.a.",
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "#div/0!",
    "#value!",
    "#num!",
    "#ref!",
}
"""What stands for one among numbers, dates and truth values. In text, ``none`` and ``-`` are categories."""

SECONDS_PER_DAY = 86_400

_SIGN = r"[+\-\u2212]"
_SPACES = " '\u2019\u00a0\u202f\u2009"  # these group digits with either decimal mark
_CURRENCY = (
    r"[A-Z]{0,2}\$|[£¥\u20a0-\u20bf฿￥]|zł|Kč|kr\.?|元|円"
    r"|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|SGD|HKD"
)
_SAME_CURRENCY = {"US$": "$", "USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_NUMERAL = re.compile(
    rf"(?P<bracket>\()?(?P<sign>{_SIGN})?(?:(?P<before>{_CURRENCY})\s*(?(sign)|(?P<late_sign>{_SIGN})?))?"
    rf"(?P<digits>[.,]?\d(?:[{_SPACES}.,]?\d)*+[.,]?)(?:[eE](?P<exponent>[+-]?\d{{1,3}}))?"
    rf"(?(before)|(?:\s*(?P<after>%|{_CURRENCY}))?)(?(bracket)\)|(?(sign)|(?P<final_sign>-)?))"
)
_DIGITS = {
    ".": re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[,{_SPACES}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:\.\d*)?"),
    ",": re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[.{_SPACES}]\d{{3}})+)(?:,\d*)?"),
}
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~"))}  # as East Asian keyboards type them
_TO_PYTHON = {
    ".": str.maketrans(dict.fromkeys(f",{_SPACES}")),
    ",": str.maketrans({",": "."} | dict.fromkeys(f".{_SPACES}")),
}

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, start=1) for length in (3, 4, 9)}
_TIME = (
    r"(?:(?:T|,?\s+)(?P<time>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[AP]M)?"
    r"\s?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NAMED_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = [
    re.compile(form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        # With points and a short year it must be 01.02.24, since 1.2.24 is a version number.
        rf"(?!\d\.\d\d?\.\d\d\b|\d\d\.\d\.\d\d\b)(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2{_YEAR}",
        rf"(?:[a-z]+,\s)?{_DAY}\.?[-/ ]?{_NAMED_MONTH},?[-/ ]?{_YEAR}",
        rf"(?:[a-z]+,\s)?{_NAMED_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    )
]


def folded(text: str) -> str:
    """Return the form in which names and categories are compared: case, stray spaces and accent encoding aside."""
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


def truth(cell: str) -> bool:
    """Read true/false, yes/no or 1/0. Raises ``ValueError`` for anything else."""
    try:
        return TRUTH[cell.casefold()]
    except KeyError:
        raise ValueError(f"{cell[:40]!r} is not true/false, yes/no or 1/0") from None


class Numeral(NamedTuple):
    """A cell that is a number with at least one of the two decimal marks.

    Attributes:
        readings: For each mark that it fits, the number as Python writes it. ``45%`` is ``45e-2``.
        currency: Its currency sign, or an empty string.
    """

    readings: dict[str, str]
    currency: str

    @classmethod
    def parse(cls, cell: str) -> "Numeral | None":
        """Return the numeral, or ``None`` if the cell is not a number. Brackets or a final minus negate it."""
        if not (match := _NUMERAL.fullmatch(cell if cell.isascii() else cell.translate(_FROM_FULL_WIDTH))):
            return None
        bracket, sign, before, late_sign, digits, exponent, after, final_sign = match.groups()
        minus = "-" if bracket or final_sign or (sign or late_sign or "+") != "+" else ""
        if after == "%":
            exponent, after = str(int(exponent or 0) - 2), None
        scale = f"e{exponent}" if exponent else ""
        readings = {
            mark: minus + digits.translate(_TO_PYTHON[mark]) + scale
            for mark, form in _DIGITS.items()
            if form.fullmatch(digits)
        }
        currency = before or after or ""
        return cls(readings, _SAME_CURRENCY.get(currency, currency)) if readings else None

    @property
    def is_ambiguous(self) -> bool:
        """Whether the decimal mark changes its value, as that of ``1,234``."""
        return len(set(self.readings.values())) > 1


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return cell.replace(".", "", 1).isdecimal() or Numeral.parse(cell) is not None


def number_text(cell: str, decimal: DecimalMark | None, currency: str = "") -> str:
    """Return a cell's number as Python writes it, with all its digits.

    Args:
        cell: Trimmed text.
        decimal: The decimal mark of the cell's column, if that is known.
        currency: The currency of the cell's column, if it has one.

    Raises:
        ValueError: If the cell is no number, does not fit its column, or is ambiguous. The message gives the cause.
    """
    numeral = Numeral.parse(cell)
    if numeral is None:
        raise ValueError(f"{cell[:40]!r} is not a number")
    if currency and numeral.currency not in {currency, ""}:
        raise ValueError(f"{cell[:40]!r} is not in {currency}, as the rest of the column is. Convert it")
    if decimal is None and numeral.is_ambiguous:
        mark = "comma" if "," in cell else "point"
        raise ValueError(f"in {cell!r} the {mark} may mark decimals or thousands; set the `decimal` option")
    if decimal is not None and decimal not in numeral.readings:
        raise ValueError(f"{cell[:40]!r} is not a number with the decimal mark {decimal!r}, which its column uses")
    return numeral.readings[decimal] if decimal else next(iter(numeral.readings.values()))


def exact_number(cell: str, decimal: DecimalMark | None) -> int | float:
    """Read a number as `number_text` does. An integer of any length stays exact, and anything else is a float."""
    text = number_text(cell, decimal)
    value = Decimal(text)  # unlike int(), it has no limit on digits
    return int(value) if "e" not in text and value == int(value) else float(value)


def date_orders(cell: str) -> set[DateOrder]:
    """Return the orders that a date could be written in, or an empty set if the cell does not look like a date.

    ``ymd`` stands for every form that needs no order, such as ``2024-03-01`` and ``1 March 2024``.
    """
    parts = _date_parts(cell)
    if parts is None or "first" not in parts:
        return {"ymd"} if parts else set()
    months: dict[DateOrder, str] = {"mdy": parts["first"], "dmy": parts["second"]}
    return {order for order, month in months.items() if 1 <= int(month) <= 12}


def read_date(cell: str, order: DateOrder | None = None, date_format: str | None = None) -> datetime:
    """Read a date with an optional time. A time in another zone is converted to UTC, and any other is left as it is.

    Args:
        cell: Trimmed text.
        order: Whether the day or the month comes first in the cell's column, if that is known.
        date_format: A ``strptime`` format, which is tried first.

    Raises:
        ValueError: If the cell is no date or is ambiguous. The message gives the cause.
    """
    moment = (date_format and formatted_date(cell, date_format)) or _date_as_written(cell, order)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def formatted_date(cell: str, date_format: str) -> datetime | None:
    """Return the date that a cell writes in this ``strptime`` format, or ``None`` if it does not fit."""
    try:
        return datetime.strptime(cell, date_format)
    except ValueError:
        return None


def _date_parts(cell: str) -> dict[str, str] | None:
    return next((match.groupdict("") for form in _DATES if (match := form.fullmatch(cell))), None)


def _date_as_written(cell: str, order: DateOrder | None) -> datetime:
    parts = _date_parts(cell)
    if parts is None:
        raise ValueError(f"{cell[:40]!r} is not a date. Write it as 2024-12-31, or set the `date_format` option")
    if len(parts["year"]) == 2:
        raise ValueError(f"{cell!r} has no four-digit year. Set the `date_format` option, such as %d/%m/%y or %m/%d/%y")
    if "first" in parts:
        parts["day"], parts["month"] = _day_and_month(cell, parts["first"], parts["second"], order)
    month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
    hour, _, rest = (parts["time"] or "0:00").partition(":")
    hours = int(hour) % 12 + 12 * (parts["half"].upper() == "PM") if parts["half"] else int(hour)
    zone = parts["zone"].upper().replace("UTC", "Z")
    try:
        return datetime.fromisoformat(f"{parts['year']}-{month:02}-{int(parts['day']):02}T{hours:02}:{rest}{zone}")
    except ValueError as error:
        raise ValueError(f"{cell!r} is not a date: {error}") from None


def _day_and_month(cell: str, first: str, second: str, order: DateOrder | None) -> tuple[str, str]:
    possible = date_orders(cell)
    if order in {"dmy", "mdy"}:
        if possible and order not in possible:
            leading = "day" if order == "dmy" else "month"
            raise ValueError(f"{cell!r} does not have the {leading} first, as the rest of its column has")
        possible = {order}
    if len(possible) > 1 and int(first) != int(second):
        raise ValueError(
            f"in {cell!r} the day and the month are ambiguous. Set the `date_format` option, "
            "such as %d/%m/%Y or %m/%d/%Y"
        )
    return (first, second) if "dmy" in possible else (second, first)
