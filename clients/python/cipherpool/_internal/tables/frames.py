"""A pandas data frame as a source."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from cipherpool._internal.tables.cells import Field
from cipherpool._internal.tables.findings import Findings
from cipherpool._internal.tables.source import Batch, RawColumn, locate

BATCH_ROWS = 100_000


class PandasFrame:
    name = "the data frame"
    unit = "row"
    favours_point = True

    def __init__(self, frame: Any, fields: Mapping[str, Field]) -> None:
        self._frame = frame
        self._wanted = {field.name: field.header for field in fields.values()}

    def batches(self, findings: Findings) -> Iterator[Batch]:
        frame = self._frame
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        if levels:
            frame = frame.reset_index(levels)
        located = locate(list(map(str, frame.columns)), self._wanted, self.name)
        for start in range(0, len(frame), BATCH_ROWS):
            part = frame.iloc[start : start + BATCH_ROWS]
            end = start + len(part)
            columns = {name: _raw(part.iloc[:, position]) for name, position in located.items()}
            yield Batch(columns, np.arange(start + 1, end + 1), end / len(frame))


def _raw(series: Any) -> RawColumn:
    """The column in a type that `plain` knows, or else as Python values."""
    try:
        array = pa.array(series, from_pandas=True)
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        kind = array.type
        if pa.types.is_timestamp(kind) and series.dtype != object:
            return array.cast(pa.date32())
        if pa.types.is_integer(kind):
            return array.cast(pa.int64())
        if pa.types.is_float32(kind):
            # By way of its shortest spelling, so that 0.1 does not become 0.10000000149.
            return array.cast(pa.string()).cast(pa.float64()) if series.abs().max() < 2**24 else _lossy(array)
        if pa.types.is_large_string(kind):
            return array.cast(pa.string())
        if kind in (pa.string(), pa.bool_(), pa.date32()) or (
            kind == pa.float64() and series.dtype != object
        ):
            return array
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    return [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]


def _lossy(array: pa.Array) -> list[object]:
    """Spells single floats too large to be exact as a spreadsheet would, which is refused as shortened."""
    values = array.cast(pa.string()).cast(pa.float64()).to_pylist()
    return [f"{value:.6E}" if value and abs(value) >= 2**24 else value for value in values]
