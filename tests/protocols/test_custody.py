"""Holders, custodians and the key server in one process, with each of them cheating in turn."""

import time

import pytest

from cipherpool_core.crypto import shamir
from cipherpool_core.crypto.shamir import Share
from cipherpool_core.errors import CipherpoolError, ForbiddenError, StateError, StudyError, VerificationError
from cipherpool_core.explain.study import explain
from cipherpool_core.protocols import custody
from cipherpool_core.protocols.prefhe.messages import MASKED_TOTALS
from cipherpool_core.protocols.shares.messages import HALF, NAME_KEYS
from cipherpool_core.registry import admit, open_scope, sign_study
from cipherpool_core.runtime.extensions.custody import CLEARANCE, VETO, Inputs, inputs_of
from cipherpool_core.runtime.extensions.enclave import Evidence
from cipherpool_core.runtime.lifecycles.base import FAILURE
from cipherpool_core.runtime.roles import Status
from cipherpool_core.subjects.secret import messages as kinds
from cipherpool_core.subjects.secret import owner
from cipherpool_service.jobs.store import JobStore
from cipherpool_service.storage.database import MEMORY, Database
from plan.pooling import prepared
from support import ROWS, expected, study, written
from support.joins import TEXT, joined, sides
from support.play import Play

CUSTODY = {"holders": ["ethics", "legal", "registry"], "threshold": 2}
SECRET = {"name": "secret s", "protocol": "secret", "parties": ["north"], "recipients": ["north", "heir"]}


def post(play, name, *drafts):
    for parcel in (parcel for draft in drafts for parcel in play.parcels(name, draft)):
        play.post(*play.meddle(name, parcel))


def senders(play, kind):
    return [message.envelope.sender for message in play.log if message.envelope.kind == kind.name]


def dealt(change=lambda drafts: drafts):
    play = Play(SECRET | {"custody": CUSTODY})
    play.approve(*play.scope.names("party", "recipient", "custodian"))
    drafts, ciphertext = owner.split(b"pay", play.scope.options.custody)
    post(play, "north", *change(drafts))
    play.serve()
    post(play, "north", kinds.CIPHERTEXT(ciphertext))
    return play


def ask(play, asker, *deciders, approved=True, digest=None, **changes):
    part = play.next_batch(asker)
    request = kinds.Request(**{"purpose": "recover", "reason": "why", "until": int(time.time() + 99), **changes})
    post(play, asker, kinds.REQUEST(request, part=part))
    verdict = kinds.Verdict(request=digest or play.log[-1].envelope.digest, approved=approved)
    for holder in deciders:
        post(play, f"{holder}-operator", kinds.VERDICT(verdict, part=part))
    play.serve()


def test_a_holder_answers_its_own_custodian_only_and_seals_to_the_asker():
    play = dealt()
    ask(play, "heir", "ethics", "legal", approved=False)
    for alone in ((), ("ethics",), ("legal",)):
        ask(play, "heir", *alone)
    assert senders(play, kinds.ANSWER) == []
    ask(play, "heir", "ethics", "registry")
    assert senders(play, kinds.ANSWER) == ["ethics", "registry"]
    shares = [play.read(kinds.ANSWER, "heir", holder).share for holder in ("ethics", "registry")]
    assert owner.lock(play.read(kinds.SHARING), play.read(kinds.CIPHERTEXT)).open(shares) == b"pay"
    with pytest.raises(VerificationError, match="not the one whose key was split"):
        owner.lock(play.read(kinds.SHARING), kinds.Ciphertext(data=b"another"))


@pytest.mark.parametrize(
    ("cheat", "words"),
    [
        ({"digest": bytes(32)}, "another request"),
        ({"until": 1}, "expired"),
        ({"purpose": "export"}, "own custodian"),
        ({"purpose": "refresh"}, "Only north may refresh"),
    ],
)
def test_a_holder_refuses_what_its_custodian_did_not_or_may_not_approve(cheat, words):
    play = dealt()
    with pytest.raises(CipherpoolError, match=words):
        ask(play, "heir", "ethics", "legal", **cheat)
    assert senders(play, kinds.ANSWER) == []


@pytest.mark.parametrize("cheat", ["swapped", "made up", "threshold"])
def test_a_holder_refuses_a_share_that_does_not_fit(cheat):
    def change(drafts):
        if cheat == "threshold":
            return owner.split(b"pay", terms.options.custody)[0]
        body = drafts[2].body if cheat == "swapped" else kinds.Dealt(share=Share(index=1, value=bytes(32)))
        return [drafts[0], kinds.DEALT(body, "ethics")]

    terms = admit(written(SECRET | {"custody": CUSTODY | {"threshold": 1}}))
    with pytest.raises(VerificationError, match=r"does not fit|another threshold"):
        dealt(change)


def successor(play, **changes):
    data = SECRET | {"custody": CUSTODY | {"threshold": 3}, **changes.pop("data", {})}
    signed = sign_study(written(data), play.cards, "north", play.keys["north"], changes.get("of", play.scope.id))
    return open_scope(signed, signed.id)


def test_a_refresh_names_an_old_holder_that_deals_wrongly():
    for changes in ({"of": "0" * 64}, {"data": {"name": "secret t"}}):
        wrong = successor(other := dealt(), **changes)
        with pytest.raises(VerificationError, match="not of this secret"):
            ask(other, "north", "ethics", "legal", purpose="refresh", successor=wrong.signed)
    play = dealt()
    scope, sharing = successor(play), play.read(kinds.SHARING)
    ask(play, "north", "ethics", "legal", purpose="refresh", successor=scope.signed)
    answers = {holder: play.read(kinds.ANSWER, "north", holder) for holder in ("ethics", "legal")}
    assert answers["legal"].share is None
    assert owner.is_sound(answers["legal"], sharing.commitments, 2, scope.options.custody)
    assert not owner.is_sound(answers["legal"], sharing.commitments, 1, scope.options.custody)
    assert not owner.is_sound(answers["legal"], sharing.commitments, 2, play.scope.options.custody)
    false = play.scope.cards["ethics"].seal(Share(index=1, value=bytes(32)).pack(), kinds.part_context(scope.id, 2))
    answers["legal"] = answers["legal"].model_copy(update={"sealed": [false] * 3})
    new = Play(SECRET | {"custody": CUSTODY})
    new.keys, new.scope = play.keys, scope
    new.approve("north")
    post(new, "north", *owner.hand_over(sharing, play.scope.options.custody, answers, scope.options.custody))
    with pytest.raises(VerificationError, match=r"old holder legal is unusable\. It does not fit"):
        new.serve()


def test_a_holder_keeps_its_share_when_the_gateways_log_forks():
    play = dealt()
    play.serve()
    store = play.stores["ethics"]
    for _ in range(2):
        store.fail(play.scope.id, "forked")
        store.sweep(time.time())
        assert store.tip(play.scope.id)[0] == 0
    other = Play(SECRET | {"custody": CUSTODY})
    other.keys, other.scope = play.keys, play.scope
    other.say("auth", FAILURE)
    with pytest.raises(VerificationError, match="not the one that it gave before"):
        store.receive(play.scope.id, None, other.log)
    JobStore(Database(MEMORY), play.keyrings["ethics"], play.keys["ethics"], "ethics").sweep(time.time() + 10**9)
    play.bodies |= {m.envelope.id: b"" for m in play.log if m.envelope.kind == kinds.DEALT.name}
    ask(play, "heir", "ethics", "legal")
    assert play.read(kinds.SHARING).commitments.fits(play.read(kinds.ANSWER, "heir", "ethics").share)


def closed(**changes):
    play = Play(study(custody=CUSTODY, **changes))
    play.approve()
    for party, rows in ROWS.items():
        play.contribute(party, prepared(play.scope.study, play.scope.plan, party, [{"g": g, "x": x} for g, x in rows]))
    play.serve()
    return play


def clear(play, *holders):
    for holder in holders:
        post(play, f"{holder}-operator", CLEARANCE(inputs_of(play.progress)))
    play.serve()


@pytest.mark.parametrize(("protocol", "kind"), [("shares", HALF), ("prefhe", MASKED_TOTALS)], ids=["shares", "prefhe"])
@pytest.mark.parametrize("changes", [{}, {"privacy": {"min_group": 1, "reveal": "totals"}, "recipients": ["west"]}])
def test_nothing_is_released_until_enough_custodians_approve(protocol, kind, changes):
    play = closed(protocol=protocol, **changes)
    assert list(play.kept["keyserver"].values()) == [{0: None}]
    assert play.keyrings["keyserver"].scopes() == []
    clear(play, "legal")
    assert "keyserver" not in senders(play, kind)
    assert senders(play, custody.RETURNED_SHARE) == []
    clear(play, "registry")
    assert senders(play, custody.RETURNED_SHARE) == ["legal", "registry"]
    assert play.progress.status is Status.RELEASED
    assert tuple(map(tuple, play.scope.decode(play.totals()).rows)) == expected(ROWS)
    assert all(keyring.scopes() == [] for keyring in play.keyrings.values())


def test_no_key_of_a_join_is_matched_until_enough_custodians_approve():
    play = Play(joined(key=TEXT, custody=CUSTODY))
    play.approve()
    for party, table in sides({"ann": 2}, {"ann": 3}).items():
        play.contribute(party, prepared(play.scope.study, play.scope.plan, party, table))
    clear(play, "legal")
    assert senders(play, NAME_KEYS) == []
    clear(play, "registry")
    assert play.scope.decode(play.totals()).rows == ((6,),)


def test_an_approval_is_for_one_set_of_contributions_and_is_final():
    play = closed()
    other = Inputs(digests=inputs_of(play.progress).digests | {"west": bytes(32)})
    with pytest.raises(StateError, match="another set of contributions"):
        post(play, "ethics-operator", CLEARANCE(other))
    with pytest.raises(ForbiddenError):
        post(play, "north", CLEARANCE(inputs_of(play.progress)))
    play.say("ethics-operator", VETO)
    with pytest.raises(StateError, match="decided already"):
        clear(play, "ethics")
    # A key server that asks too early gets nothing.
    post(play, "keyserver", custody.KEY_REQUEST(Evidence(card=play.scope.cards["keyserver"])))
    clear(play, "legal")
    assert senders(play, custody.RETURNED_SHARE) == []
    assert play.progress.status is Status.EVALUATING
    play.say("registry", FAILURE)
    assert play.progress.status is Status.FAILED


def test_a_wrong_share_of_a_studys_key_is_named_and_another_holder_makes_up_for_it():
    play = closed()
    false = shamir.split(b"", 2, 3)[1][0].pack()

    def wrong(returned):
        context = custody.share_context(play.scope, play.progress, "ethics")
        return custody.Returned(sealed=play.read(custody.KEY_REQUEST).card.seal(false, context))

    play.cheat("ethics", custody.RETURNED_SHARE, wrong)
    clear(play, "ethics", "legal")
    assert play.progress.status is Status.EVALUATING
    clear(play, "registry")
    assert play.read(custody.COMPLAINT).reason.startswith("ethics returned a wrong share")
    assert tuple(map(tuple, play.scope.decode(play.totals()).rows)) == expected(ROWS)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"custody": {"holders": ["a", "b", "c", "d"], "threshold": 2}}, "above half"),
        ({"custody": {"holders": ["a"], "threshold": 1}}, "at least 2"),
        ({"custody": {"holders": ["a", "b"], "threshold": 3}}, "more than the number of holders"),
        ({"custody": {"holders": ["a", "A"], "threshold": 2}}, "twice"),
        ({"custody": {"holders": ["a", "north"], "threshold": 2}}, "name of a server"),
        ({"custody": {"holders": ["a", "evaluator"], "threshold": 2}}, "name of another server"),
        ({"release": "reencrypt"}, "escape the custody"),
        ({"protocol": "prio"}, "custody: unknown key"),
        ({"servers": {"ethics": {"operator": "x"}, "legal": {"operator": "X"}}}, "custodian of its own"),
    ],
)
def test_unsafe_custody_is_refused(changes, words):
    with pytest.raises(StudyError, match=words):
        admit(written(study(**{"custody": CUSTODY, **changes})))


def test_explain_says_what_custody_rests_on():
    text = " ".join(str(explain(admit(written(study(custody=CUSTODY))))).split())
    assert "until 2 of their custodians approve" in text
    assert "trusted to erase the key" in text
    assert "ethics receives one share of the study's secret key" in text
