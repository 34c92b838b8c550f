"""A study played in one process with real keys, so that a test can take any role and cheat in it."""

from datetime import datetime, timezone

from cipherpool_core.identity import Identity
from cipherpool_core.runtime import lifecycle, steps
from cipherpool_core.runtime.envelope import Address, Message
from cipherpool_core.runtime.lifecycle import Note, Progress
from cipherpool_core.runtime.protocol import SERVER, Status
from cipherpool_core.runtime.scope import open_scope, sign_study
from cipherpool_core.runtime.terms import declared_seats
from cipherpool_core.study import Study


class Play:
    def __init__(self, data):
        study = Study.from_data(data)
        seats = declared_seats(study)
        self.keys = {name: Identity() for name in (*study.members, *(seat.name for seat in seats))}
        self.cards = [self.keys[name].card(name) for name in study.members]
        self.cards += [self.keys[s.name].card(s.name, s.role, s.operator or f"{s.name}-operator") for s in seats]
        signed = sign_study(study, self.cards, study.members[0], self.keys[study.members[0]])
        self.scope = open_scope(signed, signed.id)
        self.progress = Progress()
        self.log, self.bodies, self.kept = [], {}, {name: {} for name in self.keys}
        self.now = datetime.now(timezone.utc)
        self.meddle = lambda name, parcel: parcel

    def post(self, envelope, body):
        self.progress = lifecycle.advance(self.scope, self.progress, envelope, self.now)
        self.log.append(Message(sequence=len(self.log) + 1, envelope=envelope, received=0))
        self.bodies[envelope.id] = body

    def parcels(self, name, draft):
        return steps.wrap(self.scope, self.keys[name], self.progress, draft)

    def say(self, name, kind):
        self.post(*self.parcels(name, kind(Note()))[0])

    def forge(self, signer, body=b"x", **address):
        """An envelope at any address, bypassing the sender's own checks."""
        address = {"scope": self.scope.id, "sender": signer, **address}
        return Address(**address).signed(self.keys[signer], body), body

    def opened(self, parcel):
        envelope = parcel[0]
        return steps.unwrap(self.scope, self.keys[envelope.to or envelope.sender], parcel)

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
            return self.parcels(name, kind(change(self.opened(parcel)), parcel[0].to or None))[0]

        self.meddle = meddle

    def run(self, name, step, vector=()):
        inbox = steps.select_inbox(step, name, self.progress, self.log)
        if inbox is None:
            return None
        parcels = [(message.envelope, self.bodies[message.envelope.id]) for message in inbox]
        task = steps.Task(self.scope.signed, step.name, self.progress, parcels, self.kept[name], vector)
        done = steps.run(task, self.keys[name])
        self.kept[name][step.name] = done.keep
        for parcel in done.outbox:
            self.post(*self.meddle(name, parcel))
        return done

    def serve(self):
        """Runs the servers' steps until none is ready."""
        while any(
            self.run(name, step)
            for name in self.scope.names(SERVER)
            for step in steps.steps_of(self.scope, name, self.progress.status)
            if step.name not in self.kept[name]
        ):
            pass

    def approve(self, *names):
        for name in names or self.scope.study.members:
            for step in steps.steps_of(self.scope, name, Status.PROPOSED):
                self.run(name, step)
            self.say(name, lifecycle.APPROVAL)
        self.serve()

    def contribute(self, name, vector):
        (step,) = steps.steps_of(self.scope, name, Status.COLLECTING)
        self.run(name, step, vector)

    def totals(self, name=None):
        self.serve()
        name = name or self.scope.study.recipients[0]
        (step,) = steps.steps_of(self.scope, name, Status.RELEASED)
        return list(self.run(name, step).totals)

    def pool(self, vectors):
        self.approve()
        for name, vector in vectors.items():
            self.contribute(name, vector)
        return self.totals()
