import json
import shutil

import pytest

from cipherpool import Status, verify_audit
from cipherpool.errors import InputError, VerificationError
from cipherpool_core.audit import audit_log
from cipherpool_core.runtime.envelope import Message, link
from support import ROWS, cli, study
from support.inside import identity


@pytest.fixture
def exports(members, files, tmp_path):
    """One from before the contributions, and one from the end."""
    study_id = members["north"].propose(study(protocol="prio"))
    for party in ROWS:
        members[party].approve(study_id)
    members["south"].export_audit(study_id, tmp_path / "early")
    for party in ROWS:
        members[party].contribute(study_id, files[party])
    members["north"].result(study_id)
    shutil.copy(tmp_path / "early", tmp_path / "late")
    cli("--home", members["north"].home.path, "audit", "export", study_id, tmp_path / "late")
    return study_id, tmp_path / "early", tmp_path / "late"


def test_any_party_exports_the_log_and_anyone_verifies_it_offline(exports, members):
    study_id, early, late = exports
    found = verify_audit(late, extends=early)
    assert (found.id, found.status, found.contributed) == (study_id, Status.RELEASED, tuple(ROWS))
    assert found.messages == len(late.read_text().splitlines()) - 1
    assert found.chain in cli("audit", "verify", late)
    assert "does not continue" in cli("audit", "verify", early, "--extends", late, status=1)
    late.write_text(late.read_text().replace("\n", "\r\n") + "\r\n", "utf-8-sig")
    assert verify_audit(late) == found
    early.write_text("my notes")
    with pytest.raises(InputError, match="not an earlier export"):
        members["north"].export_audit(study_id, early)
    assert early.read_text() == "my notes"


def altered(value):
    """Copies of a JSON value, each with one field changed."""
    if isinstance(value, dict):
        return [{**value, key: other} for key in value for other in altered(value[key])]
    return [value + 1 if not isinstance(value, str) else ("b" if value[:1] == "a" else "a") + value[1:]]


def test_every_change_to_an_export_is_caught(exports):
    lines = exports[2].read_text().splitlines()
    forgeries = [lines[:-1], [lines[0], *lines[2:]], [*lines, lines[-1]], [lines[0], lines[2], lines[1], *lines[3:]]]
    for at in (0, 5):
        forgeries += [[*lines[:at], json.dumps(entry), *lines[at + 1 :]] for entry in altered(json.loads(lines[at]))]
    assert len(forgeries) > 24
    for forgery in forgeries:
        with pytest.raises((VerificationError, InputError)):
            audit_log.verify_log(forgery)


def test_the_gateway_can_neither_forge_a_message_nor_hide_a_second_history(exports, stack, members):
    study_id, early, late = exports
    gateway, signed = identity(stack, "auth"), members["north"]._open(study_id).scope.signed
    log = [Message.model_validate_json(line) for line in late.read_text().splitlines()[1:]]

    def retold(envelopes):
        chain, messages = bytes.fromhex(study_id), []
        for place, envelope in enumerate(envelopes, 1):
            chain = link(chain, envelope, 1)
            messages.append(Message(sequence=place, envelope=envelope, received=1, chain=chain))
        return list(
            audit_log.lines(signed, audit_log.Checkpoint.signed(gateway, study_id, len(messages), chain, 1), messages)
        )

    first, second, *rest = (message.envelope for message in log)
    assert audit_log.verify_log(retold([second, first, *rest])).status is Status.RELEASED
    with pytest.raises(VerificationError, match="does not continue"):
        audit_log.verify_log(retold([second, first, *rest]), verify_audit(early))
    for forged, words in (([first.signed(gateway, b"")], "signature"), ([second, *rest], "proposed")):
        with pytest.raises(VerificationError, match=words):
            audit_log.verify_log(retold(forged))
