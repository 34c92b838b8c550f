import subprocess
import sys
from pathlib import Path

import grpc
import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from cipherpool import Client
from cipherpool_auth import gateway
from cipherpool_auth import schema as gateway_schema
from cipherpool_core.api import gateway_pb2
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.over_grpc import SERVICE
from cipherpool_core.api.problems import Problem
from cipherpool_core.errors import (
    CipherpoolError,
    ForbiddenError,
    InputError,
    NotFoundError,
    StateError,
    UnavailableError,
    VerificationError,
)
from cipherpool_core.runtime.envelope import Address
from cipherpool_service.storage import schema
from cipherpool_service.storage.database import Database
from support import ROWS, inside, study

ROOT = Path(__file__).parents[2]


@pytest.fixture
def http(stack):
    with httpx.Client(base_url=stack.urls["http"], trust_env=False) as client:
        yield client


@pytest.fixture
def channel(stack):
    with grpc.insecure_channel(stack.urls["grpc"].removeprefix("grpc://")) as opened:
        yield opened


def test_the_generated_code_is_current(tmp_path):
    source = "proto/cipherpool/v1"
    command = ["-m", "grpc_tools.protoc", f"-Icipherpool_core/api={source}", f"--python_out={tmp_path}"]
    subprocess.run([sys.executable, *command, f"{source}/gateway.proto"], cwd=ROOT, check=True)
    assert (tmp_path / "cipherpool_core/api/gateway_pb2.py").read_text() == Path(gateway_pb2.__file__).read_text()


def test_rest_and_grpc_offer_the_same_operations_and_fields(http):
    spec = http.get("/openapi.json").json()
    described = {route["operationId"] for routes in spec["paths"].values() for route in routes.values()}
    methods = gateway_pb2.DESCRIPTOR.services_by_name["Gateway"].methods_by_name
    assert described == set(methods) == {operation.name for operation in op.OPERATIONS}
    for operation in op.OPERATIONS:
        method = methods[operation.name]
        assert (method.input_type.name, method.output_type.name) == (
            operation.request.__name__,
            operation.reply.__name__,
        )
    for name, message in gateway_pb2.DESCRIPTOR.message_types_by_name.items():
        assert set(spec["components"]["schemas"][name]["properties"]) == set(message.fields_by_name)


def test_health_and_reflection(channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=SERVICE))
    assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol(SERVICE).package == "cipherpool.v1"


@pytest.mark.parametrize("operation", op.OPERATIONS, ids=lambda operation: operation.name)
def test_junk_from_nobody_gets_a_proper_refusal(http, channel, operation):
    public = operation.access is op.Access.PUBLIC
    response = http.request(operation.method, operation.path.replace("{", "").replace("}", ""), content=b"{")
    assert response.status_code == response.json()["status"] == (400 if public else 401)
    assert response.headers["content-type"] == "application/problem+json"
    with pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/{SERVICE}/{operation.name}")(b"\xff\xff")
    assert caught.value.code().name == ("INVALID_ARGUMENT" if public else "UNAUTHENTICATED")


def test_an_oversized_request_is_refused(http):
    assert http.post("/v1/challenges", content=bytes(m.MAX_REQUEST + 1)).status_code == 413


@pytest.fixture(params=["http", "grpc"])
def upload(request, stack, members):
    """A session of north's, and a signed two-chunk message that it may send."""
    study_id = members["north"].propose(study(protocol="prefhe"))
    for name in ROWS:
        members[name].approve(study_id)
    session = Client(members["north"].home, url=stack.urls[request.param])._session
    body = bytes(range(256)) * 4500
    address = Address(scope=study_id, kind="contribution", part=1, sender="north", to="evaluator")
    return session, address.signed(session.identity, body), body


def bare(envelope):
    return m.PostRequest(postings=[m.Posting(envelope=envelope)])


def post(session, envelope, body):
    session.post([(envelope, body)])
    return session.call(op.POST, bare(envelope)).sequences[0]


def put(session, envelope, index, data):
    session.call(op.PUT_CHUNK, m.PutChunkRequest(envelope=envelope, index=index, data=data))


def test_a_broken_upload_resumes_and_a_repeated_one_counts_once(upload):
    session, envelope, body = upload
    put(session, envelope, 1, body[m.CHUNK :])
    assert session.call(op.POST, bare(envelope)).missing == [0]
    assert post(session, envelope, body) == post(session, envelope, body)
    with pytest.raises(StateError, match="already has another"):
        post(session, envelope.signed(session.identity, b"other"), b"other")


def test_chunks_may_travel_in_runs(upload, stack):
    session, envelope, body = upload
    assert session.call(op.POST, bare(envelope)).most_chunks == m.MAX_RUN
    put(session, envelope, 0, body)
    (sequence,) = session.call(op.POST, bare(envelope)).sequences
    request = m.GetChunkRequest(scope=envelope.scope, sequence=sequence, index=0, further=m.MAX_RUN - 1)
    assert inside.session(stack, "evaluator").call(op.GET_CHUNK, request).data == body


def test_chunks_that_are_not_the_signed_body_are_refused_and_dropped(upload):
    session, envelope, body = upload
    for index, data in ((0, b"short"), (2, b"past the end")):
        with pytest.raises(InputError, match="does not fit"):
            put(session, envelope, index, data)
    with pytest.raises(VerificationError, match="altered"):
        post(session, envelope, body[::-1])
    assert post(session, envelope, body)


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_small_bodies_travel_together_but_only_to_their_readers(members, stack, files, scheme):
    study_id = members["north"].propose(study())
    for party in ROWS:
        members[party].approve(study_id)
    members["south"].contribute(study_id, files["south"])
    with Client(members["north"].home, url=stack.urls[scheme]) as north:
        session = north._session
        log = list(session.fetch(study_id, 0))
        first, *approvals = (message for message in log if message.envelope.kind == "approval")
        (sealed,) = (message.sequence for message in log if message.envelope.kind == "contribution")

        def others(*also):
            request = m.GetChunkRequest(scope=study_id, sequence=first.sequence, index=0, also=list(also))
            return session.call(op.GET_CHUNK, request).others

        for message, body in zip(approvals, others(*(x.sequence for x in approvals)), strict=True):
            message.envelope.check_body([body])
        assert len(others(approvals[0].sequence, 999, approvals[1].sequence)) == 1
        with pytest.raises(ForbiddenError, match="is not for north"):
            others(approvals[0].sequence, sealed)


def test_the_feed_carries_the_last_messages_unless_one_is_unreadable(members, stack):
    study_id = members["north"].propose(study())
    with inside.down(stack, "evaluator"):
        members["north"].approve(study_id)

        def feed():
            found = inside.session(stack, "evaluator").call(op.FEED, m.FeedRequest(stored=[]))
            assert study_id in [cursor.scope for cursor in found.cursors]
            return [message for message in found.latest if message.envelope.scope == study_id]

        (message,) = feed()
        assert [message] == list(members["north"]._session.fetch(study_id, 0))
        change = "UPDATE messages SET envelope = :envelope WHERE scope = :id"
        inside.sql(stack, "auth", change, envelope=b"damaged", id=study_id)
        assert not feed()
        inside.sql(stack, "auth", change, envelope=message.envelope.pack(), id=study_id)


def test_nobody_sends_or_reads_for_another(members, upload):
    session, envelope, body = upload
    with pytest.raises(ForbiddenError, match="cannot send a message as north"):
        post(members["south"]._session, envelope, body)
    chunk = m.GetChunkRequest(scope=envelope.scope, sequence=post(session, envelope, body), index=0)
    with pytest.raises(ForbiddenError, match="is not for south"):
        members["south"]._session.call(op.GET_CHUNK, chunk)
    for operation, request in [
        (op.GET_CHUNK, chunk),
        (op.FETCH, m.FetchRequest(scope=envelope.scope)),
        (op.POST, bare(envelope)),
        (op.PUT_CHUNK, m.PutChunkRequest(envelope=envelope, index=0, data=b"x")),
    ]:
        with pytest.raises(NotFoundError):
            members["stranger"]._session.call(operation, request)


def test_the_migrations_build_the_declared_schema(new_database):
    with Database(new_database(), gateway.MIGRATIONS, added=gateway_schema.ADDED).read() as connection:
        connection.execution_options(reflects=True)
        assert (
            compare_metadata(MigrationContext.configure(connection), [schema.metadata, gateway_schema.metadata]) == []
        )


def test_a_new_upload_displaces_an_abandoned_one(upload):
    session, envelope, body = upload
    put(session, envelope, 0, body[: m.CHUNK])
    put(session, envelope.signed(session.identity, body[::-1]), 0, body[: m.CHUNK])
    assert session.call(op.POST, bare(envelope)).missing == [0, 1]


def test_a_gateways_own_failure_is_an_outage_to_its_caller():
    assert isinstance(Problem.of(CipherpoolError("The disk is full.")).error(), UnavailableError)
