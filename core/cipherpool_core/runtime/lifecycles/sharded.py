"""A study with one release, whose parties upload in pieces and whose servers split their work into shards."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cipherpool_core.errors import ForbiddenError
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles.base import Effects
from cipherpool_core.runtime.lifecycles.single import Single
from cipherpool_core.runtime.progress import Progress, State
from cipherpool_core.runtime.roles import KEYSERVER, SERVER, Per, Status
from cipherpool_core.runtime.scope import Scope

MAX_SHARDS = 4096


class Shards(Record):
    count: int
    """The number of shards. It is a power of two, so that a fold can tell it from the envelope's digest."""


SHARDS = Kind("shards", Shards, (KEYSERVER,), (SERVER,), (Status.EVALUATING,), "how many shards the work has")


class ShardedState(State):
    shards: int = 0


@dataclass(frozen=True)
class Sharded(Single):
    uploaded: Sequence[Kind[Any]]

    def effects(self) -> Effects:
        return {**super().effects(), SHARDS: self.open_shards}

    def check(self, scope: Scope, kind: Kind[Any], progress: Progress, envelope: Envelope, now: datetime) -> None:
        super().check(scope, kind, progress, envelope, now)
        if kind.per is Per.SHARD and envelope.round >= ShardedState.of(progress).shards:
            raise ForbiddenError(f"The {envelope} is for a shard that the study does not have.")

    def open_shards(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        for count in (2**power for power in range(MAX_SHARDS.bit_length())):
            if envelope.digest == hashlib.sha256(Shards(count=count).pack()).digest():
                return progress.but(shards=count)
        raise ForbiddenError(f"The number of shards must be a power of two, up to {MAX_SHARDS:,}.")

    def pieces(self) -> Sequence[Kind[Any]]:
        return self.uploaded
