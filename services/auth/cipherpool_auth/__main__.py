"""Serves the gateway over REST and gRPC."""

import asyncio
import socket
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

import cipherpool_core.plan.compiler  # noqa: F401 - loaded now, so that the first proposal need not wait
from cipherpool_auth import rpc
from cipherpool_auth.gateway import Gateway, open_database
from cipherpool_auth.identities import Identities
from cipherpool_auth.settings import GatewaySettings
from cipherpool_core.errors import CipherpoolError
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_service import process
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.security.listening import Listening
from cipherpool_service.telemetry import logs

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

THREADS = 16
"""The size of the thread pool. Requests that wait for one busy study's lock must leave threads for the others."""


def _serve_rest(
    gateway: Gateway, settings: GatewaySettings, listening: Listening, listener: socket.socket
) -> Callable[[], Awaitable[None]]:
    """Starts serving REST, and returns what stops it. Its libraries are slow to import, and a rehearsal needs none."""
    import uvicorn

    from cipherpool_auth import rest

    config = uvicorn.Config(
        rest.application(gateway),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=int(settings.drain_seconds),
        ssl_context_factory=(lambda config, default: listening.ssl_context(listening.public))
        if settings.secure
        else None,
    )
    server = uvicorn.Server(config)
    task = asyncio.create_task(server.serve([listener]))

    async def stop() -> None:
        server.should_exit = True
        await task

    return stop


@asynccontextmanager
async def serving(settings: GatewaySettings, own: Credentials) -> AsyncIterator[Mapping[str, str]]:
    listening = Listening(settings, own)
    gateway = Gateway(settings, own, listening.hosts)

    def peer_roots() -> bytes:
        """Returns the peers' root certificates and the gateway's own, because TLS needs at least one."""
        return "\n".join([own.root_certificate, *(peer.certificate for peer in gateway.peers.all().values())]).encode()

    listener, grpc_server = listening.socket(settings.http_port) if settings.rest else None, rpc.server(gateway)
    ports = {"http": listener.getsockname()[1]} if listener else {}
    ports["grpc"] = listening.grpc_port(grpc_server, settings.grpc_port)
    if settings.secure:
        ports["peer"] = listening.grpc_port(grpc_server, settings.peer_port, peer_roots)
    gateway.connections.ports.update(ports.values())
    facts = {name: listening.url("http" if name == "http" else "grpc", port) for name, port in ports.items()}
    facts["monitor"] = gateway.monitor.serve(listening, settings.monitor_port, settings.secure)
    stops = [_serve_rest(gateway, settings, listening, listener)] if listener else []
    await grpc_server.start()
    housekeeping = asyncio.create_task(gateway.keep_house())
    if process.supervised() and not gateway.identities.has_admin():
        facts["invite"] = gateway.identities.admin_invite()
    yield facts
    gateway.drain()
    await asyncio.gather(grpc_server.stop(settings.drain_seconds), *(stop() for stop in stops))
    housekeeping.cancel()


@contextmanager
def running(settings: GatewaySettings, own: Credentials) -> Iterator[Mapping[str, str]]:
    """Runs the event loop on a thread of its own, because the main thread waits for signals."""
    loop = new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(THREADS))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    servers = serving(settings, own)
    yield asyncio.run_coroutine_threadsafe(servers.__aenter__(), loop).result()
    asyncio.run_coroutine_threadsafe(servers.__aexit__(None, None, None), loop).result()


def print_admin_invite() -> None:
    logs.configure(GATEWAY)
    try:
        settings = GatewaySettings.load()
        own = Credentials(settings.directory, settings.secret_file)
        print(Identities(open_database(settings, own), own, [], None).admin_invite())
    except CipherpoolError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    if sys.argv[1:] == ["--admin-invite"]:
        print_admin_invite()
    else:
        process.main(GATEWAY, GatewaySettings, running)
