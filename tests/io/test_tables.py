import csv
import gzip
import io
import os
import threading
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsai.errors import UserError
from nsai.io.cells import exact_number
from nsai.io.column_types import settle_types
from nsai.io.columns import Table
from nsai.io.table_sources import delimited
from nsai.io.tables import TableFile, TableFormat
from nsai.io.text import read_text

CLEAN = "name,result\nZoë Müller,1\nFrançois,2\n"
NAMES = ("name", "result")


def read(path, **form):
    table = TableFile(path, NAMES.__contains__, TableFormat(**form)).whole()
    return [list(row) for row in zip(*map(table.text, NAMES), strict=True)]


def saved(text, encoding="utf-8"):
    Path("table.csv").write_bytes(text.encode(encoding))
    return Path("table.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CLEAN, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *((CLEAN.replace("\n", end), "utf-8") for end in ("\r\n", "\r", "\n\n", ",\n", "\n,\n")),
        *((CLEAN.replace(",", between), "utf-8") for between in (";", "\t", "|", " , ", ", ")),
        ("Results of May, by name\n\n" + CLEAN, "utf-8"),
        (CLEAN.replace("name,result", " Name ,RESULT"), "utf-8"),
        ("'name','result'\n'Zoë Müller',1\nFrançois,'2'\n", "utf-8"),
        ("note,name,result\n'a, b','Zoë Müller',1\n'it''s',François,2\n", "utf-8"),
        ('"name" , "result"\n"Zoë Müller" , "1"\n"François" , 2\n', "utf-8"),
        ('  name   result\n"Zoë Müller"  1\nFrançois \t 2  \n', "utf-8"),
        ('"name" "result"\n"1" "Zoë Müller" 1\n"2" "François" 2\n', "utf-8"),
        (CLEAN.replace("\nFr", "\n\ufeffname,result\nFr"), "utf-8"),
        ("```\n| name | result |\n| :-- | --: |\n| Zoë Müller | 1 |\n| François | 2 |\n```\n", "utf-8"),
    ],
)
def test_a_table_as_people_save_it(text, encoding):
    assert read(saved(text, encoding)) == [["Zoë Müller", "1"], ["François", "2"]]


@given(
    st.lists(st.tuples(*[st.text('a1,;"\n é-', max_size=4).map("<{}>".format)] * 2), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 20, 10_000]),
)
def test_what_python_writes_is_read_back_wherever_a_block_ends(rows, delimiter, quoting, block):
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows([NAMES, *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", block)
        table = TableFile(saved(text.getvalue()), NAMES.__contains__).whole()
    assert list(zip(*map(table.text, NAMES), strict=True)) == rows
    assert table.lines.tolist() == np.cumsum([2] + [1 + "".join(row).count("\n") for row in rows])[:-1].tolist()


@pytest.mark.parametrize("block", [1, 10_000])
def test_a_stray_quote_between_tabs_is_text(block, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    rows = [['"hello', "1"], ["b", '"5'], ['bye"', '6"'], ['"Weird Al" Yankovic', "7"]]
    assert read(saved("".join(f"{a}\t{b}\n" for a, b in [NAMES, *rows]))) == rows
    assert read(saved('id\tname\tresult\n1\t"a\nb"\t2\n2\tc\t"d\ne"\n')) == [["a\nb", "2"], ["c", "d\ne"]]


def test_a_gzip_file_is_read():
    (path := Path("table.csv.gz")).write_bytes(gzip.compress(CLEAN.encode("utf-16")))
    assert read(path) == [["Zoë Müller", "1"], ["François", "2"]]
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(UserError, match="damaged gzip"):
        read(path)


def test_a_total_above_other_rows_is_data():
    assert read(saved("name,result\nTotal,1\nShell,2\nAverage,3\n"))[0] == ["Total", "1"]


def test_a_short_row_is_padded_and_one_column_is_not_split():
    assert read(saved("name,result\na\nb,2\n")) == [["a", ""], ["b", "2"]]
    assert TableFile(saved("result\n1,5\n2\n"), NAMES.__contains__).whole().text("result") == ["1,5", "2"]
    assert TableFile(saved("name\nAnn Lee\nBo Li\n"), NAMES.__contains__).whole().text("name") == ["Ann Lee", "Bo Li"]


@pytest.mark.parametrize("delimiter", ";\t ")
def test_a_decimal_comma_is_not_taken_for_the_delimiter_of_a_table_with_no_header(delimiter):
    assert read(saved(f"1{delimiter}2,5\n3{delimiter}0,5\n"), columns=list(NAMES)) == [["1", "2,5"], ["3", "0,5"]]


def test_a_pipe_is_read():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[CLEAN.encode("utf-16")]).start()
    assert read(Path("pipe")) == [["Zoë Müller", "1"], ["François", "2"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("name,result\na,1\nTotal,1\n", "line 3 looks like a row of totals"),
        ("name,result\na,1\nTotal,1\nAverage,1\nFrom the census,\n", "line 3 looks like a row of totals"),
        ("name,result\na,1\n(1 row)\n", "line 3 looks like a row of totals"),
        ("name;result\na;1\nSumme;1\n", "line 3 looks like a row of totals"),
        ("name,result\n", "no rows"),
        ("name,result,result\na,1,2\n", "stands twice"),
        ("name,result\na,1\nb,2\nc,3,5\n", "line 4: more cells"),
        ('name,result\na,1\n"b,2\nc,3\n', "line 3.*quotes"),
        ('name,result\n"a,1\n"b",2\n', "line 2.*quotes"),
        ("name result\na 1\nb 2\nc\n", "line 4: too few cells for 2 columns"),
        ("name,result\na:1\nb:2\n", "1 cell for 2 columns. Set the `delimiter`"),
    ],
)
def test_a_broken_table_is_named(text, message):
    with pytest.raises(UserError, match=message):
        read(saved(text))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("x\nGenève", "cp1252"), ("x\n北京", "gbk"), ("x\nЖизнь", "cp1251"), ("x\nParis", "utf-16-le")],
)
def test_another_encoding_is_refused_until_it_is_named(text, encoding):
    with pytest.raises(UserError, match=f"`encoding` option.*{encoding}"):
        read_text(saved(text, encoding))
    assert read_text(saved(text, encoding), encoding) == text
    assert (
        read_text(saved("北京 Genève"), encoding)
        == read_text(saved("北京 Genève", "utf-16"), encoding)
        == "北京 Genève"
    )


def test_a_word_that_is_valid_utf8_by_chance_follows_the_option():
    assert read_text(saved("女", "gbk"), "gbk") == "女"


def typed(path, used=("a", "b"), chunk_rows=None, trained=None, **form):
    file = TableFile(path, used.__contains__, TableFormat(**form))
    return file.whole().with_types(settle_types(file.chunks(chunk_rows), used, trained=trained))


def numbers(text, **options):
    return typed(saved(text), **options).numbers("a").tolist()


@given(st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 2)), min_size=1), st.booleans(), st.booleans())
def test_numbers_in_either_convention(values, grouped, comma):
    cells = "\n".join(f"{value:,.2f}\t" if grouped else f"{value:.2f}\t" for value in values)
    assert numbers("a\tb\n" + (cells.translate(str.maketrans(".,", ",.")) if comma else cells)) == values


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *(("$52,000.00", 52_000), ("$52,000", 52_000), ("-$5", -5), ("$-5", -5), ("($1,200.50)", -1200.5)),
        *(("1.234,50 €", 1234.5), ("CHF 1'234.50", 1234.5), ("12 USD", 12), ("₹1,00,000", 100_000), ("1 234", 1234)),
        *(("45%", 0.45), ("7,5 %", 0.075), ("\u22123", -3), ("1.5E+03", 1500), (".5", 0.5), ("1.234", 1.234)),
        *(("$ -", 0), ("$(30.00)", -30), ("\u20133", -3), ("$123.4k", 123_400), ("18:00", 0.75)),
        *(("30.5-", -30.5), ("\uff11\uff0e\uff15", 1.5)),
    ],
)
def test_a_number_as_people_write_it(cell, value):
    assert numbers(f"a\tb\n{cell}\tx\n") == [value]


@pytest.mark.parametrize("chunk_rows", [1, None])
def test_the_decimal_mark_is_settled_by_the_whole_column(chunk_rows):
    assert numbers("a;b\n1.234;\n0,5;\n", chunk_rows=chunk_rows) == [1234, 0.5]
    assert numbers("a;b\n1,234;0,5\n0.5;0,5\n", chunk_rows=chunk_rows) == [1234, 0.5]
    assert numbers("a;b\n1,234;\n7;0,5\n", chunk_rows=chunk_rows) == [1.234, 7]
    assert numbers('a,other\n"52,000",\n7,0.5\n', chunk_rows=chunk_rows) == [52_000, 7]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("b;a\nx;1.234\nx;980\nx;52.000\n", [1234, 980, 52_000]),
        ("b;a\nx;$1.234\nx;$500\n", [1234, 500]),
        ("b;a\nx;1.234 €\nx;12 €\n", [1234, 12]),
        ('b,a\nx,"1,234"\nx,"52,000"\nx,999\n', [1234, 52_000, 999]),
        ("b,a\nx,1.234\nx,980\n", [1.234, 980]),
        ("b,a\nx,$3.459\nx,$4\n", [3.459, 4]),
        ("other;a\n0.5;1.234\n1;980\n", [1.234, 980]),
        ("b;a\nx;1.234\nx;9800\n", [1.234, 9800]),
    ],
)
def test_thousands_are_told_from_decimals(text, expected):
    assert numbers(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n1.234;7\n",
        "a;b\n1,234;7\n",
        'a,b\n"52,000","1,2"\n',
        "a;other\n52,000;1,2\n",
        "a;other\n52.000;1,5\n",
        "a\n1.234 €",
    ],
)
def test_a_doubtful_decimal_mark_is_left_to_the_user(text):
    with pytest.raises(UserError, match="`decimal` option"):
        numbers(text)
    assert numbers(text, decimal=".")[0] in {1234, 52_000, 52, 1.234}


def test_a_trained_type_holds_unless_the_table_is_clearly_written_otherwise():
    trained = typed(saved("a;b\n1.234,5;13/01/2024\n")).types
    table = typed(saved("a;b\n1.234;01/02/1970\n"), trained=trained)
    assert (table.numbers("a"), table.seconds("b")) == ([1234], [31 * 86_400])
    assert numbers("a;b\n1.234;\n0.5;\n", trained=trained) == [1.234, 0.5]


def test_long_integers_stay_exact():
    assert exact_number("1" + "0" * 4999 + "1", None) == 10**5000 + 1


def test_parquet_and_a_data_frame_keep_their_types():
    columns = {
        "small": pa.array([0.1, None], pa.float32()),
        "long": [2**62 + 1, 7],
        "price": [Decimal("1.234"), None],
        "code": pa.array(["007", "0,5"]).dictionary_encode(),
        "wait": pa.array([timedelta(hours=30), None], pa.duration("us")),
        "flag": [True, False],
        "day": [date(1970, 1, 2), None],
        "moment": pa.array([datetime(1970, 1, 2), datetime(1970, 1, 1, 0, 0, 10)], pa.timestamp("ns")),
    }
    pyarrow.parquet.write_table(pa.table(columns), "table.parquet", row_group_size=1)
    from_file = TableFile(Path("table.parquet"), bool).whole()
    for untyped in from_file, Table.of(pd.read_parquet("table.parquet")):
        table = untyped.with_types(settle_types([untyped], untyped.header))
        np.testing.assert_equal(table.numbers("small"), [0.1, np.nan])
        np.testing.assert_equal(table.numbers("price"), [1.234, np.nan])
        np.testing.assert_equal(table.seconds("day"), [86_400, np.nan])
        np.testing.assert_equal(table.numbers("wait"), [1.25, np.nan])
        assert table.seconds("moment").tolist() == [86_400, 10]
        assert table.confidences("flag").tolist() == [1, 0]
        assert (table.text("long"), table.text("code")) == ([str(2**62 + 1), "7"], ["007", "0,5"])


def test_a_damaged_parquet_file_is_named():
    pyarrow.parquet.write_table(pa.table({"name": ["a"], "result": [1]}), path := Path("table.parquet"))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        read(path)
