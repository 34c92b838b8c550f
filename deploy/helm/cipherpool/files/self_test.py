"""`helm test`: every server reaches its gateway, and each protocol whose servers are all here answers a study."""

import random
import secrets
import ssl
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from cipherpool import Client, Home
from cipherpool_auth.gateway import open_database
from cipherpool_auth.identities import Caller, Identities
from cipherpool_auth.settings import GatewaySettings
from cipherpool_core.api import messages as m
from cipherpool_core.crypto.identity import Card
from cipherpool_core.registry import PROTOCOLS
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.security.peers import Peers
from cipherpool_service.telemetry import logs

PEERS = Path("/etc/cipherpool/peers")


def await_connection(prefix: str, name: str) -> None:
    trusted, url = (
        ssl.create_default_context(cafile=PEERS / f"{name}.pem"),
        f"https://{prefix}-{name}-metrics:9470/metrics",
    )
    with httpx.Client(verify=trusted, trust_env=False, timeout=20) as http:
        for _ in range(60):
            with suppress(httpx.TransportError):
                page = http.get(url, extensions={"sni_hostname": "localhost"}).text
                if 'cipherpool_dependency_up{dependency="gateway"} 1' in page:
                    return print(f"{name} reaches its gateway.")
            time.sleep(2)
    sys.exit(f"{name} does not reach its gateway. Are they each other's peers?")


def run_study(protocol: str, servers: Sequence[Card], clients: Sequence[Client]) -> None:
    values = {client.name: random.choices(range(1000), k=50) for client in clients}
    tables, query = [[{"x": value} for value in own] for own in values.values()], "SELECT COUNT(*), SUM(x) FROM t"
    study = {
        "name": "helm-test",
        "protocol": protocol,
        "parties": list(values),
        "servers": {card.name: {"fingerprint": card.fingerprint} for card in servers},
        "tables": {"t": {"columns": {"x": {"type": "integer", "min": 0, "max": 999}}}},
        "query": query,
    }
    for client in clients:
        for card in (*servers, *(other.home.unlock().card(other.name) for other in clients)):
            client.home.trust(card.name, card.fingerprint)
    if PROTOCOLS[protocol].subject.has_owner:
        clients[0].tables.put("t", [row for table in tables for row in table], study)
        try:
            answer = clients[0].tables.query(query).rows
        finally:
            clients[0].tables.drop("t")
    else:
        study_id = clients[0].propose(study)
        for client in clients:
            client.approve(study_id)
        for client, table in zip(clients, tables, strict=True):
            client.contribute(study_id, table)
        answer = clients[0].result(study_id).rows
    wanted = ((50 * len(clients), sum(map(sum, values.values()))),)
    if answer != wanted:
        sys.exit(f"{protocol} answered {answer}, and not {wanted}.")
    print(f"{protocol} gave the right answer.")


def run_studies(url: str, servers: Sequence[Card]) -> None:
    """With the gateway's keys, it enrols two members, and revokes them afterwards."""
    settings = GatewaySettings.load()
    own = Credentials(settings.directory, settings.secret_file)
    identities = Identities(open_database(settings, own), own, [], None)
    root: Path | None = PEERS / f"{GATEWAY}.pem"
    if settings.tls_certificate:
        issuer = settings.tls_certificate.with_name("ca.crt")
        root = issuer if issuer.exists() else None
    with ExitStack() as cleanup:
        clients = []
        for name in (f"helm-test-{secrets.token_hex(4)}" for _ in range(2)):
            invite = identities.invite(GATEWAY, m.InviteRequest(name=name, valid_seconds=600)).code
            cleanup.callback(identities.revoke, Caller(own.card, True, None), m.RevokeRequest(name=name))
            home = Home(cleanup.enter_context(tempfile.TemporaryDirectory()))
            home.create_identity()
            clients.append(cleanup.enter_context(Client.login(url, invite, home, ca=root)))
        for protocol in PROTOCOLS.values():
            roles = [card.role for card in servers]
            if not protocol.servers or "enclave" in protocol.options.model_fields:
                continue  # It needs custodians, an allow-list or a measurement.
            if any(step.heavy for step in protocol.steps):
                continue  # It takes minutes.
            if all(roles.count(role) in counts for role, counts in protocol.servers.items()):
                run_study(protocol.name, [card for card in servers if card.role in protocol.servers], clients)
            else:
                print(f"{protocol.name} was not tried, because another organisation decides whom its servers serve.")


def main(prefix: str, url: str, listed: str) -> None:
    names, peers = listed.split(","), Peers(PEERS).all()
    servers = [card for name in names if name != GATEWAY and (card := peers[name].card)]
    for card in servers:
        await_connection(prefix, card.name)
    if GATEWAY in names:
        run_studies(url, servers)


if __name__ == "__main__":
    logs.configure("test")
    main(*sys.argv[1:])
