"""What a workbook's number format adds to a number: the zeros of a code, a percent sign or a currency."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal

from nsai.io.cells import DAYS, Numeral
from nsai.io.columns import ShownNumber

Writer = Callable[[float], ShownNumber | float]

_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])+')
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_TESTS = {"<=": operator.le, ">=": operator.ge, "<>": operator.ne, "<": operator.lt, ">": operator.gt, "=": operator.eq}
# Group 1 is the sign in [$€-407]. Other brackets hold a colour or a condition, and _x and *x are padding.
_DECORATION = re.compile(r"\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].")
_LITERAL = re.compile(r'"[^"]*"|\\.')
_CODE = re.compile(r"""(?:"[A-Za-z-]+")?0[0\\ /"-]*0|\\?\(0+\\?\)[0\\ -]+0""")  # as 00000 or 000\-00\-0000


def number_writer(number_format: str) -> Writer | None:
    """Return the function that shows a number in this format, or ``None`` if the format adds nothing to it.

    A format has sections. The first whose condition holds, as in ``[<=99999]00000;00000-0000``, applies.
    """
    sections = [(_CONDITION.search(section), _section_writer(section)) for section in _SECTION.findall(number_format)]
    if not any(write for _, write in sections):
        return None

    def write(number: float) -> ShownNumber | float:
        for condition, writer in sections:
            if not condition or _TESTS[condition[1]](number, float(condition[2])):
                return writer(number) if writer else number
        return number

    return write


def _section_writer(section: str) -> Writer | None:
    form = _DECORATION.sub(lambda match: match[1] or "", section).strip()
    shown = re.sub(r'[\\"]', "", form)
    if _CODE.fullmatch(form):
        return lambda number: _code(number, shown)
    if "%" in _LITERAL.sub("", form):
        return lambda number: _percentage(Decimal(repr(number)))
    if "%" in shown:  # a sign in quotes is only written after the number, so 45 is shown as 45%
        return lambda number: _percentage(Decimal(repr(number)) / 100)
    numeral = Numeral.parse(re.sub(r"[#0?][#0?,.]*", "1", shown).strip())
    if numeral and (currency := numeral.unit) not in {"", DAYS}:
        return lambda number: ShownNumber(currency + repr(number).removesuffix(".0"), float(number))
    return None


def _percentage(share: Decimal) -> ShownNumber:
    return ShownNumber(f"{(share * 100).normalize():f}%", float(share))


def _code(number: float, form: str) -> ShownNumber | float:
    if number != abs(int(number)):
        return number
    prefix, *gaps = form.split("0")
    digits = str(int(number)).zfill(len(gaps))
    text = prefix + digits[: -len(gaps)] + "".join(map(str.__add__, digits[-len(gaps) :], gaps))
    return ShownNumber(text, float(number))
