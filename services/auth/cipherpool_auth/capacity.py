"""Caps on what callers hold open at the gateway: connections, incoming bodies, and calls that wait for messages.

At a cap, the caller that holds the most loses its oldest. So a flood displaces itself, and a member who arrives during
one is still served.
"""

import asyncio
import ipaddress
import itertools
import os
import socket
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TypeVar

from cipherpool_core.errors import CipherpoolError, InputError, RateError
from cipherpool_service.telemetry import metrics

Body = TypeVar("Body")
Endpoint = tuple[str, int]

TRIM_SECONDS = 0.2
_DESCRIPTORS = 65536
_NEWCOMERS = 8


class Places:
    """A fixed number of places that callers share. Only the event loop's thread may use it."""

    def __init__(self, what: str, most: int) -> None:
        self._what, self._most = what, most
        self._held: dict[str, dict[object, Callable[[], object]]] = {}
        self.count = 0

    @contextmanager
    def hold(self, owner: str, displace: Callable[[], object]) -> Iterator[None]:
        """Holds a place for `owner`, and calls `displace` if the place is taken away to make room."""
        if self.count >= self._most:
            greediest = max(self._held, key=lambda name: len(self._held[name]))
            oldest, displaced = next(iter(self._held[greediest].items()))
            self._leave(greediest, oldest)
            displaced()
            metrics.DISPLACED.labels(self._what).inc()
        self._held.setdefault(owner, {})[place := object()] = displace
        self.count += 1
        try:
            yield
        finally:
            self._leave(owner, place)

    def _leave(self, owner: str, place: object) -> None:
        if self._held.get(owner, {}).pop(place, None):
            self.count -= 1
            if not self._held[owner]:
                del self._held[owner]


class Bodies(Places):
    def __init__(self, most: int, seconds: float) -> None:
        super().__init__("body", most)
        self._seconds = seconds

    async def read(self, owner: str, coming: Awaitable[Body]) -> Body:
        """Awaits a body in the request's own task, since a second task would cost as much as a small request."""
        task, refusals = asyncio.current_task(), list[CipherpoolError]()
        assert task

        def refuse(error: CipherpoolError) -> None:
            if not refusals:
                refusals.append(error)
                task.cancel()

        def late() -> None:
            refuse(InputError(f"The request did not arrive within {self._seconds:g} seconds."))

        def displaced() -> None:
            refuse(RateError("Too many requests are on their way at once.", "Try again in a second."))

        timer = asyncio.get_running_loop().call_later(self._seconds, late)
        try:
            with self.hold(owner, displaced):
                return await coming
        except asyncio.CancelledError:
            if refusals:
                raise refusals[0] from None
            raise
        finally:
            timer.cancel()


@lru_cache(maxsize=4096)
def _plain(endpoint: Endpoint) -> Endpoint:
    """Normalises an endpoint, because gRPC's sockets give an IPv4 address in its IPv6 form."""
    address = ipaddress.ip_address(endpoint[0].partition("%")[0])
    return str(getattr(address, "ipv4_mapped", None) or address), endpoint[1]


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """Wraps a descriptor without copying or closing it: closing any descriptor of a file drops SQLite's locks on it."""
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()


def _allow_descriptors(wanted: int) -> int:
    """Raises the limit on open files as far as it may towards `wanted`, and returns it."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        limit = max(soft, wanted) if hard == resource.RLIM_INFINITY else min(max(soft, wanted), hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _descriptors() -> list[int]:
    """Windows cannot list a process's sockets, so there the gateway has no cap, and listens only on loopback."""
    return [] if sys.platform == "win32" else sorted(map(int, os.listdir("/dev/fd")))


class Connections:
    """The cap on connections. It acts on raw sockets, as neither gRPC nor uvicorn can close one to admit another."""

    def __init__(self, most: int) -> None:
        self.most = min(most, _allow_descriptors(max(_DESCRIPTORS, 4 * most)) // 2)
        self.ports: set[int] = set()
        self._owners: dict[Endpoint, str] = {}
        self._arrivals: dict[Endpoint, int] = {}
        self._serial = itertools.count()

    def claim(self, remote: Endpoint, owner: str) -> None:
        """Records who has authenticated on a connection. Unauthenticated connections are closed before these."""
        with suppress(ValueError):
            self._owners[_plain(remote)] = owner

    def trim(self) -> None:
        claimed, found = set(self._owners), self._open()
        for remote in claimed - found.keys():
            del self._owners[remote]
        self._arrivals = {x: self._arrivals[x] if x in self._arrivals else next(self._serial) for x in found}
        metrics.CONNECTIONS.set(len(found))
        for remote in self._by_claim()[self.most :] if len(found) > self.most else ():
            with suppress(OSError), _borrowed(found[remote]) as connection:
                if _plain(connection.getpeername()) == remote:
                    connection.shutdown(socket.SHUT_RDWR)  # gRPC or uvicorn then sees EOF, and closes the socket.
                    metrics.DISPLACED.labels("connection").inc()

    def _by_claim(self) -> list[Endpoint]:
        """Returns the connections, with those that most deserve to stay open first.

        Each authenticated caller's newest comes first, then each one's next, and so on. Unauthenticated connections
        come last, except for the newest few from each address. Otherwise a caller that held every connection would
        keep a member from logging in.
        """
        ranks, held = {}, defaultdict[str, int](int)
        for remote in sorted(self._arrivals, key=self._arrivals.__getitem__, reverse=True):
            held[owner := self._owners.get(remote, remote[0])] += 1
            stranger = remote not in self._owners
            ranks[remote] = (stranger and held[owner] > _NEWCOMERS, held[owner] + stranger * _NEWCOMERS)
        return sorted(ranks, key=ranks.__getitem__)

    def _open(self) -> dict[Endpoint, int]:
        found = {}
        for descriptor in _descriptors():
            with suppress(OSError), _borrowed(descriptor) as connection:
                if connection.family in (socket.AF_INET, socket.AF_INET6) and connection.getsockname()[1] in self.ports:
                    found[_plain(connection.getpeername())] = descriptor
        return found
