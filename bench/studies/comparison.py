"""Figures 5 to 8 of the report on Prio and UnLynx: the sum of one 64-bit number from each provider, three ways."""

import random
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import pyarrow as pa

from bench.measure import on_one_core
from bench.plot import lines
from bench.solo import Solo
from cipherpool._internal.local.stack import Stack
from cipherpool._internal.offline import read_rows
from cipherpool_core.protocols.aggregators import AGGREGATOR
from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.registry import declared_servers
from cipherpool_core.runtime.admission import numbered
from cipherpool_core.runtime.protocol import steps_of
from cipherpool_core.runtime.roles import Per, Status
from cipherpool_core.study import Study
from harness.report import report

LARGEST = 2**63 - 1
SYSTEMS = {
    "Prio": {"protocol": "prio", "proof": "snip"},
    "Trusted UnLynx": {"protocol": "unlynx", "range_proof": "pairing", "verifiers": "trusted"},
    "UnLynx": {"protocol": "unlynx", "range_proof": "pairing"},
}
HEADER = ("Providers", "Servers", *SYSTEMS)


class Size(NamedTuple):
    providers: int
    servers: int


class Work(NamedTuple):
    """In seconds of processor time."""

    provider: float
    aggregator: float


BY_PROVIDERS = [Size(providers, 5) for providers in (3, 10, 100, 500)]
BY_SERVERS = [Size(10, servers) for servers in (3, 5, 10, 30)]
ON_SERVERS = BY_SERVERS[:3]


def inputs(size: Size) -> dict[str, int]:
    return {name: random.Random(name).randint(-LARGEST, LARGEST) for name in numbered("provider", size.providers)}


def study(system: str, size: Size) -> dict[str, Any]:
    parties = list(inputs(size))
    return {
        "name": "bench",
        "parties": parties,
        "recipients": parties[:1],
        "servers": {name: {"operator": f"{name}-operator"} for name in numbered(AGGREGATOR, size.servers)},
        "tables": {"t": {"max_rows": 1, "columns": {"x": {"type": "integer", "min": -LARGEST, "max": LARGEST}}}},
        "query": "SELECT SUM(x) FROM t",
        **SYSTEMS[system],
    }


def in_one_process(system: str, size: Size) -> Work:
    """The median provider's work, and the first aggregator's, whose share of the providers is the largest.

    Under UnLynx the other aggregators would repeat its check of every proof. They are not timed, and so skip that.
    """
    solo, values = Solo(study(system, size)), inputs(size)
    scope, servers = solo.scope, numbered(AGGREGATOR, size.servers)
    (recipient,) = scope.study.recipients
    batches = {name: scope.batches(name)[0] for name in values}
    make_keys = [step for step in steps_of(scope, servers[0]) if step.name.startswith(("make_", "agree_"))]

    for step in steps_of(scope, recipient, Status.PROPOSED):
        solo.run(recipient, step)
    solo.approve()
    for step in make_keys:
        for name in servers:
            solo.run(name, step)
    for name, value in values.items():
        (step,) = steps_of(scope, name, Status.COLLECTING)
        solo.run(name, step, read_rows(scope, name, pa.table({"x": [value]}), None, None)[0], batches[name])
    provider = statistics.median(solo.seconds[name] for name in values)
    for step in steps_of(scope, servers[0]):
        if step in make_keys or (SYSTEMS[system]["protocol"] == "unlynx" and step.status is not Status.EVALUATING):
            continue
        for name in servers:
            with nullcontext() if name == servers[0] else patch.object(Board, "check_verdicts"):
                for part in batches.values() if step.per is Per.BATCH else [0]:
                    solo.run(name, step, part=part)
    (step,) = steps_of(scope, recipient, Status.RELEASED)
    release = solo.run(recipient, step)
    assert release is not None
    assert release.totals is not None
    assert release.totals[-1] == sum(values.values())
    return Work(provider, solo.seconds[servers[0]])


def on_servers(size: Size) -> list[float]:
    """For each system, from the proposal to the decoded answer. The providers take turns."""
    values = inputs(size)
    servers = declared_servers(Study.from_data(study("Prio", size)))
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder), servers) as stack:
        stack.connect()
        clients = stack.enrol(list(values))
        first = next(iter(clients.values()))

        def run(system: str, parties: Sequence[str]) -> float:
            started = time.perf_counter()
            study_id = first.propose(study(system, size._replace(providers=len(parties))))
            for name in parties:
                clients[name].approve(study_id)
            for name in parties:
                clients[name].contribute(study_id, pa.table({"x": [values[name]]}))
            assert list(first.result(study_id, wait=600).rows) == [(sum(values[name] for name in parties),)]
            return time.perf_counter() - started

        run("Prio", list(values)[:3])  # Starts the workers.
        return [run(system, list(values)) for system in SYSTEMS]


def draw(name: str, sizes: Sequence[Size], fixed: str, work: Mapping[Size, Mapping[str, Work]]) -> None:
    panels = {
        f"One {role}'s work, with {fixed}": {
            system: [getattr(work[size][system], role) for size in sizes] for system in SYSTEMS
        }
        for role in Work._fields
    }
    lines(f"comparison-{name}.svg", name.capitalize(), [getattr(size, name) for size in sizes], panels)


def by_role() -> None:
    work = {
        size: {system: in_one_process(system, size) for system in SYSTEMS}
        for size in dict.fromkeys(BY_PROVIDERS + BY_SERVERS)
    }
    rows = [
        (*size, *(f"{x.provider * 1e3:,.0f} / {x.aggregator * 1e3:,.0f}" for x in own.values()))
        for size, own in work.items()
    ]
    report("comparison", HEADER, rows)
    draw("providers", BY_PROVIDERS, "5 servers", work)
    draw("servers", BY_SERVERS, "10 providers", work)


def end_to_end() -> None:
    rows = [(size.servers, *(f"{x:.1f} s" for x in on_servers(size))) for size in ON_SERVERS]
    report("comparison/servers", HEADER[1:], rows)


def main() -> None:
    on_one_core(by_role)
    end_to_end()
