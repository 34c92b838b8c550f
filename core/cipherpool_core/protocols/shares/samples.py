"""The rows that a party of a pooled study sends for a quantile of a wide column.

For each `Ranked` block, a row has a bit for each group, which says whether the block takes it there, and then the bits
of its value. Rows of zeros pad the count to a coarse size.
"""

import numpy as np

from cipherpool_core.crypto.garbling import Bits
from cipherpool_core.crypto.words import bits_of
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.ranked import Samples

LEAST_ROWS = 256


def padded(rows: int) -> int:
    """Rounds a count up to four significant bits, and a small one up to a fixed size."""
    spare = max(rows.bit_length() - 4, 0)
    return max(-(-rows >> spare) << spare, LEAST_ROWS)


def _widths(plan: Plan) -> list[int]:
    return [width for sample in plan.samples for width in (plan.circuit.groups, sample.span.bit_length())]


def row_bytes(plan: Plan) -> int:
    return -(-sum(_widths(plan)) // 8)


def pack(plan: Plan, samples: Samples) -> bytes:
    rows, parts = np.arange(len(samples.groups)), []
    for sample, taken, values in zip(plan.samples, samples.taken, samples.values, strict=True):
        flags = np.zeros((len(rows), plan.circuit.groups), np.uint8)
        for groups in (samples.groups, *(np.array(targets)[samples.groups] for targets in plan.rollups)):
            flags[rows, groups] = taken
        parts += [flags, bits_of(values, sample.span.bit_length())]
    return np.packbits(np.hstack(parts), axis=1).tobytes().ljust(padded(len(rows)) * row_bytes(plan), b"\0")


def unpack(plan: Plan, packed: bytes) -> list[Bits]:
    """Returns each block's flags and then its values, as matrices with a row for each row."""
    rows = np.unpackbits(np.frombuffer(packed, np.uint8).reshape(-1, row_bytes(plan)), axis=1)
    return np.split(rows, np.cumsum(_widths(plan)), axis=1)[:-1]
