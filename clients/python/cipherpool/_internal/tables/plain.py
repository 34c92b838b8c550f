"""Converts plain numbers and ISO dates a column at a time.

This is only a shortcut. A cell that it leaves out goes to `Field.read`, with which it must agree on the rest.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cipherpool._internal.tables import arrays
from cipherpool._internal.tables.arrays import Integers, Mask
from cipherpool._internal.tables.source import RawColumn
from cipherpool_core.study.columns import EPOCH

_DIGITS = 18  # Any number of this many digits fits 64 bits.
_POWERS = 10 ** np.arange(_DIGITS + 1, dtype=np.int64)
_MARKS = {"point": ord("."), "comma": ord(",")}


@dataclass(repr=False)
class Plain:
    codes: Integers
    done: Mask
    """The cells that `codes` holds for."""
    rounded: Mask
    two_way: Mask
    """Cells like 1.234, which are read here with a decimal mark but could be thousands."""
    marks: dict[str, Mask]

    @classmethod
    def of(cls, codes: Integers, done: Mask) -> "Plain":
        return cls(codes, done, np.zeros_like(done), np.zeros_like(done), {})

    @classmethod
    def nothing(cls, size: int) -> "Plain":
        return cls.of(np.zeros(size, np.int64), np.zeros(size, np.bool_))


def is_text(cells: RawColumn) -> bool:
    return not isinstance(cells, list) and cells.type == pa.string()


def plain_numbers(cells: RawColumn, places: int) -> Plain:
    if is_text(cells):
        return _written_numbers(cells, places)
    if not isinstance(cells, list) and pa.types.is_decimal128(cells.type):
        return _decimals(cells, places)
    if isinstance(cells, list) or cells.type not in (pa.int64(), pa.float64()):
        return Plain.nothing(len(cells))
    whole = cells.type == pa.int64()
    values = arrays.values(cells, np.int64 if whole else np.float64)
    # A decimal of up to 15 digits is the only such decimal that rounds to its double.
    limit = 10.0 ** ((_DIGITS if whole else 15) - places)
    done = arrays.present(cells) & (values > -limit) & (values < limit)
    codes = np.where(done, values, 0) * 10**places
    if not whole:
        codes = np.rint(codes)
        done &= codes / 10**places == values
    return Plain.of(codes.astype(np.int64), done)


def _decimals(cells: pa.Array, places: int) -> Plain:
    shift = places - cells.type.scale
    if abs(shift) > _DIGITS:
        return Plain.nothing(len(cells))
    low, high = (
        np.frombuffer(cells.buffers()[1], np.int64, 2 * (cells.offset + len(cells))).reshape(-1, 2)[cells.offset :].T
    )
    limit = _POWERS[_DIGITS - max(shift, 0)]
    codes, rest = np.divmod(low * _POWERS[max(shift, 0)], _POWERS[max(-shift, 0)])
    return Plain.of(codes, arrays.present(cells) & (high == low >> 63) & (low > -limit) & (low < limit) & (rest == 0))


def _written_numbers(cells: pa.Array, places: int) -> Plain:
    """Reads an optional minus, digits and one mark, by parsing the cell with a zero in place of each sign."""
    offsets, data = arrays.text_parts(cells)
    sizes = np.diff(offsets)
    done = arrays.present(cells) & (sizes > 0)
    if not len(data) or (data.min() >= ord("0") and data.max() <= ord("9")):
        done &= sizes <= _DIGITS - places
        return Plain.of(_integers(done, offsets, data) * _POWERS[places], done)

    odd = np.flatnonzero(data - np.uint8(ord("0")) > 9)
    rows: Integers = np.arange(len(cells))
    if len(odd) != len(rows) or (odd < offsets[:-1]).any() or (odd >= offsets[1:]).any():
        rows = np.repeat(rows.astype(np.int32), sizes)[odd].astype(np.int64)
    signs = data[odd]
    minus = (signs == ord("-")) & (odd == offsets[rows])
    marked = (signs == _MARKS["point"]) | (signs == _MARKS["comma"])
    done[rows[~(minus | marked)]] = False
    negative, rows, at = rows[minus], rows[marked], odd[marked]
    done[rows[1:][rows[1:] == rows[:-1]]] = False
    sizes[negative] -= 1
    done &= sizes <= _DIGITS
    after = (offsets[1:][rows] - at - 1).astype(np.int32)
    sizes[rows] -= after + 1
    done[rows[after == 0]] = False
    done &= (sizes > 0) & (sizes <= _DIGITS - places)

    digits = data.copy()
    digits[odd] = ord("0")
    parsed = _integers(done, offsets, digits)
    result = Plain.of(parsed * _POWERS[places], done)
    # Dividing by one number is several times faster than dividing by an array.
    for count in np.flatnonzero(np.bincount(after.clip(0, _DIGITS))[:_DIGITS]).tolist():
        group = rows[after == count]
        value = parsed[group]
        whole = value // 10 ** (count + 1)
        value -= whole * (9 * 10**count)  # Takes out the zero that stood for the mark.
        if count > places:
            unit = 10 ** (count - places)
            codes = (value + unit // 2) // unit
            error = np.abs(value - codes * unit)
            result.codes[group], result.rounded[group] = codes, error > 0
            # Telling float residue from a real last digit is left to the cell grammar.
            done[group[(error > 0) & (error <= unit // 1000)]] = False
        else:
            result.codes[group] = value * 10 ** (places - count)
        if count == 3:
            leading = sizes[group].clip(1, 4)
            result.two_way[group] = (leading < 4) & (whole >= _POWERS[leading - 1])
    signs = signs[marked]
    for mark, byte in _MARKS.items():
        if len(group := rows[signs == byte]):
            result.marks[mark] = np.zeros_like(done)
            result.marks[mark][group] = True
    result.codes[negative] *= -1
    return result


def _integers(valid: Mask, offsets: NDArray[np.int32], digits: NDArray[np.uint8]) -> Integers:
    return arrays.values(arrays.build(pa.string(), valid, offsets, digits).cast(pa.int64()), np.int64)


def plain_dates(cells: RawColumn) -> Plain:
    if isinstance(cells, list) or cells.type not in (pa.string(), pa.date32()):
        return Plain.nothing(len(cells))
    done = arrays.present(cells)
    if not is_text(cells):
        return Plain.of(arrays.values(cells, np.int32).astype(np.int64), done)
    offsets, data = arrays.text_parts(cells)
    sizes = np.diff(offsets)
    done &= (sizes == len("2026-01-31")) | (sizes >= len("2026-01-31 17:00"))
    if done.any():
        done &= data.take(offsets[:-1] + 4, mode="clip") == ord("-")
    try:
        moments = arrays.build(pa.string(), done, offsets, data).cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return Plain.nothing(len(cells))
    codes = arrays.values(moments, np.int64) // (86_400 * 10**6)
    return Plain.of(codes, done & (codes >= (date.min - EPOCH).days))
