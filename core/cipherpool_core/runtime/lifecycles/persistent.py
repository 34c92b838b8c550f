"""One owner's table or secret. It stays open until the owner drops it, and each batch is a request to it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cipherpool_core.errors import ForbiddenError
from cipherpool_core.runtime.envelope import Envelope, Message
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.base import Effects, Lifecycle, no_effect
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import MEMBERS, SERVER, Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study

REFUSAL = Kind("refusal", Note, (SERVER,), MEMBERS, (Status.COLLECTING,), "why a request failed", per=Per.BATCH)


@dataclass(frozen=True)
class Persistent(Lifecycle):
    discarded: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def effects(self) -> Effects:
        return {**super().effects(), REFUSAL: no_effect}

    def admit(self, scope: Scope) -> None:
        """Applies no rules: they protect only the owner, and may have changed by the time a role first sees the log."""

    def fail(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        if progress.counted:
            raise ForbiddenError("Only its owner may end a stored table or a secret.")
        return super().fail(scope, progress, envelope)

    def expires(self, study: Study, now: float) -> float:
        return sys.float_info.max

    def discards(self) -> Mapping[str, Sequence[str]]:
        return self.discarded

    def closing(self, terms: Terms) -> str:
        return "The table is kept until its owner drops it. Only the owner can query it or read an answer."

    def gateway_power(self) -> str:
        return "The gateway keeps the table. It could lose it, or hide an append from a machine that has not seen it."

    def status_text(self, scope: Scope, progress: Progress, log: Sequence[Message]) -> str:
        return "it is stored, until its owner drops it"
