"""Every role of a study in this process: real steps, sealed and signed, with no network and no database."""

import time
from collections import defaultdict
from datetime import datetime, timezone
from typing import Any

from cipherpool_core import runner
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.registry import declared_servers, open_scope, sign_study
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Message, Parcel
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles.base import APPROVAL, Approval
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import Per
from cipherpool_core.runtime.sealing import unwrap, wrap
from cipherpool_core.runtime.step import Release, Step
from cipherpool_core.study import Study


class Solo:
    def __init__(self, data: dict[str, Any]) -> None:
        study = Study.from_data(data)
        servers, proposer = declared_servers(study), study.members[0]
        self._keys = {name: Identity() for name in (*study.members, *(server.name for server in servers))}
        cards = [self._keys[name].card(name) for name in study.members]
        cards += [
            self._keys[server.name].card(server.name, server.role, f"{server.name}-operator") for server in servers
        ]
        signed = sign_study(study, cards, proposer, self._keys[proposer])
        self.scope = open_scope(signed, signed.id)
        self.restart()

    def restart(self) -> None:
        """Back to the proposal."""
        self._progress = Progress()
        self._log: list[Message] = []
        self._bodies: list[bytes] = []
        self._kept: dict[tuple[str, str], dict[int, bytes | None]] = {}
        self.seconds: dict[str, float] = defaultdict(float)
        """The processor time of each name's steps, without the gateway's work."""

    def approve(self) -> None:
        for name in self.scope.study.members:
            approval = APPROVAL(Approval())
            self._post(*wrap(self.scope, self._keys[name], self._progress, approval))

    def run(self, name: str, step: Step, rows: Rows | None = None, part: int = 0) -> Release | None:
        unit = Unit(part=part)
        needed = step.inbox(self.scope, unit, name, self._progress, self._log)
        assert needed is not None
        inbox = [(message.envelope, self._bodies[message.sequence]) for message in needed]
        kept = {before.name: self._kept.get((name, before.name), {}) for before in step.after}
        if step.per is Per.BATCH:
            kept |= {x.name: {part: kept[x.name][part]} for x in step.after if x.per is Per.BATCH}
        task = runner.Task(self.scope.signed, step.name, unit, self._progress, inbox, kept, rows=rows)
        started = time.process_time()
        done = runner.run(task, self._keys[name])
        outbox = list(done.outbox)
        self.seconds[name] += time.process_time() - started
        self._kept.setdefault((name, step.name), {})[part] = done.keep
        self._post(*outbox)
        return done.release

    def read(self, kind: Kind[Any], reader: str) -> dict[int, Any]:
        """By part."""
        parcels = ((message.envelope, body) for message, body in zip(self._log, self._bodies, strict=True))
        return {x[0].part: unwrap(self.scope, self._keys[reader], x) for x in parcels if x[0].kind == kind.name}

    def _post(self, *parcels: Parcel) -> None:
        for envelope, body in parcels:
            self._progress = fold.advance(self.scope, self._progress, envelope, datetime.now(timezone.utc))
            self._log.append(Message(sequence=len(self._log), envelope=envelope, received=0, chain=bytes(32)))
            self._bodies.append(body)
