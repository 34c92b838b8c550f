"""Open collection: devices with no identity send reports to the gateway, which forwards them in batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from cipherpool_core.caching import cached_property
from cipherpool_core.crypto import codes
from cipherpool_core.errors import InputError
from cipherpool_core.record import Record
from cipherpool_core.runtime.kind import Draft, Kind

ID_BYTES = 16
ReportId = Annotated[bytes, Field(min_length=ID_BYTES, max_length=ID_BYTES)]


class Report(Record):
    """One row. Its id is random, and makes it count once however often it is sent."""

    id: ReportId
    shares: Annotated[list[bytes], Field(max_length=255)]
    """The report's shares, one sealed to each server, in the study's order."""


class Shares(Record):
    """One server's part of a batch of reports."""

    reports: list[tuple[ReportId, bytes]]


def deal(kind: Kind[Shares], servers: Sequence[str], reports: Sequence[Report], part: int) -> list[Draft]:
    return [
        kind(Shares(reports=[(report.id, report.shares[index]) for report in reports]), server, part)
        for index, server in enumerate(servers)
    ]


@dataclass(frozen=True)
class SubmissionToken:
    """A token that lets its holder submit to one study. It holds the study's id, and so vouches for its keys."""

    scope: str
    secret: bytes = field(repr=False)

    @cached_property
    def code(self) -> str:
        return codes.encode("cptoken1", bytes.fromhex(self.scope) + self.secret)

    @classmethod
    def parse(cls, code: str) -> "SubmissionToken":
        raw = codes.decode("cptoken1", code, "a submission token")
        if len(raw) <= 32:
            raise InputError("This submission token names no study.")
        return cls(raw[:32].hex(), raw[32:])
