"""Converts plain numbers and ISO dates a column at a time.

This is only a fast path. Cells that it skips go to `Field.read`, and it must agree with `Field.read` on all others.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cipherpool._internal.readers import arrays
from cipherpool._internal.readers.arrays import Integers, Mask
from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.settings import AS_WRITTEN
from cipherpool._internal.readers.source import RawColumn
from cipherpool_core import _native
from cipherpool_core.study import clock

_DIGITS = 18  # Any number of this many digits fits 64 bits.
_YEAR = 366 * clock.DAY
_POWERS = 10 ** np.arange(_DIGITS + 1, dtype=np.int64)


@dataclass(repr=False)
class Plain:
    codes: Integers
    done: Mask
    """The cells whose entry in `codes` is valid."""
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
    offsets, data = arrays.text_parts(cells)
    codes, known = _native.read_numbers(offsets.tobytes(), data.tobytes(), places)
    flags = np.frombuffer(known, np.uint8)
    done, rounded, two_way, point, comma = ((flags & (1 << bit)) != 0 for bit in range(5))  # As in cells.rs.
    marks = {mark: marked for mark, marked in (("point", point), ("comma", comma)) if marked.any()}
    return Plain(np.frombuffer(codes, np.int64), done & arrays.present(cells), rounded, two_way, marks)


def plain_dates(cells: RawColumn, field: Field) -> Plain:
    """Converts the plain cells of a date or timestamp column."""
    moments = None if isinstance(cells, list) else _parsed(cells, field.is_timestamp) if is_text(cells) else cells
    if moments is not None and moments.type == pa.date32() and not field.is_timestamp:
        return Plain.of(arrays.values(moments, np.int32).astype(np.int64), arrays.present(moments))
    if moments is None or not pa.types.is_timestamp(moments.type):
        return Plain.nothing(len(cells))
    seconds, fractions = np.divmod(arrays.values(moments, np.int64), 10**6)
    done = arrays.present(moments) & (seconds >= clock.FIRST) & (seconds <= clock.LAST)
    if field.is_timestamp:
        ahead = 0 if moments.type.tz else _ahead(seconds, done, field.zone)
        return Plain(seconds - ahead, done, fractions != 0, np.zeros_like(done), {})
    if not moments.type.tz:
        return Plain.of(seconds // clock.DAY, done)
    asked = field.settings.timezone
    local = seconds + _ahead(seconds, done, moments.type.tz if asked in (None, AS_WRITTEN) else asked)
    plain = bool(asked) | (local // clock.DAY == seconds // clock.DAY)
    return Plain.of(local // clock.DAY, done & plain)


def _parsed(cells: pa.Array, with_offsets: bool) -> pa.Array | None:
    offsets, data = arrays.text_parts(cells)
    sizes = np.diff(offsets)
    likely = arrays.present(cells) & ((sizes == len("2026-01-31")) | (sizes >= len("2026-01-31 17:00")))
    if likely.any():
        likely &= data.take(offsets[:-1] + 4, mode="clip") == ord("-")
    for zone in (None, clock.UTC) if with_offsets else (None,):
        with suppress(pa.ArrowInvalid):
            return arrays.build(pa.string(), likely, offsets, data).cast(pa.timestamp("us", zone))
    return None


def _ahead(seconds: Integers, done: Mask, zone: str) -> Integers | int:
    """Returns the zone's offset at each time. Times within a day of a change of offset are taken out of `done`."""
    if zone == clock.UTC or not done.any() or not clock.is_zone(zone):
        done &= zone == clock.UTC
        return 0
    low = (int(seconds[done].min()) // _YEAR - 1) * _YEAR
    high = min((int(seconds[done].max()) // _YEAR + 2) * _YEAR, low + clock.MAX_SPAN)
    changes, offsets = clock.offsets(low, high, zone)
    before, after = (np.searchsorted([*changes, high], seconds + margin) for margin in (-clock.DAY, clock.DAY))
    done &= (before == after) & (after <= len(changes))
    return np.array(offsets).take(before, mode="clip")
