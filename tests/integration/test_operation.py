"""What an operator sees and does: metrics, health, logs, status, draining and crashes."""

import itertools
import os
import signal
import time
from contextlib import suppress

import grpc
import httpx
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from cipherpool._internal.local.stack import Stack, every_server
from cipherpool.errors import InputError, NotFoundError, StudyFailedError, UnavailableError
from cipherpool_core.api.tracing import traced
from cipherpool_service import shared_redis
from cipherpool_service.settings import NodeSettings
from cipherpool_service.storage.database import Database
from harness.deployment import revive
from support import ROWS, cli, expected, pool, study, wait_for
from support.inside import down, entries, keyring, sql


@pytest.fixture(scope="module")
def own(tmp_path_factory, settings):
    with Stack(tmp_path_factory.mktemp("own"), every_server(), settings=settings()) as stack:
        stack.connect()
        stack.members = stack.enrol(list(ROWS))
        yield stack


def page(role, path):
    return httpx.get(role.facts["monitor"] + path, trust_env=False)


def samples(role):
    return [s for family in text_string_to_metric_families(page(role, "/metrics").text) for s in family.samples]


def total(role, name, **labels):
    return sum(s.value for s in samples(role) if s.name == name and labels.items() <= s.labels.items())


def logged(role, event, study_id):
    return [entry for entry in entries(role) if (entry["event"], entry.get("scope")) == (event, study_id)]


def worker(role):
    (child,) = psutil.Process(role.process.pid).children()
    return child


def test_metrics_count_what_happened_and_name_nobody(own, files):
    ids = [pool(own.members, files, protocol=protocol) for protocol in ("prefhe", "prio")]
    for study_id in ids:
        own.members["north"].result(study_id)
    gateway, evaluator, aggregator = (own.roles[name] for name in ("auth", "evaluator", "aggregator-1"))
    httpx.get(f"{own.urls['http']}/v1/studies", trust_env=False)
    sent = sum(event.size for event in own.members["north"].show(ids[0]).events if event.kind == "contribution")
    assert total(gateway, "cipherpool_requests_total", operation="Propose", code="ok") == 2
    assert total(gateway, "cipherpool_requests_total", operation="ListStudies", code="unauthenticated") == 1
    assert total(gateway, "cipherpool_studies", status="released") == 2
    assert total(evaluator, "cipherpool_message_bytes_total", kind="contribution", direction="in") == sent
    assert total(evaluator, "cipherpool_step_seconds_count", step="evaluate_and_mask") == 1
    assert total(aggregator, "cipherpool_reports_total", outcome="valid") == 6
    assert total(aggregator, "cipherpool_dependency_up", dependency="gateway") == 1
    values = {value for role in own.roles.values() for sample in samples(role) for value in sample.labels.values()}
    assert not values & {*ids, *ROWS, "totals", "aggregator-1"}


def test_every_role_is_live_and_ready_over_http_and_grpc(own):
    for role in own.roles.values():
        assert [page(role, path).status_code for path in ("/livez", "/readyz", "/other")] == [200, 200, 404]
        with grpc.insecure_channel(role.facts["grpc"].removeprefix("grpc://")) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            for service in ("", "liveness", "readiness"):
                assert check(health_pb2.HealthCheckRequest(service=service)).status == 1
            with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
                check(health_pb2.HealthCheckRequest(service="other"))


def test_one_request_id_runs_through_every_role(own, files):
    north = own.members["north"]
    study_id = north.propose(study(parties=["north"]))
    north.approve(study_id)
    with traced("follow-me"):
        north.contribute(study_id, files["north"])
    north.result(study_id)
    for name, event in (("auth", "message"), ("evaluator", "step done"), ("keyserver", "step done")):
        assert logged(own.roles[name], event, study_id)[-1]["request"] == "follow-me"
    answers = [
        httpx.get(f"{own.urls['http']}/v1/status", headers={"x-request-id": offered}, trust_env=False)
        for offered in ("mine", 'a" b')
    ]
    assert answers[0].json()["instance"].endswith(":mine")
    assert answers[1].headers["x-request-id"].isalnum()


def test_status_names_a_silent_server(own):
    north = own.members["north"]
    home = north.home.path
    assert "aggregator-2" in cli("--home", home, "status")
    with down(own, "keyserver"):
        # A gateway counts no silence from before its own start, so backdating the last call is not enough.
        wait_for(lambda: any(server.trouble for server in north.status().servers if server.name == "keyserver"))
        sql(own, "auth", "UPDATE identities SET seen = seen - 100 WHERE name = 'keyserver'")
        assert "keyserver is silent" in cli("--home", home, "status", status=1)
        assert total(own.roles["auth"], "cipherpool_server_silence_seconds", server_role="keyserver") >= 100


@pytest.mark.parametrize("finishes", [True, False])
def test_sigterm_finishes_the_step_in_hand_or_gives_it_back(own, files, finishes):
    role = own.roles["evaluator"]
    child = worker(role)
    child.suspend()
    study_id = pool(own.members, files, protocol="prefhe")
    wait_for(lambda: logged(role, "step started", study_id))
    role.process.terminate()
    wait_for(lambda: page(role, "/readyz").text == "draining\n")
    assert page(role, "/livez").status_code == 200
    if finishes:
        child.resume()
    assert role.process.wait() == 0
    if finishes:  # With no evaluator running, so its outbox was sent too.
        assert own.members["north"].result(study_id).rows == expected(ROWS)
    else:
        ((attempts, due),) = sql(own, "evaluator", "SELECT attempts, due FROM jobs WHERE scope = :id", id=study_id)
        assert (attempts, due <= time.time()) == (0, True)
    revive(own, "evaluator").await_ready()
    assert own.members["north"].result(study_id).rows == expected(ROWS)


def test_a_step_that_always_crashes_fails_its_study_and_nothing_else(own, files):
    role, north = own.roles["evaluator"], own.members["north"]
    os.kill(worker(role).pid, signal.SIGSEGV)
    study_id = pool(own.members, files, protocol="prefhe")

    def crash_again():
        for child in psutil.Process(role.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(signal.SIGSEGV)
        return logged(role, "study refused", study_id)

    wait_for(crash_again)
    with pytest.raises(StudyFailedError, match="evaluate_and_mask crashed 5 times"):
        north.result(study_id)
    assert total(role, "cipherpool_steps_total", outcome="crashed") == 5
    assert north.result(pool(own.members, files)).rows == expected(ROWS)


def test_the_gateway_deletes_a_study_that_has_outlived_its_time(own, files):
    north = own.members["north"]
    study_id = north.propose(study())
    for member in own.members.values():
        member.approve(study_id)
    north.contribute(study_id, files["north"])
    with down(own, "auth"):
        sql(own, "auth", "UPDATE scopes SET expires = 0 WHERE id = :id", id=study_id)
    with pytest.raises(StudyFailedError, match="not over in time"):
        north.result(study_id, wait=60)
    assert not sql(own, "auth", "SELECT 1 FROM chunks WHERE scope = :id AND kind = 'contribution'", id=study_id)
    wait_for(lambda: keyring(own, "keyserver").key(study_id) is None)


def test_a_transcript_is_deleted_in_time_and_its_result_is_kept(own, files):
    north, study_id = own.members["north"], pool(own.members, files, protocol="unlynx")
    assert north.result(study_id).rows == expected(ROWS)
    assert north.verify(study_id).findings == ()
    with down(own, "auth"):
        sql(own, "auth", "UPDATE scopes SET expires = 0 WHERE id = :id", id=study_id)
    wait_for(lambda: not sql(own, "auth", "SELECT 1 FROM chunks WHERE scope = :id AND kind = 'verdict'", id=study_id))
    with pytest.raises(NotFoundError, match="no longer"):
        north.verify(study_id)
    assert north.result(study_id).rows == expected(ROWS)


def test_settings_that_would_lose_or_leak_something_are_refused(new_database, tmp_path):
    database = Database(new_database())
    database.check_owner("first")
    with pytest.raises(InputError, match="belongs to the server first"):
        database.check_owner("second")
    with pytest.raises(InputError, match="plain text"):
        Database("postgresql://user:hunter2@db.invalid/x?sslmode=prefer")
    with pytest.raises(InputError, match="plain text"):
        shared_redis.connect("redis://cache.invalid", plain=False)
    with pytest.raises(InputError, match="must be") as caught:
        Database("postgresql://user:hunter2@[/x")
    assert "hunter2" not in str(caught.value)
    given = {"directory": tmp_path, "secret_file": tmp_path, "gateway": "", "database": "postgresql:///x"}
    with pytest.raises(InputError, match="KEY_DATABASE"):
        assert NodeSettings.load(given).key_database_url


def test_a_starting_server_waits_for_its_database_at_every_point(new_database, monkeypatch):
    transaction, tries = Database._transaction, itertools.count()

    def every_other(*given):
        if next(tries) % 2 == 0:
            raise UnavailableError("the database is unavailable")
        return transaction(*given)

    url = new_database()
    expected_id = Database(url).server_id()
    monkeypatch.setattr(Database, "_transaction", every_other)
    database = Database(url)
    database.check_owner("first")
    assert database.server_id() == expected_id
    with pytest.raises(InputError, match="belongs to the server first"):
        database.check_owner("second")
    monkeypatch.setattr("cipherpool_service.storage.database.START_SECONDS", -1)
    with pytest.raises(UnavailableError):
        database.check_owner("first")
