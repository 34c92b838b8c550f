"""Tables in memory as sources: pandas, Polars, Arrow and plain mappings."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import pyarrow as pa

from cipherpool._internal.tables.cells import Field
from cipherpool._internal.tables.findings import Findings
from cipherpool._internal.tables.rows import may_be_total
from cipherpool._internal.tables.source import BATCH_ROWS, Batch, Part, RawColumn, locate, numbered
from cipherpool._internal.tables.typed import from_arrow
from cipherpool_core.errors import DataError


class _Frame:
    name = "the data frame"
    unit = "row"
    favours_point = True

    def __init__(self, frame: Any) -> None:
        self._frame = frame


class PandasFrame(_Frame):
    def __init__(self, frame: Any) -> None:
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        super().__init__(frame.reset_index(levels) if levels else frame)

    def headers(self) -> list[str]:
        return list(map(str, self._frame.columns))

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        return numbered(self._parts(locate(self.headers(), fields, self.name)), len(self._frame))

    def _parts(self, located: Mapping[str, int]) -> Iterator[Part]:
        for start in range(0, len(self._frame), BATCH_ROWS):
            part = self._frame.iloc[start : start + BATCH_ROWS]
            last = part.iloc[-1]
            columns = {name: _from_pandas(part.iloc[:, at]) for name, at in located.items()}
            yield columns, last.hasnans or may_be_total([last.name, *last])


def _from_pandas(series: Any) -> RawColumn:
    # Arrow would coerce a mixture, taking the number 5 among dates for a day in 1970.
    if series.dtype != object or set(map(type, series.dropna())) in ({str}, {int}, {float}, {bool}, {date}):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return from_arrow(pa.array(series, from_pandas=True))
    return [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]


class Records(_Frame):
    """One mapping for each row. A key that a row lacks is NULL there."""

    name = "the rows"

    def headers(self) -> list[str]:
        return list(dict.fromkeys(str(key) for row in self._frame for key in row))

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        if not self._frame:
            return iter(())
        headers = self.headers()
        keys = {name: headers[at] for name, at in locate(headers, fields, self.name).items()}
        parts = (self._part(self._frame[at : at + BATCH_ROWS], keys) for at in range(0, len(self._frame), BATCH_ROWS))
        return numbered(parts, len(self._frame))

    def _part(self, rows: Sequence[Mapping[object, object]], keys: Mapping[str, str]) -> Part:
        named = [{str(key): cell for key, cell in row.items()} for row in rows]
        return {name: [row.get(key) for row in named] for name, key in keys.items()}, False


class ArrowTable(_Frame):
    def headers(self) -> list[str]:
        return list(self._frame.schema.names)

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        located = locate(self.headers(), fields, self.name)
        parts = (self._frame.slice(start, BATCH_ROWS) for start in range(0, len(self._frame), BATCH_ROWS))
        return numbered((arrow_part(part, located) for part in parts), len(self._frame))


def arrow_part(part: pa.Table | pa.RecordBatch, located: Mapping[str, int]) -> Part:
    last = (from_arrow(column[-1:]) for column in part.columns)
    total = may_be_total(cell for cells in last for cell in (cells if isinstance(cells, list) else cells.to_pylist()))
    return {name: from_arrow(part.column(at)) for name, at in located.items()}, total


class PolarsFrame(_Frame):
    """A lazy frame is run once for each pass, on the declared columns only."""

    def headers(self) -> list[str]:
        try:
            return list(self._frame.collect_schema())
        except (sys.modules["polars"].exceptions.PolarsError, OSError) as error:
            raise _failed(error) from None

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        polars, frame = sys.modules["polars"], self._frame
        located = locate(self.headers(), fields, self.name)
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
        last = part.tail(1)
        labels = (series[0] for series in last if str(series.dtype) == "String")
        total = any(series.has_nulls() for series in last) or may_be_total(labels)
        yield {name: _from_polars(part.to_series(at)) for name, at in located.items()}, total


def _from_polars(series: Any) -> RawColumn:
    # Arrow has neither type, and would be handed an object's address.
    if str(series.dtype) in ("Object", "Int128", "UInt128"):
        return list(series)
    return from_arrow(series.to_arrow())
