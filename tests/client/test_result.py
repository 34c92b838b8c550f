import csv
import io
import json
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pytest

from cipherpool import Result

RESULT = Result(
    columns=("big", "money", "mean", "flag", "day", "label"),
    kinds=("integer", "decimal", "ratio", "boolean", "date", "text"),
    rows=((2**70, Decimal("1E-7"), 1 / 3, True, date(2026, 1, 31), 'a, "b"'), (None,) * 6),
    contributors=("north",),
)


def test_csv():
    assert RESULT.to_csv().splitlines() == [
        "big,money,mean,flag,day,label",
        '1180591620717411303424,0.0000001,0.3333333333333333,true,2026-01-31,"a, ""b"""',
        ",,,,,",
    ]


def test_json_keeps_every_digit():
    rows = json.loads(RESULT.to_json(), parse_float=Decimal)["rows"]
    assert rows == [[2**70, Decimal("1E-7"), Decimal("0.3333333333333333"), True, "2026-01-31", 'a, "b"'], [None] * 6]


def test_pandas_rounds_nothing():
    frame = RESULT.to_pandas()
    assert frame.iloc[0].tolist() == list(RESULT.rows[0])
    assert frame.iloc[1].isna().all()


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_no_text_becomes_a_formula(text):
    result = Result((text, "n"), ("text", "integer"), ((text, -5), ("-5", -5)), ())
    rows = list(csv.reader(io.StringIO(result.to_csv(), newline="")))
    assert rows == [[f"'{text}", "n"], [f"'{text}", "-5"], ["-5", "-5"]]


def test_the_table_shows_whole_numbers_and_no_terminal_codes():
    text = str(Result(("\x1b[2J", "n"), ("text", "integer"), (("a\nb", 10**150),), ()))
    assert "\x1b" not in text
    assert text.splitlines()[2].split() == ["a\\nb", str(10**150)]


def test_repr_shows_no_rows():
    assert str(2**70) not in repr(RESULT)


def workbook(result):
    return openpyxl.load_workbook(io.BytesIO(result.to_xlsx()))


def test_xlsx_keeps_types_and_every_digit():
    book = workbook(RESULT)
    assert list(book["Answer"].values)[:2] == [
        RESULT.columns,
        (str(2**70), 1e-7, 1 / 3, True, datetime(2026, 1, 31), 'a, "b"'),  # noqa: DTZ001
    ]
    assert list(book["About"].values) == [("Contributors", "north")]


@pytest.mark.parametrize("text", ["=1+1", "=HYPERLINK(A1)", "@SUM(A1)", "#REF!", "007"])
def test_no_cell_of_a_workbook_is_a_formula(text):
    result = Result((text,), ("text",), ((text,),), ("north",), (text,))
    cells = [cell for sheet in workbook(result) for row in sheet for cell in row]
    assert {cell.data_type for cell in cells} == {"s"}
    assert [cell.value for cell in cells].count(text) == 3


def test_sets():
    result = Result(("s",), ("set",), ((("a", 'b "c", d'),), ((1, 2),), ((),)), ())
    assert list(csv.reader(io.StringIO(result.to_csv())))[1:] == [['{a,"b \\"c\\", d"}'], ["{1,2}"], ["{}"]]
    assert json.loads(result.to_json())["rows"] == [[["a", 'b "c", d']], [[1, 2]], [[]]]
    assert workbook(result)["Answer"]["A3"].value == "{1,2}"
    assert result.to_pandas()["s"][1] == (1, 2)
