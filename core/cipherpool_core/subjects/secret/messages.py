"""The messages between a secret's owner, its holders, their custodians and those who ask for it."""

from typing import Annotated, Literal

from pydantic import Field

from cipherpool_core.crypto.identity import SEAL_OVERHEAD, digest
from cipherpool_core.crypto.shamir import Commitments, Index, Share
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.kind import MAX_REASON, Kind, Note
from cipherpool_core.runtime.roles import CUSTODIAN, HOLDER, MEMBERS, PARTY, Per, Status
from cipherpool_core.runtime.scope import MAX_MANIFEST, SignedStudy
from cipherpool_core.study.custody import MAX_HOLDERS

NAME = "secret"
MAX_BYTES = 64_000_000
MAX_REQUESTS = 1000
"""The most requests that each member may make between two refreshes."""

Purpose = Literal["recover", "refresh", "export"]

_SEALED_SHARE = 64 + SEAL_OVERHEAD
_COMMITMENTS = 32 * MAX_HOLDERS + 64
_HELD = (Status.COLLECTING,)


class Sharing(Record):
    commitments: Commitments
    ciphertext: Bytes32
    """The digest of the encrypted file, so that custodians approve of one file."""


class Ciphertext(Record):
    data: bytes


class Part(Record):
    """The sub-share that one old holder dealt to one new holder. The owner relays it, and cannot read it."""

    index: Index
    dealer: Annotated[str, Field(max_length=63)]
    commitments: Commitments
    sealed: bytes


def part_context(successor: str, dealer: int) -> bytes:
    return digest("refresh", successor, dealer)


class Dealt(Record):
    """A holder's share at a split, or the parts of it at a refresh."""

    share: Share | None = None
    parts: list[Part] = Field(default_factory=list)


class Request(Record):
    """A request for the holders' shares. The asker is the envelope's sender."""

    purpose: Purpose
    reason: Annotated[str, Field(max_length=MAX_REASON)]
    until: Annotated[int, Field(ge=0, lt=2**37)]
    successor: SignedStudy | None = None


class Verdict(Note):
    request: Bytes32
    """The digest of the request's body. The envelope's part fixes who sent it."""

    approved: bool


class Answer(Record):
    """A holder's share, or for a refresh, that share split again among the new holders."""

    share: Share | None = None
    commitments: Commitments | None = None
    sealed: list[bytes] = Field(default_factory=list)


SHARING = Kind(
    "sharing", Sharing, (PARTY,), (HOLDER, *MEMBERS), _HELD, "the commitments, against which any share can be checked",
    max_bytes=lambda terms: _COMMITMENTS + 128,
)  # fmt: skip
DEALT = Kind(
    "dealt", Dealt, (PARTY,), (HOLDER,), _HELD, "its own share",
    sealed=True, max_bytes=lambda terms: MAX_HOLDERS * (_COMMITMENTS + _SEALED_SHARE + 128),
)  # fmt: skip
HELD = Kind("held", Note, (HOLDER,), MEMBERS, _HELD, "that a holder has checked and stored its share")
CIPHERTEXT = Kind(
    "ciphertext", Ciphertext, (PARTY,), MEMBERS, _HELD, "the encrypted file, which shows its size",
    max_bytes=lambda terms: MAX_BYTES + 64, contribution=True,
)  # fmt: skip
REQUEST = Kind(
    "request", Request, MEMBERS, (HOLDER, *MEMBERS), _HELD, "who asks, why, and until when",
    max_bytes=lambda terms: MAX_MANIFEST + 4096, per=Per.BATCH, most_batches=lambda terms: MAX_REQUESTS,
)  # fmt: skip
VERDICT = Kind(
    "verdict", Verdict, (CUSTODIAN,), (HOLDER, *MEMBERS), _HELD, "a custodian's answer to a request",
    max_bytes=lambda terms: 4096, per=Per.BATCH, untrusted=True,
)  # fmt: skip
ANSWER = Kind(
    "share", Answer, (HOLDER,), MEMBERS, _HELD, "one holder's share, for whoever asked",
    sealed=True, max_bytes=lambda terms: _COMMITMENTS + MAX_HOLDERS * (_SEALED_SHARE + 8) + 128, per=Per.BATCH,
)  # fmt: skip

KINDS = (SHARING, DEALT, HELD, CIPHERTEXT, REQUEST, VERDICT, ANSWER)
