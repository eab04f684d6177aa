"""One cell as people type it: a number, a date, a truth value or a mark for a missing value.

Nothing here guesses. Where a cell can be read in two ways, the caller says which, or gets a ``ValueError``.
"""

import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

DecimalMark = Literal[".", ","]
DateOrder = Literal["ymd", "dmy", "mdy"]
Precision = Literal["month", "day", "time", "zone"]

PRECISIONS: tuple[Precision, ...] = ("month", "day", "time", "zone")
"""How much a date says, from the least to the most."""

CLOCK, DAYS = "h:mm", "days"
"""The units of a time such as ``14:05`` and of a duration such as ``3 days``. Both are numbers of days."""

TRUTH = dict.fromkeys(["true", "yes", "y", "t", "1"], True) | dict.fromkeys(["false", "no", "n", "f", "0"], False)

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#spill!", "#calc!"}
_ZERO_WIDTH = "\u200b\u2060\ufeff"
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", _ZERO_WIDTH)  # curly quotes become straight
_GUARDED_CODE = re.compile(r"""^(?:="([^"]*)"|'(\d+))$""")

MISSING_TEXT = frozenset({"", "?", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", *_SPREADSHEET_ERRORS})
"""What stands for a missing value in any column, in lower case."""
MISSING = MISSING_TEXT | {"none", "nat", "-", "--", "\u2013", "\u2014", "."}
"""What stands for one among numbers, dates and truth values. In text, ``none`` and ``-`` are categories."""

INFINITIES = {sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "\u221e")}

SECONDS_PER_DAY = 86_400

_SIGN = r"[+\-\u2212\u2013]"
_SPACES = " '\u2019\u00a0\u202f\u2009"  # these group digits with either decimal mark
_CURRENCY = (
    r"[A-Z]{0,2}\$|[£¥\u20a0-\u20bf฿￥]|zł|Kč|kr\.?|元|円"
    r"|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|SGD|HKD"
)
_SAME_CURRENCY = {"US$": "$", "USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "円": "¥", "INR": "₹"}
_MAGNITUDES = {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9}  # only after a currency sign, since 5m may be metres
_NUMERAL = re.compile(
    rf"(?P<bracket>\()?(?P<sign>{_SIGN})?(?:(?P<before>{_CURRENCY})\s*(?(sign)|(?P<late_sign>{_SIGN})?))?"
    rf"(?P<digits>[.,]?\d(?:[{_SPACES}.,]?\d)*+[.,]?)(?:[eE](?P<exponent>[+-]?\d{{1,3}}))?"
    rf"(?(before)(?:\s?(?P<magnitude>(?i:{'|'.join(_MAGNITUDES)})))?|(?:\s*(?P<after>%|{_CURRENCY}))?)"
    r"(?(bracket)\)|(?(sign)|(?P<final_sign>-)?))"
)
_CURRENCY_OUTSIDE = re.compile(rf"^({_CURRENCY})\s*\(")  # as in $(30.00)
_ACCOUNTING_ZERO = re.compile(rf"({_CURRENCY})\s*-|-\s*({_CURRENCY})")
_DURATION = re.compile(
    r"(?=.)(?:(?P<days>-?\d{1,9}(?:\.\d+)?) days?,? ?)?"
    r"(?:(?P<sign>[+-])?(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?\s?(?P<half>[AP]M)?)?",
    re.IGNORECASE,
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
_MONTH_ALONE = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>0[1-9]|1[0-2])",
        r"(?P<month>0[1-9]|1[0-2])[-/](?P<year>(?:19|20)\d\d)",
        rf"{_NAMED_MONTH}[-/ ](?P<year>\d{{4}})",
    )
]
_DOUBTFUL_YEARS = range(40, 69)  # of two digits: 55 may be a birth in 1955, or the end of a loan in 2055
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


def trimmed(cells: Sequence[str]) -> list[str]:
    """Strip each cell of spaces, and of the guards that keep a code text in a spreadsheet: ``="007"``, ``'007``."""
    cells, whole = list(map(str.strip, cells)), "\0".join(cells)
    if '="' in whole or "'" in whole or any(mark in whole for mark in _ZERO_WIDTH):  # which spares most columns a pass
        return [_GUARDED_CODE.sub(r"\1\2", cell.strip(_ZERO_WIDTH).strip()) for cell in cells]
    return cells


def folded(text: str) -> str:
    """Return the form in which names and categories are compared: case, spacing and typography aside."""
    if not text.isascii():
        text = text.translate(_TYPOGRAPHY)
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
        unit: Its currency sign, ``%``, `CLOCK`, `DAYS` or an empty string.
    """

    readings: dict[str, str]
    unit: str

    @classmethod
    def parse(cls, cell: str) -> "Numeral | None":
        """Return the numeral, or ``None`` if the cell is not a number. Brackets or a final minus negate it."""
        if cell.endswith(")"):
            cell = _CURRENCY_OUTSIDE.sub(r"(\1", cell)
        if not (match := _NUMERAL.fullmatch(cell if cell.isascii() else cell.translate(_FROM_FULL_WIDTH))):
            return cls._of_other_forms(cell)
        bracket, sign, before, late_sign, digits, exponent, magnitude, after, final_sign = match.groups()
        minus = "-" if bracket or final_sign or (sign or late_sign or "+") != "+" else ""
        if magnitude or after == "%":
            exponent = str(int(exponent or 0) + (_MAGNITUDES[magnitude.lower()] if magnitude else -2))
        scale = f"e{exponent}" if exponent else ""
        readings = {
            mark: minus + digits.translate(_TO_PYTHON[mark]) + scale
            for mark, form in _DIGITS.items()
            if form.fullmatch(digits)
        }
        unit = before or after or ""
        return cls(readings, _SAME_CURRENCY.get(unit, unit)) if readings else None

    @classmethod
    def _of_other_forms(cls, cell: str) -> "Numeral | None":
        """Read a time of day, a duration, or the ``$ -`` that accountants write for zero."""
        if match := _ACCOUNTING_ZERO.fullmatch(cell):
            currency = match[1] or match[2]
            return cls(dict.fromkeys(".,", "0"), _SAME_CURRENCY.get(currency, currency))
        if not (match := _DURATION.fullmatch(cell)):
            return None
        days, sign, hours, minutes, seconds, _ = match.groups("0")
        clock = 3600 * _hour(hours, match["half"]) + 60 * int(minutes) + float(seconds)
        total = float(days) + (-clock if sign == "-" else clock) / SECONDS_PER_DAY
        return cls(dict.fromkeys(".,", repr(total)), DAYS if match["days"] else CLOCK)

    @property
    def is_ambiguous(self) -> bool:
        """Whether the decimal mark changes its value, as that of ``1,234``."""
        return len(set(self.readings.values())) > 1


def are_alike(unit: str, other: str) -> bool:
    """Whether numbers in these two units can be compared. A number with no unit may be in any."""
    return unit == other or not unit or not other or {unit, other} == {CLOCK, DAYS}


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return cell.replace(".", "", 1).isdecimal() or Numeral.parse(cell) is not None


def number_text(cell: str, decimal: DecimalMark | None, unit: str = "") -> str:
    """Return a cell's number as Python writes it, with all its digits.

    Args:
        cell: Trimmed text.
        decimal: The decimal mark of the cell's column, if that is known.
        unit: The unit of the cell's column, if it has one.

    Raises:
        ValueError: If the cell is no number, does not fit its column, or is ambiguous. The message gives the cause.
    """
    numeral = Numeral.parse(cell)
    if numeral is None:
        raise ValueError(f"{cell[:40]!r} is not a number")
    if not are_alike(unit, numeral.unit):
        raise ValueError(f"{cell[:40]!r} is not in {unit}, as the rest of the column is. Convert it")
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


def date_precision(cell: str, date_format: str | None = None) -> Precision:
    """Return whether a date names a month, a day, a time, or a time with its zone."""
    if date_format and formatted_date(cell, date_format):
        return "zone" if "%z" in date_format else "time" if re.search("%[HIXc]", date_format) else "day"
    parts = _date_parts(cell) or {}
    if "time" not in parts:
        return "month"
    return "zone" if parts["zone"] else "time" if parts["time"] else "day"


def read_date(
    cell: str, order: DateOrder | None = None, date_format: str | None = None, precision: Precision = "zone"
) -> datetime:
    """Read a date with an optional time. One with no zone counts as UTC.

    Args:
        cell: Trimmed text.
        order: Whether the day or the month comes first in the cell's column, if that is known.
        date_format: A ``strptime`` format, which is tried first.
        precision: How much of it to keep. With ``day``, it is the start of the day that the cell shows, in any zone.

    Raises:
        ValueError: If the cell is no date or is ambiguous. The message gives the cause.
    """
    moment = (date_format and formatted_date(cell, date_format)) or _date_as_written(cell, order)
    if precision in {"month", "day"}:
        return datetime(moment.year, moment.month, moment.day if precision == "day" else 1, tzinfo=UTC)
    return moment if moment.tzinfo and precision == "zone" else moment.replace(tzinfo=UTC)


def formatted_date(cell: str, date_format: str) -> datetime | None:
    """Return the date that a cell writes in this ``strptime`` format, or ``None`` if it does not fit."""
    try:
        return datetime.strptime(cell, date_format)
    except ValueError:
        return None


def _date_parts(cell: str) -> dict[str, str] | None:
    return next((match.groupdict("") for form in (*_DATES, *_MONTH_ALONE) if (match := form.fullmatch(cell))), None)


def _hour(hour: str, half: str | None) -> int:
    return int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)


def _date_as_written(cell: str, order: DateOrder | None) -> datetime:
    parts = _date_parts(cell)
    if parts is None:
        raise ValueError(f"{cell[:40]!r} is not a date. Write it as 2024-12-31, or set the `date_format` option")
    parts = {"day": "1", "time": "", "half": "", "zone": ""} | parts
    if len(parts["year"]) == 2:
        parts["year"] = _full_year(cell, parts)
    if "first" in parts:
        parts["day"], parts["month"] = _day_and_month(cell, parts["first"], parts["second"], order)
    month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
    hour, _, rest = (parts["time"] or "0:00").partition(":")
    hours = _hour(hour, parts["half"])
    zone = parts["zone"].upper().replace("UTC", "Z")
    try:
        return datetime.fromisoformat(f"{parts['year']}-{month:02}-{int(parts['day']):02}T{hours:02}:{rest}{zone}")
    except ValueError as error:
        raise ValueError(f"{cell!r} is not a date: {error}") from None


def _full_year(cell: str, parts: dict[str, str]) -> str:
    """Complete a year of two digits. In ``01/02/03``, any of the three parts might be the year."""
    if "first" in parts:
        forms = " or ".join(re.sub(r"\d+(\D)\d+\D\d+.*", form, cell) for form in (r"%d\1%m\1%y", r"%m\1%d\1%y"))
        raise ValueError(f"{cell!r} has no four-digit year. Set the `date_format` option, such as {forms}")
    if (year := int(parts["year"])) in _DOUBTFUL_YEARS:
        raise ValueError(
            f"{cell!r} may be in 19{year} or 20{year}. Write four-digit years, or for 20{year} set the `date_format` "
            "option, such as %d-%b-%y for 31-Jan-55"
        )
    return str(year + (2000 if year < _DOUBTFUL_YEARS.start else 1900))


def _day_and_month(cell: str, first: str, second: str, order: DateOrder | None) -> tuple[str, str]:
    possible = date_orders(cell)
    if order in {"dmy", "mdy"}:
        if possible and order not in possible:
            leading = "day" if order == "dmy" else "month"
            raise ValueError(f"{cell!r} does not have the {leading} first, as the rest of its column has")
        possible = {order}
    elif len(possible) > 1 and cell[len(first)] == ".":  # where dates are written with points, the day comes first
        possible = {"dmy"}
    if len(possible) > 1 and int(first) != int(second):
        raise ValueError(
            f"in {cell!r} the day and the month are ambiguous. Set the `date_format` option, "
            "such as %d/%m/%Y or %m/%d/%Y"
        )
    return (first, second) if "dmy" in possible else (second, first)
