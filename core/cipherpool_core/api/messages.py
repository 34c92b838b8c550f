"""Requests and replies. Each mirrors the message of the same name in proto/, field for field."""

from typing import Annotated

from pydantic import Field

from cipherpool_core.audit.receipt import Receipt
from cipherpool_core.crypto.identity import MEMBER, Card, Identity, Signature, WireName, verify
from cipherpool_core.record import Bytes32, Count, Record
from cipherpool_core.release import ReleaseName
from cipherpool_core.runtime.envelope import Envelope, Message, ScopeId
from cipherpool_core.runtime.reports import Report
from cipherpool_core.runtime.scope import SignedStudy

CHUNK = 1 << 20
MAX_RUN = 3
"""The most chunks in one call. A server moves them in runs, and a member, whose link may be thin, one at a time."""

MAX_REQUEST = 4 * CHUNK
MAX_PUBLIC_REQUEST = 16 << 10
"""The largest request, in bytes, for a call that needs no login."""

MAX_WAIT = 30
HEARTBEAT = 3
"""The most seconds that a server's poll for work may wait, so that the gateway soon notices if the server stops."""

MAX_DETAIL = 500
PAGE = 500
MAX_ALSO = 100
MAX_REPORTS = 1000
MAX_PUBLICATION = 500_000

Data = Annotated[bytes, Field(max_length=CHUNK)]
Run = Annotated[bytes, Field(max_length=MAX_RUN * CHUNK, description="One chunk, or several in a row.")]
Wait = Annotated[float, Field(ge=0, le=MAX_WAIT, description="Seconds to wait if there is nothing yet.")]
Trouble = Annotated[
    str, Field(max_length=20, description="revoked, silent, disk-full, parked or referred. Empty if all is well.")
]
Moment = Annotated[float, Field(ge=0, lt=2**37, description="When the trouble began, or 0 if that is not known.")]
Installed = Annotated[list[WireName], Field(max_length=200, description="The servers of one install, by name.")]
REVOKED, SILENT, DISK_FULL, PARKED, REFERRED = "revoked", "silent", "disk-full", "parked", "referred"


def chunk_count(size: int) -> int:
    return -(-size // CHUNK)


class Empty(Record):
    pass


class ChallengeRequest(Record):
    root: Bytes32


class ChallengeReply(Record):
    challenge: str
    gateway: Card


class LoginRequest(Record):
    card: Card
    challenge: Annotated[str, Field(max_length=1000)]
    host: Annotated[str, Field(max_length=255)]
    proof: Signature
    invite: Annotated[bytes, Field(max_length=64)] = b""
    release: ReleaseName = ""
    installed_with: Installed = Field(default_factory=list)


class LoginReply(Record):
    token: str
    expires_in: Count
    admin: bool


class InviteRequest(Record):
    name: WireName
    role: WireName = MEMBER
    admin: bool = False
    valid_seconds: Annotated[int, Field(ge=1, le=365 * 86400)] = 7 * 86400


class InviteReply(Record):
    code: str


class RevokeRequest(Record):
    name: WireName


class ReinstateRequest(Record):
    name: WireName
    fingerprint: Annotated[str, Field(max_length=100)]


class EndorseRequest(Record):
    server: WireName
    signature: Signature


class Tie(Record):
    """What ties a server to its operator, and to other servers."""

    server: WireName
    endorsement: Annotated[bytes, Field(max_length=64, description="Its operator's signature, or empty.")] = b""
    installed_with: Installed = Field(default_factory=list)


class Directory(Record):
    cards: list[Card]
    ties: list[Tie] = Field(default_factory=list)


class StudySummary(Record):
    """The gateway's word, good enough for a list. A client derives a study's real state from its log."""

    id: ScopeId
    name: str
    status: str
    proposer: WireName
    created: float
    subject: str = ""
    """What the log is about, such as a study or a secret. A gateway of release 0.1.0 does not say."""

    disclosed: Annotated[bool, Field(description="It ended early, but part of a release had left.")] = False
    head: Annotated[Count, Field(description="The number of messages in its log.")] = 0


class StudyRequest(Record):
    scope: ScopeId


class ListRequest(Record):
    prefix: Annotated[str, Field(pattern="^[0-9a-f]{0,64}$")] = ""
    offset: Count = 0


class StudyList(Record):
    studies: list[StudySummary]
    more: bool


class ChangesRequest(Record):
    since: Annotated[float, Field(ge=0, lt=2**37, description="List a study that has ended only if it did so later.")]
    seen: Annotated[str, Field(pattern="^[0-9a-f]{0,64}$", description="The mark of the last reply.")] = ""
    wait: Wait = 0


class Changes(Record):
    mark: Annotated[str, Field(description="A digest of the list. If it is the one seen, the list is left out.")]
    changed: bool
    studies: list[StudySummary]
    time: float


class ReferRequest(Record):
    scope: ScopeId
    reason: Annotated[str, Field(max_length=MAX_DETAIL, description="Empty takes the referral back.")] = ""


class Publication(Record):
    """A member's datasets, with their columns and rules, as JSON that it has signed."""

    owner: WireName
    text: Annotated[bytes, Field(max_length=MAX_PUBLICATION)]
    signature: Signature

    @classmethod
    def signed(cls, identity: Identity, owner: str, text: bytes) -> "Publication":
        return cls(owner=owner, text=text, signature=identity.sign("publication", owner, text))

    def is_from(self, card: Card) -> bool:
        return card.name == self.owner and verify(card.root, self.signature, "publication", self.owner, self.text)


class PublicationsRequest(Record):
    offset: Count = 0


class Publications(Record):
    publications: list[Publication]
    more: bool


class Posting(Record):
    envelope: Envelope
    body: Data = b""


class PostRequest(Record):
    postings: Annotated[list[Posting], Field(min_length=1, max_length=PAGE)]


class PostReply(Record):
    sequences: list[Count]
    missing: list[Count] = Field(default_factory=list)
    most_chunks: Count = 0
    receipts: list[Receipt] = Field(default_factory=list)


class ExpiryRequest(Record):
    scope: ScopeId
    sequences: Annotated[list[Count], Field(min_length=1, max_length=PAGE)]
    seconds: Annotated[Count, Field(description="How much longer to keep the bodies. 0 deletes them now.")] = 0


class PutChunkRequest(Record):
    envelope: Envelope
    index: Count
    data: Run


class FetchRequest(Record):
    scope: ScopeId
    after: Count = 0
    wait: Wait = 0
    brief: Annotated[bool, Field(description="Leave out others' batches, and queries that are over.")] = False
    standings: Annotated[bool, Field(description="Tell how each participant stands too.")] = False


class Standing(Record):
    """The gateway's word on one participant of a study."""

    name: WireName
    release: Annotated[ReleaseName, Field(description="As of its last login. Empty if the gateway does not know.")] = ""
    behind: Annotated[bool, Field(description="It is a server, and has yet to read the study's last message.")] = False
    trouble: Trouble = ""
    since: Moment = 0
    detail: Annotated[str, Field(max_length=MAX_DETAIL)] = ""


class Messages(Record):
    messages: list[Message]
    more: bool
    standings: list[Standing] = Field(default_factory=list)


class GetChunkRequest(Record):
    scope: ScopeId
    sequence: Count
    index: Count
    further: Annotated[int, Field(ge=0, lt=MAX_RUN)] = 0
    also: list[Count] = Field(default_factory=list, max_length=MAX_ALSO, description="Small messages to return whole.")


class Chunk(Record):
    data: Run
    others: list[Data] = Field(default_factory=list, description="The first bodies of `also`, up to 1 MiB in all.")


class Cursor(Record):
    scope: ScopeId
    chain: Bytes32


class Parked(Record):
    scope: ScopeId
    reason: Annotated[str, Field(max_length=MAX_DETAIL)]


class FeedRequest(Record):
    stored: Annotated[list[Cursor], Field(max_length=2 * PAGE, default_factory=list)]
    wait: Wait = 0
    resend: Annotated[bool, Field(description="List every study that has not ended, stored or not.")] = False
    release: ReleaseName = ""
    disk_full: bool = False
    parked: Annotated[list[Parked], Field(max_length=PAGE, default_factory=list)]


class Cursors(Record):
    cursors: list[Cursor]
    latest: list[Message] = Field(default_factory=list, description="The last few messages of some of these studies.")


class TokenReply(Record):
    code: str


class Collection(Record):
    study: SignedStudy
    keys: list[Posting]
    approvals: list[Envelope] = Field(default_factory=list)


class SubmitRequest(Record):
    reports: Annotated[list[Report], Field(min_length=1, max_length=MAX_REPORTS)]


class SubmitReply(Record):
    accepted: Count
    repeated: Count


class ServerStatus(Record):
    name: WireName
    role: WireName
    operator: WireName
    silent_seconds: Annotated[float, Field(description="Since it last called. It does every few seconds.")]
    backlog: Annotated[Count, Field(description="Studies with messages that it has yet to store.")]
    release: ReleaseName = ""
    trouble: Trouble = ""
    parked: Annotated[Count, Field(description="Studies that its release cannot open.")] = 0


class GatewayStatus(Record):
    version: str
    time: float
    redis: Annotated[str, Field(description="up, down or unused")]
    servers: list[ServerStatus]
    stored_bytes: Annotated[int, Field(description="What the caller has stored.")]
    storage_limit: int
    trouble: Trouble = ""
    parked: Count = 0
