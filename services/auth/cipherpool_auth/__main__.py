"""Serves the gateway over REST and gRPC."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager

import uvicorn

import cipherpool_core.plan.compiler  # noqa: F401 - loaded now, so that the first proposal need not wait
from cipherpool_auth import rest, rpc
from cipherpool_auth.gateway import Gateway
from cipherpool_auth.settings import GatewaySettings
from cipherpool_core.api.address import host_and_port
from cipherpool_core.errors import InputError
from cipherpool_core.files import write_private
from cipherpool_core.runtime.protocol import GATEWAY
from cipherpool_service import process


@asynccontextmanager
async def serving(settings: GatewaySettings) -> AsyncIterator[Mapping[str, str]]:
    gateway = Gateway(settings, asyncio.get_running_loop())
    grpc_server = await rpc.server(gateway)
    try:
        family = socket.AF_INET6 if ":" in settings.bind else socket.AF_INET
        listener = socket.create_server((settings.bind, settings.http_port), family=family)
        # Connections inherit this. Without it, each reply waits 40 ms for a delayed acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        grpc_port = grpc_server.add_insecure_port(host_and_port(settings.bind, settings.grpc_port))
    except (OSError, RuntimeError):
        raise InputError(f"Port {settings.http_port} or {settings.grpc_port} is in use.", "Choose others.") from None
    config = uvicorn.Config(
        rest.application(gateway), log_level="critical", lifespan="off", timeout_graceful_shutdown=5
    )
    http_server = uvicorn.Server(config)
    await grpc_server.start()
    http = asyncio.create_task(http_server.serve([listener]))
    clock = asyncio.create_task(gateway.keep_time())
    facts = {
        "name": gateway.card.name,
        "fingerprint": gateway.card.fingerprint,
        "http": f"http://{host_and_port(settings.bind, listener.getsockname()[1])}",
        "grpc": f"grpc://{host_and_port(settings.bind, grpc_port)}",
    }
    if invite := gateway.identities.first_invite():
        write_private(settings.keys / "admin-invite", f"{invite}\n".encode())
        facts["invite"] = invite
    yield facts
    clock.cancel()
    gateway.close()
    http_server.should_exit = True
    await asyncio.gather(grpc_server.stop(5), http)


@contextmanager
def running(settings: GatewaySettings) -> Iterator[Mapping[str, str]]:
    """The event loop gets a thread, because the main one waits for signals."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    servers = serving(settings)
    yield asyncio.run_coroutine_threadsafe(servers.__aenter__(), loop).result()
    asyncio.run_coroutine_threadsafe(servers.__aexit__(None, None, None), loop).result()


if __name__ == "__main__":
    process.main(GATEWAY, GatewaySettings, running)
