"""A server's durable work, at the moments where a crash or a rival could strike."""

import time

import pytest

from cipherpool_core.errors import StateError
from cipherpool_core.runtime import steps
from cipherpool_service.database import Database
from cipherpool_service.keyring import Keyring
from cipherpool_service.ledger import Ledger
from support import study
from support.play import Play

NOTHING = steps.Done([], None, ())


@pytest.fixture(scope="module")
def play():
    play = Play(study(query="SELECT COUNT(*) FROM t"))
    play.pool({party: [1] for party in play.scope.study.parties})
    return play


@pytest.fixture
def keyring(tmp_path):
    return Keyring(tmp_path / "keys")


@pytest.fixture
def ledger(tmp_path, keyring, play):
    ledger = Ledger(Database(tmp_path / "db"), keyring, "keyserver")
    ledger.receive(play.scope.id, play.scope, play.log[:3])
    return ledger


def through(play, kind):
    return play.log[: [message.envelope.kind for message in play.log].index(kind) + 1]


def test_only_the_latest_claim_completes_a_job(ledger, play):
    stale, current = ledger.claim(lease=0), ledger.claim(lease=60)
    assert ledger.claim(lease=60) is None
    parcels = [play.forge("keyserver", body, kind="common-key") for body in (b"stale", b"current")]
    assert not ledger.complete(stale, steps.Done(parcels[:1], None, ()))
    assert ledger.complete(current, steps.Done(parcels[1:], None, ()))
    assert not ledger.complete(current, steps.Done(parcels[:1], None, ()))
    assert list(ledger.outgoing().values()) == parcels[1:]


def test_messages_delivered_twice_make_one_job(ledger, play):
    ledger.receive(play.scope.id, None, play.log[:3])
    ledger.complete(ledger.claim(60), NOTHING)
    ledger.receive(play.scope.id, None, play.log[:3])
    assert ledger.claim(60) is None


def test_the_key_is_gone_before_the_release_leaves_and_no_other_request_is_taken(ledger, keyring, play):
    ledger.complete(ledger.claim(60), steps.Done([], b"common key", ()))
    log = through(play, "masked-result")
    ledger.receive(play.scope.id, None, log)
    job = ledger.claim(60)
    assert job.kept == {"make_common_key": {0: b"common key"}}
    reply = play.forge("keyserver", kind="masked-totals", to="north")
    ledger.complete(job, steps.Done([reply], None, ()))
    assert list(ledger.outgoing().values()) == [reply]
    assert keyring.scopes() == []

    second = play.forge("evaluator", b"another", kind="masked-result", to="keyserver")[0]
    with pytest.raises(StateError, match="already has another"):
        ledger.receive(play.scope.id, None, [log[-1].model_copy(update={"sequence": len(log) + 1, "envelope": second})])
    ledger.receive(play.scope.id, None, log)
    assert ledger.claim(60) is None
    assert list(ledger.outgoing().values()) == [reply]


def test_the_key_server_releases_nothing_until_the_parties_have_closed_the_study(ledger, play):
    ledger.complete(ledger.claim(60), NOTHING)
    early = through(play, "contribution")
    request = through(play, "masked-result")[-1].model_copy(update={"sequence": len(early) + 1})
    with pytest.raises(StateError, match="collecting"):
        ledger.receive(play.scope.id, None, [*early, request])
    assert ledger.claim(60) is None


def test_a_key_does_not_outlive_a_study_that_the_gateway_never_ends(ledger, keyring, play):
    ledger.complete(ledger.claim(60), steps.Done([], b"common key", ()))
    ledger.sweep(time.time() + 89 * 86400)
    assert keyring.scopes() == [play.scope.id]
    ledger.sweep(time.time() + 91 * 86400)
    assert keyring.scopes() == []
    assert [envelope.kind for envelope, _ in ledger.outgoing().values()] == ["failure"]


def test_an_outage_does_not_use_up_attempts(ledger):
    ledger.postpone(ledger.claim(60), 0, excused=True)
    ledger.postpone(ledger.claim(60), 0)
    assert ledger.claim(60).attempt == 2
