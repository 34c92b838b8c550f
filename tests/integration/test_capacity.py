"""A gateway with no proxy in front of it, at its caps."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack

import grpc
import httpx
import pytest

from cipherpool import Client
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.over_grpc import SERVICE
from support import ROWS, expected, pool, study, wait_for

CAPS = {"connections": 40, "waiting_calls": 12, "rate": 5000}


@pytest.fixture(scope="module")
def own(tmp_path_factory, settings):
    with Stack(tmp_path_factory.mktemp("own"), every_server(), settings=settings(gateway=CAPS)) as stack:
        stack.connect()
        stack.members = stack.enrol(list(ROWS))
        yield stack


def dial(stack, scheme):
    return socket.create_connection(("127.0.0.1", int(stack.urls[scheme].rpartition(":")[2])), timeout=30)


def announce(connection, path, length):
    """Sends a request's head, and none of its body."""
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode())


def metric(stack, name):
    lines = httpx.get(f"{stack.roles['auth'].facts['monitor']}/metrics", trust_env=False).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"cipherpool_{name} "))


@pytest.mark.parametrize(("path", "status"), [("/v1/messages", 401), ("/v1/reports", 401), ("/v1/sessions", 413)])
def test_a_stranger_is_refused_before_its_body_is_read(own, path, status):
    with dial(own, "http") as connection:
        announce(connection, path, m.CHUNK)
        assert connection.recv(12) == f"HTTP/1.1 {status}".encode()


def test_the_same_over_grpc(own):
    never = threading.Event()
    with grpc.insecure_channel(own.urls["grpc"].removeprefix("grpc://")) as channel:
        with pytest.raises(grpc.RpcError) as unread:
            channel.stream_unary(f"/{SERVICE}/Post")(iter(never.wait, True), timeout=30)
        never.set()
        with pytest.raises(grpc.RpcError) as large:
            channel.unary_unary(f"/{SERVICE}/Login")(bytes(m.MAX_PUBLIC_REQUEST + 1))
    assert (unread.value.code().name, large.value.code().name) == ("UNAUTHENTICATED", "RESOURCE_EXHAUSTED")


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_members_are_served_while_strangers_hold_every_connection(own, files, scheme):
    before = metric(own, 'displaced_total{what="connection"}')
    with ExitStack() as flood:
        for _ in range(5 * CAPS["connections"]):
            flood.enter_context(dial(own, scheme))
        wait_for(lambda: metric(own, 'displaced_total{what="connection"}') - before >= 3 * CAPS["connections"])
        # It may be below the cap, as a member's idle connection can close at any moment.
        wait_for(lambda: 0 < metric(own, "connections") <= CAPS["connections"])
        members = {name: Client(member.home, url=own.urls[scheme]) for name, member in own.members.items()}
        assert members["north"].result(pool(members, files)).rows == expected(ROWS)


def test_strangers_whose_bodies_never_come_make_room_for_a_login(own):
    never = threading.Event()
    with grpc.insecure_channel(own.urls["grpc"].removeprefix("grpc://")) as channel:
        methods = [f"/{SERVICE}/Challenge", "/grpc.health.v1.Health/Check"] * 50
        calls = [channel.stream_unary(method).future(iter(never.wait, True)) for method in methods]
        wait_for(lambda: metric(own, 'displaced_total{what="body"}') >= len(calls) - 64)
        assert Client(own.members["north"].home, patience=0).status().servers
        never.set()


def test_a_member_with_too_many_waiting_calls_displaces_only_its_own(own):
    north, south = own.members["north"], own.members["south"]
    study_id = north.propose(study())
    request = m.FetchRequest(scope=study_id, wait=m.MAX_WAIT)
    with ThreadPoolExecutor(31) as threads:
        modest = threads.submit(south._session.call, op.FETCH, request)
        greedy = as_completed([threads.submit(north._session.call, op.FETCH, request) for _ in range(30)], 20)
        assert [next(greedy).result().messages for _ in range(30 - CAPS["waiting_calls"])] == [[]] * 18
        assert not modest.done()
        north.approve(study_id)
        assert [message.envelope.kind for message in modest.result().messages] == ["approval"]
