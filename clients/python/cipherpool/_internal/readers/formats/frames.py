"""Tables in memory as sources: pandas, Polars, Arrow and plain mappings."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.findings import Findings
from cipherpool._internal.readers.formats.typed import from_arrow
from cipherpool._internal.readers.source import BATCH_ROWS, Batch, Part, RawColumn, Source, locate, numbered
from cipherpool_core.errors import DataError


class ArrowTable(Source):
    name = "the data frame"

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        rows = len(self._frame)
        located = locate(self.headers(), fields, self.name, findings) if rows or self.headers() else {}
        return numbered((self._part(at, at + BATCH_ROWS, located) for at in range(0, rows, BATCH_ROWS)), rows)

    def _part(self, start: int, end: int, located: Mapping[str, int]) -> Part:
        part = self._frame.slice(start, end - start)
        return {name: from_arrow(part.column(at)) for name, at in located.items()}, last_row(part)

    def headers(self) -> list[str]:
        return list(self._frame.schema.names)


def last_row(part: pa.Table | pa.RecordBatch) -> list[object]:
    last = (from_arrow(column[-1:]) for column in part.columns)
    return [cell for cells in last for cell in (cells if isinstance(cells, list) else cells.to_pylist())]


class PandasFrame(ArrowTable):
    def __init__(self, frame: Any) -> None:
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        super().__init__(frame.reset_index(levels) if levels else frame)

    def headers(self) -> list[str]:
        return list(map(str, self._frame.columns))

    def _part(self, start: int, end: int, located: Mapping[str, int]) -> Part:
        part = self._frame.iloc[start:end]
        last = part.iloc[-1].astype(object)
        label = [last.name] if isinstance(last.name, str) else []
        cells = [*label, *last.where(last.notna(), None)]
        return {name: _from_pandas(part.iloc[:, at]) for name, at in located.items()}, cells


def _from_pandas(series: Any) -> RawColumn:
    # Arrow would coerce a mixture, taking the number 5 among dates for a day in 1970.
    if series.dtype != object or set(map(type, series.dropna())) in ({str}, {int}, {float}, {bool}, {date}):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return from_arrow(pa.array(series, from_pandas=True))
    return [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]


class Records(ArrowTable):
    """A source with one mapping for each row. A key that a row lacks is NULL there."""

    name = "the rows"

    def __init__(self, rows: Sequence[Mapping[str, object]]) -> None:
        super().__init__(rows)
        self._keys = {str(key): key for row in rows for key in row}

    def headers(self) -> list[str]:
        return list(self._keys)

    def _part(self, start: int, end: int, located: Mapping[str, int]) -> Part:
        keys = list(self._keys.values())
        return {
            name: [_from_record(row.get(keys[at])) for row in self._frame[start:end]] for name, at in located.items()
        }, []


def _from_record(cell: object) -> object:
    """Converts the NumPy and pandas values that a record may hold if it was made from a data frame."""
    if isinstance(cell, np.float32):
        widened = from_arrow(pa.array([cell]))
        return widened[0] if isinstance(widened, list) else widened[0].as_py()
    return None if type(cell).__name__ in ("NAType", "NaTType") else cell


class PolarsFrame(ArrowTable):
    """A Polars frame as a source. A lazy frame is run once for each pass, on the declared columns only."""

    def headers(self) -> list[str]:
        try:
            return list(self._frame.collect_schema())
        except (sys.modules["polars"].exceptions.PolarsError, OSError) as error:
            raise _failed(error) from None

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        polars, frame = sys.modules["polars"], self._frame
        located = locate(self.headers(), fields, self.name, findings)
        try:
            if isinstance(frame, polars.DataFrame):
                yield from numbered(_polars_parts(frame.iter_slices(BATCH_ROWS), located), len(frame))
                return
            positions = sorted(set(located.values()))
            frame = frame.select(polars.nth(positions))
            streams = hasattr(frame, "collect_batches")
            parts = frame.collect_batches(chunk_size=BATCH_ROWS) if streams else frame.collect().iter_slices(BATCH_ROWS)
            yield from numbered(_polars_parts(parts, {name: positions.index(at) for name, at in located.items()}))
        except (polars.exceptions.PolarsError, OSError) as error:
            raise _failed(error) from None


def _failed(error: Exception) -> DataError:
    # Polars quotes cells in its messages, and they may be of an undeclared column.
    return DataError(f"The lazy frame failed with {type(error).__name__}.", "Call its collect() to see why.")


def _polars_parts(parts: Iterable[Any], located: Mapping[str, int]) -> Iterator[Part]:
    for part in filter(len, parts):
        columns = (_from_polars(series) for series in part.tail(1))
        last = [cells[0] if isinstance(cells, list) else cells[0].as_py() for cells in columns]
        yield {name: _from_polars(part.to_series(at)) for name, at in located.items()}, last


def _from_polars(series: Any) -> RawColumn:
    # Arrow has neither type, and would be handed an object's address.
    if str(series.dtype) in ("Object", "Int128", "UInt128"):
        return list(series)
    return from_arrow(series.to_arrow())
