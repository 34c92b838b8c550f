"""The servers that a load test starts for itself, whichever way it runs them."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import pyarrow.csv

from cipherpool import Client
from cipherpool._internal.local.stack import every_server, host_servers
from cipherpool_core.runtime.roles import HOLDER
from cipherpool_core.runtime.terms import ServerRef
from harness.agents import agents
from loadtest import workload

UNLIMITED = {"rate": 10**6, "bulk_rate": 10**6, "open_studies": 10**6}
"""The gateway's settings."""

BUDGET = 10**9
"""Of queries, at the table host."""


@dataclass(frozen=True)
class Site:
    urls: dict[str, str]
    """By scheme. The parties have enrolled, and the first may query the host's table."""

    enrol: Callable[[Sequence[str]], dict[str, Client]]
    processes: dict[str, list[int]]
    ca: Path | None = None


def servers_for(scenarios: Collection[str]) -> list[ServerRef]:
    own = {
        "secret": [ServerRef(name, HOLDER, custodian) for name, custodian in workload.HOLDERS.items()],
        "prefhe-sgx": [ServerRef(workload.ENCLAVE, "keyserver", workload.ENCLAVE)],
        "select": host_servers([workload.HOST]),
    }
    return [*every_server(), *(server for scenario in own if scenario in scenarios for server in own[scenario])]


def owners_agents(site: Site, folder: Path) -> AbstractContextManager[object]:
    """Enrols the owners and the analyst. The agents run on this machine, wherever the servers do."""
    pyarrow.csv.write_csv(workload.as_table(workload.HOSTED), data := folder / "hosted.csv")
    members = site.enrol([*workload.OWNERS, workload.ANALYST])
    return agents({name: (members[name].home, workload.policy(data)) for name in workload.OWNERS})
