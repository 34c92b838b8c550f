"""Converts between Arrow and NumPy through buffers: `pyarrow.array` and `to_numpy` import pandas, which is slow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def values(array: pa.Array, dtype: type[np.generic], extra: int = 0) -> NDArray[Any]:
    """Returns the fixed-width values of an array. The values at its nulls are arbitrary."""
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + extra)[array.offset :]


def present(array: pa.Array) -> Mask:
    if not array.null_count:
        return np.ones(len(array), np.bool_)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].astype(np.bool_)


def text_parts(array: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Returns the offsets at which each string starts (and the last one ends), and the bytes of all the strings."""
    offsets = values(array, np.int32, extra=1)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return offsets - offsets[0], data[offsets[0] : offsets[-1]]


def build(kind: pa.DataType, valid: Mask, *buffers: NDArray[Any] | bytes) -> pa.Array:
    bits = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(valid), [bits, *map(pa.py_buffer, buffers)])


def from_bytes(cells: Sequence[bytes | None]) -> pa.Array:
    valid = np.ones(len(cells), np.bool_) if None not in cells else np.array([cell is not None for cell in cells])
    parts = [cell or b"" for cell in cells]
    return build(pa.string(), valid, np.cumsum([0, *map(len, parts)], dtype=np.int32), b"".join(parts))


def distinct(cells: pa.Array | list[object], rows: Integers) -> tuple[list[Any], NDArray[Any]]:
    """Returns the distinct values among `rows`, and the index of each row's value. A list is not deduplicated."""
    if isinstance(cells, list):
        return [cells[row] for row in rows], np.arange(len(rows))
    if len(rows) < len(cells):
        cells = cells.take(build(pa.int64(), np.ones(len(rows), np.bool_), rows))
    encoded = cells.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), values(encoded.indices, np.int32).astype(np.int64)
