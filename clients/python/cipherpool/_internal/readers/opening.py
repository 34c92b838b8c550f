"""Picks the source for whatever a party gives as its data. A source's libraries are imported only when it is used."""

import io
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from cipherpool._internal.readers.formats.delimited import DelimitedFile
from cipherpool._internal.readers.formats.frames import ArrowTable, PandasFrame, PolarsFrame, Records
from cipherpool._internal.readers.settings import ReadSettings, setting
from cipherpool._internal.readers.source import File, Source
from cipherpool_core.errors import DataError

# Anything that may hold a password must not be taken for a path, since messages quote a path.
_ADDRESS = re.compile(r"\s*(?:[a-z][\w+.:-]+://|postgres(?:ql)?:/|(?:.*\s)?password\s*=)", re.IGNORECASE)
_FORMATS = {
    # A text file may start with the letters PAR1, but not go on with a control character.
    "Parquet": rb"PAR[1E](?![\t\n\r -\xff])",
    "zip": rb"PK\x03\x04",
    "xls": rb"\xd0\xcf\x11\xe0",
    "sav": rb"\$FL[23]@",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_LINES = ("first_line", "last_line")


class DataFrame(Protocol):
    @property
    def columns(self) -> Any: ...


@dataclass(frozen=True)
class PostgresQuery:
    """The rows of one SELECT. `url` is a postgresql:// URL or a libpq connection string."""

    url: str = field(repr=False)
    query: str


Data = str | os.PathLike[str] | DataFrame | PostgresQuery | Sequence[Mapping[str, object]]


def is_address(text: str) -> bool:
    return bool(_ADDRESS.match(text))


def open_source(data: Data, settings: ReadSettings) -> AbstractContextManager[Source]:
    if isinstance(data, str | os.PathLike) and is_address(os.fspath(data)):
        data = _query_at(data, settings)
    if isinstance(data, PostgresQuery):
        from cipherpool._internal.readers.formats.postgres import open_query

        if settings.query not in (None, data.query):
            raise DataError("The mapping has a query, and so has the PostgresQuery.", "Keep one of them.")
        _refuse(settings, _LINES, "a query")
        return open_query(data.url, data.query)
    _refuse(settings, ["query"], "a file or a data frame")
    if isinstance(data, str | os.PathLike):
        return _open_file(File(data), settings)
    _refuse(settings, _LINES, "a data frame")
    return nullcontext(_frame(data))


def _refuse(settings: ReadSettings, keys: Sequence[str], what: str) -> None:
    """Raises if the mapping sets any of `keys`. They select rows, so ignoring one would read the wrong rows."""
    for key in (key for key in keys if getattr(settings, key)):
        raise DataError(f"The mapping sets {key}, which does not apply to {what}.", "Remove the key.")


def _query_at(url: object, settings: ReadSettings) -> PostgresQuery:
    if not isinstance(url, str) or not url.startswith(("postgresql://", "postgres://")):
        raise DataError("The only kind of address that can be read is text that starts with postgresql://.")
    if not settings.query:
        raise DataError("A PostgreSQL URL needs a query.", "Set " + setting("query: SELECT ..."))
    return PostgresQuery(url, settings.query)


def _frame(data: object) -> Source:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.DataFrame):
        return PandasFrame(data)
    if polars and isinstance(data, polars.DataFrame | polars.LazyFrame):
        return PolarsFrame(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowTable(data)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        return Records(data)
    hint = "Give a path, a PostgresQuery, a list of dicts, an Arrow table, or a pandas or Polars data frame."
    raise DataError(f"Cannot read a table from a {type(data).__name__}.", hint)


@contextmanager
def _open_file(file: File, settings: ReadSettings) -> Iterator[Source]:
    with nullcontext(io.BytesIO(b"PAR1")) if os.path.isdir(file.path) else file.open() as stream:
        start = stream.read(32)
        kind = next((kind for kind, signature in _FORMATS.items() if re.match(signature, start, re.DOTALL)), None)
        if kind is None:
            yield DelimitedFile(file, settings, gzipped=start.startswith(b"\x1f\x8b"))
        elif kind in ("zip", "xls"):
            from cipherpool._internal.readers.formats.sheets import Sheets
            from cipherpool._internal.readers.formats.workbooks import open_workbook

            yield Sheets(open_workbook(stream, file.name, kind == "zip"), file.name, settings)
        elif kind == "Parquet":
            from cipherpool._internal.readers.formats.parquet import Parquet

            _refuse(settings, _LINES, "a Parquet file")
            yield Parquet(file)
        else:
            from cipherpool._internal.readers.formats.statistical import StatisticalFile

            _refuse(settings, _LINES, f"a {kind} file")
            yield StatisticalFile(file, kind, settings)
