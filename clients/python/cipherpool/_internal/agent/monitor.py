"""The agent's probes and metrics: /livez, /readyz and /metrics. No label holds a name that anyone chose."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, get_args
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.metrics import disable_created_metrics

from cipherpool._internal.agent.ledger import Outcome
from cipherpool_core.errors import InputError
from cipherpool_core.release import RELEASE


class _Handler(WSGIRequestHandler):
    timeout = 5

    def log_message(self, *ignored: Any) -> None:
        pass


class Monitor:
    def __init__(self, live: Callable[[], bool], connected: Callable[[], bool]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._probes, self._registry = {"/livez": live, "/readyz": connected}, (own := CollectorRegistry())
        ProcessCollector(registry=own)
        info = Gauge("cipherpool_info", "The role and the release", ["role", "version"], registry=own)
        info.labels("agent", RELEASE).set(1)
        up = Gauge("cipherpool_dependency_up", "Whether it answered just now", ["dependency"], registry=own)
        up.labels("gateway").set_function(connected)
        self.decisions = Counter("cipherpool_agent_decisions", "Decisions on studies", ["outcome"], registry=own)
        self.notices = Counter("cipherpool_agent_notices", "Attempts to send a notice", ["outcome"], registry=own)
        self.referred = Gauge("cipherpool_agent_referred", "Open studies that wait for a person", registry=own)
        self.unreadable = Gauge("cipherpool_agent_unreadable", "Of those, the ones whose rows failed", registry=own)
        self.spent = Gauge("cipherpool_agent_budget_spent_ratio", "The most that a dataset has spent", registry=own)
        for outcome in get_args(Outcome):  # Start at 0: rate() misses a series' first value.
            self.decisions.labels(outcome)
        for outcome in ("sent", "failed"):
            self.notices.labels(outcome)

    @contextmanager
    def serving(self, bind: str, port: int) -> Iterator[int]:
        """Serves plain HTTP within the block, and yields the port."""
        metrics = make_wsgi_app(self._registry)

        def application(environ: Any, start: Any) -> Iterable[bytes]:
            if (path := environ["PATH_INFO"]) == "/metrics":
                return list(metrics(environ, start))
            probe = self._probes.get(path)
            status = "404 Not Found" if probe is None else "200 OK" if probe() else "503 Service Unavailable"
            start(status, [("Content-Type", "text/plain")])
            return [f"{status}\n".encode()]

        class Server(ThreadingWSGIServer):
            address_family = socket.AF_INET6 if ":" in bind else socket.AF_INET

        try:
            server = make_server(bind, port, application, Server, _Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on {bind}, port {port}: {error.strerror}.") from None
        with server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield server.server_port
            finally:
                server.shutdown()
