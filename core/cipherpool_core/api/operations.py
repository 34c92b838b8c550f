"""Every operation of the gateway, and who may call it."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic, TypeVar

from cipherpool_core.api import messages as m
from cipherpool_core.audit.audit_log import Checkpoint
from cipherpool_core.record import Record
from cipherpool_core.runtime.scope import SignedStudy

Request = TypeVar("Request", bound=Record)
Reply = TypeVar("Reply", bound=Record)


class Access(Enum):
    PUBLIC = "anyone"
    ENROLLED = "any enrolled identity"
    ADMIN = "an administrator"
    MEMBER = "a member"
    SERVER = "a server"
    TOKEN = "whoever holds a study's submission token"


@dataclass(frozen=True, eq=False)
class Operation(Generic[Request, Reply]):
    name: str
    route: str
    """A GET takes the request's fields from the path and the query. Anything else takes a JSON body."""

    request: type[Request]
    reply: type[Reply]
    summary: str
    access: Access = Access.ENROLLED

    @property
    def method(self) -> str:
        return self.route.split()[0]

    @property
    def path(self) -> str:
        return self.route.split()[1]


CHALLENGE = Operation(
    "Challenge", "POST /v1/challenges", m.ChallengeRequest, m.ChallengeReply,
    "Get a single-use challenge for a key", Access.PUBLIC,
)  # fmt: skip
LOGIN = Operation(
    "Login", "POST /v1/sessions", m.LoginRequest, m.LoginReply,
    "Trade a Schnorr proof for a short-lived token", Access.PUBLIC,
)  # fmt: skip
INVITE = Operation(
    "Invite", "POST /v1/invites", m.InviteRequest, m.InviteReply,
    "Make a code that enrols one name, once", Access.ADMIN,
)  # fmt: skip
REVOKE = Operation(
    "Revoke", "POST /v1/revocations", m.RevokeRequest, m.Empty,
    "Shut out a name's key and void the invites to it and from it", Access.ADMIN,
)  # fmt: skip
REINSTATE = Operation(
    "Reinstate", "POST /v1/reinstatements", m.ReinstateRequest, m.Empty,
    "Let a key that was revoked by mistake in again", Access.ADMIN,
)  # fmt: skip
LIST_IDENTITIES = Operation(
    "ListIdentities", "GET /v1/identities", m.Empty, m.Directory,
    "List the cards of members and servers",
)  # fmt: skip
ENDORSE = Operation(
    "Endorse", "POST /v1/endorsements", m.EndorseRequest, m.Empty,
    "For the member that a server names as its operator: publish a signature that says so",
)  # fmt: skip
PROPOSE = Operation(
    "Propose", "POST /v1/studies", SignedStudy, m.StudySummary,
    "Register a signed study",
)  # fmt: skip
GET_STUDY = Operation(
    "GetStudy", "GET /v1/studies/{scope}", m.StudyRequest, SignedStudy,
    "Get a study that names the caller",
)  # fmt: skip
LIST_STUDIES = Operation(
    "ListStudies", "GET /v1/studies", m.ListRequest, m.StudyList,
    "List the studies that name the caller, newest first",
)  # fmt: skip
LIST_CHANGES = Operation(
    "ListChanges", "GET /v1/changes", m.ChangesRequest, m.Changes,
    "List the caller's studies that are open or have just ended, or wait until that list changes", Access.MEMBER,
)  # fmt: skip
REFER = Operation(
    "Refer", "POST /v1/referrals", m.ReferRequest, m.Empty,
    "For a party's agent: tell a study's participants why it has left the study to a person", Access.MEMBER,
)  # fmt: skip
PUBLISH = Operation(
    "Publish", "POST /v1/publications", m.Publication, m.Empty,
    "Show the other members the caller's datasets and rules, in place of those that it showed before", Access.MEMBER,
)  # fmt: skip
LIST_PUBLICATIONS = Operation(
    "ListPublications", "GET /v1/publications", m.PublicationsRequest, m.Publications,
    "Read what the members have published", Access.MEMBER,
)  # fmt: skip
POST = Operation(
    "Post", "POST /v1/messages", m.PostRequest, m.PostReply,
    "Append signed messages to a study's log, or learn which chunks are missing",
)  # fmt: skip
PUT_CHUNK = Operation(
    "PutChunk", "PUT /v1/chunks", m.PutChunkRequest, m.Empty,
    "Upload one chunk of a large message",
)  # fmt: skip
FETCH = Operation(
    "Fetch", "GET /v1/studies/{scope}/messages", m.FetchRequest, m.Messages,
    "Read the envelopes of a study's log",
)  # fmt: skip
GET_CHUNK = Operation(
    "GetChunk", "GET /v1/studies/{scope}/messages/{sequence}/chunks/{index}", m.GetChunkRequest, m.Chunk,
    "Download one chunk of a message that the caller may read",
)  # fmt: skip
EXPIRE = Operation(
    "Expire", "POST /v1/expiries", m.ExpiryRequest, m.Empty,
    "For a recipient: have its own copy of a result deleted, now or later",
)  # fmt: skip
FEED = Operation(
    "Feed", "POST /v1/feed", m.FeedRequest, m.Cursors,
    "List the studies with messages that the caller has not stored", Access.SERVER,
)  # fmt: skip
GET_CHECKPOINT = Operation(
    "GetCheckpoint", "GET /v1/studies/{scope}/checkpoint", m.StudyRequest, Checkpoint,
    "Get the gateway's signature on a study's log as it stands",
)  # fmt: skip
GET_STATUS = Operation(
    "GetStatus", "GET /v1/status", m.Empty, m.GatewayStatus,
    "Learn whether the gateway and its servers are well",
)  # fmt: skip
GET_TOKEN = Operation(
    "GetToken", "GET /v1/studies/{scope}/token", m.StudyRequest, m.TokenReply,
    "For a party: get the submission token of an open collection",
)  # fmt: skip
REPLACE_TOKEN = Operation(
    "ReplaceToken", "POST /v1/tokens", m.StudyRequest, m.TokenReply,
    "For a party: void the submission token of an open collection, and get a new one",
)  # fmt: skip
GET_COLLECTION = Operation(
    "GetCollection", "GET /v1/collection", m.Empty, m.Collection,
    "Get the token's study, and the keys to seal its reports to", Access.TOKEN,
)  # fmt: skip
SUBMIT = Operation(
    "Submit", "POST /v1/reports", m.SubmitRequest, m.SubmitReply,
    "Submit reports. Each is stored durably, and counts once however often it is sent", Access.TOKEN,
)  # fmt: skip

OPERATIONS: tuple[Operation[Any, Any], ...] = (
    *(CHALLENGE, LOGIN, INVITE, REVOKE, REINSTATE, LIST_IDENTITIES, ENDORSE, GET_STATUS),
    *(PROPOSE, GET_STUDY, LIST_STUDIES, LIST_CHANGES, REFER, PUBLISH, LIST_PUBLICATIONS),
    *(POST, PUT_CHUNK, FETCH, GET_CHUNK, EXPIRE, FEED, GET_CHECKPOINT),
    *(GET_TOKEN, REPLACE_TOKEN, GET_COLLECTION, SUBMIT),
)
