"""Every role of a study in this process: real steps, sealed and signed, with no network and no database."""

import time
from collections import defaultdict
from datetime import datetime, timezone
from typing import Any

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.runtime import lifecycle, steps
from cipherpool_core.runtime.envelope import Message, Parcel
from cipherpool_core.runtime.protocol import Kind, Per, Release, Step
from cipherpool_core.runtime.scope import open_scope, sign_study
from cipherpool_core.runtime.terms import declared_servers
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
        self._progress = lifecycle.Progress()
        self._log: list[Message] = []
        self._bodies: list[bytes] = []
        self._kept: dict[tuple[str, str], dict[int, bytes | None]] = {}
        self.seconds: dict[str, float] = defaultdict(float)
        """The processor time of each name's steps, without the gateway's work."""

    def approve(self) -> None:
        for name in self.scope.study.members:
            approval = lifecycle.APPROVAL(lifecycle.Approval())
            self._post(*steps.wrap(self.scope, self._keys[name], self._progress, approval))

    def run(self, name: str, step: Step, rows: Rows | None = None, part: int = 0) -> Release | None:
        unit = steps.Unit(part=part)
        needed = steps.select_inbox(self.scope, step, unit, name, self._progress, self._log)
        assert needed is not None
        inbox = [(message.envelope, self._bodies[message.sequence]) for message in needed]
        kept = {before.name: self._kept.get((name, before.name), {}) for before in step.after}
        if step.per is Per.BATCH:
            kept |= {x.name: {part: kept[x.name][part]} for x in step.after if x.per is Per.BATCH}
        task = steps.Task(self.scope.signed, step.name, unit, self._progress, inbox, kept, rows=rows)
        started = time.process_time()
        done = steps.run(task, self._keys[name])
        outbox = list(done.outbox)
        self.seconds[name] += time.process_time() - started
        self._kept.setdefault((name, step.name), {})[part] = done.keep
        self._post(*outbox)
        return done.release

    def read(self, kind: Kind[Any], reader: str) -> dict[int, Any]:
        """By part."""
        parcels = ((message.envelope, body) for message, body in zip(self._log, self._bodies, strict=True))
        return {x[0].part: steps.unwrap(self.scope, self._keys[reader], x) for x in parcels if x[0].kind == kind.name}

    def _post(self, *parcels: Parcel) -> None:
        for envelope, body in parcels:
            self._progress = lifecycle.advance(self.scope, self._progress, envelope, datetime.now(timezone.utc))
            self._log.append(Message(sequence=len(self._log), envelope=envelope, received=0, chain=bytes(32)))
            self._bodies.append(body)
