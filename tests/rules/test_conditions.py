import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsai.errors import UserError
from nsai.io.cells import Numbers
from nsai.rules.language.conditions import Condition
from nsai.rules.tables import columns

UNKNOWN = pytest.approx(math.nan, nan_ok=True)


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
    return columns.Columns(pd.DataFrame([row], dtype=object), "t.csv", Numbers()).truth(Condition(text).tree)[0]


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
    with pytest.raises(UserError, match=r"t.csv, line 0, column 'type': 'L' is not a number"):
        value("type > 1")
    with pytest.raises(UserError, match="give the fact a `when:`"):
        value("n")


def test_a_pattern_that_backtracks_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr(columns, "MATCH_SECONDS", 0.05)
    with pytest.raises(UserError, match="Simplify it"):
        value("matches(note, '^(a|aa|a?a)+$')", note="a" * 200 + "!")
