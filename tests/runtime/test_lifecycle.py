"""What every role checks for itself: the signed study, and each envelope in its log."""

import json
from datetime import timedelta

import pytest

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import ForbiddenError, LimitError, StateError, StudyError, VerificationError
from cipherpool_core.registry import open_scope, sign_study
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.lifecycles.base import APPROVAL, CANCEL
from cipherpool_core.runtime.lifecycles.single import CLOSE, DEADLINE, WITHDRAWAL
from cipherpool_core.runtime.roles import Status
from cipherpool_core.runtime.scope import SignedStudy
from support import under_prefhe
from support.play import Play


def collecting(**changes):
    play = Play(under_prefhe(**changes))
    for name in play.scope.study.parties:
        play.say(name, APPROVAL)
    return play


def contribute(play, name, part=None):
    play.post(*play.forge(name, kind="contribution", to="evaluator", part=part or play.progress.next_revision(name)))


def test_collection_waits_for_a_quorum_of_parties():
    play = Play(under_prefhe(min_parties=2, recipients=["analyst"]))
    for name in ("analyst", "north"):
        play.say(name, APPROVAL)
        assert play.progress.status is Status.PROPOSED
    play.say("south", APPROVAL)
    assert play.progress.status is Status.COLLECTING
    with pytest.raises(StateError, match="west has not approved"):
        contribute(play, "west")


def test_the_latest_revision_counts_and_an_old_one_cannot_return():
    play = collecting()
    contribute(play, "north")
    contribute(play, "north")
    contribute(play, "south")
    play.say("south", WITHDRAWAL)
    assert play.progress.counted == {"north": 2}
    for name in ("north", "south"):
        with pytest.raises(StateError):
            contribute(play, name, part=1)


def test_closing_needs_the_proposer_and_a_quorum():
    play = collecting(min_parties=2)
    contribute(play, "north")
    with pytest.raises(StateError, match="needs 2 contributions and has 1"):
        play.say("north", CLOSE)
    contribute(play, "south")
    with pytest.raises(ForbiddenError):
        play.post(*play.forge("south", kind="close"))
    play.say("north", CLOSE)
    for late in (
        lambda: contribute(play, "west"),
        lambda: play.say("south", WITHDRAWAL),
        lambda: play.say("north", CANCEL),
    ):
        with pytest.raises(StateError, match="evaluating"):
            late()


def test_only_an_indispensable_party_may_cancel():
    with pytest.raises(ForbiddenError):
        collecting(min_parties=2).say("south", CANCEL)
    play = collecting()
    play.say("south", CANCEL)
    assert play.progress.status is Status.CANCELLED


@pytest.mark.parametrize(("parties", "status"), [(["north"], Status.EXPIRED), (["north", "west"], Status.EVALUATING)])
def test_the_gateway_cannot_call_the_deadline_early(parties, status):
    play = collecting(min_parties=2, deadline="2999-01-01")
    for name in parties:
        contribute(play, name)
    with pytest.raises(StateError, match="before the study's deadline"):
        play.say("auth", DEADLINE)
    play.now = play.scope.study.deadline + timedelta(seconds=1)
    play.say("auth", DEADLINE)
    assert play.progress.status is status


@pytest.mark.parametrize(
    "change",
    [{"sender": "south"}, {"part": 2}, {"size": 2}, {"digest": bytes(32)}, {"signature": bytes(64)}],
    ids=str,
)
def test_an_altered_envelope_is_refused(change):
    play = collecting()
    envelope, body = play.forge("north", kind="contribution", to="evaluator", part=1)
    with pytest.raises(VerificationError):
        play.post(envelope.model_copy(update=change), body)


def test_an_envelope_of_another_study_is_refused():
    play, other = collecting(), "0" * 64
    envelope, body = play.forge("north", kind="cancel", scope=other)
    with pytest.raises(ForbiddenError):
        play.post(envelope, body)
    with pytest.raises(VerificationError):
        play.post(envelope.model_copy(update={"scope": play.scope.id}), body)


@pytest.mark.parametrize(
    ("sender", "address"),
    [
        ("north", {"kind": "contribution", "part": 1, "to": "keyserver"}),
        ("north", {"kind": "contribution", "part": 1}),
        ("north", {"kind": "common-key"}),
        ("north", {"kind": "recipient-key"}),
        ("north", {"kind": "unknown"}),
        ("evaluator", {"kind": "mask", "to": "keyserver"}),
        ("keyserver", {"kind": "masked-totals", "to": "evaluator"}),
        ("keyserver", {"kind": "common-key", "part": 1}),
        ("keyserver", {"kind": "common-key", "round": 1}),
    ],
    ids=str,
)
def test_a_message_outside_the_protocols_table_is_refused(sender, address):
    play = collecting()
    with pytest.raises(ForbiddenError):
        fold.authorise(play.scope, play.forge(sender, **address)[0])


def test_an_oversized_message_is_refused():
    play = collecting()
    with pytest.raises(LimitError):
        play.post(*play.forge("north", bytes(5000), kind="cancel"))


def resigned(play, edit, signer="north"):
    manifest = json.loads(play.scope.signed.manifest)
    edit(manifest)
    text = json.dumps(manifest, separators=(",", ":")).encode()
    return SignedStudy(manifest=text, signature=play.keys[signer].sign("proposal", text))


def test_an_altered_study_is_refused():
    play = Play(under_prefhe())
    altered = resigned(play, lambda manifest: manifest["study"].update(recipients=["north"]), signer="auth")
    with pytest.raises(VerificationError, match="does not match its id"):
        open_scope(altered, play.scope.id)
    with pytest.raises(VerificationError, match="proposer's signature"):
        open_scope(altered, altered.id)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda m: m["cards"][1].update(seal_key=m["cards"][0]["seal_key"]), "not signed by its own key"),
        (lambda m: m["cards"].pop(1), "not those of its parties"),
        (lambda m: m["cards"].pop(), "servers are not those"),
        (lambda m: m["cards"].append(m["cards"][1]), "one name or one key"),
        (lambda m: m.pop("terms"), "malformed"),
    ],
)
def test_a_cheating_proposer_is_refused(edit, words):
    signed = resigned(Play(under_prefhe()), edit)
    with pytest.raises(VerificationError, match=words):
        open_scope(signed, signed.id)


def test_a_study_with_a_repeated_key_is_refused():
    play = Play(under_prefhe())
    text = play.scope.signed.manifest.replace(b'"name":"totals"', b'"name":"other","name":"totals"')
    signed = SignedStudy(manifest=text, signature=play.keys["north"].sign("proposal", text))
    with pytest.raises(VerificationError, match="malformed"):
        open_scope(signed, signed.id)


@pytest.mark.parametrize("pin", [{"operator": "notary"}, {"fingerprint": Identity().card("x").fingerprint}])
def test_a_server_must_be_the_one_that_the_file_names(pin):
    play = Play(under_prefhe())
    with pytest.raises(StudyError, match=f"servers.keyserver.{next(iter(pin))}"):
        sign_study(play.scope.study.changed({"servers.keyserver": pin}), play.cards, "north", play.keys["north"])
