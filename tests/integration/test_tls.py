"""Mutual TLS, peers and rotation."""

import json
import socket
import ssl
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest

from cipherpool import Client, Status
from cipherpool.errors import InputError, LoginError, StudyFailedError, UnavailableError
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.address import GatewayUrl, Tls
from cipherpool_core.api.over_grpc import GrpcTransport
from cipherpool_core.api.session import Session
from cipherpool_service.security import credentials, pki
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.security.peers import Peer
from harness.deployment import Deployment, revive
from support import ROWS, cli, expected, pool, study, wait_for
from support.inside import entries


@pytest.fixture(scope="module")
def own(tmp_path_factory, settings):
    with Deployment(tmp_path_factory.mktemp("tls"), settings(certificate_seconds=3)) as stack:
        stack.connect()
        stack.members = stack.enrol(list(ROWS), "http")
        yield stack


def certificate_of(server):
    return pki.issue(server.identity, server.root_certificate, server.card.name, ["localhost"], timedelta(hours=1))


def session(stack, server, tls, port="peer"):
    url, tls = GatewayUrl.parse(stack.urls[port]), replace(tls, root=stack.ca.read_bytes())
    gateway = stack.roles["auth"].facts["fingerprint"]
    return Session(GrpcTransport(url, lambda: tls), url, server.identity, server.card, gateway, patience=0)


def shown(stack, scheme):
    with socket.create_connection(("127.0.0.1", GatewayUrl.parse(stack.urls[scheme]).port)) as plain:
        context = ssl.create_default_context(cafile=stack.ca)
        context.set_alpn_protocols(["h2", "http/1.1"])
        with context.wrap_socket(plain, server_hostname="localhost") as secured:
            return secured.getpeercert()["serialNumber"]


def test_certificates_renew_under_a_running_study(own, files):
    before = {scheme: shown(own, scheme) for scheme in ("http", "grpc")}
    wait_for(lambda: all(shown(own, scheme) != serial for scheme, serial in before.items()))
    assert own.members["north"].result(pool(own.members, files)).rows == expected(ROWS)


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_member_trusts_the_gateway_only_under_its_root(own, scheme, tmp_path):
    (tmp_path / "other.pem").write_text(own.credentials("keyserver").root_certificate)
    with pytest.raises(UnavailableError, match="--ca"):
        Client.login(own.urls[scheme], home=own.members["west"].home, ca=tmp_path / "other.pem")
    assert Client(own.members["west"].home, url=own.urls[scheme]).status().servers


def test_nothing_is_served_in_plain_text(own):
    for url in (own.urls["http"], own.roles["auth"].facts["monitor"], own.roles["evaluator"].facts["monitor"]):
        with pytest.raises(httpx.TransportError):
            httpx.get(url.replace("https", "http"), trust_env=False)
    monitor = httpx.get(
        f"{own.roles['auth'].facts['monitor']}/readyz",
        verify=ssl.create_default_context(cafile=own.ca),
        trust_env=False,
    )
    assert monitor.text == "ok\n"


def test_a_server_gets_in_only_with_a_certificate_under_its_own_root(own, tmp_path):
    keyserver, evaluator = own.credentials("keyserver"), own.credentials("evaluator")
    credentials.create(tmp_path, tmp_path / "secret", "keyserver", "keyserver", "keyserver-operator")
    stranger, proper = Credentials(tmp_path, tmp_path / "secret"), session(own, keyserver, certificate_of(keyserver))
    assert proper.call(op.GET_STATUS, m.Empty()).servers
    for tls in (Tls(), certificate_of(stranger)):
        with pytest.raises(UnavailableError):  # The handshake fails.
            session(own, keyserver, tls).login()
    posing = pki.issue(evaluator.identity, evaluator.root_certificate, "keyserver", ["localhost"], timedelta(hours=1))
    for way in (session(own, keyserver, posing), session(own, keyserver, Tls(), "grpc")):
        with pytest.raises(LoginError, match="own certificate"):
            way.login()
        with pytest.raises(LoginError, match="own certificate"):  # A stolen token is no use either.
            way.transport.call(op.FEED, m.FeedRequest(stored=[]), proper._token, 10)
    with pytest.raises(InputError, match="peer add"):
        own.admin.invite("another", role="keyserver")


def test_two_operators_exchange_public_material_and_can_part_again(own, tmp_path):
    theirs = ["--dir", tmp_path / "server", "--secret-file", tmp_path / "secret"]
    fingerprint = cli("server", "init", "evaluator", "--name", "second", "--operator", "acme", *theirs).strip()
    assert "never replaced" in cli("server", "init", "evaluator", "--operator", "acme", *theirs, status=2)
    exported, second = cli("peer", "export", *theirs), Credentials(tmp_path / "server", tmp_path / "secret")
    assert set(json.loads(exported)) == {"version", "name", "fingerprint", "card", "certificate", "signature"}

    def add(text, confirmed, status=0):
        (tmp_path / "peer.json").write_text(text, "utf-16")
        return cli(
            "peer",
            "add",
            tmp_path / "peer.json",
            "--dir",
            own.folder / "auth",
            "--fingerprint",
            confirmed,
            status=status,
        )

    swapped = json.dumps({**json.loads(exported), "certificate": own.credentials("keyserver").root_certificate})
    assert "altered" in add(swapped, fingerprint, status=2)
    assert "not the export" in add(exported, own.roles["keyserver"].facts["fingerprint"], status=2)
    add(exported, fingerprint)
    assert fingerprint in cli("peer", "list", "--dir", own.folder / "auth")

    def admitted():
        try:
            return connection.call(op.GET_STATUS, m.Empty())
        except (UnavailableError, LoginError):
            return None

    connection = session(own, second, certificate_of(second))
    assert "second" in [server.name for server in wait_for(admitted).servers]
    cli("peer", "remove", "second", "--dir", own.folder / "auth")
    wait_for(lambda: not admitted())
    own.admin.revoke("second")


def test_a_sealing_key_and_the_secret_rotate_under_an_open_study(own, files):
    members, (directory, secret) = own.members, own.place("evaluator")
    study_id = members["north"].propose(study())
    for member in members.values():
        member.approve(study_id)
    members["north"].contribute(study_id, files["north"])

    def card():
        return next(card for card in own.admin.identities() if card.name == "evaluator")

    before, old = card(), secret.read_text()
    secret.write_text(f"{'new' * 20}\n{old}")
    cli("server", "rotate", "--dir", directory, "--secret-file", secret, "--after", "1")
    wait_for(lambda: card().seal_key != before.seal_key)
    assert card().fingerprint == before.fingerprint
    for party in ("south", "west"):
        members[party].contribute(study_id, files[party])
    assert members["north"].result(study_id).rows == expected(ROWS)
    assert members["north"].result(pool(members, files)).rows == expected(ROWS)

    secret.write_text(old)
    with pytest.raises(InputError, match="No secret"):
        Credentials(directory, secret)
    secret.write_text("new" * 20)
    Credentials(directory, secret).rotate(3600, forget=True)
    assert before.seal_key not in Credentials(directory, secret).identity.seal_keys


def test_the_operators_own_certificate_is_served_and_reloaded(own, tmp_path):
    gateway, paths = own.credentials("auth"), {"tls_certificate": tmp_path / "crt", "tls_key": tmp_path / "key"}

    def renew(key=None):
        tls = certificate_of(gateway)
        paths["tls_certificate"].write_bytes(tls.certificate)
        paths["tls_key"].write_bytes(key or tls.key)

    renew()
    own.roles["auth"].process.terminate()
    revive(own, "auth", **{name: str(path) for name, path in paths.items()}).await_ready()
    first = shown(own, "http")
    renew(key=certificate_of(gateway).key)  # Half way through a replacement.
    assert shown(own, "http") == shown(own, "grpc") == first
    renew()
    assert shown(own, "http") == shown(own, "grpc") != first


def test_a_server_serves_only_those_on_its_own_list(own, files):
    own.roles["keyserver"].process.terminate()
    revive(own, "keyserver", serve="peers").await_ready()
    north, place = own.members["north"], ["--dir", own.folder / "keyserver"]
    own.peers("keyserver").add(Peer(name="north", fingerprint=own.members["south"].home.fingerprint))
    refused = north.propose(study(parties=["north"]))
    north.approve(refused)
    with pytest.raises(StudyFailedError, match="keyserver does not serve north and evaluator"):
        north.result(refused, wait=60)
    assert "--replace" in cli("peer", "allow", "north", north.home.fingerprint, *place, status=2)
    cli("peer", "allow", "north", north.home.fingerprint, "--replace", *place)
    cli("peer", "allow", "evaluator", own.roles["evaluator"].facts["fingerprint"], *place)
    assert north.show(refused).status is Status.FAILED
    assert north.result(pool(own.members, files, recipients=["north"])).rows == expected(ROWS)
    assert all(entries(role) for role in own.roles.values())  # Each line of each log is JSON.
