"""What becomes of a result, and of a party's messages, at a gateway that cannot be trusted to be honest."""

import json
import shutil
import time

import pytest

from cipherpool import Client, Status, submit, verify_audit
from cipherpool.errors import ForbiddenError, InputError, NotFoundError, StudyFailedError, VerificationError
from cipherpool_auth.copies import Copies
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.audit import audit_log
from cipherpool_core.audit.audit_log import Checkpoint
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import link
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.lifecycles.base import FAILURE
from cipherpool_core.runtime.sealing import wrap
from support import ROWS, cli, expected, open_collection, pool, study, wait_for
from support.inside import database, identity, session
from support.play import Play

DAY = 86400


def another_machine(member, folder):
    shutil.copytree(member.home.path, folder, ignore=shutil.ignore_patterns("studies"))
    return Client(folder)


@pytest.mark.parametrize("protocol", ["shares", "prio"])
@pytest.mark.lengthy
def test_a_copy_expires_30_days_after_it_is_kept_and_an_unread_one_never(stack, members, files, tmp_path, protocol):
    north, study_id = members["north"], pool(members, files, protocol=protocol)
    assert north.result(study_id).rows == expected(ROWS)
    copies = Copies(database(stack, "auth"))
    copies.sweep(time.time() + 29 * DAY)
    assert another_machine(north, tmp_path / "early").result(study_id).rows == expected(ROWS)
    copies.sweep(time.time() + 30 * DAY + 1)
    with pytest.raises(NotFoundError, match="no longer has your copy"):
        another_machine(north, tmp_path / "late").result(study_id)
    assert north.result(study_id).rows == members["south"].result(study_id).rows == expected(ROWS)


@pytest.mark.lengthy
def test_asking_for_later_windows_of_a_cancelled_collection_loses_no_kept_window(stack, members):
    north, (study_id, token) = (
        members["north"],
        open_collection(members["north"], min_batch=1, open={"window": "5 seconds"}),
    )
    submit(stack.urls["grpc"], token, {"g": "a", "x": 7})
    first = north.result(study_id, wait=60)
    north.cancel(study_id)
    north.delete_result(study_id)
    with pytest.raises(StudyFailedError):
        north.result(study_id, since=first.windows[0].end)
    assert north.result(study_id).rows == first.rows != ()


def test_a_recipient_deletes_its_own_copy_and_no_other(members, files, tmp_path):
    north, south, study_id = members["north"], members["south"], pool(members, files)
    wait_for(lambda: north.show(study_id).status is Status.RELEASED)
    for message in (x for x in north._open(study_id).messages if x.envelope.to != "north"):
        with pytest.raises(ForbiddenError):
            north._session.call(op.EXPIRE, m.ExpiryRequest(scope=study_id, sequences=[message.sequence]))
    cli("--home", north.home.path, "study", "delete-result", study_id)  # It has not read the result yet.
    with pytest.raises(NotFoundError):
        another_machine(north, tmp_path / "other").result(study_id)
    assert north.result(study_id).rows == expected(ROWS)
    north.delete_result(study_id, everywhere=True)
    with pytest.raises(NotFoundError):
        north.result(study_id)
    assert south.result(study_id).rows == expected(ROWS)


@pytest.mark.parametrize("protocol", ["shares", "prio", "unlynx"])
def test_the_log_shows_from_which_message_on_a_release_has_left(protocol):
    play, last = Play(study(protocol=protocol)), {"shares": "half", "prio": "aggregate-share", "unlynx": "switched"}
    assert fold.result_kinds(play.scope) & {"aggregator-key", "contribution", last[protocol]} == {last[protocol]}
    play.approve()
    assert play.progress.disclosed == ()


def test_a_study_that_fails_after_part_of_a_release_has_left_says_so(stack, members, tmp_path):
    north, (study_id, _) = members["north"], open_collection(members["north"])
    log, server = north._open(study_id), session(stack, "aggregator-1")
    share = fold.kinds(log.scope)["aggregate-share"]
    for draft in (share(Note(), "north"), FAILURE(Note(reason="My disk broke."))):
        server.post(wrap(log.scope, server.identity, log.progress, draft))
    state = north.show(study_id)
    assert (state.status, state.disclosed) == (Status.FAILED, ("aggregator-1",))
    with pytest.raises(StudyFailedError, match=r"My disk broke\. Part of a release had already left aggregator-1"):
        north.result(study_id)
    assert north.studies(study_id)[0].disclosed
    assert north.export_audit(study_id, tmp_path / "log").disclosed == ("aggregator-1",)
    assert "Treat it as released" in cli("audit", "verify", tmp_path / "log")


def rewritten(stack, log, messages, moment, path):
    """An export in which the gateway, with its own key, tells another history."""
    chain, told = bytes.fromhex(log.scope.id), []
    for sequence, message in enumerate(messages, 1):
        chain = link(chain, message.envelope, message.received)
        told.append(message.model_copy(update={"sequence": sequence, "chain": chain}))
    end = Checkpoint.signed(identity(stack, "auth"), log.scope.id, len(told), chain, int(moment))
    path.write_text("\n".join(audit_log.lines(log.scope.signed, end, told)))
    return path


def test_a_receipt_proves_that_the_gateway_hid_a_withdrawal(stack, members, files, tmp_path):
    north, south, study_id = members["north"], members["south"], members["north"].propose(study())
    for party in ROWS:
        members[party].approve(study_id)
    assert north.receipt(study_id) is None
    receipts = []
    for act in (lambda: north.contribute(study_id, files["north"]), lambda: north.withdraw(study_id)):
        act()
        receipts.append(north.receipt(study_id))
    south.contribute(study_id, files["south"])
    south.cancel(study_id)
    receipts.append(south.receipt(study_id))
    log, honest = north._open(study_id), tmp_path / "honest"
    north.export_audit(study_id, honest)
    assert verify_audit(honest, receipts=receipts).status is Status.CANCELLED

    others = [x for x in log.messages if x.envelope.kind != "withdrawal"]
    hidden = rewritten(stack, log, others, time.time(), tmp_path / "hidden")
    assert verify_audit(hidden, receipts=receipts[:1]).contributed == ("north", "south")
    assert "hidden the withdrawal from north" in cli("audit", "verify", hidden, "--receipt", receipts[1], status=1)
    for error, words, delay in ((VerificationError, "hidden the cancel", 400), (InputError, "Export the log again", 9)):
        with pytest.raises(error, match=words):
            verify_audit(rewritten(stack, log, log.messages[:-1], time.time() + delay, hidden), receipts=receipts[2:])

    forged = json.loads(receipts[1].read_text())
    (tmp_path / "forged").write_text(json.dumps(forged | {"sequence": 1}))
    with pytest.raises(InputError, match="gateway's signature"):
        verify_audit(honest, receipts=[tmp_path / "forged"])
