"""Starts PostgreSQL, Redis and the roles on loopback, runs Locust against them, and prints what they held."""

import argparse
import math
import os
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import psutil
import psycopg

from bench.measure import table
from cipherpool._internal.stack import Stack, every_seat, host_seats
from cipherpool_core.runtime.protocol import GATEWAY, HOLDER
from cipherpool_core.runtime.terms import Seat
from harness.backends import Backends
from loadtest import workload
from loadtest.plan import ON_REQUEST, PLAN_VARIABLE, SCHEMES, USERS, Plan, Step

HERE = Path(__file__).parent
UNLIMITED = {"rate": 10**6, "bulk_rate": 10**6, "open_studies": 10**6}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m loadtest", description=__doc__)
    parser.add_argument(
        "--scenario", nargs="+", choices=USERS | ON_REQUEST, default=list(USERS), help="default: all but prefhe-aes"
    )
    parser.add_argument("--transport", nargs="+", choices=SCHEMES, default=list(SCHEMES), help="default: both")
    parser.add_argument("--users", nargs="+", type=int, help=f"a step for each number; default: {USERS}")
    parser.add_argument("--seconds", type=float, default=4, help="of each step; default: 4")
    parser.add_argument("--reports", type=Path, default=HERE / "reports", help="the folder for the HTML and the steps")
    options = parser.parse_args(arguments)
    if not 0 < options.seconds < math.inf or min(options.users or [1]) < 1:
        parser.error("--seconds and --users must be above 0")
    return options


def make_plan(options: argparse.Namespace, stack: Stack, backends: Backends, results: Path) -> Plan:
    users = {scenario: options.users or (USERS | ON_REQUEST)[scenario] for scenario in options.scenario}
    stack.enrol(workload.PARTIES)
    guests = [f"guest{number}" for number in range(max(users.get("login", [0])))]
    processes = defaultdict(list)
    for role in stack.roles.values():
        processes[role.seat.role].append(role.process.pid)
    with psycopg.connect(backends.postgres.url()) as connection:
        processes["PostgreSQL"] = [psutil.Process(connection.info.backend_pid).ppid()]
    processes["Redis"] = [backends.redis.info()["process_id"]]
    return Plan(
        users=users,
        seconds=options.seconds,
        urls={transport: stack.urls[SCHEMES[transport]] for transport in options.transport},
        homes=stack.folder / "members",
        guests={name: stack.enrol([name])[name].propose(workload.study("prio", [name])) for name in guests},
        processes=processes,
        results=results,
    )


def run_locust(locustfile: Path, plan: Plan, html: Path) -> int:
    command = [sys.executable, "-m", "locust", "-f", str(locustfile), "--headless", "--html", str(html)]
    command += ["--only-summary", "--loglevel", "WARNING"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCUST_")}
    environment[PLAN_VARIABLE] = plan.model_dump_json()
    limit = sum(map(len, plan.users.values())) * len(plan.urls) * (2 * plan.seconds + 30) + workload.WAIT
    limit += sum(1800 * sum(plan.users.get(scenario, ())) * len(plan.urls) for scenario in ON_REQUEST)
    locust = subprocess.Popen(command, cwd=HERE.parent, env=environment, stdout=sys.__stderr__, start_new_session=True)
    try:
        return locust.wait(limit)
    except subprocess.TimeoutExpired:
        print(f"Locust did not finish in {limit:.0f} seconds.", file=sys.stderr)
        return 2
    finally:
        if locust.poll() is None:
            os.killpg(locust.pid, signal.SIGKILL)  # With the processes of its parties.
            locust.wait()


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def print_best(steps: Sequence[Step]) -> None:
    names = list(steps[0].cpu_seconds)
    header = ("Scenario", "Over", "Users", "Done", "Per second", "p50 ms", "p99 ms", "Cores busy", *names)
    rows: list[Sequence[object]] = []
    for key, tried in groupby(steps, lambda step: (step.scenario, step.transport)):
        best = max(
            (step for step in tried if step.operations and not step.failures), key=lambda s: s.rate, default=None
        )
        if best is None:
            rows.append((*key, "every step failed", *[""] * (len(header) - 3)))
            continue
        costs = (1000 * best.cpu_seconds[name] / best.operations for name in names)
        figures = map(figure, (best.rate, best.p50_ms, best.p99_ms, best.cores_busy, *costs))
        rows.append((*key, best.users, f"{best.operations:,}", *figures))
    title = f"The highest rate with no error, on {len(os.sched_getaffinity(0))} cores."
    table(f"{title} From {names[0]} on: CPU ms for each operation, over all processes of that kind.", header, rows)


def main(arguments: Sequence[str] | None = None, locustfile: Path = HERE / "locustfile.py") -> int:
    """Returns 0 only if no request failed and every answer was right."""
    options = parse(arguments)
    options.reports.mkdir(parents=True, exist_ok=True)
    html, results = options.reports.resolve() / "report.html", options.reports.resolve() / "steps.jsonl"
    html.unlink(missing_ok=True)
    results.write_text("")

    def settings(seat: Seat) -> dict[str, object]:
        if seat.name == workload.ENCLAVE:
            return {"simulate_enclave": True}
        return {**backends.settings(seat), **(UNLIMITED if seat.role == GATEWAY else {})}

    with ExitStack() as running:
        backends = running.enter_context(Backends(fsync=True))
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="loadtest")))
        holders = [Seat(name, HOLDER, custodian) for name, custodian in workload.HOLDERS.items()]
        seats = [*every_seat(), *holders * ("secret" in options.scenario)]
        seats += [Seat(workload.ENCLAVE, "keyserver", workload.ENCLAVE)] * ("prefhe-sgx" in options.scenario)
        seats += host_seats([workload.HOST]) * ("select" in options.scenario)
        stack = running.enter_context(Stack(folder, seats, settings=settings))
        stack.connect()
        status = run_locust(locustfile, make_plan(options, stack, backends, results), html)
    if steps := [Step.model_validate_json(line) for line in results.read_text().splitlines()]:
        print_best(steps)
    print(f"{'The load test FAILED. ' if status else ''}See {html.parent}.", file=sys.stderr)
    return status


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # PostgreSQL and Redis would outlive a plain exit.
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
