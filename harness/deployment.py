"""A stack as a consortium would run it: TLS, peers in place of invites, and replicas behind a balancer."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cipherpool._internal.local.stack import Role, Stack, every_server
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.terms import ServerRef
from cipherpool_service.security import credentials
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.security.peers import Peer, Peers
from harness.balancer import Balancer


def revive(stack: Stack, key: str, **changes: Any) -> Role:
    """Starts a process in place of one that has ended, with its settings and its log."""
    old = stack.roles[key]
    old.process.wait()
    for pipe in (old.process.stdin, old.process.stdout):
        assert pipe
        pipe.close()
    stack.roles[key] = new = Role(old.server, old.folder, old.log.name)
    new.configure(**{**old.settings, **changes})
    return new


class Deployment(Stack):
    """A role's first replica goes by its name in `roles`, and its second by NAME+1."""

    def __init__(
        self,
        folder: Path,
        settings: Callable[[ServerRef], Mapping[str, Any]],
        replicas: int = 1,
        more: Sequence[ServerRef] = (),
    ) -> None:
        """The `more` servers have one replica."""
        super().__init__(folder, [*every_server(), *more], settings=settings)
        self._single = more
        self._replicas = replicas

    def __enter__(self) -> "Deployment":
        for server in self._refs:
            credentials.create(
                *self.place(server.name), server.role, server.name, server.operator or f"{server.name}-operator"
            )
        exports = {server.name: Peer.of(self.credentials(server.name)) for server in self._refs}
        for name in exports.keys() - {GATEWAY}:
            self.peers(GATEWAY).add(exports[name])
            self.peers(name).add(exports[GATEWAY])
        self.ca = self.folder / "ca.pem"
        self.ca.write_text(exports[GATEWAY].certificate)
        self.balancers = {scheme: Balancer(partial(self._gateway_ports, scheme)) for scheme in ("http", "grpc", "peer")}
        for server in self._refs:
            own = (
                {"http_port": 0, "peer_port": 0}
                if server.role == GATEWAY
                else {"gateway": self.urls["peer"], "serve": "anyone"}
            )
            settings = {"tls": True, **own, **self._own_settings(server)}
            for number in range(1 if server in self._single else self._replicas):
                role = Role(server, self.folder / server.name, f"log-{number}.jsonl")
                self.roles[f"{server.name}+{number}" if number else server.name] = role
                role.configure(**settings)
        return self

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        for balancer in self.balancers.values():
            balancer.close()

    @property
    def urls(self) -> dict[str, str]:
        schemes = {"http": "https", "grpc": "grpcs", "peer": "grpcs"}
        return {name: f"{schemes[name]}://localhost:{balancer.port}" for name, balancer in self.balancers.items()}

    def place(self, name: str) -> tuple[Path, Path]:
        return self.folder / name, self.folder / "secrets" / name

    def credentials(self, name: str) -> Credentials:
        return Credentials(*self.place(name))

    def peers(self, name: str) -> Peers:
        return Peers(self.folder / name / "peers")

    def connect(self) -> None:
        for role in self.roles.values():
            role.await_ready()
        self.admin = self._login(self.folder / "admin", self.roles[GATEWAY].facts["invite"], "grpc")
        give_up = time.monotonic() + 60
        while len(self.admin.status().servers) < len(self._refs) - 1:
            assert time.monotonic() < give_up, "a server did not log in"
            time.sleep(0.1)

    def _gateway_ports(self, scheme: str) -> list[int]:
        facts = [role.facts for role in list(self.roles.values()) if role.server.role == GATEWAY]
        return [int(known[scheme].rpartition(":")[2]) for known in facts if known]
