"""Which messages of a kind a step waits for and reads. A protocol with another rule writes its own selector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import Per
from cipherpool_core.runtime.scope import Scope


class Unit(NamedTuple):
    """The round and the batch, or the shard and the turn, that a run of a step is for."""

    round: int = 0
    part: int = 0

    def within(self, per: Per) -> "Unit":
        return Unit(self.round if per is Per.ROUND else 0) if per in (Per.STUDY, Per.ROUND) else self


WHOLE = Unit()
Read = Callable[[Kind[Any]], Sequence[Any]]
"""A function that returns the bodies of a step's awaited messages of one kind."""


class Candidates(NamedTuple):
    """The messages of one kind that a role may read, from which a selector picks those for one run of a step."""

    scope: Scope
    progress: Progress
    me: str
    unit: Unit
    kind: Kind[Any]
    messages: list[Message]

    @property
    def of_unit(self) -> list[Message]:
        return [m for m in self.messages if (m.envelope.round, m.envelope.part) == self.unit.within(self.kind.per)]

    def from_each(self, senders: Sequence[str]) -> list[Message] | None:
        found = [message for message in self.of_unit if message.envelope.sender in senders]
        return found if len(found) >= len(senders) else None


@dataclass(frozen=True)
class Need:
    select: Callable[[Candidates], list[Message] | None]
    """Picks the messages, or returns None while one of them has yet to come."""

    by_part: ClassVar[bool] = False
    """Whether the messages serve every round and batch. A step then finds each by its part, and not by its sender."""

    awaited: ClassVar[bool] = True
    """Whether the step waits for the messages. If not, it fetches only those that `narrow` leaves."""

    ONE: ClassVar["Need"]
    """Waits for the one message of the kind."""

    EACH: ClassVar["Need"]
    """Waits for one message from each participant that may send it."""

    ALL: ClassVar["Need"]
    """Takes one message from each participant that has sent it by the time that the step's status begins."""

    QUORUM: ClassVar["Need"]
    """Takes the contributions that counted when the study or the round closed."""

    def narrow(self, messages: list[Message], unit: Unit, read: Read) -> list[Message]:
        """Returns the selected messages that are still needed, now that the step's awaited messages can be read."""
        return messages

    def opens_batch(self, scope: Scope, me: str, kind: Kind[Any], batch: Sequence[Message]) -> bool:
        """Says whether these messages, which are for any reader, give this server a batch to work on."""
        return any(message.envelope.to in ("", me) for message in batch)


def counted_contributions(at: Candidates) -> list[Message]:
    if at.kind.per is Per.ROUND:
        return list({m.envelope.sender: m for m in at.messages if m.envelope.round == at.unit.round}.values())
    return [m for m in at.messages if at.progress.counted.get(m.envelope.sender) == m.envelope.part]


Need.ONE = Need(lambda at: at.of_unit or None)
Need.EACH = Need(lambda at: at.from_each(at.scope.names(*at.kind.senders)))
Need.ALL = Need(lambda at: at.of_unit)
Need.QUORUM = Need(counted_contributions)

Needs = Mapping[Kind[Any], Need]
