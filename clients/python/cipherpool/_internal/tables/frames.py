"""A pandas data frame as a source."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from cipherpool._internal.tables.cells import Field
from cipherpool._internal.tables.findings import Findings
from cipherpool._internal.tables.rows import is_total_label
from cipherpool._internal.tables.source import BATCH_ROWS, Batch, RawColumn, locate


class PandasFrame:
    name = "the data frame"
    unit = "row"
    favours_point = True

    def __init__(self, frame: Any) -> None:
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._frame = frame.reset_index(levels) if levels else frame

    def headers(self) -> list[str]:
        return list(map(str, self._frame.columns))

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        frame = self._frame
        located = locate(self.headers(), fields, self.name)
        for start in range(0, len(frame), BATCH_ROWS):
            part = frame.iloc[start : start + BATCH_ROWS]
            end = start + len(part)
            columns = {name: _raw(part.iloc[:, position]) for name, position in located.items()}
            last = part.iloc[-1]
            labelled = any(isinstance(cell, str) and is_total_label(cell) for cell in (last.name, *last))
            yield Batch(columns, np.arange(start + 1, end + 1), end / len(frame), labelled or last.hasnans)


def _raw(series: Any) -> RawColumn:
    """The column in a type that `plain` knows, or else as Python values."""
    # Arrow would coerce a mixture, taking the number 5 among dates for a day in 1970.
    if series.dtype != object or set(map(type, series.dropna())) in ({str}, {int}, {float}, {bool}, {date}):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            if (array := _known_type(pa.array(series, from_pandas=True))) is not None:
                return array
    return [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]


def _known_type(array: pa.Array | pa.ChunkedArray) -> RawColumn | None:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_timestamp(kind):
        return array.cast(pa.date32())
    if pa.types.is_integer(kind):
        return array.cast(pa.int64())
    if pa.types.is_large_string(kind):
        return array.cast(pa.string())
    if pa.types.is_float32(kind):
        # By way of the shortest spelling, so that 0.1 does not become 0.10000000149. From 2^24 on, digits are
        # lost, so such a value is spelled as a spreadsheet would, to be refused in the same way.
        values = array.cast(pa.string()).cast(pa.float64()).to_pylist()
        return [f"{value:.6E}" if value and abs(value) >= 2**24 else value for value in values]
    return array if kind in (pa.string(), pa.bool_(), pa.date32(), pa.float64()) else None
