"""Every format gives what the clean CSV gives. The file is always named data.csv, as names count for nothing."""

import gzip
import io
import tempfile
from datetime import date, datetime
from decimal import Decimal
from functools import partial

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pyreadstat
import pytest
import xlwt

from cipherpool._internal.readers import read_sample

COLUMNS = """
city: {type: category, values: [Köln, Bonn]}
paid: {type: decimal, places: 2, min: -9, max: 9}
seen: {type: date, min: 1970-01-01, max: 2029-12-31}
well: {type: boolean}
"""
TABLE = pa.table(
    {
        "id": ["a", "b", "c"],
        "City ": ["Bonn", "Köln", None],
        "paid": [1.25, None, -3.0],
        "seen": [None, date(1970, 1, 2), date(1970, 2, 1)],
        "well": [True, False, None],
    }
)
ROWS = [(1, 125, None, 1), (0, None, 1, 0), (None, -300, 31, None)]
NUMBER = "x: {type: decimal, places: 3, min: -9000000000000000, max: 9000000000000000}"
DATE = "x: {type: date, min: 1900-01-01, max: 9999-12-31}"


def written(write, table, **options):
    sink = io.BytesIO()
    write(table, sink, **options)
    return sink.getvalue()


def parquet(table, **options):
    return written(pyarrow.parquet.write_table, table, **{"row_group_size": 2} | options)


def xlsx(table):
    book = openpyxl.Workbook()
    for row in [table.column_names, *(list(row.values()) for row in table.to_pylist())]:
        book.active.append(row)
    return written(openpyxl.Workbook.save, book)


def xls(table):
    book = xlwt.Workbook()
    sheet, dates = book.add_sheet("Data"), xlwt.easyxf(num_format_str="YYYY-MM-DD")
    for number, row in enumerate([table.column_names, *(row.values() for row in table.to_pylist())]):
        for at, cell in enumerate(row):
            sheet.write(number, at, cell, *[dates] * isinstance(cell, date))
    return written(xlwt.Workbook.save, book)


def ods(table):
    return written(lambda frame, sink: frame.to_excel(sink, engine="odf", index=False), table.to_pandas())


def statistical(write, table, **options):
    """These formats have no booleans, and no spaces in names."""
    frame = pl.from_arrow(table).rename(str.strip).cast({pl.Boolean: pl.Float64, pl.Null: pl.Float64})
    with tempfile.NamedTemporaryFile() as file:
        write(frame, file.name, **options)
        return file.read()


FORMATS = {
    "csv": lambda table: written(pyarrow.csv.write_csv, table),
    "gzip": lambda table: gzip.compress(FORMATS["csv"](table).decode().encode("utf-16")),
    "parquet": parquet,
    "xlsx": xlsx,
    "xls": xls,
    "ods": ods,
    "sav": partial(statistical, pyreadstat.write_sav),
    "dta": partial(statistical, pyreadstat.write_dta),
    "arrow": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "pandas": pa.Table.to_pandas,
    "polars": pl.from_arrow,
    "lazy": lambda table: pl.from_arrow(table).lazy(),
}


@pytest.fixture(params=FORMATS)
def form(request):
    return FORMATS[request.param]


def test_the_same_table_gives_the_same_codes(reader, form):
    assert reader.rows(form(TABLE), COLUMNS) == ROWS


def test_an_owner_with_no_rows(reader, form):
    assert reader.report(form(TABLE[:0]), COLUMNS).rows == 0


@pytest.mark.parametrize("kind", [pa.null(), pa.string(), pa.float64(), pa.date32()])
def test_columns_that_are_all_null(reader, form, kind):
    table = pa.table({"id": ["a", "b"]} | {name: pa.nulls(2, kind) for name in TABLE.column_names[1:]})
    assert reader.rows(form(table), COLUMNS) == [(None,) * 4] * 2


def test_a_private_mapping(reader, form):
    table = pa.table({"Ort": [7, 8], "Tag": ["19700201", "19700301"]})
    mapping = "columns: {city: {source: Ort, codes: {7: Bonn, 8: null}}, seen: {source: Tag, date_format: '%Y%d%m'}}"
    assert reader.rows(form(table), "\n".join(COLUMNS.splitlines()[1:4:2]), mapping) == [(1, 1), (None, 2)]


def test_a_later_cell_settles_an_earlier_one(reader, form):
    assert reader.rows(form(pa.table({"x": ["02/01/1970", "NA", "13/01/1970"]})), DATE) == [(1,), (None,), (12,)]


def test_a_sample(reader, form):
    data, _, _ = reader.arguments(form(TABLE), COLUMNS)
    sample = read_sample(data, rows=2)
    assert (sample.headers, sample.complete) == (("id", "City", "paid", "seen", "well"), False)
    assert sample.columns["paid"] in ([1.25, None], ["1.25", ""])


@pytest.mark.parametrize("form", ["parquet", "arrow", "polars"], indirect=True)
@pytest.mark.parametrize(
    ("column", "kind", "value", "expected"),
    [
        (NUMBER, pa.decimal128(19, 3), Decimal("8999999999999999.999"), 8999999999999999999),
        (NUMBER, pa.decimal128(9, 1), Decimal("-1.2"), -1200),
        (NUMBER, pa.decimal128(38, 18), Decimal("-1.234"), -1234),
        (NUMBER, pa.decimal128(38, 18), Decimal("1234.5"), 1234500),
        (NUMBER, pa.decimal128(9, 4), Decimal("1.2345"), "has more than 3 decimal places"),
        (NUMBER, pa.decimal128(38, 0), Decimal(2**64 + 1), "is above the maximum"),
        (NUMBER, pa.uint8(), 255, 255000),
        (NUMBER, pa.uint64(), 2**64 - 1, "is above the maximum"),
        (NUMBER, pa.float32(), 0.1, 100),
        (NUMBER, pa.float32(), 123456789.0, "may have lost its last digits"),
        (NUMBER, pa.float64(), float("nan"), None),
        (NUMBER, pa.dictionary(pa.int32(), pa.string()), "1.5", 1500),
        (NUMBER, pa.binary(), b"1.5", 1500),
        (NUMBER, pa.binary(), b"\xff", "is a type that cannot be read"),
        (NUMBER, pa.duration("ns"), 5, "is a type that cannot be read"),
        (NUMBER, pa.list_(pa.int8()), [1], "is a type that cannot be read"),
        (DATE, pa.timestamp("ns"), -1, -1),
        (DATE, pa.timestamp("us", "America/New_York"), 3600 * 10**6, "falls on another day in UTC"),
        (DATE, pa.timestamp("ms", "Asia/Tokyo"), 25 * 3600 * 10**3, 1),
        (DATE, pa.timestamp("ms", "UTC"), 2**32 * 86_400_000, "is outside the years"),
        (DATE, pa.date32(), 2**31 - 1, "is outside the years"),
    ],
)
def test_a_typed_cell(reader, form, column, kind, value, expected):
    data = form(pa.table({"x": pa.array([None, value], kind)}))
    if isinstance(expected, str):
        error = reader.error(data, column, "decimal_mark: point")
        assert "row 2, column x:" in error
        assert expected in error
    else:
        mapping = "" if isinstance(value, str | bytes) else "decimal_mark: comma"
        assert reader.rows(data, column, mapping) == [(None,), (expected,)]


def test_sparks_timestamps_do_not_wrap_around(reader):
    table = pa.table({"x": [datetime.fromisoformat("9999-12-31")]})
    assert reader.rows(parquet(table, use_deprecated_int96_timestamps=True), DATE) == [(2932896,)]


def test_polars_types_that_arrow_lacks(reader):
    for kind in (pl.Object, pl.Int128):
        assert reader.rows(pl.DataFrame({"x": pl.Series([2, None], dtype=kind)}), NUMBER) == [(2000,), (None,)]


def test_a_lazy_frame_that_fails_quotes_no_cell(reader):
    error = reader.error(pl.LazyFrame({"y": ["private"]}).select(x=pl.col("y").cast(int)), NUMBER)
    assert "The lazy frame failed" in error
    assert "private" not in error


@pytest.mark.parametrize("form", ["gzip", "parquet", "xlsx", "ods", "sav"], indirect=True)
def test_a_file_cut_short_is_never_a_short_table(reader, form):
    content = form(TABLE)
    for size in (10, len(content) // 2, len(content) - 1):
        assert "is a damaged" in reader.error(content[:size], COLUMNS)


def test_a_changed_byte_fails_the_checksum(reader):
    content = gzip.compress(b"x\n123\n" + b"4\n" * 2_000_000, 0, mtime=0).replace(b"123", b"124", 1)
    assert "is a damaged" in reader.error(content, NUMBER, "last_line: 2")
    content = parquet(pa.table({"x": ["123"]}), compression=None, write_page_checksum=True)
    assert "is a damaged" in reader.error(content.replace(b"123", b"124"), NUMBER)


def test_a_key_that_chooses_rows_is_never_ignored(reader):
    assert "sets query, which does not apply" in reader.error("x\n1\n", NUMBER, "query: SELECT 1")
    for data in (TABLE, parquet(TABLE)):
        assert "sets last_line, which does not apply" in reader.error(data, COLUMNS, "last_line: 2")


def test_what_a_statistical_file_declares_missing_is_null(reader):
    table = pa.table({"x": [1.0, 99.0, -5.0, None]})
    content = statistical(pyreadstat.write_sav, table, missing_ranges={"x": [99, {"lo": -9, "hi": -1}]})
    assert reader.rows(content, NUMBER) == [(1000,), (None,), (None,), (None,)]
    assert reader.rows(statistical(pyreadstat.write_xport, table), NUMBER) == [(1000,), (99000,), (-5000,), (None,)]
    assert "is a damaged" in reader.error(statistical(pyreadstat.write_xport, table)[:-70], NUMBER)
    pyreadstat.write_dta(pd.DataFrame({"x": [1, "a"]}), reader.path, missing_user_values={"x": ["a"]})
    assert reader.rows(reader.path, NUMBER) == [(1000,), (None,)]


def test_a_float_of_stata_has_no_residue(reader):
    pd.DataFrame({"x": [72.1]}, dtype="float32").to_stata(reader.path, write_index=False)
    assert reader.rows(reader.path, NUMBER) == [(72100,)]


def test_a_category_is_a_value_or_its_label(reader):
    content = statistical(
        pyreadstat.write_sav, pa.table({"x": [1, 2]}), variable_value_labels={"x": {1: "No", 2: "Yes"}}
    )
    assert reader.rows(content, "x: {type: category, values: ['Yes', 'No']}") == [(1,), (0,)]
    assert reader.rows(content, "x: {type: category, values: [1, 2]}") == [(0,), (1,)]
    assert "by its code, and another by its label" in reader.error(content, "x: {type: boolean}")
    assert reader.rows(content, "x: {type: boolean}", "columns: {x: {codes: {1: 'no'}}}") == [(0,), (1,)]


def test_a_folder_of_parquet_files(reader, tmp_path):
    folder, columns = tmp_path / "export", NUMBER + "\nsite: {type: key}"
    pyarrow.parquet.write_to_dataset(pa.table({"x": [1, 2, 3], "site": ["007", "a/b", None]}), folder, ["site"])
    (folder / "_SUCCESS").touch()
    (folder / ".part.crc").write_text("x")
    assert set(reader.rows(folder, columns)) == {(1000, "007"), (2000, "a/b"), (3000, None)}

    (folder / "site=z").mkdir()
    (folder / "site=z/late").write_bytes(parquet(pa.table({"x": ["4", "five"]})))
    assert 'site=z/late, row 2, column x: "five"' in reader.error(folder, columns)
    (folder / "site=z/late").write_text("x\n4\n")
    assert "site=z/late is a damaged" in reader.error(folder, columns)
    (folder / "_delta_log").mkdir()
    assert "is a Delta table" in reader.error(folder, columns)


@pytest.mark.parametrize("form", ["parquet", "pandas", "polars", "sav"], indirect=True)
def test_a_typed_table_that_ends_in_a_summary(reader, form):
    data = form(pa.table({"site": ["a", "b", "mean"], "x": [1, 3, 2]}))
    assert "row 3: this looks like a row of totals" in reader.error(data, NUMBER)
    assert len(reader.rows(data, NUMBER, "total_rows: keep")) == 3
