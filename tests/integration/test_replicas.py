"""Two replicas of every role, which start together on empty databases."""

import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from cipherpool import Device
from cipherpool.errors import LoginError, StateError
from cipherpool_service.storage.mailbox import Mailbox
from harness.deployment import Deployment, revive
from support import ROWS, expected, one_to_a_request, open_collection, pool, roomy, wait_for
from support.inside import database, entries, sql
from support.joins import SMALL, joined, sides


@pytest.fixture(scope="module")
def own(tmp_path_factory, settings):
    with Deployment(tmp_path_factory.mktemp("own"), settings(gateway={"rate": 30}), replicas=2) as stack:
        stack.connect()
        stack.members = stack.enrol(list(ROWS))
        yield stack


def http(stack, name, **options):
    return httpx.Client(
        verify=ssl.create_default_context(cadata=stack.credentials(name).root_certificate), trust_env=False, **options
    )


def test_replicas_share_one_study_through_redis(own, backends):
    north, before = own.members["north"], backends.redis.info("commandstats").get("cmdstat_rpush", {"calls": 0})
    study_id, token = open_collection(north, tables=roomy(20_000))
    with Device(own.urls["grpc"], token, ca=own.ca) as device:
        for body in list(device.seal([{"g": "a", "x": 2}] * 13_000)):
            device.send(body)
    north.close(study_id)
    assert north.result(study_id).rows[0][1:] == ("a", 13_000, 26_000)
    done = {
        key: [
            (e["step"], e["part"])
            for e in entries(own.roles[key])
            if (e["event"], e.get("scope")) == ("step done", study_id)
        ]
        for key in ("aggregator-1", "aggregator-1+1")
    }
    first, second = done.values()
    assert first
    assert second
    assert not set(first) & set(second)
    assert backends.redis.info("commandstats")["cmdstat_rpush"]["calls"] - before["calls"] >= 2 * len(first + second)


@pytest.fixture
def collection(own):
    """An open collection's id, and a device at each of the gateway's replicas."""
    study_id, token = open_collection(own.members["north"], tables=roomy(100_000), min_batch=1)
    with ExitStack() as stack:
        urls = (own.roles[key].facts["grpc"] for key in ("auth", "auth+1"))
        yield study_id, [stack.enter_context(Device(url, token, patience=3, ca=own.ca)) for url in urls]


def test_both_gateways_store_reports_while_the_study_is_locked(own, collection):
    study_id, devices = collection
    first, *bodies = one_to_a_request(devices[0], range(11))
    devices[0].send(first)
    with database(own, "auth").write() as connection:
        Mailbox.find(connection, study_id, lock=True)
        assert [devices[at % 2].send(body) for at, body in enumerate(bodies)] == [1] * 10
    own.members["north"].close(study_id)
    assert own.members["north"].result(study_id).rows[0][1:] == ("a", 11, 55)


def test_a_study_that_closes_under_load_counts_just_the_reports_that_were_acknowledged(own, collection):
    study_id, devices = collection
    bodies, acknowledged = one_to_a_request(devices[0], range(4000)), []

    def send(first):
        with suppress(StateError):
            for x in range(first, len(bodies), 8):
                acknowledged.extend([x] * devices[first % 2].send(bodies[x]))

    with ThreadPoolExecutor(8) as threads:
        sending = threads.map(send, range(8))
        wait_for(lambda: len(acknowledged) > 600)
        own.members["north"].close(study_id)
        list(sending)
    assert len(acknowledged) < len(bodies)
    assert own.members["north"].result(study_id).rows[0][1:] == ("a", len(acknowledged), sum(acknowledged))
    assert not sql(own, "auth", "SELECT 1 FROM submissions WHERE scope = :id", id=study_id)


def test_a_token_that_is_replaced_stops_working_at_both_gateways_at_once(own, collection):
    study_id, devices = collection
    bodies = one_to_a_request(devices[0], range(3))
    assert [device.send(body) for device, body in zip(devices, bodies, strict=False)] == [1, 1]
    own.members["north"].submission_token(study_id, replace=True)
    for device in devices:
        with pytest.raises(LoginError, match="replaced"):
            device.send(bodies[2])


def test_replicas_share_the_shards_of_one_join(own):
    data = joined("SELECT SUM(x) FROM l JOIN r USING (id)", {"type": "key", "min": 1, "max": 2**21}, SMALL)
    study_id, tables = own.members["north"].propose(data), sides({1: 2, 2**20: 1, 2**21: 3}, {1: 0, 2**21: 0})
    for name in tables:
        own.members[name].approve(study_id)
    for name, table in tables.items():
        own.members[name].contribute(study_id, table)
    assert own.members["north"].result(study_id).rows == ((5,),)
    for server in ("keyserver", "evaluator"):
        logged = (entries(own.roles[key]) for key in (server, f"{server}+1"))
        turns = [sum(e["event"] == "step done" and e["step"].endswith("_shard") for e in log) for log in logged]
        assert (sum(turns), min(turns) > 0) == (8, True)


def test_the_rate_is_counted_over_both_gateways(own, backends):
    north = own.members["north"]
    with http(own, "auth", headers={"authorization": f"Bearer {north._session._token}"}) as client:
        urls = [own.roles[key].facts["http"] + "/v1/identities" for key in ("auth", "auth+1")]
        assert [client.get(url).status_code for url in urls] == [200, 200]
        (key,) = wait_for(lambda: client.get(urls[0]) and backends.redis.keys(f"*{north.home.fingerprint}*"))
        backends.redis.set(key, 30, ex=5)  # As if another replica had counted these.
        assert [client.get(url).status_code for url in urls] == [429, 429]


def test_studies_go_on_without_redis(own, backends, files):
    backends.kill_redis()
    try:
        assert own.admin.status().redis == "down"
        assert own.members["north"].result(pool(own.members, files)).rows == expected(ROWS)
    finally:
        backends.start_redis()
    assert own.admin.status().redis == "up"


def test_without_postgresql_every_role_is_live_but_not_ready(own, backends, files):
    def probe(path):
        answers = []
        for role in own.roles.values():
            with http(own, role.server.name) as client:
                answers.append(client.get(role.facts["monitor"] + path).status_code)
        return set(answers)

    backends.postgres.crash()
    try:
        assert (probe("/readyz"), probe("/livez"), probe("/metrics")) == ({503}, {200}, {200})
        with http(own, "auth", headers={"authorization": f"Bearer {own.admin._session._token}"}) as client:
            assert client.get(f"{own.urls['http']}/v1/status").json()["status"] == 503
    finally:
        backends.postgres.start()
    wait_for(lambda: probe("/readyz") == {200})
    assert own.members["north"].result(pool(own.members, files)).rows == expected(ROWS)


def test_a_rolling_restart_interrupts_no_study(own, files):
    study_id = pool(own.members, files, protocol="prio")
    for key in ("auth", "aggregator-1", "auth+1", "aggregator-1+1"):
        own.roles[key].process.terminate()
        assert own.roles[key].process.wait() == 0
        revive(own, key).await_ready()
    assert own.members["north"].result(study_id).rows == expected(ROWS)
