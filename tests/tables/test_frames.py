from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

NUMBER = "x: {type: decimal, places: 3, min: -100000000000000, max: 100000000000000}"
DATE = "x: {type: date, min: 1970-01-01, max: 2029-12-31}"
GRADE = "x: {type: category, values: [5, 7]}"


@pytest.mark.parametrize(
    ("column", "values", "dtype", "codes"),
    [
        (NUMBER, [1.234, None, 0.1 + 0.2, 1.23e11], "float64", [1234, None, 300, 123 * 10**12]),
        (NUMBER, [0.1, None], "float32", [100, None]),
        (NUMBER, [1, None], "Int8", [1000, None]),
        (NUMBER, ["1.5", None, "NA"], "string[pyarrow]", [1500, None, None]),
        (NUMBER, [1.234, "2.5", Decimal("0.001"), 4, pd.NA], object, [1234, 2500, 1, 4000, None]),
        (NUMBER, [None, None], object, [None, None]),
        (GRADE, [7.0, None], "float64", [1, None]),
        (GRADE, [7, 5, None], "category", [1, 0, None]),
        ("x: {type: boolean}", [True, None, False], "boolean", [1, None, 0]),
        (DATE, ["1970-01-02 23:00", None], "datetime64[ns]", [1, None]),
        (DATE, ["1970-01-02 13:00"], "datetime64[ns, America/New_York]", [1]),
        (DATE, [date(1970, 1, 2), "3 Jan 1970", pd.NaT], object, [1, 2, None]),
    ],
)
def test_a_column_of_any_type(reader, column, values, dtype, codes):
    frame = pd.DataFrame({" X": pd.Series(values, dtype=dtype)})
    assert reader.rows(frame, column) == [(code,) for code in codes]


@pytest.mark.parametrize(
    ("column", "values", "dtype", "message"),
    [
        (NUMBER, [1, 0.0005], "float64", "has more than 3 decimal places"),
        (NUMBER, [1, float("inf")], "float64", "is not a number"),
        (NUMBER, [1, 2.0**53], "float64", "too large for a float"),
        (NUMBER, [1, 123456789], "float32", "may have lost its last digits"),
        (NUMBER, [1, 2**64 - 1], "uint64", "is above the maximum"),
        (NUMBER, [1, -(2**63)], "int64", "is below the minimum"),
        (DATE, [date(1970, 1, 2), 5], object, "is not a date"),
    ],
)
def test_a_problem_names_its_row(reader, column, values, dtype, message):
    error = reader.error(pd.DataFrame({"x": pd.Series(values, dtype=dtype)}), column)
    assert error.startswith("the data frame, row 2, column x:")
    assert message in error


def test_a_named_index_is_a_column(reader):
    assert reader.rows(pd.DataFrame({"x": [7], "y": [0]}).set_index("x"), GRADE) == [(1,)]


def test_a_margin_of_totals_is_refused(reader):
    frame = pd.DataFrame({"x": [10, 20, 30]})
    frame.loc["Total"] = frame.sum()
    assert "row 4: this looks like a row of totals" in reader.error(frame, NUMBER)


def test_records_that_came_from_a_frame(reader):
    assert reader.rows([{"x": pd.NaT}, {"x": pd.NA}], DATE) == [(None,), (None,)]
    assert "may have lost its last digits" in reader.error([{"x": np.float32(123456789)}], "x: {type: key}")
