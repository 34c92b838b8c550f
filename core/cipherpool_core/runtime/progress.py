"""How far a study has come, by the log. Servers store it, so its fields keep their names."""

from typing import TypeVar

from pydantic import ConfigDict, Field

from cipherpool_core.record import Record
from cipherpool_core.runtime.roles import OPEN, Status

Own = TypeVar("Own", bound="State")


class Progress(Record):
    """The state that all lifecycles share. The fields of each `State` are stored beside these."""

    model_config = ConfigDict(extra="allow")

    status: Status = Status.PROPOSED
    approved: tuple[str, ...] = ()
    replanned: tuple[str, ...] = ()
    """The members who checked the stored plan when they approved."""

    revisions: dict[str, int] = Field(default_factory=dict)
    """The number of each party's last contribution or withdrawal."""

    counted: dict[str, int] = Field(default_factory=dict)
    """The revision that counts, for each party that has one."""

    finished: tuple[str, ...] = ()
    disclosed: tuple[str, ...] = ()
    """The servers that have sent part of a release. The gateway could hide the rest, so a recipient may have it all."""

    round: int = 0
    """The current round. All earlier rounds are closed."""

    granted: tuple[int, ...] = ()
    """The rounds that the members' signatures have opened to the servers."""

    def has_closed(self, round: int) -> bool:
        return round < self.round or self.status not in OPEN

    def next_revision(self, party: str) -> int:
        return self.revisions.get(party, 0) + 1

    def but(self, **changes: object) -> "Progress":
        return self.model_copy(update=changes)


class State(Record):
    """The part of the progress that belongs to one lifecycle or extension."""

    @classmethod
    def of(cls: type[Own], progress: Progress) -> Own:
        return cls.model_validate(progress.model_extra)
