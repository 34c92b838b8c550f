"""Starts the servers on loopback or in a cluster, runs Locust against them, and prints what they held."""

import argparse
import math
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path

from cipherpool_core.runtime.roles import GATEWAY
from harness import report
from harness.report import figure
from loadtest import cluster, loopback, workload
from loadtest.plan import ON_REQUEST, PLAN_VARIABLE, SCHEMES, USERS, Plan, Step
from loadtest.site import Site, owners_agents

HERE = Path(__file__).parent


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m loadtest", description=__doc__)
    parser.add_argument(
        "--scenario", nargs="+", choices=USERS | ON_REQUEST, default=list(USERS), help="default: all but prefhe-aes"
    )
    parser.add_argument("--transport", nargs="+", choices=SCHEMES, default=list(SCHEMES), help="default: both")
    parser.add_argument("--users", nargs="+", type=int, help=f"a step for each number; default: {USERS}")
    parser.add_argument("--seconds", type=float, default=4, help="of each step; default: 4")
    parser.add_argument("--reports", type=Path, default=HERE / "reports", help="the folder for the HTML and the steps")
    parser.add_argument("--cluster", action="store_true", help="install the chart in a new namespace, for this run")
    parser.add_argument("--region", help="of docs/performance.md, to write the table into")
    options = parser.parse_args(arguments)
    if not 0 < options.seconds < math.inf or min(options.users or [1]) < 1:
        parser.error("--seconds and --users must be above 0")
    return options


def make_plan(options: argparse.Namespace, site: Site, folder: Path, results: Path) -> Plan:
    users = {scenario: options.users or (USERS | ON_REQUEST)[scenario] for scenario in options.scenario}
    guests = [f"guest{number}" for number in range(max(users.get("login", [0])))]
    return Plan(
        users=users,
        seconds=options.seconds,
        urls={transport: site.urls[SCHEMES[transport]] for transport in options.transport},
        ca=site.ca,
        homes=folder / "members",
        guests={name: site.enrol([name])[name].propose(workload.study("prio", [name])) for name in guests},
        processes=site.processes,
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


def _costs(step: Step) -> str:
    spent = dict(step.cpu_seconds)
    if GATEWAY not in spent:
        return "on other machines"
    users, gateway, backends = spent.pop("Locust"), spent.pop(GATEWAY), spent.pop("postgres", 0) + spent.pop("redis", 0)
    return " / ".join(figure(1000 * x / step.operations) for x in (gateway, sum(spent.values()), backends, users))


def best_steps(steps: Sequence[Step]) -> str:
    """A table of the steps with the highest rate and no error."""
    header = ("Scenario", "Over", "Users", "Done", "Per second", "p50, ms", "p99, ms", "Errors in all steps", "CPU, ms")
    rows: list[Sequence[object]] = []
    for key, group in groupby(steps, lambda step: (step.scenario, step.transport)):
        tried = list(group)
        if best := max((x for x in tried if x.operations and not x.failures), key=lambda x: x.rate, default=None):
            figures = (f"{best.rate:.3g}", figure(best.p50_ms), figure(best.p99_ms))
            errors = sum(x.failures for x in tried)
            rows.append((*key, best.users, f"{best.operations:,}", *figures, errors, _costs(best)))
        else:
            rows.append((*key, "every step failed", *[""] * (len(header) - 3)))
    return report.markdown(header, rows)


def main(arguments: Sequence[str] | None = None, locustfile: Path = HERE / "locustfile.py") -> int:
    """Returns 0 only if no request failed and every answer was right."""
    options = parse(arguments)
    options.reports.mkdir(parents=True, exist_ok=True)
    html, results = options.reports.resolve() / "report.html", options.reports.resolve() / "steps.jsonl"
    html.unlink(missing_ok=True)
    results.write_text("")
    started = cluster.started if options.cluster else loopback.started
    with (
        tempfile.TemporaryDirectory(prefix="loadtest") as folder,
        started(Path(folder), options.scenario) as site,
        owners_agents(site, Path(folder)) if "agents" in options.scenario else nullcontext(),
    ):
        status = run_locust(locustfile, make_plan(options, site, Path(folder), results), html)
    table = best_steps([Step.model_validate_json(line) for line in results.read_text().splitlines()])
    if options.region:
        report.write(options.region, shlex.join(["python", "-m", "loadtest", *(arguments or sys.argv[1:])]), table)
    else:
        print(table)
    print("CPU is for each operation: the gateway / other servers / PostgreSQL and Redis / the users.")
    print(f"{'The load test FAILED. ' if status else ''}See {html.parent}.", file=sys.stderr)
    return status


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # PostgreSQL and Redis would outlive a plain exit.
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
