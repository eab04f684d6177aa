import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsai.errors import UserError
from nsai.io.column_types import settle_types
from nsai.io.columns import Table
from nsai.rules.language.conditions import Condition
from nsai.rules.tables import evaluation

UNKNOWN = pytest.approx(math.nan, nan_ok=True)


def values(text, **columns):
    table = Table.of(columns, "t.csv")
    return (
        evaluation.Evaluator(table.with_types(settle_types([table], table.header))).truth(Condition(text).tree).tolist()
    )


def value(text, **cells):
    row = {
        "torque [nm]": "42.5",
        "type": "L",
        "note": "a cat's `x`",
        "flag": "Yes",
        "gap": "",
        "na": "N/A",
        "n": "3",
    } | cells
    return values(text, **{name: [cell] for name, cell in row.items()})[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("`Torque [Nm]` > 40", 1),
        ("40 < `Torque [Nm]` <= 42", 0),
        ("abs(n - 5) == 2 and max(n, 4, 1) % 3 == 1", 1),
        ("Type in ['l', 'M']", 1),
        ("n + 1 not in [1, 4]", 0),
        ('"L" != type', 0),
        ("type == note", 0),
        ("flag and flag == true and not flag == False", 1),
        (r"matches(note, '\bcat\'s `\w`')", 1),
        ("16777217 > 16777216 + n - 3", 1),
        ("empty(na) and not (not empty(na) and na > 1)", 1),
        ("gap > 1", UNKNOWN),
        ("not gap == 'x'", UNKNOWN),
        ("gap > 1 and n > 5", 0),
        ("gap > 1 or n < 5", 1),
        ("empty(gap) and not empty(n)", 1),
    ],
)
def test_what_a_condition_gives(text, expected):
    assert value(text) == expected


NUMBERS = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner) | inner.map("abs(-{})".format),
    max_leaves=5,
)
TRUTHS = st.recursive(
    st.builds("{} {} {}".format, NUMBERS, st.sampled_from(["<", "<=", "==", "!=", ">"]), NUMBERS.map("a + {}".format)),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner) | inner.map("not ({})".format)
    ),
    max_leaves=4,
)


@given(TRUTHS, st.integers(-3, 3), st.integers(-3, 3))
def test_it_agrees_with_python(text, a, b):
    assert value(text, a=str(a), b=str(b)) == eval(text)


@pytest.mark.parametrize(
    "text",
    [
        *("open('x', 'w')", "n.__class__ > 1", "n[0] > 1", "(lambda: n)() > 1", "[x for x in n]", "f'{n}' == type"),
        *(
            "n = 3",
            "note == ''",
            "matches(note, '\bx')",
            "n > 'three'",
            "n + 1",
            "matches(note, '(')",
            "'n' > 1",
            "1 < 2",
            "n in type",
        ),
        "-" * 5000 + "n > 1",
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused(text):
    with pytest.raises(
        ValueError, match=r"expected|parsed|compared|regular expression|no column|nested|empty|backspace"
    ):
        Condition(text)


def test_a_cell_of_the_wrong_kind_is_named():
    with pytest.raises(UserError, match=r"t.csv, row 1, column 'type': 'L' is not a number"):
        value("type > 1")
    with pytest.raises(UserError, match="give the fact a `when:`"):
        value("n")


def test_a_pattern_that_backtracks_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr(evaluation, "MATCH_SECONDS", 0.05)
    with pytest.raises(UserError, match="Simplify it"):
        value("matches(note, '^(a|aa|a?a)+$')", note="a" * 200 + "!")


LONG = "89014103211118510720"


@pytest.mark.parametrize(
    ("text", "a", "b", "expected"),
    [
        ("a == b", [LONG, "007", "12E3", "007"], [LONG[:-1] + "1", "7", "12000", "007"], [0, 0, 0, 1]),
        ("a == b", ["1.0", "1e3", "0.5", "-"], ["1", "1000", "50%", "-"], [1, 1, 1, UNKNOWN]),
        ("a == b", ["1.10", "1.2.3"], ["1.1", "1.2.3"], [0, 1]),
        ("a == b", ["1.0", "open", "?"], ["1", "Open", "?"], [1, 1, UNKNOWN]),
        ("a == b", ["012", "12"], [12.0, 12.0], [0, 1]),
        ("a == b", [2**63 - 1, 2**63 - 1], [2**63 - 2, 2**63 - 1], [0, 1]),
        ("a == b", ["01/02/2024", "03/02/2024"], ["01/02/2024", "02/03/2024"], [1, 0]),
        ("a == b", ["13/02/2024", "01/02/2024"], ["2024-02-13", "2024-01-02"], [1, 0]),
        ("a < b", [LONG, LONG], [LONG[:-1] + "1", LONG], [1, 0]),
        (f"a == {LONG}", [LONG, LONG[:-1] + "1"], None, [1, 0]),
        ("a == '007'", ['="007"', "'007", "\u200b007", "7"], None, [1, 1, 1, 0]),
        ("a == b", ["O\u2019Neil", "O\u200bNeil"], ["O'Neil", "O'Neil"], [1, 0]),
        ("a == 7", ["07", "11"], None, [1, 0]),
        ("a == '07'", ["07", "7"], None, [1, 0]),
        ("a == 0.1", np.float32([0.1, 0.2]), None, [1, 0]),
        ("a == '45%'", [0.45, 45], None, [1, 0]),
        ("a > 0.4 and a < 46%", ["45%", "39 %", "47%"], None, [1, 0, 0]),
        ("a in [7%, 8%]", ["0.07", "7"], None, [1, 0]),
        ("a % 2 == 1 and 7%a == 1", ["3", "4"], None, [1, 0]),
        ("a > $50,000 and a < '$60,000'", ["$52,000.00", "($55,000.00)", "-"], None, [1, 0, UNKNOWN]),
        ("a != 'ok'", ["ok", "?", "N/A", "NA", "none", "-"], None, [0, UNKNOWN, UNKNOWN, UNKNOWN, 1, 1]),
        ("a != 'US'", ["US", "DE", "NA", "N/A"], None, [0, 1, 1, UNKNOWN]),
        ("a == 'N/A'", ["n/a", "?", "ok"], None, [1, UNKNOWN, 0]),
        ("not matches(a, 'leak')", ["leak", "N/A", "dry"], None, [0, UNKNOWN, 1]),
        ("empty(a)", ["none", "mild", "?"], None, [0, 0, 1]),
        ("empty(a)", ["none", "3", "-"], None, [1, 0, 1]),
        ("a == 'Genève' and matches(a, 'è')", ["Gene\u0300ve", "Geneve"], None, [1, 0]),
        ("a > 2024-10-15", ["2024-10-16", "15 Oct 2024", "Oct 15, 2024 1:00 PM", ""], None, [1, 0, 0, UNKNOWN]),
        ("a == '2024-03-01'", ["01.03.2024", "13.03.2024", "03.01.2024", "soon"], None, [1, 0, 0, 0]),
        ("a == '01/03/2024'", ["01/03/2024", "03/01/2024"], None, [1, 0]),
        ("a == '2024-03-01 00:00:00'", [datetime(2024, 3, 1), date(2024, 3, 2)], None, [1, 0]),
        ("a < b", ["2024-03-01T00:30+01:00"], ["2024-02-29T23:45Z"], [1]),
        ("b - a > 30", ["2024-01-01"], [""], [UNKNOWN]),
        ("a == b", ["yes", "no", "Y"], ["TRUE", "FALSE", "false"], [1, 1, 0]),
        ("a == b and a == 'yes' and b == 'yes' and a == 1", ["Y", "N"], ["1", "0"], [1, 0]),
        ("a == 'N'", ["F", "F"], None, [0, 0]),
        ("a <= '2025-01-31'", ["2025-01-31 14:00", "2025-02-01 00:00"], None, [1, 0]),
        ("a == '2025-02-01' and a >= 2025-02-01", ["2025-02-01T00:30+01:00", "2025-01-31T23:30-05:00"], None, [1, 0]),
        ("a > '2025-02-01 00:15'", ["2025-02-01T00:30+01:00", "2025-02-01T00:10-05:00"], None, [1, 0]),
        ("a - b > 30 or a > b + 30", ["2025-01-31 14:00", "2025-02-01 01:00"], ["2025-01-01"] * 2, [0, 1]),
        ("a - b == 0.25", ["2025-01-02 02:10"], ["2025-01-01 20:10"], [1]),
        ("a + b > '2025-01-31 12:00' and a + b <= 2025-01-31", ["2025-01-31"] * 2, ["14:00", "9:00"], [1, 0]),
        ("a < '2025-02'", ["2025-01", "Feb 2025", "12/2024"], None, [1, 0, 1]),
        ("a <= '2025-02' and a + 1 > '2025-02'", ["2025-02-28", "2025-02-27", "2025-03-01"], None, [1, 0, 0]),
        ("a < '2025-02-01'", ["31-Jan-25", "01-Feb-25", "5-Mar-99"], None, [1, 0, 1]),
        ("a < '2025-02-02'", ["01.02.2025", "01.03.2025"], None, [1, 0]),
        ("b - a == 1", ["20250131", "20240228"], ["20250201", "20240301"], [1, 0]),
        ("b - a == 70", ["20250131", "20250199"], ["20250201", "20250269"], [1, 1]),
        ("a < '10:00'", ["9:30", "14:00", "12:05 AM", "1:00 pm"], None, [1, 0, 1, 0]),
        ("a == '9:30'", ["09:30:00", "09:30:01"], None, [1, 0]),
        ("b - a >= '8:00'", ["9:10", "9:11"], ["17:10", "17:10"], [1, 0]),
        ("a > 1.2", ["1 days 06:00:00", "1 day, 2:00:00", "23:00:00", "-2 days +23:00:00"], None, [1, 0, 0, 0]),
        ("a == 1.25", [timedelta(hours=30), None], None, [1, UNKNOWN]),
        ("a - b > $0.10", ["$1.10", "$100.30", "$0.31"], ["$1.00", "$100.20", "$0.20"], [0, 0, 1]),
        ("a % 0.05 == 0", ["0.15", "0.16", "19.95"], None, [1, 0, 1]),
        ("a - b == 1", [LONG, "9007199254740993", "5"], [LONG, "9007199254740992", "4"], [0, 1, 1]),
        ("-a % 97 == b", [LONG, LONG], [-int(LONG) % 97, -int(LONG) % 97 + 1], [1, 0]),
        ("a * b + 1 > a * b and min(a / 0, 5) == 5 and 2 > 1", ["3000000001"], ["3000000003"], [1]),
        ("a ** 0.5 > 1e15 and b ** 2 == 0.01", ["4e30", "1e30"], ["0.1", "0.1"], [1, 0]),
        ("a / b > 1e300", ["2", "0", "-2"], ["0"] * 3, [1, UNKNOWN, 0]),
        ("a > $50k", ["$1.2M", "$49.9k", "$ -"], None, [1, 0, 0]),
        ("a * 1.1 > b", ["€5.00"], ["$5.20"], [1]),
        ("a > 5", ["inf", "-Infinity", "3", "#NAME?"], None, [1, 0, 0, UNKNOWN]),
        ("a != 'ok'", ["ok", "#REF!", "n.a.", "bad"], None, [0, UNKNOWN, UNKNOWN, 1]),
        ("a != 'EMEA'", ["NA", "EMEA", "APAC"], None, [1, 0, 1]),
        ("a != 'PASS'", ["NA", "PASS", "FAIL"], None, [UNKNOWN, 0, 1]),
    ],
)
def test_cells_are_compared_by_the_type_of_their_column(text, a, b, expected):
    assert values(text, a=a, b=a if b is None else b) == expected


CENTS = st.integers(-(10**9), 10**9).map(lambda cents: Decimal(cents) / 100)


@given(CENTS, CENTS, st.integers(1, 500), st.sampled_from([-1, 0, 1]), st.sampled_from(["<", "==", ">="]))
def test_sums_of_money_agree_with_decimal_arithmetic(a, b, n, cents_off, op):
    c = a * n - b + Decimal(cents_off) / 100
    for text in f"a * n - b {op} c", f"(c + b) / n {op} a":
        assert value(text, a=f"{a:f}", b=f"{b:f}", c=f"{c:f}", n=str(n)) == eval(text)


DAYS = st.dates(date(1900, 1, 1), date(2099, 1, 1))


@given(DAYS, DAYS, st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y"]))
def test_dates_agree_with_python(a, b, form):
    settling = date(2020, 1, 31).strftime(form)
    cells = {"a": [a.strftime(form), settling], "b": [b.strftime(form), settling]}
    assert values(f"b - a == {(b - a).days}", **cells)[0] == 1
    assert values(f"a < '{b}'", **cells)[0] == (a < b)
    assert values(f"max(a, b) - 30 >= {a}", **cells)[0] == (max(a, b) - timedelta(30) >= a)


@pytest.mark.parametrize(
    ("text", "cells", "message"),
    [
        ("a < '2025-02-01'", ["01/02/2024", "03/04/2024"], "day and the month are ambiguous"),
        ("a == '2024-02-01'", ["01/02/2024"], "day and the month are ambiguous"),
        ("a < '2025-02-01'", ["13/02/2024", "14/02/2024", "02/13/2024"], "row 3.*day first"),
        ("a < '2025-02-01'", ["13/02/55"], "four-digit year"),
        ("a < '2025-02-01'", ["2024-02-30"], "not a date"),
        ("a > 2024-10-15", ["20240101"], "not a date"),
        ("a > 5", ["2024-02-01"], "mixes dates with numbers"),
        ("a > $50,000", ["€60,000.00"], "mixes € with \\$"),
        ("a > 9", ["9:30"], "mixes times with numbers"),
        ("a > '9:00'", ["930"], "mixes times with numbers"),
        ("a > 50%", ["45%", "60"], "row 2.*column of percentages"),
        ("a < '2025-02-01'", ["15-Mar-55"], "1955 or 2055"),
        ("a < '2025-02-01'", ["13.02.25"], "%d.%m.%y"),
        ("a > 5", ["$6", "$7", "€8"], "row 3.*not in \\$"),
    ],
)
def test_a_cell_that_could_mean_two_things_is_refused(text, cells, message):
    with pytest.raises(UserError, match=message):
        values(text, a=cells)


@pytest.mark.parametrize("text", ["a < '01/02/2025'", "a < 01/02/2025", "a < 2025-13-01"])
def test_a_doubtful_date_in_a_rule_is_refused(text):
    with pytest.raises(ValueError, match="Write it as 2024-12-31"):
        Condition(text)
