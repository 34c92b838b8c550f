"""A study played in one process with real keys, so that a test can take any role and cheat in it."""

import itertools
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property

from cipherpool_core import runner
from cipherpool_core.audit import transcript
from cipherpool_core.audit.audit_log import Log
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.registry import declared_servers, open_scope, sign_study
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Address, Message, link
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.lifecycles.base import APPROVAL, Approval
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.lifecycles.single import CLOSE
from cipherpool_core.runtime.need import WHOLE, Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import having, steps_of
from cipherpool_core.runtime.roles import HOLDER, SERVER, Status
from cipherpool_core.runtime.sealing import unwrap, wrap
from cipherpool_service.jobs.store import JobStore
from cipherpool_service.storage.database import MEMORY, Database
from cipherpool_service.storage.keyring import Keyring
from plan.pooling import prepared
from support import written


class Play:
    def __init__(self, data, aggregators=None):
        study = written(data)
        servers = declared_servers(study, aggregators)
        members = dict.fromkeys(
            [*study.members, *(s.operator or f"{s.name}-operator" for s in servers if s.role == HOLDER)]
        )
        self.keys = {name: Identity() for name in (*members, *(server.name for server in servers))}
        self.cards = [self.keys[name].card(name) for name in members]
        self.cards += [self.keys[s.name].card(s.name, s.role, s.operator or f"{s.name}-operator") for s in servers]
        signed = sign_study(study, self.cards, study.members[0], self.keys[study.members[0]])
        self.scope = open_scope(signed, signed.id)
        self.progress = Progress()
        self.log, self.bodies, self.kept = [], {}, {name: {} for name in self.keys}
        self.now = datetime.now(timezone.utc)
        self.meddle = lambda name, parcel: parcel
        self.order = list
        self.equipment = dict.fromkeys(self.keys)

    @cached_property
    def stores(self):
        return {name: JobStore(Database(MEMORY), keys, self.keys[name], name) for name, keys in self.keyrings.items()}

    @cached_property
    def keyrings(self):
        return {name: Keyring(MEMORY, self.keys[name]) for name in self.scope.names(SERVER)}

    def post(self, envelope, body):
        self.progress = fold.advance(self.scope, self.progress, envelope, self.now)
        chain = link(self.log[-1].chain if self.log else bytes.fromhex(self.scope.id), envelope, 0)
        self.log.append(Message(sequence=len(self.log) + 1, envelope=envelope, received=0, chain=chain))
        self.bodies[envelope.id] = body

    def parcels(self, name, draft, unit=WHOLE):
        return wrap(self.scope, self.keys[name], self.progress, draft, unit)

    def say(self, name, kind):
        self.post(*self.parcels(name, kind(Note()))[0])

    def forge(self, signer, body=b"x", **address):
        """An envelope at any address, bypassing the sender's own checks."""
        address = {"scope": self.scope.id, "sender": signer, **address}
        return Address(**address).signed(self.keys[signer], body), body

    def opened(self, parcel):
        envelope = parcel[0]
        return unwrap(self.scope, self.keys[envelope.to or envelope.sender], parcel)

    def read(self, kind, to="", sender=None):
        (envelope,) = (
            m.envelope
            for m in self.log
            if (m.envelope.kind, m.envelope.to) == (kind.name, to) and sender in (None, m.envelope.sender)
        )
        return self.opened((envelope, self.bodies[envelope.id]))

    def rewrite(self, kind, change):
        """From now on the sender of this kind cheats: it signs `change(body)` in place of the body."""

        def meddle(name, parcel):
            if parcel[0].kind != kind.name:
                return parcel
            envelope, body = parcel[0], change(self.opened(parcel))
            return self.parcels(name, kind(body, envelope.to or None), Unit(envelope.round, envelope.part))[0]

        self.meddle = meddle

    def cheat(self, name, kind, change):
        """The same, for one sender."""
        self.rewrite(kind, change)
        meddle = self.meddle
        self.meddle = lambda sender, parcel: meddle(sender, parcel) if sender == name else parcel

    def verified(self):
        return transcript.verify(Log(None, self.scope, self.progress, self.log), lambda m: self.bodies[m.envelope.id])

    def run(self, name, step, rows=None, unit=WHOLE):
        inbox = step.inbox(self.scope, unit, name, self.progress, self.log)
        if inbox is None:
            return None
        parcels = [(message.envelope, self.bodies[message.envelope.id]) for message in inbox]
        kept = {before.name: self.kept[name].get(before.name, {}) for before in step.after}
        task = runner.Task(self.scope.signed, step.name, unit, self.progress, parcels, kept, rows=rows)
        done = runner.run(replace(task, equipment=self.equipment[name]), self.keys[name])
        self.kept[name].setdefault(step.name, {})[unit.part] = done.keep
        for parcel in done.outbox:
            self.post(*self.meddle(name, parcel))
        return done

    def serve(self):
        """Runs the servers' steps until none is ready."""
        while any(self.work(name) for name in self.order(self.scope.names(SERVER))):
            pass

    def work(self, name):
        """One job from the server's real ledger."""
        store = self.stores[name]
        store.receive(self.scope.id, self.scope, self.log)
        if not (job := store.claim(60) or store.claim(60, heavy=True)):
            return False
        inbox = runner.fetch_inbox(
            self.scope,
            job.step,
            job.unit,
            self.keys[name],
            job.inbox,
            lambda ms: [self.bodies[m.envelope.id] for m in ms],
        )
        done = runner.run(replace(job.task(inbox), equipment=self.equipment[name]), self.keys[name])
        self.kept[name].setdefault(job.step.name, {})[job.unit.part] = done.keep
        assert store.complete(job, done)
        while waiting := store.outgoing()[0]:
            for parcel in waiting.values():
                self.post(*self.meddle(name, parcel))
            store.discard(waiting)
        return True

    def approve(self, *names):
        for name in names or self.scope.study.members:
            for step in steps_of(self.scope, name, Status.PROPOSED):
                self.run(name, step)
            self.post(*self.parcels(name, APPROVAL(Approval()))[0])
        self.serve()

    def contribute(self, name, rows):
        *earlier, last = steps_of(self.scope, name, Status.COLLECTING)
        for step in earlier:
            if step.name not in self.kept[name]:
                self.run(name, step, rows)
                self.serve()
        round = self.progress.round * bool(having(self.scope, Rounds))
        self.run(name, last, rows if isinstance(rows, Rows) else Rows(vector=rows), Unit(round, self.next_batch(name)))

    def answer(self, tables):
        """From each party's rows, as mappings."""
        study, plan = self.scope.study, self.scope.plan
        self.approve()
        for party, rows in tables.items():
            self.contribute(party, prepared(study, plan, party, rows))
        release = self.release()
        return release.answer or plan.decode(release.totals)

    def upload(self, tables):
        """Takes a study with analyses to its first round, and returns each party's rows."""
        self.approve()
        rows = {party: prepared(self.scope.study, self.scope.analyses, party, own) for party, own in tables.items()}
        for party, own in rows.items():
            self.contribute(party, own)
        if self.progress.status is Status.COLLECTING:
            self.say(self.scope.proposer, CLOSE)
        self.serve()
        return rows

    def take_round(self, number, rows):
        for party, own in rows.items():
            self.run(party, *steps_of(self.scope, party, Status.EVALUATING), own, Unit(part=number))
        self.serve()

    def analyse(self, tables):
        """Each analysis's findings, from each party's rows."""
        rows, numbers = self.upload(tables), itertools.count(1)
        while not self.progress.status.ended:
            self.take_round(next(numbers), rows)
        return self.release().findings

    def next_batch(self, name):
        return self.scope.batches(name)[len(self.log)]

    def totals(self, name=None):
        return list(self.release(name).totals)

    def release(self, name=None, round=0):
        self.serve()
        name = name or self.scope.study.recipients[0]
        (step,) = steps_of(self.scope, name, Status.RELEASED)
        return self.run(name, step, unit=Unit(round)).release

    def pool(self, vectors):
        self.approve()
        for name, vector in vectors.items():
            self.contribute(name, vector)
        return self.totals()
