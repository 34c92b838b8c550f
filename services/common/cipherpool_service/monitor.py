"""Every role's monitoring endpoints: /metrics, /livez and /readyz, and the same health checks over gRPC."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

import grpc
import sqlalchemy as sa
from grpc_health.v1 import health_pb2
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from cipherpool_core.errors import CipherpoolError
from cipherpool_core.runtime.roles import Status
from cipherpool_service.security.listening import Listening
from cipherpool_service.storage.database import Database
from cipherpool_service.storage.schema import scopes
from cipherpool_service.telemetry import metrics

HEALTH = "grpc.health.v1.Health"
Check = Callable[[], object]


class Monitor:
    """A role's health checks, which pass unless they raise. Redis is only `optional`, as losing it loses no job."""

    def __init__(self, database: Database, live: Callable[[], bool], measure: Check) -> None:
        self._database, self._live, self._measure = database, live, measure
        self.needs: dict[str, Check] = {"database": database.ping}
        self.optional: dict[str, Check] = {}
        self.draining = False
        self._checking = threading.Lock()

    def faults(self, probe: str) -> list[str]:
        if probe == "liveness":
            return [] if self._live() else ["stuck"]
        return ["draining"] if self.draining else self._failing(self.needs)

    def check(self, wire: bytes, context: Any, *services: str) -> bytes:
        """Answers a gRPC health check for `liveness`, or for `readiness`, which "" and `services` also mean."""
        reply = health_pb2.HealthCheckResponse
        with suppress(Exception):
            name = health_pb2.HealthCheckRequest.FromString(wire).service
            if name in ("", "liveness", "readiness", *services):
                status = reply.NOT_SERVING if self.faults(name) else reply.SERVING
                return bytes(reply(status=status).SerializeToString())
        context.set_code(grpc.StatusCode.NOT_FOUND)
        return b""

    def grpc_handler(self) -> Any:
        return grpc.method_handlers_generic_handler(HEALTH, {"Check": grpc.unary_unary_rpc_method_handler(self.check)})

    def serve(self, listening: Listening, port: int, secure: bool) -> str:
        """Serves the HTTP endpoints until the process ends, and returns their address."""
        listener, page = listening.socket(port), self._page
        context = listening.ssl_context(listening.own) if secure else None

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                status, body = page(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", CONTENT_TYPE_LATEST)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *ignored: Any) -> None:
                pass

        def accept() -> None:
            while True:
                with suppress(Exception):  # A malformed request must not end the thread.
                    connection, address = listener.accept()
                    connection.settimeout(5)
                    with (
                        connection,
                        context.wrap_socket(connection, server_side=True) if context else connection as stream,
                    ):
                        Handler(stream, address, None)  # type: ignore[arg-type]

        for _ in range(4):
            threading.Thread(target=accept, daemon=True).start()
        return listening.url("http", listener.getsockname()[1])

    def _page(self, path: str) -> tuple[int, bytes]:
        if probe := {"/livez": "liveness", "/readyz": "readiness"}.get(path):
            faults = self.faults(probe)
            return 503 if faults else 200, f"{', '.join(faults) or 'ok'}\n".encode()
        if path != "/metrics":
            return 404, b"The paths are /metrics, /livez and /readyz.\n"
        if "database" not in self._failing({**self.needs, **self.optional}):
            with suppress(CipherpoolError):
                self._count_studies()
                self._measure()
        return 200, generate_latest()

    def _count_studies(self) -> None:
        with self._database.read() as connection:
            rows = connection.execute(sa.select(scopes.c.status, sa.func.count()).group_by(scopes.c.status))
            counts = dict(rows.tuples().all())
        for status in Status:
            metrics.STUDIES.labels(status.value).set(counts.get(status.value, 0))

    def _failing(self, checks: Mapping[str, Check]) -> list[str]:
        """Returns the failing checks. One thread checks at a time, so a hung database leaves others for liveness."""
        if not self._checking.acquire(timeout=2):
            return ["database"]
        failing = []
        try:
            for name, check in checks.items():
                try:
                    check()
                except CipherpoolError:
                    failing.append(name)
                metrics.UP.labels(name).set(name not in failing)
        finally:
            self._checking.release()
        return failing
