"""The server roles as child processes on loopback, each with its own folder, database and key."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import cipherpool_core.api.over_grpc  # noqa: F401 - loaded now, so that the first login need not wait
from cipherpool._internal.client import Client
from cipherpool._internal.home.folder import Home
from cipherpool._internal.local.launcher import Launcher, launched
from cipherpool_core.errors import InputError, UnavailableError
from cipherpool_core.registry import COUNTED, module_of
from cipherpool_core.runtime.admission import numbered
from cipherpool_core.runtime.roles import GATEWAY, HOLDER, HOST
from cipherpool_core.runtime.terms import ServerRef

START_SECONDS = 120


class Role:
    """One server's child process. It starts importing at once, waits for its settings, and exits with its parent."""

    def __init__(self, server: ServerRef, folder: Path, log: str = "log.jsonl") -> None:
        self.server = server
        self.folder = folder
        self.log = folder / log
        self.facts: dict[str, str] = {}
        self.settings: dict[str, Any] = {}
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.log.open("ab") as stream:
            self.input, self.output = self._start(stream)

    def _start(self, log: IO[bytes]) -> tuple[IO[bytes], IO[bytes]]:
        self.process = subprocess.Popen(
            [sys.executable, "-m", module_of(self.server.role), "--supervised"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=self.folder,
            bufsize=0,
            start_new_session=True,  # Ctrl-C reaches the supervisor alone, which stops them in order.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # The same, on Windows.
        )
        assert self.process.stdin
        assert self.process.stdout
        return self.process.stdin, self.process.stdout

    def kill(self) -> None:
        self.process.kill()

    def await_end(self, grace: float) -> None:
        """Waits for a role whose input is closed, and kills it after `grace` seconds."""
        try:
            self.process.wait(grace if self.settings else 0)  # Without settings, it has stored nothing.
        except subprocess.TimeoutExpired:
            self.kill()
            self.process.wait()

    def configure(self, **settings: Any) -> None:
        create = {"name": self.server.name, "operator": self.server.operator or f"{self.server.name}-operator"}
        place = {"directory": str(self.folder), "secret_file": str(self.folder.parent / "secrets" / self.server.name)}
        self.settings = {"create": create, **place, "monitor_port": 0, "grpc_port": 0, "drain_seconds": 5, **settings}
        line = json.dumps(self.settings)
        with contextlib.suppress(OSError):  # `await_ready` says why.
            self.input.write(f"{line}\n".encode())

    def await_ready(self) -> None:
        line = self._read_line(START_SECONDS)
        if not line:
            raise self.failure("did not start")
        self.facts = json.loads(line)

    def _read_line(self, seconds: float) -> bytes:
        """Returns the role's next line, or nothing once it has ended. It is killed if it takes longer."""
        (deadline := threading.Timer(seconds, self.kill)).start()
        try:
            return self.output.readline()
        finally:
            deadline.cancel()

    def failure(self, what: str) -> Exception:
        last = (self.log.read_text("utf-8", "replace").splitlines() or [""])[-1]
        with contextlib.suppress(ValueError, KeyError, TypeError):
            entry = json.loads(last)
            if entry["event"] == "cannot run":
                return InputError(f"{self.server.name} {what}. {entry['reason']}", entry["hint"])
        return UnavailableError(f"{self.server.name} {what}. Its log ends: {last}")


class ForkedRole(Role):
    """A role that a launcher forks. Its `process` is the launcher's, and `kill` ends all the launcher's roles."""

    def __init__(self, server: ServerRef, folder: Path, launcher: Launcher) -> None:
        self._launcher, self.process = launcher, launcher.process
        super().__init__(server, folder)

    def _start(self, log: IO[bytes]) -> tuple[IO[bytes], IO[bytes]]:
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
        with contextlib.suppress(OSError):  # `await_ready` says that it did not start.
            self._launcher.start(module_of(self.server.role), self.folder, (its_input, its_output, log.fileno()))
        os.close(its_input)
        os.close(its_output)
        return open(to_it, "wb", buffering=0), open(from_it, "rb", buffering=0)

    def kill(self) -> None:
        self._launcher.kill()

    def await_end(self, grace: float) -> None:
        while self._read_line(grace):  # Only its parent could wait for it, but its output closes as it exits.
            pass


def every_server() -> list[ServerRef]:
    """Returns the fewest servers with which a study runs under every protocol."""
    names = {role: numbered(role, counts.start) if len(counts) > 1 else [role] for role, counts in COUNTED.items()}
    return [ServerRef(GATEWAY, GATEWAY, None), *(ServerRef(name, role, None) for role in names for name in names[role])]


def holder_servers(names: Iterable[str]) -> list[ServerRef]:
    return [ServerRef(name, HOLDER, f"{name}-custodian") for name in names]


def host_servers(names: Iterable[str]) -> list[ServerRef]:
    return [ServerRef(name, HOST, None) for name in names]


def stop(roles: Iterable[Role], grace: float) -> None:
    roles = list(roles)
    for role in roles:
        role.input.close()
    for role in roles:
        role.await_end(grace)
        role.output.close()


def _home(folder: Path) -> Home:
    home = Home(folder)
    if not home.has_identity:
        home.create_identity()
    return home


class Stack:
    """A local gateway and its servers. Entering starts them; `connect` waits until they serve. A folder is reusable."""

    def __init__(
        self,
        folder: Path,
        servers: Sequence[ServerRef],
        http_port: int = 0,
        grpc_port: int = 0,
        settings: Callable[[ServerRef], Mapping[str, Any]] = lambda server: {},
        simulate_enclave: bool = False,
        launcher: Launcher | None = None,
    ) -> None:
        self._new_role = partial(ForkedRole, launcher=launcher) if launcher else Role
        self._simulate = simulate_enclave
        self._settings = settings
        self.folder = folder.resolve()
        self.roles: dict[str, Role] = {}
        self._refs = servers
        self._ports = {"http_port": http_port, "grpc_port": grpc_port}
        self._clients: list[Client] = []
        self.ca: Path | None = None
        self.common: dict[str, Any] = {}
        """Settings that `connect` gives to every server but the gateway."""

    def __enter__(self) -> "Stack":
        try:
            for server in self._refs:
                self.roles[server.name] = self._new_role(server, self.folder / server.name)
        except OSError as error:
            self.__exit__()
            raise InputError(f"Cannot use {self.folder}: {error.strerror}.") from None
        own = {**self._ports, "installed_with": ",".join(self.roles), **self._settings(self.roles[GATEWAY].server)}
        self.roles[GATEWAY].configure(**own)
        return self

    def __exit__(self, *error: object) -> None:
        for client in self._clients:
            client.disconnect()
        stop(self.servers, grace=10)
        stop((role for role in self.roles.values() if role.server.role == GATEWAY), grace=10)

    @property
    def servers(self) -> list[Role]:
        return [role for role in self.roles.values() if role.server.role != GATEWAY]

    @property
    def custodians(self) -> list[str]:
        return [str(server.operator) for server in self._refs if server.role == HOLDER]

    @property
    def urls(self) -> dict[str, str]:
        return {scheme: url for scheme, url in self.roles[GATEWAY].facts.items() if scheme in ("http", "grpc")}

    def tables_of(self, host: str) -> Path:
        return self.folder / host / "tables"

    def connect(self) -> None:
        gateway = self.roles[GATEWAY]
        gateway.await_ready()
        self.admin = self._login(self.folder / "admin", gateway.facts.get("invite"), "grpc")
        enrolled = {card.name for card in self.admin.identities()}
        for role in self.servers:
            name = role.server.name
            invite = None if name in enrolled else self.admin.invite(name, role=role.server.role)
            role.configure(gateway=self.urls["grpc"], invite=invite, serve="anyone", **self._own_settings(role.server))
        for role in self.servers:
            role.await_ready()

    def enrol(self, names: Sequence[str], scheme: str = "grpc") -> dict[str, Client]:
        """Enrols new members, each with its own folder, and has them trust each other's and the servers' keys."""
        clients = {name: self._login(self.folder / "members" / name, self.admin.invite(name), scheme) for name in names}
        fingerprints = {name: client.home.fingerprint for name, client in clients.items()}
        fingerprints |= {role.server.name: role.facts["fingerprint"] for role in self.servers}
        for client in clients.values():
            for name, fingerprint in fingerprints.items():
                client.home.trust(name, fingerprint, replace=True)
        return clients

    def _own_settings(self, server: ServerRef) -> Mapping[str, Any]:
        """Returns one server's settings. For a holder, it creates the custodian's key, which `enrol` later uses."""
        own: dict[str, Any] = {"simulate_enclave": True} if self._simulate and server.role != GATEWAY else {}
        if server.role == HOLDER:
            own["custodian"] = _home(self.folder / "members" / str(server.operator)).fingerprint
        return {**own, **self.common, **self._settings(server)}

    def _login(self, folder: Path, invite: str | None, scheme: str) -> Client:
        self._clients.append(Client.login(self.urls[scheme], invite, _home(folder), ca=self.ca))
        if self._simulate:
            self._clients.append(Client(folder, simulate_enclave=True))
        return self._clients[-1]


@contextlib.contextmanager
def temporary_stack(
    servers: Sequence[ServerRef], simulate_enclave: bool = False, launcher: Launcher | None = None
) -> Iterator[Stack]:
    """Yields a rehearsal's stack, which serves only gRPC and leaves nothing behind."""

    def settings(server: ServerRef) -> Mapping[str, Any]:
        return {"rest": False} if server.role == GATEWAY else {}

    with (
        contextlib.nullcontext(launcher) if launcher else launched() as launcher,
        tempfile.TemporaryDirectory(prefix="cipherpool-") as folder,
        Stack(Path(folder), servers, settings=settings, simulate_enclave=simulate_enclave, launcher=launcher) as stack,
    ):
        yield stack
