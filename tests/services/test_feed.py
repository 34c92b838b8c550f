"""Which servers the gateway wakes for a message, beside the jobs that the message gives their real job stores."""

import pytest

from cipherpool_auth import feed
from cipherpool_core.runtime.roles import SERVER
from cipherpool_service.storage.mailbox import Mailbox
from support import study
from support.play import Play


class Watched(Play):
    def __init__(self, data):
        super().__init__(data)
        self.wakings = []

    def post(self, envelope, body):
        before = self.progress
        super().post(envelope, body)
        mailbox = Mailbox(None, self.scope, self.progress, len(self.log), b"", False, appended=[envelope])
        roles, servers = feed.concerned(mailbox, before), self.scope.names(SERVER)
        woken, busy = {name for name in servers if self.scope.holds(name, *roles)}, set()
        for name, store in self.stores.items():
            store.announce = lambda ready, name=name: ready and busy.add(name)
            store.receive(self.scope.id, self.scope, self.log)
        self.wakings.append((envelope.kind, woken, busy))


@pytest.mark.parametrize("protocol", ["shares", "prefhe", "prio", "unlynx"])
def test_a_server_is_woken_for_every_job_and_not_for_every_approval(protocol):
    play = Watched(study(protocol=protocol))
    play.answer({party: [{"g": "a", "x": 1}] for party in play.scope.study.parties})
    assert sum(bool(busy) for _, _, busy in play.wakings) >= 2
    assert [kind for kind, woken, busy in play.wakings if busy - woken] == []
    assert play.wakings[0][1] == set(play.stores)
    assert [woken for kind, woken, _ in play.wakings if kind == "approval"][1:] == [set(), set(play.stores)]
