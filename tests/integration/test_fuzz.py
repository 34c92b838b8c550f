"""Generated and mangled requests get a refusal, and never a server error."""

import json
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import grpc
import pytest

from cipherpool._internal.local.stack import Stack, every_server
from cipherpool.errors import InputError, VerificationError
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.operations import Access
from cipherpool_core.api.over_grpc import SERVICE, encode
from cipherpool_core.runtime.protocol import lifecycle_of
from cipherpool_core.runtime.reports import Report
from cipherpool_core.runtime.scope import SignedStudy
from support import open_collection
from support.inside import entries


@pytest.fixture(scope="module")
def own(tmp_path_factory, settings):
    with Stack(tmp_path_factory.mktemp("own"), every_server(), settings=settings(gateway={"rate": 10_000})) as stack:
        stack.connect()
        for role in stack.servers:
            stack.admin.home.trust(role.server.name, role.facts["fingerprint"])
        stack.study_id, stack.token = open_collection(stack.admin)
        yield stack
        assert stack.admin.status().version
        assert [entry for entry in entries(stack.roles["auth"]) if entry["level"] != "info"] == []


def mangled(wire, draw):
    at, other = draw.randrange(len(wire) + 1), draw.randrange(len(wire) + 1)
    noise = draw.choice([b"\0", b"\xff" * 9 + b"\x01", draw.randbytes(1), draw.randbytes(4)])
    return draw.choice(
        [wire[:at], wire[:at] + noise + wire[at + len(noise) :], wire[:at] + wire[other:], wire + wire, noise]
    )


def test_mangled_grpc_messages_are_refused_cleanly(own):
    session, draw, log = own.admin._session, random.Random(1), own.admin._open(own.study_id)
    envelope, sizes = log.messages[0].envelope, lifecycle_of(log.scope).share_bytes(log.scope)
    challenge = session.call(op.CHALLENGE, m.ChallengeRequest(root=session.card.root)).challenge
    samples = [
        m.Empty(), m.ChallengeRequest(root=bytes(32)), m.InviteRequest(name="guest"), m.RevokeRequest(name="guest"),
        m.ReinstateRequest(name="guest", fingerprint="ab" * 16),
        m.LoginRequest(card=session.card, challenge=challenge, host="127.0.0.1", proof=envelope.signature),
        log.scope.signed, m.StudyRequest(scope=own.study_id), m.ListRequest(prefix="ab", offset=3),
        m.PostRequest(postings=[m.Posting(envelope=envelope, body=b"x")]),
        m.PutChunkRequest(envelope=envelope, index=1, data=b"x"), m.FetchRequest(scope=own.study_id, after=1),
        m.GetChunkRequest(scope=own.study_id, sequence=1, index=1), m.FeedRequest(stored=[]),
        m.EndorseRequest(server="keyserver", signature=envelope.signature),
        m.ChangesRequest(since=1, seen="ab"), m.ReferRequest(scope=own.study_id, reason="why"),
        m.Publication.signed(session.identity, session.card.name, b"{}"), m.PublicationsRequest(offset=3),
        m.ExpiryRequest(scope=own.study_id, sequences=[1], seconds=5),
        m.SubmitRequest(reports=[Report(id=bytes(16), shares=list(map(bytes, sizes)))]),
    ]  # fmt: skip
    codes, wires = set(), {type(sample): encode(sample) for sample in samples}
    with grpc.insecure_channel(own.urls["grpc"].removeprefix("grpc://")) as channel:
        for operation in op.OPERATIONS:
            bearer = [("authorization", f"Bearer {own.token if operation.access is Access.TOKEN else session._token}")]
            for _ in range(60):
                try:
                    channel.unary_unary(f"/{SERVICE}/{operation.name}")(
                        mangled(wires[operation.request], draw), 40, bearer
                    )
                except grpc.RpcError as error:
                    codes.add(error.code().name)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            channel.unary_unary(f"/{SERVICE}/Challenge")(bytes(m.MAX_REQUEST + 1))
    assert {"INVALID_ARGUMENT", "NOT_FOUND"} <= codes
    assert not codes & {"INTERNAL", "UNKNOWN", "UNAVAILABLE", "DEADLINE_EXCEEDED"}


def test_a_signed_study_with_any_value_in_any_place_is_taken_or_refused(own):
    """A fuzzer cannot sign, so it never gets this far."""
    session, draw = own.admin._session, random.Random(2)
    manifest = json.loads(own.admin._open(own.study_id).scope.signed.manifest)
    odd = [
        None,
        True,
        -1,
        10**30,
        0.5,
        "",
        "a\0b",
        "\ud800",
        "x" * 300,
        [],
        [[]],
        {},
        {"": {}},
        "9999-12-31",
        "(" * 5000,
    ]

    def changes(value):
        if isinstance(value, dict):
            yield from ({**value, key: other} for key in value for other in changes(value[key]))
        yield from draw.sample(odd, 6)

    studies = [*changes(manifest["study"]), *({**manifest["study"], k: v} for k in ("name", "deadline") for v in odd)]
    taken = 0
    for changed in studies:
        text = json.dumps({**manifest, "study": changed}, separators=(",", ":")).encode()
        signed = SignedStudy(manifest=text, signature=session.identity.sign("proposal", text))
        with suppress(InputError, VerificationError):
            taken += bool(session.transport.call(op.PROPOSE, signed, session._token, 30))
    assert 0 < taken < len(studies) / 4


@pytest.mark.parametrize("bearer", ["submission", "session"])
def test_schemathesis_finds_no_server_error(own, tmp_path, bearer):
    """This comes last, because it revokes the names that it finds."""
    token = own.token if bearer == "submission" else own.admin._session._token
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.scope" = "{own.study_id}"\nwait = 0\n')
    devices = "|".join(operation.name for operation in op.OPERATIONS if operation.access is Access.TOKEN)
    which = "--include-operation-id-regex" if bearer == "submission" else "--exclude-operation-id-regex"
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{own.urls['http']}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {token}", which, devices, "--checks", checks, "--seed", "1"]
    command += ["--max-examples", "25", "--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={"no_proxy": "*"})
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
