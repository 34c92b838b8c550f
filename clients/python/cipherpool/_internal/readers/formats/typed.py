"""Normalises typed values, from any source, to the few types that the converters handle."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa

from cipherpool._internal.readers import arrays
from cipherpool._internal.readers.findings import Flawed
from cipherpool._internal.readers.source import RawColumn
from cipherpool_core.study import clock
from cipherpool_core.study.columns import EPOCH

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
        return _moments(array)
    if kind in _TEXT:
        with suppress(pa.ArrowInvalid):
            text = array.cast(pa.string())
            text.validate(full=True)
            return text
    flaw = Flawed(str(kind).partition("<")[0], "is a type that cannot be read", "Convert the column first.")
    return [flaw if present else None for present in array.is_valid().to_pylist()]


def from_python(cells: list[object]) -> RawColumn:
    """Returns an array if the values are of one type that has a fast conversion, and otherwise the list itself."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {str}:
        return arrays.from_bytes([None if cell is None else str(cell).encode() for cell in cells])
    valid = np.array([cell is not None for cell in cells])
    if kinds <= {int, float}:
        numbers = np.array([cell or 0 for cell in cells], np.float64)
        if not (np.abs(numbers) >= 10**15).any():
            array = arrays.build(pa.float64(), valid, numbers)
            return array if float in kinds else array.cast(pa.int64())
    return cells


def _widened(array: pa.Array) -> RawColumn:
    """Widens 32-bit floats through their shortest decimal text, so that 0.1 does not become 0.10000000149."""
    wide = array.cast(pa.string()).cast(pa.float64())
    if not (np.abs(arrays.values(wide, np.float64)) >= 2**24).any():
        return wide
    reason, hint = "may have lost its last digits in a 32-bit float", "Keep the column as integers or decimals."
    return [Flawed(str(cell), reason, hint) if cell and abs(cell) >= 2**24 else cell for cell in wide.to_pylist()]


def _moments(array: pa.Array) -> RawColumn:
    """Returns the array as dates, or as timestamps in microseconds."""
    valid, zone, is_date = arrays.present(array), getattr(array.type, "tz", None), pa.types.is_date(array.type)
    per_day = 1 if array.type == pa.date32() else _DAY[getattr(array.type, "unit", "ms")]
    stored = arrays.values(array, np.int32 if per_day == 1 else np.int64)
    days, margin = stored // per_day, bool(zone)
    known = valid & (days >= _FIRST + margin) & (days <= _LAST - margin)
    if is_date:
        moments = arrays.build(pa.date32(), known, days.astype(np.int32))
    else:
        micro = stored // 1000 if per_day == _DAY["ns"] else stored * (_DAY["us"] // per_day)
        moments = arrays.build(pa.timestamp("us", zone), known, micro)
    flaw = Flawed("date", "is outside the years 1 to 9999")
    if zone and not (clock.is_zone(zone) or re.fullmatch(r"[-+][01]\d:[0-5]\d", zone)):
        flaw, moments = Flawed(zone, "is not a known time zone"), pa.nulls(len(array))
    elif (known == valid).all():
        return moments
    return [cell or (flaw if present else None) for cell, present in zip(moments.to_pylist(), valid, strict=True)]
