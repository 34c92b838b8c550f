"""Kinds of message. Permissions, size limits, retention and `explain` are all read from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field

from cipherpool_core.errors import InputError
from cipherpool_core.record import Record
from cipherpool_core.runtime.roles import PARTY, Per, Status
from cipherpool_core.runtime.terms import Terms

MAX_REASON = 500
MAX_STAGES = 200

Body = TypeVar("Body", bound=Record)


@dataclass(frozen=True, eq=False)
class Kind(Generic[Body]):
    """A kind of message: who may send it and when, and who may read it."""

    name: str
    body: type[Body]
    senders: tuple[str, ...]
    readers: tuple[str, ...]
    during: tuple[Status, ...]
    reveals: str
    """What its readers get, in words for `explain`."""

    sealed: bool = False
    max_bytes: Callable[[Terms], int] = lambda terms: 2048
    used: Callable[[Terms], bool] = lambda terms: True
    contribution: bool = False
    """Whether it is a party's input. Its part then numbers the revision, and the latest one counts."""

    per: Per = Per.STUDY
    most_batches: Callable[[Terms], int] = lambda terms: 0
    """Gives how many batches a party may open with this kind, over all its revisions."""

    untrusted: bool = False
    """Whether its sender may cheat. A body that cannot be read is then left out of the inbox, and fails nothing."""

    with_approval: bool = False
    """Whether a member must send it before its approval, if at all."""

    @property
    def opens_batch(self) -> bool:
        return self.per is Per.BATCH and PARTY in self.senders

    def __call__(self, body: Body, to: str | None = None, part: int | None = None) -> "Draft":
        """Makes a message for one reader, or for all of them. Only one that opens a batch names its part."""
        return Draft(self, body, to, part)


@dataclass(frozen=True)
class Draft:
    kind: Kind[Any]
    body: Record
    to: str | None
    part: int | None


class Note(Record):
    reason: Annotated[str, Field(max_length=MAX_REASON)] = ""


def checked_reason(reason: str) -> str:
    if len(reason) > MAX_REASON:
        raise InputError(f"A reason may have at most {MAX_REASON} characters.")
    return reason.encode(errors="replace").decode()
