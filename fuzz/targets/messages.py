"""What the members and servers of a study send, changed and then signed again by its sender."""

import json
from dataclasses import replace
from typing import Any
from unittest import mock

import msgpack

from cipherpool_core import runner as running
from cipherpool_core.audit import audit_log as auditing
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.encode.rows import Rows, prepare
from cipherpool_core.registry import open_scope
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Envelope, Parcel
from cipherpool_core.runtime.lifecycles.questions import QUESTION, Question, Questions
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.scope import SignedStudy
from fuzz.edits import NONE, edited
from fuzz.target import Target, split
from plan.pooling import batches
from support.play import Play

_COLUMNS = {"g": {"type": "category", "values": ["a", "b"]}, "x": {"type": "integer", "min": -3, "max": 9}}
_ROWS = [{"g": "a", "x": 7}, {"g": "b", "x": -1}]
_STUDY = {
    "name": "fuzz",
    "parties": ["north", "south"],
    "tables": {"t": {"max_rows": 4, "columns": _COLUMNS}},
    "query": "SELECT g, SUM(x) FROM t GROUP BY g",
    "privacy": {"reveal": "totals"},
}
_PRIO = {"protocol": "prio", "min_batch": 2}
_PLAYED: list[dict[str, Any]] = [
    _PRIO,
    {**_PRIO, "proof": "snip"},
    {"protocol": "unlynx", "query": "SELECT SUM(x) FROM t"},
    {"protocol": "unlynx", "records": True},
]


def _played(changes: dict[str, Any]) -> Any:
    play = Play(_STUDY | changes)
    play.approve()
    scope = play.scope
    for party in scope.study.parties:
        rows = batches(scope.study, _ROWS)
        if (form := scope.protocol.subject.row_form(scope.study)) == "whole":
            play.contribute(party, Rows(batches=rows))
        else:
            play.contribute(party, prepare(scope.plan, party, {scope.plan.table_of(party): rows}, form == "each"))
    if having(scope, Questions):
        play.post(*play.parcels("north", QUESTION(Question(sql=scope.study.query)))[0])
    play.release()
    return play


def envelopes() -> Target:
    """At each point of a study's life."""
    play = _played(_PRIO)
    honest, states = [message.envelope for message in play.log], [Progress()]
    for envelope in honest:
        states.append(fold.advance(play.scope, states[-1], envelope, play.now))

    def read(data: bytes) -> None:
        which, data = split(data, len(honest))
        when, data = split(data, len(states))
        signs, data = split(data, 2)
        envelope = Envelope.unpack(msgpack.packb(edited(msgpack.unpackb(honest[which].pack()), data)))
        if signs:
            envelope = envelope.signed(play.keys.get(envelope.sender, play.keys["north"]), b"")
        fold.advance(play.scope, states[when], envelope, play.now)
        assert signs or envelope == honest[which]

    return Target(read, [bytes([at, at, signs]) + NONE for at in range(len(honest)) for signs in range(2)])


def signed() -> Target:
    """Studies, with their cards."""
    more: list[dict[str, Any]] = [{}, {"custody": {"holders": ["first", "second"], "threshold": 2}}]
    plays = [Play(_STUDY | changes) for changes in _PLAYED + more]

    def read(data: bytes) -> None:
        which, data = split(data, len(plays))
        play = plays[which]
        text = json.dumps(edited(json.loads(play.scope.signed.manifest), data), separators=(",", ":"), default=list)
        study = SignedStudy(manifest=text.encode(), signature=play.keys["north"].sign("proposal", text))
        scope = open_scope(study, study.id)
        assert all(card in play.cards for card in scope.cards.values())
        explain(scope)

    return Target(read, [bytes([at]) + NONE for at in range(len(plays))])


def audit() -> Target:
    """An exported log."""
    play = _played(_PRIO)
    log = play.log[:6]
    end = auditing.Checkpoint.signed(play.keys[GATEWAY], play.scope.id, len(log), log[-1].chain, 0)
    honest = list(auditing.lines(play.scope.signed, end, log))
    shown, entries = auditing.verify_log(honest), [json.loads(line) for line in honest]

    def read(data: bytes) -> None:
        raw, data = split(data, 2)
        if raw:
            lines = edited("\n".join(honest).encode(), data).splitlines()
        else:
            lines = [json.dumps(entry, default=list) for entry in edited(entries, data)]
        assert auditing.verify_log(lines) == shown

    return Target(read, [bytes([raw]) + NONE for raw in range(2)])


def steps() -> Target:
    """Prio and UnLynx: a changed body goes through each step in which one participant reads it, in their order."""
    cases: list[tuple[Any, Identity, Parcel, list[running.Task]]] = []
    for changes in _PLAYED:
        with mock.patch.object(running, "run", wraps=running.run) as run:
            play = _played(changes)
        readings: dict[tuple[str, Parcel], list[running.Task]] = {}
        for task, identity in (call.args for call in run.call_args_list):
            for parcel in task.inbox:
                if parcel[0].sender != (reader := play.scope.name_of(identity)):
                    readings.setdefault((reader, parcel), []).append(task)
        found = {
            (parcel[0].kind, *(task.step for task in tasks)): (play, play.keys[reader], parcel, tasks)
            for (reader, parcel), tasks in readings.items()
        }
        cases += [found[key] for key in sorted(found)]

    def read(data: bytes) -> None:
        which, data = split(data, len(cases))
        play, identity, honest, tasks = cases[which]
        envelope = honest[0]
        body = msgpack.packb(edited(msgpack.unpackb(play.opened(honest).pack()), data))
        if envelope.to:
            body = play.scope.cards[envelope.to].seal(body, envelope.seal_context)
        changed = envelope.signed(play.keys[envelope.sender], body), body
        for task in tasks:
            done = running.run(replace(task, inbox=[changed if x == honest else x for x in task.inbox]), identity)
            list(done.outbox)
            if done.release and done.release.totals is not None:
                play.scope.decode(done.release.totals)

    return Target(read, [bytes([at]) + NONE for at in range(len(cases))])
