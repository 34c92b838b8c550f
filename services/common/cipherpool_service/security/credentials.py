"""A server's own keys, in server.json, encrypted under a secret that is kept elsewhere."""

import secrets
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import ValidationError

from cipherpool_core.crypto.identity import Card, Identity, WireName, digest
from cipherpool_core.errors import InputError
from cipherpool_core.files import write_private
from cipherpool_core.record import Bytes32, Record
from cipherpool_service.security import pki
from cipherpool_service.settings import read_file
from cipherpool_service.telemetry.logs import log

FILE = "server.json"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
MIN_SECRET = 32

_NONCE = bytes(12)  # A fresh salt makes each key single-use.


class _Sealing(Record):
    secret: Bytes32
    start: float
    """The time at which this key goes on the server's card. Every replica must have loaded it by then."""


class _Keys(Record):
    seed: Bytes32
    sealing: list[_Sealing]


class _File(Record):
    version: Literal[1] = 1
    name: WireName
    role: WireName
    operator: WireName
    hosts: list[str]
    certificate: str
    salt: Bytes32 = bytes(32)
    keys: bytes = b""

    @property
    def context(self) -> bytes:
        return digest("server", self.name, self.role, self.operator, self.certificate)


def _secrets(path: Path) -> list[bytes]:
    lines = read_file(path).split()
    if not lines or min(map(len, lines)) < MIN_SECRET:
        raise InputError(
            f"Each line of {path} must be a random secret of {MIN_SECRET} characters or more.",
            "Make one with: openssl rand -hex 32",
        )
    return lines


def _write(path: Path, secret_file: Path, public: _File, keys: _Keys, replace: bool) -> bool:
    salt = secrets.token_bytes(32)
    locked = AESGCM(digest("at-rest", salt, _secrets(secret_file)[0])).encrypt(_NONCE, keys.pack(), public.context)
    text = public.model_copy(update={"salt": salt, "keys": locked}).model_dump_json(indent=2)
    return write_private(path, f"{text}\n".encode(), replace)


def create(directory: Path, secret_file: Path, role: str, name: str, operator: str, hosts: Sequence[str] = ()) -> bool:
    """Creates a server's keys, and the secret if missing. Returns False if keys exist: they are never replaced."""
    if not secret_file.exists():
        write_private(secret_file, f"{secrets.token_hex(32)}\n".encode(), replace=False)
    keys = _Keys(seed=secrets.token_bytes(32), sealing=[_Sealing(secret=secrets.token_bytes(32), start=0)])
    identity, hosts = Identity(keys.seed), [host.lower() for host in hosts or LOOPBACK]
    pki.alternative_names(hosts)
    root = pki.root_certificate(identity, identity.card(name, role, operator).fingerprint)
    public = _File(name=name, role=role, operator=operator, hosts=hosts, certificate=root)
    return _write(directory / FILE, secret_file, public, keys, replace=False)


class Credentials:
    def __init__(self, directory: Path, secret_file: Path) -> None:
        self._path, self._secret_file = directory / FILE, secret_file
        if not self._path.exists():
            raise InputError(f"There is no server in {directory}.", "Make one with: cipherpool server init ROLE")
        self._lock = threading.Lock()
        self._text = read_file(self._path)
        self._public, self._keys = self._open(self._text)
        self.hosts, self.root_certificate = self._public.hosts, self._public.certificate
        self._derive()

    def refresh(self) -> None:
        """Reloads the keys after a rotation. If the file cannot be opened, the keys stay as they are."""
        with self._lock:
            try:
                if (text := read_file(self._path)) != self._text:
                    public, keys = self._open(text)
                    if public.context != self._public.context:
                        raise InputError(f"{self._path} now belongs to another server.")
                    self._text, self._keys = text, keys
            except InputError as error:
                log.error("keys not reloaded", reason=error.message)
            if self.identity.export_secrets()[1] != self._sealing():
                self._derive()

    def rotate(self, delay: float, forget: bool) -> None:
        """Adds a sealing key, and encrypts the file under the first secret. `forget` drops the retired keys."""
        in_use = self._sealing()[0]
        kept = [key for key in self._keys.sealing if not forget or key.secret == in_use or key.start > time.time()]
        new = _Sealing(secret=secrets.token_bytes(32), start=time.time() + delay)
        _write(self._path, self._secret_file, self._public, _Keys(seed=self._keys.seed, sealing=[*kept, new]), True)

    def _sealing(self) -> tuple[bytes, ...]:
        order = sorted(self._keys.sealing, key=lambda key: (key.start > time.time(), -key.start))
        return tuple(key.secret for key in order)

    def _derive(self) -> None:
        self.identity: Identity = Identity(self._keys.seed, self._sealing())
        self.card: Card = self.identity.card(self._public.name, self._public.role, self._public.operator)

    def _open(self, text: bytes) -> tuple[_File, _Keys]:
        try:
            public = _File.model_validate_json(text)
        except ValidationError:
            raise InputError(f"{self._path} is damaged, or was written by a newer release.") from None
        for secret in _secrets(self._secret_file):
            try:
                plain = AESGCM(digest("at-rest", public.salt, secret)).decrypt(_NONCE, public.keys, public.context)
            except InvalidTag:
                continue
            return public, _Keys.unpack(plain)
        raise InputError(f"No secret in {self._secret_file} opens {self._path}.")
