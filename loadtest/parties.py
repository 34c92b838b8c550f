"""The parties of whole studies, in a process for each user.

OpenFHE, DuckDB and sealing never yield to gevent. In Locust's process, one user's work would be another's latency.
"""

import json
import math
import secrets
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from cipherpool import Client
from loadtest import workload
from loadtest.workload import GROUPS, HOLDERS, HOST, PARTIES, WAIT, Row, Totals


class Parties:
    """The child exits when this process does."""

    def __init__(self, homes: Path) -> None:
        command = [sys.executable, "-m", __name__, str(homes)]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, url: str, protocol: str, tables: Sequence[Sequence[Row]]) -> Totals:
        assert self._child.stdin
        assert self._child.stdout
        print(json.dumps([url, protocol, tables]), file=self._child.stdin, flush=True)
        reply: Totals | str = json.loads(self._child.stdout.readline() or '"The process of the parties has ended."')
        if isinstance(reply, str):
            raise RuntimeError(reply)
        return reply


@cache
def _clients(homes: Path, url: str) -> list[Client]:
    return [Client(homes / party, url=url, patience=0, simulate_enclave=True) for party in PARTIES]


def _stored(owner: Client, rows: Sequence[Row]) -> Totals:
    """The whole life of a table. Other users have the same owner, so it has a name of its own."""
    name, study = f"t{secrets.token_hex(8)}", workload.study("outsourced", [owner.name], len(rows))
    owner.tables.put(name, workload.as_table(rows), study)
    try:
        return workload.added(owner.tables.query(study["query"].replace("FROM t", f"FROM {name}")).rows)
    finally:
        owner.tables.drop(name)


def _guarded(clients: Sequence[Client], rows: Sequence[Row]) -> Totals:
    """The whole life of a secret, which is the rows. The parties are its custodians too."""
    name, own = f"s{secrets.token_hex(8)}", clients[0].secrets
    own.split(name, json.dumps(rows).encode(), list(HOLDERS), 2, wait=WAIT)
    try:
        request = own.request(name, "load")
        for client in clients[1:]:
            client.secrets.approve(request.id)
        return workload.expected(json.loads(own.recover(name, wait=WAIT).content))
    finally:
        own.drop(name)


def _selected(client: Client, rows: Sequence[Row]) -> Totals:
    """A query of the host's table for each group. They take the schemes in turn."""
    totals: Totals = {}
    for group, scheme in zip(GROUPS, ("ot", "paillier", "bfv"), strict=True):
        picked = [at for at, row in enumerate(rows, 1) if row[0] == group]
        result = client.hosted.select(f"{HOST}/t", "x", picked, statistics=["count", "sum"], scheme=scheme)
        totals[group] = [int(str(cell)) for cell in result.rows[0]]
    return totals


def _fitted(clients: Sequence[Client], study_id: str, tables: Sequence[Sequence[Row]]) -> Totals:
    """The parties stay for the rounds together. Each group's sum is worked out from the model's rate for it."""
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(lambda client, rows: client.contribute(study_id, workload.as_table(rows)), clients, tables))
    results = clients[0].analyses(study_id, wait=WAIT)
    first, *others = (float(str(row[1])) for row in results["rates"].rows)
    counts = workload.added(results["totals"].rows)
    rates = zip(GROUPS, (math.exp(first + other) for other in (0, *others)), strict=True)
    return {group: [counts[group][0], round(counts[group][0] * rate)] for group, rate in rates}


def _study(homes: Path, url: str, protocol: str, tables: Sequence[Sequence[Row]]) -> Totals:
    if protocol == "agents":
        with Client(homes / workload.ANALYST, url=url, patience=0) as analyst:
            return workload.added(analyst.datasets.query(workload.study("shares")["query"]).rows)
    clients = _clients(homes, url)
    if protocol == "outsourced":
        return _stored(clients[0], [row for rows in tables for row in rows])
    if protocol == "secret":
        return _guarded(clients, [row for rows in tables for row in rows])
    if protocol == "select":
        return _selected(clients[0], tables[0])
    forms = {"shares-join": workload.join, "shares-model": workload.model}
    study_id = clients[0].propose(forms[protocol]() if protocol in forms else workload.study(protocol))
    for client in clients:
        client.approve(study_id)
    if protocol == "shares-model":
        return _fitted(clients, study_id, tables)
    for client, rows in zip(clients, tables, strict=True):
        client.contribute(study_id, workload.as_table(rows), wait=WAIT)
    return workload.added(clients[0].result(study_id, wait=WAIT).rows)


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            print(json.dumps(_study(Path(sys.argv[1]), *json.loads(line))), flush=True)
        except Exception as error:
            print(json.dumps(repr(error)), flush=True)
