"""The scheme by oblivious transfer, under which a client can take a row once or leave it, and can do nothing else.

For each row the client gets one of two random pads, and the host does not learn which. The host then sends a correction
that turns the second pad into the first plus the row. So the client's sum is the picked rows' sum plus the sum of all
the first pads, which only the host knows. The host locks that mask, so that only a selection of a permitted size can
open it.

A pad has several lanes. In the count's lane, each value that is not NULL adds a secret step, so the client ends with
one label of a series and can compute no other. The edge lane is not corrected. Its sum is a key if the client took all
of the first pads, or all of the second.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from cipherpool_core._native import Transfer
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import VerificationError
from cipherpool_core.subjects.hosted.facts import NULL
from cipherpool_core.subjects.hosted.query import LIMB, Work
from cipherpool_core.subjects.hosted.schemes import Values

OFFER_BYTES = 4096
_EDGE, _COUNT = 1 << 128, 1 << 160
"""The moduli of the first two lanes. A multiple of the step loses up to 24 bits, which the second can spare."""

_TAG, _KEY = 8, 16
_NONCE = bytes(12)  # Each key locks one mask.

Limbs = NDArray[np.uint32]
Sums = list[int]
"""A number for each lane: the edge, the count's label, and then each total."""


def choices_bytes(rows: int) -> int:
    return 16 * (rows + 128) + 3 * OFFER_BYTES


@dataclass(frozen=True)
class Lanes:
    """The layout of a pad. Each lane is a number modulo a power of two, stored as limbs with the lowest first."""

    work: Work

    @cached_property
    def moduli(self) -> list[int]:
        return [_EDGE, _COUNT, *map(self.work.modulus, self.work.totals)]

    @cached_property
    def spans(self) -> list[range]:
        ends = accumulate((modulus.bit_length() // LIMB for modulus in self.moduli), initial=0)
        return [range(start, stop) for start, stop in pairwise(ends)]

    @property
    def correction_bytes(self) -> int:
        return 4 * (self.spans[-1].stop - self.spans[0].stop)

    def lock_bytes(self, rows: int) -> int:
        return (_TAG + _KEY) * (rows + 3) + self.correction_bytes + 64

    def pads(self, labels: NDArray[np.uint8], choices: bytes) -> Limbs:
        """Hashes each row's label, with the client's message, so that no other message could give the same pads."""
        prefix, width, flat = digest("select-pads", choices), 4 * self.spans[-1].stop, labels.tobytes()
        hashed = (
            hashlib.shake_128(prefix + at.to_bytes(4, "little") + flat[at : at + 16]).digest(width)
            for at in range(0, len(flat), 16)
        )
        return np.frombuffer(b"".join(hashed), "<u4").reshape(len(labels), -1)

    def added(self, limbs: Limbs) -> Sums:
        columns = limbs.sum(axis=0, dtype=np.uint64).tolist()
        return self.total([[sum(columns[at] << LIMB * (at - span.start) for at in span) for span in self.spans]])

    def total(self, parts: Iterable[Sums]) -> Sums:
        return [sum(lane) % modulus for modulus, *lane in zip(self.moduli, *parts, strict=True)]

    def pack(self, sums: Sums) -> list[bytes]:
        return [x.to_bytes(4 * len(span), "little") for x, span in zip(sums, self.spans, strict=True)]

    def unpack(self, packed: Sequence[bytes]) -> Sums:
        if [len(x) for x in packed] != [4 * len(span) for span in self.spans]:
            raise VerificationError("A message has the wrong number of totals.")
        return [int.from_bytes(x, "little") for x in packed]


def _labels(packed: bytearray) -> NDArray[np.uint8]:
    return np.frombuffer(packed, np.uint8).reshape(-1, 16)


def _entry(lane: int, label: int) -> bytes:
    return hashlib.shake_128(b"select-entry%d" % lane + label.to_bytes(20, "little")).digest(_TAG + _KEY)


@dataclass(frozen=True, repr=False)
class Corrected:
    corrections: bytes
    first: Sums
    second: Sums
    """The sums of the first pads and of the second."""

    values: int
    """How many of the rows are not NULL."""


@dataclass(frozen=True, repr=False)
class Sender:
    """The host's side. All its secrets follow from `seed`, which serves one query."""

    lanes: Lanes
    scope: str
    seed: bytes

    def offer(self, client: str, number: int) -> bytes:
        return self._transfer(client, number).offer()

    def correct(self, client: str, number: int, choices: bytes, values: Values) -> Corrected:
        """Answers the client's choices for its piece of this number, whose rows have these values."""
        lanes, transfer, work = self.lanes, self._transfer(client, number), self.lanes.work
        try:
            labels = _labels(transfer.labels(choices, len(values)))
        except ValueError:
            raise VerificationError(f"{client} did not make one choice for each row.") from None
        first, second = (lanes.pads(x, choices) for x in (labels, labels ^ np.frombuffer(transfer.offset(), np.uint8)))
        difference = first.astype(np.int64) - second
        for span, column in zip(lanes.spans[1:], self._rows(work.pieces[client][number].table, values), strict=True):
            difference[:, span.start : span.stop] += column
            for at in span[:-1]:
                difference[:, at + 1] += difference[:, at] >> LIMB
        corrections = difference[:, lanes.spans[0].stop :].astype("<u4").tobytes()
        return Corrected(corrections, lanes.added(first), lanes.added(second), int((values != NULL).sum()))

    def lock(self, table: int, values: int, first: Sums, second: Sums, offsets: Sequence[int]) -> list[bytes]:
        """Returns the entries and the locked mask. The client that opens it gets its totals plus `offsets`.

        There is an entry for every count up to the number of rows, and those that are not permitted hold a wrong key.
        The entries are sorted by their tags, so an entry's place says nothing of its count.
        """
        hosted = self.lanes.work.query.hosted[table]
        assert hosted.guard
        least, step, (edge, label, *totals) = hosted.guard.min_values, self._step(table), first
        hashed = b"".join(_entry(1, (label + count * step) % _COUNT) for count in range(hosted.rows + 1))
        entries = np.frombuffer(hashed + _entry(0, edge) + _entry(0, second[0]), np.uint8).copy()
        entries, counts = entries.reshape(-1, _TAG + _KEY), np.arange(hosted.rows + 1)
        permitted = np.append((least <= counts) & (counts <= values - least), [True, least <= values])
        keys = np.frombuffer(os.urandom(2 * _KEY), np.uint8).reshape(2, _KEY)
        entries[:, _TAG:] ^= keys[permitted.astype(np.intp)]
        mask = self.lanes.total([[0, 0, *(offset - x for offset, x in zip(offsets, totals, strict=True))]])
        locked = AESGCM(keys[1].tobytes()).encrypt(_NONCE, b"".join(self.lanes.pack(mask)), None)
        return [entries[np.argsort(_tags(entries))].tobytes(), locked]

    def _transfer(self, client: str, number: int) -> Transfer:
        return Transfer(digest("select-sender", self.seed, client, number), _context(self.scope, client, number))

    def _step(self, table: int) -> int:
        return int.from_bytes(digest("select-step", self.seed, table), "little") % _COUNT | 1

    def _rows(self, table: int, values: Values) -> Iterable[Limbs]:
        """Yields what each row adds to each lane but the edge."""
        work, present = self.lanes.work, (values != NULL).astype(np.uint32)[:, None]
        scale = work.scale(work.query.hosted[table])
        yield present * np.frombuffer(self._step(table).to_bytes(20, "little"), "<u4")
        for total, modulus, span in zip(work.totals, self.lanes.moduli[2:], self.lanes.spans[2:], strict=True):
            packed = (((x * scale) ** total.power % modulus).to_bytes(4 * len(span), "little") for x in values.tolist())
            yield present * np.frombuffer(b"".join(packed), "<u4").reshape(len(values), -1)


def _context(scope: str, client: str, number: int) -> bytes:
    return digest("select-transfer", scope, client, number)


def _tags(entries: NDArray[np.uint8]) -> NDArray[np.uint64]:
    return np.ascontiguousarray(entries[:, :_TAG]).view("<u8").ravel()


@dataclass(frozen=True, repr=False)
class Choice:
    """The client's side of one piece. Its work is the same for a row that it picks and for one that it does not."""

    lanes: Lanes
    picks: NDArray[np.uint8]
    pads: Sums

    def sums(self, corrections: bytes) -> Sums:
        lanes = self.lanes
        if len(corrections) != len(self.picks) * lanes.correction_bytes:
            raise VerificationError("A host did not send one correction for each row.")
        limbs = np.frombuffer(corrections, "<u4").reshape(len(self.picks), -1) * self.picks[:, None]
        return lanes.total([self.pads, lanes.added(np.pad(limbs, [(0, 0), (len(lanes.spans[0]), 0)]))])


def choose(lanes: Lanes, scope: str, client: str, number: int, offer: bytes, picks: Values) -> tuple[bytes, Choice]:
    """Returns the client's message for its piece of this number, and what it keeps for the host's corrections."""
    transfer = Transfer(os.urandom(32), _context(scope, client, number))
    try:
        message = transfer.choose(offer, np.packbits(picks, bitorder="little").tobytes(), len(picks))
    except ValueError:
        raise VerificationError("A host's offer is malformed.") from None
    pads = lanes.pads(_labels(transfer.chosen(offer, len(picks))), message)
    return message, Choice(lanes, picks.astype(np.uint8), lanes.added(pads))


def unlock(lanes: Lanes, sums: Sums, lock: Sequence[bytes]) -> list[int] | None:
    """Returns one table's part of each total, or None if the selection is not of a permitted size."""
    if len(lock) != 2 or len(lock[0]) % (_TAG + _KEY):
        raise VerificationError("A host's reply is malformed.")
    entries = np.frombuffer(lock[0], np.uint8).reshape(-1, _TAG + _KEY)
    for own in (np.frombuffer(_entry(lane, sums[lane]), np.uint8) for lane in (0, 1)):
        for entry in entries[_tags(entries) == _tags(own[None])][:4]:
            with suppress(InvalidTag):
                mask = AESGCM((entry ^ own)[_TAG:].tobytes()).decrypt(_NONCE, lock[1], None)
                return lanes.total([sums, lanes.unpack([mask[4 * x.start : 4 * x.stop] for x in lanes.spans])])[2:]
    return None
