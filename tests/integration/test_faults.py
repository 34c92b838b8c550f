"""Real servers that are stopped, restored, read and tampered with."""

import os
from contextlib import suppress

import msgpack
import psutil
import pytest

from cipherpool import Device, Status
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool.errors import StateError, StudyFailedError, VerificationError
from cipherpool_core.api.messages import SubmitRequest
from cipherpool_core.protocols.prefhe.messages import SecretKeys
from cipherpool_core.runtime import sealing
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_service.storage.keyring import unwrap
from support import ROWS, expected, open_collection, study, wait_for, write_csv
from support.inside import back_up, down, entries, everything, identity, keyring, restore, sql


@pytest.fixture(scope="module")
def own(tmp_path_factory, settings):
    with Stack(
        tmp_path_factory.mktemp("own"), every_server(), settings=settings(servers={"lease_seconds": 2})
    ) as stack:
        stack.connect()
        stack.members = stack.enrol(list(ROWS))
        yield stack


def garble(stack, study_id, kind, sender):
    where = "scope = :id AND kind = :kind AND sender = :sender AND number = 0"
    ((size,),) = sql(stack, "auth", f"SELECT size FROM chunks WHERE {where}", id=study_id, kind=kind, sender=sender)
    sql(
        stack,
        "auth",
        f"UPDATE chunks SET data = :data WHERE {where}",
        data=os.urandom(size),
        id=study_id,
        kind=kind,
        sender=sender,
    )


def start(stack, files, parties, **changes):
    study_id = stack.members["north"].propose(study(**changes))
    for member in stack.members.values():
        member.approve(study_id)
    for party in parties:
        stack.members[party].contribute(study_id, files[party])
    return study_id


def finish(stack, files, study_id):
    stack.members["west"].contribute(study_id, files["west"])
    return stack.members["west"].result(study_id)


def spellings(number):
    return [str(number).encode(), number.to_bytes(8, "little"), number.to_bytes(8, "big"), msgpack.packb(number)]


@pytest.mark.parametrize("release", ["masked", "reencrypt"])
def test_no_server_keeps_an_input_or_a_key_that_it_must_not_have(own, tmp_path, release):
    values = {"north": 918_273_645_546_372, "south": 564_738_291_019_283, "west": 192_837_465_564_738}
    files = {name: write_csv(tmp_path / name, [("a", x, "Jane Roe")], ("g", "x", "who")) for name, x in values.items()}
    tables = study()["tables"]
    tables["t"]["columns"]["x"]["max"] = 10**15
    study_id = start(own, files, ["north", "south"], tables=tables, release=release)

    keys = keyring(own, "keyserver")
    ((step, wrapped),) = sql(
        own, "keyserver", "SELECT step, kept FROM jobs WHERE scope = :id AND kept IS NOT NULL", id=study_id
    )
    step += "/0/0"
    common_key = SecretKeys.unpack(unwrap(keys.key(study_id), step, wrapped)).lanes[0][100_000:100_064]
    log = own.members["north"]._open(study_id)
    sealed = next(message.envelope for message in log.messages if message.envelope.kind == "contribution")
    body = b"".join(
        data
        for (data,) in sql(own, "auth", "SELECT data FROM chunks WHERE envelope = :id ORDER BY number", id=sealed.id)
    )
    evaluator = identity(own, "evaluator")
    ciphertext = sealing.unwrap(log.scope, evaluator, (sealed, body)).pages[0][100_000:100_064]
    with pytest.raises(VerificationError):
        unwrap(log.scope, identity(own, "keyserver"), (sealed, body))

    secrets = [b"Jane Roe", common_key, ciphertext]
    secrets += [text for number in (*values.values(), sum(values.values())) for text in spellings(number)]
    secrets += [member._session.identity.export_secret_seed() for member in own.members.values()]
    secrets += [member._session._token.encode() for member in own.members.values()]
    seeds = {name: identity(own, name).export_secret_seed() for name in own.roles}
    secrets += [*seeds.values(), keys.key(study_id)]  # Its own keys too are stored only encrypted.
    before = {name: everything(own, name) for name in own.roles}
    assert body[100:164] in before["auth"]  # The search can find what is there.

    assert finish(own, files, study_id).rows == (("a", 3, sum(values.values())),)
    for name in own.roles:
        held = before[name] + everything(own, name)
        assert [secret for secret in secrets if secret in held] == []
    assert keys.key(study_id) is None
    left = {kind for (kind,) in sql(own, "auth", "SELECT kind FROM chunks WHERE scope = :id", id=study_id)}
    assert left - {"approval", "finished"} == ({"mask", "masked-totals"} if release == "masked" else {"result"})


def test_a_withdrawn_contribution_is_deleted(own, files):
    study_id = start(own, files, ["north", "south"])
    own.members["south"].withdraw(study_id)
    stored = sql(
        own,
        "auth",
        "SELECT DISTINCT sender FROM chunks WHERE scope = :id AND kind IN ('contribution', 'values')",
        id=study_id,
    )
    assert stored == [("north",)]


@pytest.mark.parametrize("name", ["auth", "keyserver", "evaluator"])
def test_a_killed_server_loses_nothing(own, files, name):
    study_id = start(own, files, ["north", "south"])
    with down(own, name):
        pass
    assert finish(own, files, study_id).rows == expected(ROWS)


def test_a_dead_worker_costs_one_attempt(own, files):
    study_id = start(own, files, ["north", "south"])
    (worker,) = psutil.Process(own.roles["evaluator"].process.pid).children()
    worker.kill()
    assert finish(own, files, study_id).rows == expected(ROWS)
    fences = sql(own, "evaluator", "SELECT fence FROM jobs WHERE scope = :id ORDER BY fence", id=study_id)
    assert fences == [(1,), (1,), (2,)]


def test_a_database_restored_without_its_keys_fails_an_open_study_clearly(own, files):
    study_id = start(own, files, ["north", "south"])
    keyring(own, "keyserver").destroy(study_id)
    with pytest.raises(StudyFailedError, match="keyserver no longer has the keys"):
        finish(own, files, study_id)


def test_rolling_every_database_back_gives_no_second_release(own, backends, files, tmp_path):
    study_id = start(own, files, ["north", "south"])
    with down(own, "keyserver"), down(own, "evaluator"), down(own, "auth"):
        for name in ("auth", "keyserver", "evaluator"):
            back_up(own, backends, name, tmp_path)
    assert finish(own, files, study_id).rows == expected(ROWS)
    with down(own, "keyserver"), down(own, "evaluator"), down(own, "auth"):
        for name in ("auth", "keyserver", "evaluator"):
            restore(own, backends, name, tmp_path)
    assert own.members["west"].show(study_id).status is Status.COLLECTING
    with pytest.raises(StudyFailedError, match=r"no longer has the keys|restored from a backup"):
        finish(own, {"west": files["north"]}, study_id)


def test_a_server_restored_beside_its_study_keys_catches_up(own, backends, files, tmp_path):
    study_id = start(own, files, ["north"])
    with down(own, "keyserver"):
        back_up(own, backends, "keyserver", tmp_path)
    own.members["south"].contribute(study_id, files["south"])
    with down(own, "keyserver"):
        restore(own, backends, "keyserver", tmp_path)
    assert finish(own, files, study_id).rows == expected(ROWS)


@pytest.mark.parametrize("kind", ["contribution", "values"])
def test_an_upload_altered_at_the_gateway_fails_the_study(own, files, kind):
    study_id = start(own, files, ["north", "south"])
    garble(own, study_id, kind, "south")
    with pytest.raises(StudyFailedError, match=f"{kind} from south was altered"):
        finish(own, files, study_id)


def test_a_party_refuses_a_study_key_that_the_gateway_substituted(own, files):
    study_id = start(own, files, ["north"])
    garble(own, study_id, "study-key", "keyserver")
    with pytest.raises(VerificationError, match="study-key from keyserver was altered"):
        own.members["south"].contribute(study_id, files["south"])


def test_the_key_server_makes_no_key_on_an_approval_that_the_gateway_forged(own):
    with down(own, "keyserver"), down(own, "evaluator"):
        study_id = start(own, {}, [])
        where = "scope = :id AND sender = 'west'"
        ((packed,),) = sql(own, "auth", f"SELECT envelope FROM messages WHERE {where}", id=study_id)
        forged = Envelope.unpack(packed).signed(identity(own, "auth"), b"")
        sql(own, "auth", f"UPDATE messages SET envelope = :forged WHERE {where}", forged=forged.pack(), id=study_id)
    with pytest.raises(VerificationError, match="approval from west does not bear"):
        own.members["north"].show(study_id)
    wait_for(lambda: study_id in own.roles["keyserver"].log.read_text())
    assert "approval from west does not bear" in own.roles["keyserver"].log.read_text()
    assert sql(own, "keyserver", "SELECT * FROM jobs WHERE scope = :id", id=study_id) == []


def test_an_acknowledged_report_outlives_every_server_and_then_leaves_only_its_id(own):
    north = own.members["north"]
    study_id, token = open_collection(north, min_batch=1, open={"window": "5 seconds"})
    with Device(own.urls["grpc"], token) as device, down(own, "aggregator-2"):
        (body,) = device.seal([{"g": "a", "x": 7}] * 3)
        device.send(body)
        with down(own, "aggregator-1"), down(own, "auth"):
            pass
        assert device.send(body) == 0
        wait_for(lambda: sql(own, "auth", "SELECT 1 FROM messages WHERE scope = :id AND kind = 'window'", id=study_id))
        with pytest.raises(StateError, match="No window"):
            north.result(study_id)
    assert [row[1:] for row in north.result(study_id, wait=60).rows] == [("a", 3, 21)]

    ids = sorted((report.id,) for report in SubmitRequest.model_validate_json(body).reports)
    for name in ("aggregator-1", "aggregator-2"):
        assert (
            sql(own, name, "SELECT id FROM report_ids WHERE scope = :id ORDER BY id", id=bytes.fromhex(study_id)[:16])
            == ids
        )
        kept = sql(own, name, "SELECT step FROM jobs WHERE scope = :id AND kept IS NOT NULL ORDER BY 1", id=study_id)
        assert kept == [("agree_secret",), ("make_keys",)]
    left = {kind for (kind,) in sql(own, "auth", "SELECT kind FROM chunks WHERE scope = :id", id=study_id)}
    assert not left & {"reports", "queries", "responses", "tally"}
    assert sql(own, "auth", "SELECT * FROM submissions") == []


def test_a_restored_gateway_fails_the_studies_whose_log_it_has_lost(own, backends, files, tmp_path):
    study_id = start(own, files, ["north"], protocol="prio")
    summed = "SELECT 1 FROM messages WHERE scope = :id AND kind = 'summed'"
    wait_for(lambda: len(sql(own, "auth", summed, id=study_id)) == 2)
    with down(own, "auth"):
        back_up(own, backends, "auth", tmp_path)
    own.members["south"].contribute(study_id, files["south"])
    wait_for(lambda: len(sql(own, "auth", summed, id=study_id)) == 4)
    with down(own, "auth"):
        restore(own, backends, "auth", tmp_path)
    with suppress(StateError):
        own.members["south"].contribute(study_id, files["west"])
    with pytest.raises(StudyFailedError, match="restored from a backup"):
        own.members["north"].result(study_id, wait=60)


def test_a_gateway_that_hangs_costs_no_attempt(own, files):
    study_id = start(own, files, ["north", "south"])
    gateway, evaluator = (psutil.Process(own.roles[name].process.pid) for name in ("auth", "evaluator"))
    (worker,) = evaluator.children()
    worker.suspend()
    own.members["west"].contribute(study_id, files["west"])
    lease = "SELECT due FROM jobs WHERE scope = :id AND fence = 1 AND due IS NOT NULL"
    ((first,),) = wait_for(lambda: sql(own, "evaluator", lease, id=study_id))
    gateway.suspend()
    try:
        wait_for(lambda: sql(own, "evaluator", lease, id=study_id)[0][0] > first + 3)
    finally:
        gateway.resume()
        worker.resume()
    assert own.members["west"].result(study_id).rows == expected(ROWS)
    assert sql(own, "evaluator", "SELECT MAX(attempts) FROM jobs WHERE scope = :id", id=study_id) == [(1,)]


def test_a_gateway_that_has_lost_a_study_for_a_while_costs_it_no_key(own, backends, files, tmp_path_factory):
    before, after = tmp_path_factory.mktemp("before"), tmp_path_factory.mktemp("after")
    with down(own, "auth"):
        back_up(own, backends, "auth", before)
    study_id = start(own, files, ["north", "south"])
    with down(own, "keyserver"), down(own, "auth"):
        back_up(own, backends, "auth", after)
        restore(own, backends, "auth", before)
    wait_for(
        lambda: any(e["event"] == "study postponed" and e["scope"] == study_id for e in entries(own.roles["keyserver"]))
    )
    with down(own, "auth"):
        restore(own, backends, "auth", after)
    assert finish(own, files, study_id).rows == expected(ROWS)
