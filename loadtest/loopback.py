"""PostgreSQL, Redis and the roles as processes on loopback, in plain text."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import psycopg

from cipherpool import TableHost
from cipherpool._internal.local.stack import Stack
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.terms import ServerRef
from harness.backends import Backends
from loadtest import workload
from loadtest.site import BUDGET, UNLIMITED, Site, servers_for


@contextmanager
def started(folder: Path, scenarios: Collection[str]) -> Iterator[Site]:
    def settings(server: ServerRef) -> dict[str, object]:
        if server.name == workload.ENCLAVE:
            return {"simulate_enclave": True}
        return {**backends.settings(server), **(UNLIMITED if server.role == GATEWAY else {})}

    with Backends(fsync=True) as backends, Stack(folder, servers_for(scenarios), settings=settings) as stack:
        stack.connect()
        first = stack.enrol(workload.PARTIES)[workload.PARTIES[0]]
        if "select" in scenarios:
            host = TableHost(stack.tables_of(workload.HOST))
            host.put("t", workload.as_table(workload.HOSTED), ["x"])
            host.allow(first.name, first.home.fingerprint, BUDGET, bfv=True)
        processes = defaultdict(list)
        for role in stack.roles.values():
            processes[role.server.role].append(role.process.pid)
        with psycopg.connect(backends.postgres.url()) as connection:
            processes["postgres"] = [psutil.Process(connection.info.backend_pid).ppid()]
        processes["redis"] = [backends.redis.info()["process_id"]]
        yield Site(stack.urls, stack.enrol, processes)
