import io
import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH

from cipherpool._internal.readers import read_sample
from cipherpool_core.errors import DataError

X = "x: {type: decimal, places: 2, min: 0, max: 100000}"
DATE = "x: {type: date, min: 1970-01-01, max: 2029-12-31}"
TABLE = [["id", "x"], ["a", 1], ["b", 2.5]]
ROWS = [(100,), (250,)]


def workbook(rows, change=lambda sheet: None, **replacements):
    """An xlsx file. Each keyword names a part, and gives a text in it and what to put instead."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(edited := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            text = old.read(name).decode().replace(" />", "/>").replace("<v></v>", "<v/>")
            before, after = replacements.get(name.rpartition("/")[2].removesuffix(".xml"), ("", ""))
            assert before in text
            new.writestr(name, text.replace(before, after))
    return edited.getvalue()


def test_titles_margins_blank_rows_and_side_notes(reader):
    rows = [["Visits"], [], [None, "id", " X"], [None, "a", 1, None, "checked"], [], [None, "b", "2,5"]]
    content = workbook(rows, lambda sheet: sheet.merge_cells("A1:D1"))
    assert reader.rows(content, X) == ROWS
    assert read_sample(reader.path).columns == {"id": ["a", "b"], "X": [1, "2,5"]}
    assert reader.rows(content, X, "blank_rows: keep") == [(100,), (None,), (250,)]
    assert reader.rows(content, X, "header_line: 3\nlast_line: 4") == [(100,)]


def test_a_gap_in_a_lone_column_needs_a_setting(reader):
    content = workbook([[None, "x"], [None, 1], [], [None, 2.5]])
    assert "row 3: with one column" in reader.error(content, X)
    assert reader.rows(content, X, "blank_rows: skip") == ROWS


@pytest.mark.parametrize(
    "row",
    [
        ["Total", 3.5],
        *(["Bonn", f] for f in ("=SUBTOTAL(9,B2:B3)", "=ROUND(MEDIAN($B$2:B3),1)", "=B2+B3", "=MAX(Visits[x])")),
        *(["Bonn", f] for f in ("=MEDIAN(Sheet!B2:B3)", "=MAX(T[x])-MIN(T[x])")),
        [None, '=COUNTIF(A2:B3,">1")'],
    ],
)
def test_a_row_of_totals(reader, row):
    content = workbook([*TABLE, row])
    assert "row 4: this looks like a row of totals" in reader.error(content, X)
    assert reader.rows(content, X, "total_rows: skip") == ROWS


def test_the_sheet_is_the_one_with_the_columns(reader):
    content = workbook(TABLE, lambda sheet: sheet.parent.create_sheet("Notes", 0).append(["Read me"]))
    assert reader.rows(content, X) == ROWS
    assert read_sample(reader.path).headers == ("id", "x")

    content = workbook(TABLE, lambda sheet: setattr(sheet.parent.copy_worksheet(sheet), "title", "2026"))
    assert 'the sheets "Sheet" and "2026" each hold the study\'s columns' in reader.error(content, X)
    with pytest.raises(DataError, match="each hold a table"):
        read_sample(reader.path)
    assert 'Read the sheet "2026".' in reader.report(content, X, "sheet: 2026").notes
    assert "Did you mean Sheet?" in reader.error(content, X, "sheet: Shet")


@pytest.mark.parametrize(
    ("cell", "edits", "message"),
    [
        ("=1+1", {}, "is a formula with no saved result"),
        ("=1+1", {"sheet1": ("<v/>", "<v>0</v>")}, "is a formula with no saved result"),
        ("#DIV/0!", {}, "is a formula's error"),
        (time(12), {}, "is a time or a duration"),
        (date(2026, 4, 3), {}, "is not a number"),
        (12345678901234567, {}, "too large for a float"),
    ],
)
def test_a_cell_with_no_value_is_a_problem(reader, cell, edits, message):
    error = reader.error(workbook([*TABLE, ["c", cell]], **edits), X)
    assert error.startswith("FILE, row 4, column x:")
    assert message in error


def test_saved_results_are_read_and_undeclared_errors_ignored(reader):
    rows = [["id", "x"], ["#REF!", "=1-1"], ["b", "#N/A"]]
    content = workbook(rows, sheet1=("<v/>", "<v>0</v>"), workbook=('fullCalcOnLoad="1"', ""))
    assert reader.rows(content, X) == [(0,), (None,)]


@pytest.mark.parametrize("option", [("epoch", MAC_EPOCH), ("iso_dates", True), ("iso_dates", False)])
def test_dates_in_each_system(reader, option):
    rows = [["x"], [date(1970, 1, 2)], [datetime.fromisoformat("1970-01-03 23:59:59")], ["4 Jan 1970"]]
    assert reader.rows(workbook(rows, lambda sheet: setattr(sheet.parent, *option)), DATE) == [(1,), (2,), (3,)]


@pytest.mark.parametrize("code", ['0.0 "days"', "[Red]#,##0_);\\(0\\)", "0.0\\h", "[$USD-409] 0", "0.00E+00"])
def test_a_format_with_letters_is_not_a_date(reader, code):
    assert reader.rows(workbook(TABLE, lambda sheet: setattr(sheet["B2"], "number_format", code)), X) == ROWS


def test_stored_dimensions_are_not_trusted(reader):
    assert reader.rows(workbook(TABLE, sheet1=('ref="A1:B3"', 'ref="A1:A1"')), X) == ROWS


def test_what_the_screen_hides_gets_a_note(reader):
    def change(sheet):
        sheet.row_dimensions[2].hidden = True
        sheet["B3"].number_format = "0%"

    report = reader.report(workbook(TABLE, change), X)
    assert report.rows == 2
    assert {"Included 1 hidden or filtered row.", "In x, percentages are fractions: 5% is 0.05."} < set(report.notes)


def test_a_merged_cell_is_not_taken_for_nulls(reader):
    assert "row 3: column x has a merged cell" in reader.error(workbook(TABLE, lambda s: s.merge_cells("B2:B3")), X)
    assert reader.rows(workbook(TABLE, lambda sheet: sheet.merge_cells("A2:A3")), X) == ROWS


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("<sheetData>", "<sheetData>" + " " * 11_000_000, "unpacks to too much"),
        ("<worksheet", '<!DOCTYPE w [<!ENTITY a "b">]><worksheet', "is a damaged"),
        ("</worksheet>", "", "is a damaged"),
        ('<row r="3"', '<row r="9999999999"', "is a damaged"),
        ("<v>2.5</v>", "<v>x</v>", "is a damaged"),
    ],
    ids=["bomb", "entities", "cut", "row", "number"],
)
def test_a_bomb_or_a_broken_sheet_is_refused(reader, before, after, message):
    assert message in reader.error(workbook(TABLE, sheet1=(before, after)), X)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA], ids=["bzip2", "lzma"])
def test_a_compression_that_no_workbook_uses_is_never_unpacked(reader, method):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", method) as zipped:
        zipped.writestr("_rels/.rels", "<Relationships/>" * 9)
    content = archive.getvalue()
    assert "is a damaged" in reader.error(content, X)
    assert "is a damaged" in reader.error(content[:50] + b"\xff" * 8 + content[58:], X)


def test_what_is_not_a_workbook(reader):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.writestr("data.csv", "x\n1\n")
    assert "is a zip archive, but not a workbook" in reader.error(archive.getvalue(), X)
    assert "is locked with a password" in reader.error(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", X)
    assert "FILE is empty" in reader.error(workbook([]), X)


def computed(rows, value=7):
    return workbook(rows, sheet1=("<v/>", f"<v>{value}</v>"))


@pytest.mark.parametrize("formula", ["=B3+1", "=SUM(Other!B2:B3)", "=SUM(C4:D4)", "=LOG10(A2)", '=LEN("B2:B3")'])
def test_another_formula_is_a_record(reader, formula):
    assert reader.rows(computed([*TABLE, ["c", formula]]), X) == [*ROWS, (700,)]


def test_a_running_number_does_not_make_its_row_a_summary_to_skip(reader):
    content = computed([*TABLE, ["=COUNTA(A$2:A3)+1", 9]])
    assert "may be data" in reader.error(content, X, "total_rows: skip")
    assert reader.rows(content, X, "total_rows: keep") == [*ROWS, (900,)]


def test_a_cell_with_an_inline_string_and_a_value_is_read_once(reader):
    edit = ('t="n"><v>2.5</v>', 't="inlineStr"><v>2.5</v><is><t>2.5</t></is>')
    assert reader.rows(workbook(TABLE, sheet1=edit), X) == ROWS


def test_an_error_cell_can_be_listed_as_missing(reader):
    assert reader.rows(workbook([*TABLE, ["c", "#NULL!"]]), X, "missing: ['#NULL!']") == [*ROWS, (None,)]


def test_further_rows_of_headers(reader):
    content = workbook([TABLE[0], ["Who?", "How much?"], *TABLE[1:]])
    assert "`first_line: 3`" in reader.error(content, X)
    assert reader.rows(content, X, "first_line: 3") == ROWS


def test_date_cells_that_excel_may_have_swapped(reader):
    rows = [["x"], [date(1970, 2, 1)], ["13/01/1970"]]
    assert 'row 2, column x: "1970-02-01" is a date cell among' in reader.error(workbook(rows), DATE, "date_order: dmy")
    assert reader.rows(workbook(rows), DATE, "date_cells: swap") == [(1,), (12,)]
    assert reader.rows(workbook(rows), DATE, "date_cells: keep") == [(31,), (12,)]
    assert reader.rows(workbook([*rows, [date(1970, 1, 14)]]), DATE) == [(31,), (12,), (13,)]


def shown_as(code):
    return workbook([["id", "x"], ["a", 123]], lambda sheet: setattr(sheet["B2"], "number_format", code))


def test_a_key_is_what_its_format_shows(reader):
    key = "x: {type: key}"
    assert [reader.rows(shown_as(code), key) for code in ("000000", "0", "#,##0.00")] == [
        [("000123",)],
        *[[("123",)]] * 2,
    ]
    assert reader.rows(shown_as("000000"), X) == [(12300,)]
    for code in ("000\\-00", '"ID"0'):
        assert "may show as another key" in reader.error(shown_as(code), key)


@pytest.mark.parametrize("code", ["[$€-407] 0", '#,##0.00\\ "€"', "[$EUR] 0", "0\\E\\U\\R"])
def test_a_format_can_give_a_number_a_currency(reader, code):
    reader.alone = False
    assert "has a currency sign" in reader.error(shown_as(code), X)
    assert "is not in JPY" in reader.error(shown_as(code), X.replace("}", ", currency: JPY}"))
    assert reader.rows(shown_as(code), X.replace("}", ", currency: EUR}")) == [(12300,)]
    assert reader.rows(shown_as("[$-409]0\\ _€_-"), X) == [(12300,)]
    assert "is not in EUR" in reader.error(shown_as("[$R-1C09] 0"), X.replace("}", ", currency: EUR}"))
