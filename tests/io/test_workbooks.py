import zipfile
from datetime import date, datetime, timedelta
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from nsai.errors import UserError
from nsai.io.column_types import settle_types
from nsai.io.tables import TableFile, TableFormat
from nsai.rules.language.conditions import Condition
from nsai.rules.tables.evaluation import Evaluator

BOOK = Path("book.xlsx")


def read(used=("a", "b"), **form):
    table = TableFile(BOOK, used.__contains__, TableFormat(**form)).whole()
    return table.with_types(settle_types([table], used))


def book_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(BOOK)
    return book


def edit_xml(*replacements):
    with zipfile.ZipFile(BOOK) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for old, new in replacements:
        assert any(old in content for content in members.values())
        members = {name: content.replace(old, new) for name, content in members.items()}
    with zipfile.ZipFile(BOOK, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_titles_and_notes_beside_the_table_are_passed_over():
    book_of(["May"], [], ["a", "b"], ["Zoë", 1, None, "checked"], [None, 2.5], [None, None, None, "a note"])
    table = read()
    assert (table.text("a"), table.text("b"), table.lines.tolist()) == (["Zoë", ""], ["1", "2.5"], [4, 5])


@pytest.mark.parametrize("stale", [b'"A1:B3"', b'"A1"'])
def test_a_stale_dimension_tag_drops_no_rows(stale):
    book_of(["a", "b"], *([n, n] for n in range(100)))
    edit_xml((b'"A1:B101"', stale))
    assert read().numbers("b").tolist() == list(range(100))


def test_the_first_visible_sheet_is_read_unless_one_is_named():
    book = book_of(["a"], [1])
    for title, value in [("Today", 2), ("2024", 3)]:
        sheet = book.create_sheet(title)
        sheet.append(["a"])
        sheet.append([value])
    book.worksheets[0].sheet_state, book.active = "hidden", 1
    book.save(BOOK)
    assert [read(sheet=sheet).numbers("a")[0] for sheet in (None, 1, "today", 2024)] == [2, 1, 2, 3]
    with pytest.raises(UserError, match=r"no sheet 'Tody'\. Did you mean 'Today'"):
        read(sheet="Tody")


def test_a_cover_sheet_is_passed_over():
    book = book_of(["Read me first"])
    for row in ["a"], [5]:
        (book["Data"] if "Data" in book else book.create_sheet("Data")).append(row)
    book.save(BOOK)
    assert read().text("a") == ["5"]


def test_a_stored_number_is_never_parsed_again():
    book_of(["a"], [1.234], ["0,5"], ["1.234"])
    assert read().numbers("a").tolist() == [1.234, 0.5, 1234]


def test_dates_and_codes_read_as_they_are_shown():
    shown = [(1234, "00000"), (12345678, r"000\-00\-0000"), (7, '"A"000'), (123456, "00000"), (7, "0.00")]
    with xlsxwriter.Workbook(BOOK, {"default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write_column(1, 1, [date(2024, 3, 1), datetime(2024, 3, 1, 8, 30)])
        for row, (value, form) in enumerate(shown, start=1):
            sheet.write(row, 0, value, book.add_format({"num_format": form}))
    table = read()
    assert table.text("a") == ["01234", "012-34-5678", "A007", "123456", "7"]
    assert table.numbers("a").tolist() == [value for value, _ in shown]
    assert table.text("b")[:2] == ["2024-03-01", "2024-03-01 08:30:00"]
    assert Evaluator(table).truth(Condition("b == '01/03/2024' and a == '01234'").tree)[:2].tolist() == [1, 0]


def formatted(*cells):
    book = book_of(["a"], *([value] for value, _ in cells))
    for row, (_, form) in enumerate(cells, start=2):
        book.active.cell(row, 1).number_format = form
    book.save(BOOK)
    return read()


@pytest.mark.parametrize(
    ("value", "form", "text", "number"),
    [
        (45, '0"%"', "45%", 0.45),
        (4.5, r"0.0\%", "4.5%", 0.045),
        (0.07, "0%", "7%", 0.07),
        (1234, "00000;@", "01234", 1234),
        (1234, "[$-409]00000", "01234", 1234),
        (1234, r"[<=99999]00000;00000\-0000", "01234", 1234),
        (12345678, r"[<=99999]00000;00000\-0000", "01234-5678", 12345678),
        (-5.5, '_("$"* #,##0.00_);_("$"* (#,##0.00)', "$-5.5", -5.5),
        (timedelta(hours=30), "[h]:mm", "1.25 days", 1.25),
    ],
)
def test_a_number_format_says_what_a_cell_means(value, form, text, number):
    table = formatted((value, form))
    assert (table.text("a"), table.numbers("a").tolist()) == ([text], [number])


def test_a_second_currency_in_a_format_is_refused():
    dollars = (5, '"$"#,##0.00')
    with pytest.raises(UserError, match=r"line 5.*not in \$"):
        formatted(dollars, dollars, (1e-7, "General"), (5, r"#,##0.00\ [$€-407]")).numbers("a")


def test_a_repeated_header_is_passed_over():
    book_of(["a", "b"], ["a", 1], ["a", "b"], ["x", 2])
    assert read().text("a") == ["a", "x"]


def test_a_merged_cell_counts_for_each_of_its_rows():
    book = book_of(["a", "b"], ["north", 1], [None, 2], [None, 3])
    book.active.merge_cells("A2:A3")
    book.save(BOOK)
    assert read().text("a") == ["north", "north", ""]


def test_a_formula_with_no_value_is_refused_where_it_is_read():
    book_of(["a", "b"], [1, "=4+5"])
    assert read(used=("a",)).text("a") == ["1"]
    with pytest.raises(UserError, match="formula in B2 has no stored value"):
        read()


def test_a_formula_is_read_if_it_was_calculated():
    def write(*results):
        with xlsxwriter.Workbook(BOOK) as book:
            sheet = book.add_worksheet()
            sheet.write(0, 0, "a")
            for row, result in enumerate(results, start=1):
                sheet.write_formula(row, 0, f"={row}-1", None, result)

    write(0, 1)
    assert read().numbers("a").tolist() == [0, 1]
    write(0, 0)  # what XlsxWriter stores when it is given no result
    with pytest.raises(UserError, match="no stored value"):
        read()


def test_strict_open_xml():
    book_of(["a", "b"], ["Zoë", 2.5])
    usual, strict = b"http://schemas.openxmlformats.org/%s/2006/", b"http://purl.oclc.org/ooxml/%s/"
    edit_xml(*((usual % part, strict % part) for part in (b"spreadsheetml", b"officeDocument")))
    assert (read().text("a"), read().text("b")) == (["Zoë"], ["2.5"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda: BOOK.write_bytes(BOOK.read_bytes()[:-100]),
        lambda: BOOK.write_text("a,b\n1,2\n"),
        lambda: edit_xml((b"</sheetData>", b"")),
        lambda: edit_xml((b"<v>1</v>", b"<v>one</v>")),
        lambda: edit_xml((b"<sheets>", b"<sheets><sheet/>")),
    ],
)
def test_a_damaged_workbook_is_named(damage):
    book_of(["a", "b"], [1, 2])
    damage()
    with pytest.raises(UserError, match=r"book.xlsx is not an Excel workbook, is damaged"):
        read()
