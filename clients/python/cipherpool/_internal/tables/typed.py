"""Brings typed values, from any source, to the few types that the conversion knows."""

from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa

from cipherpool._internal.tables import arrays
from cipherpool._internal.tables.findings import Flawed
from cipherpool._internal.tables.source import RawColumn
from cipherpool_core.study.columns import EPOCH

NO_SUCH_DAY = Flawed("date", "is outside the years 1 to 9999")

_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_FIRST, _LAST = (date.min - EPOCH).days, (date.max - EPOCH).days
_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())


def from_arrow(array: pa.Array | pa.ChunkedArray) -> RawColumn:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        values = array.dictionary
        array = (values.cast(pa.string()) if values.type == pa.string_view() else values).take(array.indices)
    kind = array.type
    if kind in (pa.bool_(), pa.float64()):
        return array
    if pa.types.is_integer(kind):
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.int64())
        return array.to_pylist()
    if pa.types.is_decimal(kind):
        return array.cast(pa.decimal128(38, kind.scale)) if kind.precision <= 38 else array.to_pylist()
    if pa.types.is_float32(kind):
        return _widened(array)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _days(array)
    if kind in _TEXT:
        with suppress(pa.ArrowInvalid):
            text = array.cast(pa.string())
            text.validate(full=True)
            return text
    flaw = Flawed(str(kind).partition("<")[0], "is a type that cannot be read", "Convert the column first.")
    return [flaw if present else None for present in array.is_valid().to_pylist()]


def from_python(cells: list[object]) -> RawColumn:
    """An array if the values are of one type that has a fast conversion."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {str}:
        return arrays.from_bytes([None if cell is None else str(cell).encode() for cell in cells])
    valid = np.array([cell is not None for cell in cells])
    if kinds == {date}:
        days = [(cell - EPOCH).days if isinstance(cell, date) else 0 for cell in cells]
        return arrays.build(pa.date32(), valid, np.array(days, np.int32))
    if kinds <= {int, float}:
        numbers = np.array([cell or 0 for cell in cells], np.float64)
        if not (np.abs(numbers) >= 2**53).any():
            array = arrays.build(pa.float64(), valid, numbers)
            return array if float in kinds else array.cast(pa.int64())
    return cells


def _widened(array: pa.Array) -> RawColumn:
    """By way of the shortest spelling, so that 0.1 does not become 0.10000000149."""
    wide = array.cast(pa.string()).cast(pa.float64())
    if not (np.abs(arrays.values(wide, np.float64)) >= 2**24).any():
        return wide
    reason, hint = "may have lost its last digits in a 32-bit float", "Keep the column as integers or decimals."
    return [Flawed(str(cell), reason, hint) if cell and abs(cell) >= 2**24 else cell for cell in wide.to_pylist()]


def _days(array: pa.Array) -> RawColumn:
    """A timestamp gives its date in its own zone."""
    valid = arrays.present(array)
    if array.type == pa.date32():
        days = arrays.values(array, np.int32).astype(np.int64)
    else:
        days = arrays.values(array, np.int64) // _DAY[getattr(array.type, "unit", "ms")]
    if getattr(array.type, "tz", None):
        # Arrow's cast wraps around for the far dates that stand for infinity.
        near = (days >= _FIRST - 1) & (days <= _LAST + 1)
        try:
            days = np.where(near, arrays.values(array.cast(pa.date32()), np.int32), days)
        except pa.ArrowInvalid:
            flaw = Flawed(array.type.tz, "is not a known time zone")
            return [flaw if present else None for present in valid]
    known = valid & (days >= _FIRST) & (days <= _LAST)
    dates = arrays.build(pa.date32(), known, days.astype(np.int32))
    if (known == valid).all():
        return dates
    return [day or (NO_SUCH_DAY if present else None) for day, present in zip(dates.to_pylist(), valid, strict=True)]
