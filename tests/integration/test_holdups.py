"""A study that is stuck says why, and goes on exactly once the cause is mended."""

import re
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timezone

import psutil
import pytest

from cipherpool import Client, Home
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool.errors import LoginError, NotFoundError, StateError, UnavailableError
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from harness.balancer import Balancer
from support import COMMAND, ROWS, cli, expected, study, wait_for
from support.inside import down

MOMENT = r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\dZ"


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """On SQLite, so that a limit on one process's files is a full disk to that server alone."""
    with Stack(tmp_path_factory.mktemp("own"), every_server()) as stack:
        stack.connect()
        stack.members = stack.enrol(list(ROWS))
        yield stack


def all_but_west(stack, files, **changes):
    study_id = stack.members["north"].propose(study(**changes))
    for member in stack.members.values():
        member.approve(study_id)
    for party in ("north", "south"):
        stack.members[party].contribute(study_id, files[party])
    return study_id


def only_holdup(member, study_id):
    (holdup,) = wait_for(lambda: member.show(study_id).holdups)
    return holdup


@contextmanager
def disk_full(stack, name):
    """Every write to a file fails, the log's too."""
    pid = stack.roles[name].process.pid
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


def balancer_for(stack):
    return Balancer(lambda: [int(stack.urls["grpc"].rpartition(":")[2])])


def test_a_server_whose_link_dies_without_a_reset_is_named_and_comes_back(own, files):
    north, link = own.members["north"], balancer_for(own)
    with down(own, "evaluator", gateway=f"grpc://127.0.0.1:{link.port}"):
        pass
    study_id, before = all_but_west(own, files), time.time()
    command = [COMMAND, "--home", north.home.path, "study", "result", study_id, "--format", "csv"]
    with link.partitioned(forget=True):
        own.members["west"].contribute(study_id, files["west"])
        waiting = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        said = waiting.stderr.readline()
        assert re.match(
            f"Waiting: evaluator has been silent since {MOMENT}. Ask its operator, evaluator-operator", said
        )
        holdup = only_holdup(north, study_id)
        assert (holdup.name, holdup.cause) == ("evaluator", "silent")
        assert before - 10 < holdup.since.timestamp() < time.time()
        assert holdup.problem in cli("--home", north.home.path, "study", "show", study_id)
        assert "evaluator is silent" in cli("--home", north.home.path, "status", status=1)
    assert waiting.communicate()[0].split()[1:] == [",".join(map(str, row)) for row in expected(ROWS)]
    assert north.show(study_id).holdups == ()


def test_both_ends_give_up_a_connection_that_has_died(own):
    """Without keepalive, the call would run to its deadline, and the gateway would keep the connection."""

    def connections():
        return {x.raddr.port for x in psutil.Process(own.roles["auth"].process.pid).net_connections() if x.raddr}

    link, before = balancer_for(own), connections()
    session = Client(own.members["north"].home, url=f"grpc://127.0.0.1:{link.port}")._session
    token = session.login().token
    opened = connections() - before
    assert opened
    with link.partitioned(forget=True):
        with pytest.raises(UnavailableError, match="gRPC status UNAVAILABLE"):
            session.transport.call(op.GET_STATUS, m.Empty(), token, 60)
        wait_for(lambda: not opened & connections())
    assert session.call(op.GET_STATUS, m.Empty()).servers


@pytest.mark.parametrize("name", ["keyserver", "evaluator"])
def test_a_server_whose_disk_is_full_is_named_and_loses_nothing(own, files, name):
    north, study_id = own.members["north"], all_but_west(own, files)
    with disk_full(own, name):
        own.members["west"].contribute(study_id, files["west"])
        holdup = only_holdup(north, study_id)
        assert re.fullmatch(f"{name}'s disk has been full since {MOMENT}", holdup.problem)
        assert "free some space" in north.show(study_id).detail
        assert [(x.name, x.trouble) for x in north.status().servers if x.trouble] == [(name, "disk-full")]
    assert north.result(study_id).rows == expected(ROWS)
    wait_for(lambda: not any(server.trouble for server in north.status().servers))


def test_a_gateway_whose_disk_is_full_says_so_and_blames_no_server(own, files, caplog):
    north, study_id = own.members["north"], all_but_west(own, files)
    with ThreadPoolExecutor(1) as pool:
        with disk_full(own, "auth"):
            sending = pool.submit(own.members["west"].contribute, study_id, files["west"])
            assert re.search(f"its disk has been full since {MOMENT}", wait_for(lambda: caplog.text))
            said = cli("--home", north.home.path, "study", "show", study_id, status=1)
            assert re.search(f"(?s)its disk has been full since {MOMENT}.*free some space", said)
            holdup = only_holdup(north, study_id)
            assert (holdup.name, holdup.cause) == ("auth", "disk-full")
        sending.result()
    assert north.result(study_id).rows == expected(ROWS)
    wait_for(lambda: not north.status().trouble)


@pytest.mark.parametrize("name", ["west", "keyserver"])
def test_a_revoked_key_is_named_and_can_be_reinstated(own, files, name):
    north, west, study_id = own.members["north"], own.members["west"], all_but_west(own, files)
    fingerprint = next(card.fingerprint for card in north.identities() if card.name == name)
    own.admin.revoke(name)
    holdup = only_holdup(north, study_id)
    assert re.fullmatch(f"{name}'s key has been revoked since {MOMENT}", holdup.problem)
    assert holdup.since <= datetime.now(timezone.utc)
    with pytest.raises(NotFoundError, match="with that fingerprint"):
        own.admin.reinstate(name, north.home.fingerprint)
    advised = holdup.advice.partition("cipherpool ")[2].split()
    assert advised == ["reinstate", name, fingerprint]
    cli("--home", own.admin.home.path, *advised)
    west.contribute(study_id, files["west"])
    assert north.result(study_id).rows == expected(ROWS)


def test_a_party_that_has_done_its_part_holds_nothing_up(own, files):
    south, study_id = own.members["south"], all_but_west(own, files)
    own.admin.revoke("south")
    try:
        assert own.members["north"].show(study_id).holdups == ()
    finally:
        own.admin.reinstate("south", south.home.fingerprint)


def test_a_revoked_key_cannot_take_back_a_name_that_has_a_new_one(own, tmp_path):
    (old,) = own.enrol(["guest"]).values()
    own.admin.revoke("guest")
    Home(tmp_path).create_identity()
    Client.login(own.urls["http"], own.admin.invite("guest"), tmp_path)
    with pytest.raises(StateError, match="is taken"):
        own.admin.reinstate("guest", old.home.fingerprint)
    with pytest.raises(LoginError, match="revoked"):
        old.status()
