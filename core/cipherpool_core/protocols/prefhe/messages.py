"""What PREFHE's roles send to each other. Keys come one to a lane, and ciphertexts one to a page."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from cipherpool_core import bfv
from cipherpool_core.errors import VerificationError
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.record import Record
from cipherpool_core.runtime.protocol import OPEN, PARTY, RECIPIENT, Kind, Status
from cipherpool_core.runtime.terms import Terms

KEYSERVER = "keyserver"
EVALUATOR = "evaluator"
SLICE_BYTES = 8_000_000

Release = Literal["masked", "reencrypt"]


@dataclass(frozen=True)
class Parameters:
    release: Release
    layout: Layout


def layout_of(terms: Terms) -> Layout:
    parameters: Parameters = terms.parameters
    return parameters.layout


class PublicKeys(Record):
    lanes: list[bytes]

    def load(self, layout: Layout) -> list[bfv.PublicKey]:
        """Step 2: accepts only keys made with the parameters that this machine derived and found secure."""
        if len(self.lanes) != layout.lanes:
            raise VerificationError("A message does not have the number of keys that the study needs.")
        return [context.load_public_key(key) for context, key in zip(layout.contexts, self.lanes, strict=True)]


class SecretKeys(Record):
    """Kept by the role that made them. No kind carries this."""

    lanes: list[bytes]

    def load(self, layout: Layout) -> list[bfv.SecretKey]:
        return [context.load_secret_key(key) for context, key in zip(layout.contexts, self.lanes, strict=True)]


def make_keys(layout: Layout) -> tuple[PublicKeys, SecretKeys]:
    pairs = [context.key_pair() for context in layout.contexts]
    return (
        PublicKeys(lanes=[bfv.dump(public) for public, _ in pairs]),
        SecretKeys(lanes=[bfv.dump_secret_key(secret) for _, secret in pairs]),
    )


class Ciphertexts(Record):
    pages: list[bytes]


class MaskedResult(Ciphertexts):
    counted: dict[str, int]
    """The contributions that went into it."""


class Half(Record):
    """One of two vectors whose difference is the result, as little-endian 32-bit residues."""

    pages: list[bytes]


class ReKeys(Record):
    recipients: dict[str, list[bytes]]


def _under(release: Release) -> Callable[[Terms], bool]:
    return lambda terms: bool(terms.parameters.release == release)


def _slices(terms: Terms) -> int:
    """The last step adds up one sum from each slice, so more than the root of the parties would gain nothing."""
    parties = len(terms.study.parties)
    return max(1, min(math.isqrt(parties), parties * ciphertext_bytes(terms) // SLICE_BYTES))


def _key_bytes(terms: Terms) -> int:
    return layout_of(terms).lanes * bfv.PUBLIC_KEY_BYTES


def ciphertext_bytes(terms: Terms) -> int:
    return len(layout_of(terms).pages) * bfv.CIPHERTEXT_BYTES


def _half_bytes(terms: Terms) -> int:
    return sum(4 * page.used + 64 for page in layout_of(terms).pages)


_COLLECTING, _EVALUATING = (Status.COLLECTING,), (Status.EVALUATING,)

COMMON_KEY = Kind(
    "common-key", PublicKeys, (KEYSERVER,), (PARTY, EVALUATOR), _COLLECTING,
    reveals="the study's public key",
    max_bytes=_key_bytes,
)  # fmt: skip
CONTRIBUTION = Kind(
    "contribution", Ciphertexts, (PARTY,), (EVALUATOR,), _COLLECTING,
    reveals="each party's totals, encrypted under a key that it does not have",
    sealed=True, max_bytes=ciphertext_bytes, contribution=True, slices=_slices,
)  # fmt: skip

MASKED_RESULT = Kind(
    "masked-result", MaskedResult, (EVALUATOR,), (KEYSERVER,), _EVALUATING,
    reveals="the pooled totals plus a random mask, which it decrypts to uniform noise",
    sealed=True, used=_under("masked"),
    max_bytes=lambda terms: ciphertext_bytes(terms) + 80 * len(terms.study.parties),
)  # fmt: skip
MASK = Kind(
    "mask", Half, (EVALUATOR,), (RECIPIENT,), _EVALUATING,
    reveals="the mask",
    sealed=True, used=_under("masked"), max_bytes=_half_bytes,
)  # fmt: skip
MASKED_TOTALS = Kind(
    "masked-totals", Half, (KEYSERVER,), (RECIPIENT,), _EVALUATING,
    reveals="the pooled totals plus the mask",
    sealed=True, used=_under("masked"), max_bytes=_half_bytes,
)  # fmt: skip

RECIPIENT_KEY = Kind(
    "recipient-key", PublicKeys, (RECIPIENT,), (KEYSERVER, EVALUATOR), OPEN,
    reveals="each recipient's public key",
    used=_under("reencrypt"), max_bytes=_key_bytes,
)  # fmt: skip
REENCRYPTION_KEYS = Kind(
    "reencryption-keys", ReKeys, (KEYSERVER,), (EVALUATOR,), _EVALUATING,
    reveals="a key that re-encrypts to each recipient, which only that recipient's secret key could open",
    sealed=True, used=_under("reencrypt"),
    max_bytes=lambda terms: len(terms.study.recipients) * layout_of(terms).lanes * bfv.REKEY_BYTES,
)  # fmt: skip
RESULT = Kind(
    "result", Ciphertexts, (EVALUATOR,), (RECIPIENT,), _EVALUATING,
    reveals="the pooled totals, encrypted under its own key",
    sealed=True, used=_under("reencrypt"), max_bytes=ciphertext_bytes,
)  # fmt: skip

KINDS = (COMMON_KEY, CONTRIBUTION, MASKED_RESULT, MASK, MASKED_TOTALS, RECIPIENT_KEY, REENCRYPTION_KEYS, RESULT)
