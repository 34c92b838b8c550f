"""A party's table in each format of file, and its mapping."""

import gzip
import io
import tempfile
import zipfile
from datetime import date

import openpyxl
import pyarrow as pa
import pyarrow.parquet

from cipherpool._internal.readers import ReadSettings, read_sample, read_table
from cipherpool_core.study import Table
from fuzz.target import Target, split

_TABLE = Table.model_validate(
    {
        "columns": {
            "x": {"type": "integer", "min": -5, "max": 2000},
            "y": {"type": "decimal", "places": 2, "min": 0, "max": 99, "clip": True, "round": True},
            "g": {"type": "category", "values": ["a", "b"]},
            "f": {"type": "boolean"},
            "d": {"type": "date", "min": "2000-01-01", "max": "2030-01-01"},
            "k": {"type": "key", "normalise": ["case"]},
        }
    }
)
_ROWS: list[list[object]] = [
    [1, 2.5, "a", True, date(2026, 1, 31), "Oslo"],
    [-5, None, "b", False, date(2001, 2, 3), "\u00c5s"],
]
_CSV = "x,y,g,f,d,k\n1,2.5,a,true,2026-01-31,Oslo\n-5,,b,no,2001-02-03,\u00c5s\n"
_EUROPEAN = 'A title\r\n\r\nx;y;g;f;d;k\r\n1200;"2,5";a;1;31.01.2026;"a ""b"""\r\n7;1,25;b;0;13.02.2001;c\r\n'
_MAPPINGS = [
    b"encoding: utf-8\ndelimiter: comma\nquote: double\nheader_line: 1\nlast_line: 3\ntotal_rows: skip\n",
    b"decimal_mark: point\ndate_format: '%Y-%m-%d'\nmissing: [NA]\nshort_rows: fill\nmultiline_cells: true\n",
    b"blank_rows: keep\ncolumns:\n  g: {source: g, codes: {a: b, b: null}}\n  d: {date_order: ymd}\n",
    b"first_line: 3\ntotal_labels: [1]\ntimezone: Asia/Tokyo\ndate_cells: swap\nverbatim_keys: true\n",
]
_CELLS = """
    NA NaN inf 1e999999999 1e-999999999 0e99999999999999999999 99999999999999999999 -0 (5) 5% $5 1,000 1'000 \u00b2
    \u0663 \u2212 \ufeff \0 0000-00-00 9999-12-31 31/12/99 T25:61:00Z +99:99 Jan Total sep=; " ' # | =
"""
_SETTINGS = " utf-16 utf-32 utf-7 idna punycode unicode_escape rot13 hex undefined cp037 sheet %j %c %Z %G x y f k"


def _read(content: bytes, settings: ReadSettings | None = None) -> None:
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        for batch in list(read_table(file.name, _TABLE, settings, keys=["k"])):
            batch.validate(full=True)
            for name, column in _TABLE.columns.items():
                if column.has_code:
                    assert all(column.low <= code <= column.high for code in batch[name].drop_null().to_pylist())
        read_sample(file.name, settings)


def csv() -> Target:
    seeds = [_CSV.encode(), _EUROPEAN.encode(), _CSV.replace(",", "\t").encode("utf-16")]
    return Target(_read, [*seeds, gzip.compress(_CSV.encode(), mtime=0)], _CELLS)


def mapping() -> Target:
    return Target(lambda data: _read(_CSV.encode(), ReadSettings.parse(data)), _MAPPINGS, _CELLS + _SETTINGS)


def xlsx() -> Target:
    """The whole archive, or one of its parts under a right checksum."""
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.worksheets[0].append(list(_TABLE.columns))
    for row in _ROWS:
        book.worksheets[0].append(row)
    book.worksheets[0].merge_cells("G1:H1")
    book.save(saved)
    with zipfile.ZipFile(saved) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if "theme" not in name and "Props" not in name}

    def zipped(changed: dict[str, bytes]) -> bytes:
        with zipfile.ZipFile(written := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in (parts | changed).items():
                archive.writestr(name, content)
        return written.getvalue()

    def read(data: bytes) -> None:
        which, data = split(data, len(parts) + 1)
        _read(zipped({list(parts)[which - 1]: data}) if which else data)

    seeds = [bytes([at]) + content for at, content in enumerate([zipped({}), *parts.values()])]
    return Target(read, seeds, _CELLS + " XFD1048576 ZZZ1 A1:XFD1048576 A:A 1:1 str e d b <f>1</f> hidden date1904")


def parquet() -> Target:
    table, seeds = pa.table(dict(zip(_TABLE.columns, map(list, zip(*_ROWS, strict=True)), strict=True))), []
    for plain in (True, False):
        options = {"compression": "none", "use_dictionary": False, "store_schema": False} if plain else {}
        pyarrow.parquet.write_table(table, written := io.BytesIO(), **options)
        seeds.append(written.getvalue())
    return Target(_read, seeds)
