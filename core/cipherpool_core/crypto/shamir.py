"""Shamir's k-out-of-n sharing of any bytes: they are encrypted under a random key, and that key is split.

See section V of Gupta and Kochanke, "Implementation of Privacy-Preserving Computation Techniques". Feldman's
commitments are added, so that a wrong share is detected.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from cipherpool_core._native import Shamir
from cipherpool_core.crypto import codes
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import InputError, VerificationError
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.study.custody import MAX_HOLDERS
from cipherpool_core.text import counted

Index = Annotated[int, Field(ge=1, le=MAX_HOLDERS)]

_POINT = 32
_NONCE = bytes(12)  # Each key encrypts once.
_PREFIX = "cpshare1"
_TAG = 8


class Share(Record):
    index: Index
    value: Bytes32


class Commitments(Record):
    """Feldman's commitments: one point for each coefficient, and so as many points as the threshold."""

    points: Annotated[bytes, Field(min_length=_POINT, max_length=_POINT * MAX_HOLDERS)]

    @property
    def threshold(self) -> int:
        return len(self.points) // _POINT

    def fits(self, share: Share) -> bool:
        expected = Shamir.expected(self.points, share.index)
        return expected is not None and expected == Shamir.public(share.value)

    def deals(self, other: "Commitments", index: int) -> bool:
        """Returns whether these commit to a sharing of share `index` of `other`. Index 0 is the secret itself."""
        own = Shamir.expected(self.points, 0)
        return own is not None and own == Shamir.expected(other.points, index)


class Locked(Record):
    """The ciphertext and the commitments: all that a recovery needs besides the shares. Neither is secret."""

    commitments: Commitments
    ciphertext: bytes

    def open(self, shares: Sequence[Share]) -> bytes:
        """Returns the content. The caller checks each share first, so that it can say whose is wrong."""
        if len(shares) < (threshold := self.commitments.threshold):
            raise InputError(f"It takes {counted(threshold, 'share')}, and there are {len(shares)}.")
        try:
            return _cipher(_interpolate(shares[:threshold])).decrypt(_NONCE, self.ciphertext, None)
        except InvalidTag:
            raise VerificationError("The shares do not open this encrypted file: it is damaged.") from None


def _cipher(key: bytes) -> AESGCM:
    return AESGCM(digest("custody", key))


def _interpolate(shares: Sequence[Share]) -> bytes:
    if (value := Shamir.interpolate([(share.index, share.value) for share in shares])) is None:
        raise VerificationError("A share is malformed, or given twice.")
    return value


def _deal(secret: bytes | None, threshold: int, count: int) -> tuple[bytes, Commitments, list[Share]]:
    key, points, values = Shamir.deal(secret, threshold, count)
    return key, Commitments(points=points), [Share(index=at, value=value) for at, value in enumerate(values, 1)]


def split(content: bytes, threshold: int, count: int) -> tuple[Locked, list[Share]]:
    key, commitments, shares = _deal(None, threshold, count)
    return Locked(commitments=commitments, ciphertext=_cipher(key).encrypt(_NONCE, content, None)), shares


def deal_again(share: Share, threshold: int, count: int) -> tuple[Commitments, list[Share]]:
    """Splits an old holder's own share among the new holders of a refresh (Wong, Wang and Wing's redistribution)."""
    return _deal(share.value, threshold, count)[1:]


def renewed_commitments(dealings: Mapping[int, Commitments]) -> Commitments:
    """Returns a refresh's commitments from the dealings, by index, of as many old holders as the old threshold."""
    if (points := Shamir.interpolate_commitments([(at, x.points) for at, x in dealings.items()])) is None:
        raise VerificationError("The commitments of a refresh are malformed.")
    return Commitments(points=points)


def renewed_share(index: int, parts: Mapping[int, Share]) -> Share:
    """Returns a new holder's share from the parts that those same old holders dealt to it, by their indices."""
    return Share(index=index, value=_interpolate([Share(index=at, value=x.value) for at, x in parts.items()]))


def _tag(commitments: Commitments) -> bytes:
    return digest("sharing", commitments.points)[:_TAG]


def export_share(commitments: Commitments, share: Share) -> str:
    return codes.encode(_PREFIX, _tag(commitments) + bytes([share.index]) + share.value, group=5)


def find_shares(text: str) -> list[str]:
    """Returns the exported shares in a text, however its lines were broken."""
    return [piece for piece in re.split(f"(?i)(?={_PREFIX})", text) if piece.strip()]


def combine(locked: Locked, texts: Sequence[str]) -> bytes:
    """Recovers the content from exported shares. An error says which share is at fault, and never quotes it."""
    shares: dict[int, Share] = {}
    for place, text in enumerate(texts, 1):
        try:
            raw = codes.decode(_PREFIX, text, "a share")
        except InputError as error:
            raise InputError(f"Share {place}: {error.message}", error.hint) from None
        if raw[:_TAG] != _tag(locked.commitments):
            raise InputError(f"Share {place} is of another secret, or from the other side of a refresh.")
        whole = len(raw) == _TAG + 1 + _POINT and 1 <= raw[_TAG] <= MAX_HOLDERS
        if not (whole and locked.commitments.fits(share := Share(index=raw[_TAG], value=raw[_TAG + 1 :]))):
            raise InputError(f"Share {place} is not one that was dealt.")
        if share.index in shares:
            raise InputError(f"Share {place} repeats share {list(shares).index(share.index) + 1}.")
        shares[share.index] = share
    return locked.open(list(shares.values()))
