"""What awaits a member, what it is told, and what members publish."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock

import pytest

from cipherpool import Agent, Client, Notice
from cipherpool._internal.agent import attending
from cipherpool._internal.agent.ledger import Ledger
from cipherpool._internal.notices import outbox, watcher
from cipherpool.errors import ForbiddenError, InputError, ParkedError, VerificationError
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from support import ROWS, inside, study, wait_for
from support.hooks import webhook
from support.policies import LISTED, asking, patients, policy, write


@pytest.fixture
def pair(stack, new_name):
    return stack.enrol([new_name(), new_name()]).values()


@contextmanager
def running(loop):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(loop, stop=stop)
        try:
            yield
        finally:
            stop.set()
        ending.result()


@contextmanager
def watching(client, *urls):
    told = []
    with running(partial(client.watch, urls, told=told.append)):
        yield told


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    monkeypatch.setattr(watcher, "_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0)


def test_the_inbox_follows_a_study_from_its_proposal_to_its_reading(pair, files):
    ann, bob = pair
    study_id = ann.propose(study(parties=[ann.name, bob.name], recipients=[ann.name]))

    def waiting():
        return [[x.kind for x in client.awaiting()] for client in (ann, bob)]

    assert waiting() == [["approve"], ["approve"]]
    assert bob.awaiting()[0].command == f"cipherpool study approve {study_id[:12]}"
    ann.approve(study_id)
    assert waiting() == [[], ["approve"]]
    bob.approve(study_id)
    ann.contribute(study_id, files["north"])
    assert waiting() == [[], ["contribute"]]
    bob.contribute(study_id, files["south"])
    wait_for(lambda: waiting() == [["result"], []])
    ann.result(study_id)
    assert waiting() == [[], []]


def test_each_notice_is_sent_once_through_restarts_and_a_failing_destination(pair, files, caplog):
    ann, bob = pair
    terms = study(parties=[ann.name, bob.name], name="<b>@everyone</b> [pay](https://evil.example)\r\nBcc: x _y_")
    with webhook() as sound, webhook() as failing:
        failing.status = 500
        with watching(bob, sound.url, failing.url) as told:
            study_id = ann.propose(terms)
            wait_for(lambda: sound.bodies and failing.refused)
            with pytest.raises(InputError, match="already running"):
                Client(bob.home).watch()
        for client in (ann, bob):
            client.approve(study_id)
        for client, party in zip((ann, bob), ROWS, strict=False):
            client.contribute(study_id, files[party])
        ann.result(study_id)
        ann.cancel(ann.propose(terms), "a reason, which may quote anything")
        failing.status = 200
        with watching(bob, sound.url, failing.url) as later:
            wait_for(lambda: len(failing.bodies) == len(sound.bodies) == 3)
    assert [x.kind for x in (*told, *later)] == ["approve", "result", "failure"]
    assert sound.bodies == failing.bodies
    assert sound.bodies[0].splitlines() == [
        f"Cipherpool: a notice for {bob.name}",
        f"A study of {ann.name}'s awaits your approval.",
        "Its name: b everyone b pay https evil example Bcc x y",
        f"Run: cipherpool study approve {study_id[:12]}",
    ]
    assert not any(secret in "".join(sound.bodies) for secret in ("7901", "SELECT", "reason"))
    assert "could not be sent" in caplog.text
    assert "hunter2" not in caplog.text + (bob.home.path / "notices.json").read_text()


def test_an_unsent_notice_waits_for_a_corrected_address(pair):
    ann, bob = pair
    with webhook() as hook:
        hook.status = 401
        with watching(bob, hook.url):
            ann.propose(study(parties=[ann.name, bob.name]))
            wait_for(lambda: hook.refused)
        with watching(bob):
            pass
        hook.status = 200
        with watching(bob, hook.url.replace("hunter2", "corrected")):
            wait_for(lambda: hook.bodies)
    assert hook.bodies == hook.refused[:1]


def test_an_agent_comes_back_to_a_study_after_a_failure_and_tells_of_one_that_lasts(pair, tmp_path, monkeypatch):
    ann, bob = pair
    failures, record = [InputError("The disk is full.")], Ledger.record

    def fail_once(*arguments):
        if failures:
            raise failures.pop()
        return record(*arguments)

    monkeypatch.setattr(Ledger, "record", fail_once)
    monkeypatch.setattr(attending, "RETRY_SECONDS", 1)
    monkeypatch.setattr(bob, "contribute", Mock(side_effect=ParkedError("It is parked.")))
    rules = policy(
        write(tmp_path / "rows.csv", patients("north")), exact="any", proposers=ann.name, recipients=ann.name
    )
    with running(Agent(bob, rules).run):
        study_id = ann.propose(asking(LISTED, parties=[bob.name], recipients=[ann.name]))
        wait_for(lambda: "(agent: it could not take part" in ann.show(study_id).detail)
    assert (failures, ann.show(study_id).approved, bob.contribute.call_count) == ([], (bob.name,), 2)


def test_a_name_in_any_script_stays_readable():
    assert "Its name: Größe 研究 2-b" in Notice("approve", "", "Größe 研究\u202e #2-b", "", "").message


def test_an_address_that_is_not_understood_is_refused_without_being_quoted(pair):
    with pytest.raises(InputError, match="Address 1 to notify") as caught:
        next(iter(pair)).watch("nowhere://me:hunter2@host")
    assert "hunter2" not in str(caught.value)


def test_a_publication_has_the_rules_and_nothing_private(pair, stack, monkeypatch):
    ann, bob = pair
    rules = policy("postgresql://me:hunter2@db/x", mapping={"query": "SELECT secret_view"}, publish=True)
    rules["datasets"]["patients"]["columns"]["age"] |= {"source": "secret_header", "missing": ["secret_code"]}
    rules["datasets"]["secret_dataset"] = rules["datasets"]["patients"] | {"publish": False}
    assert Agent(ann, rules).publish() == ["patients"]
    (found,) = (x for x in bob.datasets.list() if x.owner == ann.name)
    assert (found.confirmed, found.rules.columns["arm"].use, found.rules.proposers) == (True, ("group",), ("analyst",))
    held = inside.everything(stack, "auth")
    assert b"placebo" in held
    assert not any(word in held for word in (b"hunter2", b"secret_"))

    page = bob._session.call(op.LIST_PUBLICATIONS, m.PublicationsRequest())
    (signed,) = (x for x in page.publications if x.owner == ann.name)
    forgeries = [signed.model_copy(update={"text": signed.text + b" "}), signed.model_copy(update={"owner": bob.name})]
    for client, forged in ((ann, forgeries[0]), (bob, forgeries[1]), (bob, signed)):
        with pytest.raises(VerificationError):
            client._session.call(op.PUBLISH, forged)
    bob._session.call(op.PUBLISH, m.Publication.signed(bob._session.identity, bob.name, b"not JSON"))
    assert {ann.name, bob.name} & {x.owner for x in bob.datasets.list()} == {ann.name}
    with pytest.raises(ForbiddenError):
        inside.session(stack, "evaluator").call(op.LIST_PUBLICATIONS, m.PublicationsRequest())
    assert Agent(ann, policy()).publish() == []
    assert ann.name not in {x.owner for x in bob.datasets.list()}

    call = bob._session.call
    for forged in forgeries:
        lie = m.Publications(publications=[forged], more=False)
        monkeypatch.setattr(
            bob._session, "call", lambda o, r, lie=lie: lie if o is op.LIST_PUBLICATIONS else call(o, r)
        )
        with pytest.raises(VerificationError, match="did not sign"):
            bob.datasets.list()


def test_only_a_party_refers_and_its_text_stays_text(pair):
    ann, bob = pair
    study_id = ann.propose(study(parties=[bob.name], recipients=[ann.name]))
    with pytest.raises(ForbiddenError):
        ann._session.call(op.REFER, m.ReferRequest(scope=study_id, reason="mine"))
    bob._session.call(op.REFER, m.ReferRequest(scope=study_id, reason="use:\n\x1b[2J\0x"))
    assert "agent has left the study to a person (use: \\x1b[2Jx)" in ann.show(study_id).detail
    bob._session.call(op.REFER, m.ReferRequest(scope=study_id))
    assert ann.show(study_id).holdups == ()
