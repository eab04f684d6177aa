from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsai.errors import UserError
from nsai.io.cells import Numbers
from nsai.io.tables import TableFormat, read_table

CLEAN = "name,result\nZoë Müller,1\nFrançois,2\n"


def read(path, **form):
    chunks = read_table(path, {"name", "result"}.__contains__, TableFormat(**form), chunk_rows=1)
    return pd.concat(chunks)[["name", "result"]].to_numpy().tolist()


def saved(text, encoding="utf-8"):
    Path("table.csv").write_bytes(text.encode(encoding))
    return Path("table.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CLEAN, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *((CLEAN.replace("\n", end), "utf-8") for end in ("\r\n", "\r", "\n\n", ",\n", "\n,\n")),
        *((CLEAN.replace(",", between), "utf-8") for between in (";", "\t", " , ", ", ")),
        ("Results of May\n\n" + CLEAN, "utf-8"),
        (CLEAN.replace("name,result", " Name ,RESULT"), "utf-8"),
    ],
)
def test_a_table_as_people_save_it(text, encoding):
    assert read(saved(text, encoding)) == [["Zoë Müller", "1"], ["François", "2"]]


def test_a_workbook():
    book = openpyxl.Workbook()
    for row in [["May"], [], ["name", "result"], ["Zoë", 1], [None, 2.5]]:
        book.active.append(row)
    book.save("table.xlsx")
    assert read(Path("table.xlsx")) == [["Zoë", "1"], ["", "2.5"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("name,result\na,1\nTotal,1\n", "line 3 looks like a row of totals"),
        ("name,result\n", "no rows"),
        ("name,result,result\na,1,2\n", "stands twice"),
        ("name,result\na,1\nb,2\nc,3,5\n", "line 4: more cells"),
        ('name,result\na,1\n"b,2\nc,3\n', "line 3.*quotes"),
    ],
)
def test_a_broken_table_is_named(text, message):
    with pytest.raises(UserError, match=message):
        read(saved(text))


def test_a_wrong_encoding_names_the_option():
    with pytest.raises(UserError, match="`encoding` option"):
        read(saved(CLEAN, "cp1252"), encoding="utf-8")


def numbers(*cells, decimal=None):
    reader = Numbers(decimal)
    reader.learn(cells)
    return [reader.exact(cell) for cell in cells]


@given(st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 2)), min_size=1), st.booleans(), st.booleans())
def test_numbers_in_either_convention(values, grouped, comma):
    cells = [f"{value:,.2f}" if grouped else f"{value:.2f}" for value in values]
    assert numbers(*(cell.translate(str.maketrans(".,", ",.")) if comma else cell for cell in cells)) == values


def test_an_ambiguous_comma_is_settled_by_the_table_or_the_user():
    assert numbers("1,234", "0,5") == [1.234, 0.5]
    assert numbers("1,234", "0.5") == [1234, 0.5]
    assert numbers("1,234", decimal=",") == [1.234]
    with pytest.raises(ValueError, match="`decimal` option"):
        numbers("1,234", "7")
    with pytest.raises(ValueError, match="decimal mark"):
        numbers("0.5", "0,5")


def test_long_integers_stay_exact():
    assert numbers("1" + "0" * 4999 + "1") == [10**5000 + 1]
