"""Runs the plan's steps one after another, so that each has the machine to itself, and measures them."""

import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import gevent  # type: ignore[import-untyped]
import psutil
from locust import LoadTestShape
from locust.runners import Runner

from loadtest.plan import PLAN_VARIABLE, Plan, Step
from loadtest.users import CheckingUser


class Steps(LoadTestShape):
    """It starts the users itself: Locust's own ramp could not stop the clock to seal reports or to check totals."""

    _begun = False

    def tick(self) -> tuple[int, float] | None:
        assert self.runner
        if not self._begun:
            self._begun = True
            return 0, 1  # Locust keeps a history for its charts only once it has been told to run.
        try:
            _run(self.runner, Plan.model_validate_json(os.environ[PLAN_VARIABLE]))
        except Exception:  # Locust would wait for ever for a shape that has raised.
            logging.exception("The load test could not go on.")
            self.runner.environment.process_exit_code = 2
        return None


def _run(runner: Runner, plan: Plan) -> None:
    kinds = {(kind.scenario, kind.transport): kind for kind in runner.user_classes if issubclass(kind, CheckingUser)}
    for scenario, counts in plan.users.items():
        # Each gRPC call waits in a thread of this pool, whose default of 10 would cap the calls under way.
        gevent.get_hub().threadpool.maxsize = max(counts) + 10
        for transport in plan.urls:
            for count in counts:
                step = _measure(runner, plan, kinds[scenario, transport], count)
                with plan.results.open("a") as results:
                    print(step.model_dump_json(), file=results)
                logging.warning(f"{scenario} over {transport} x{count}: {step.rate:.1f}/s, {step.failures} failed")


def _measure(runner: Runner, plan: Plan, kind: type[CheckingUser], count: int) -> Step:
    environment, failures = runner.environment, runner.stats.total.num_failures
    processes = {**plan.processes, "Locust": [os.getpid()]}
    with kind.prepared(environment, plan, count) as operations:
        before, started = _cpu_seconds(processes), time.monotonic()
        label = f"{kind.scenario} x{count}"
        users = [kind(environment, operation, label, started + plan.seconds) for operation in operations]
        for user in users:
            user.start(runner.user_greenlets)
        runner.user_greenlets.join()
        seconds = time.monotonic() - started
        busy = sum(_cpu_seconds(processes).values()) - sum(before.values())
    after = _cpu_seconds(processes)  # Only now, since the aggregators add up the last reports at the close.
    latencies = sorted(latency for user in users for latency in user.latencies)
    return Step(
        scenario=kind.scenario,
        transport=kind.transport,
        users=count,
        operations=len(latencies),
        failures=runner.stats.total.num_failures - failures,
        seconds=seconds,
        p50_ms=_percentile(latencies, 0.5),
        p99_ms=_percentile(latencies, 0.99),
        cores_busy=busy / seconds,
        cpu_seconds={name: after[name] - before[name] for name in processes},
    )


def _percentile(ordered: Sequence[float], fraction: float) -> float:
    """By nearest rank. Locust's own are rounded to a millisecond or more."""
    return ordered[math.ceil(fraction * len(ordered)) - 1] if ordered else 0


def _cpu_seconds(processes: Mapping[str, Sequence[int]]) -> dict[str, float]:
    """Of each process and its descendants, both living and ended."""
    totals = dict.fromkeys(processes, 0.0)
    for name, ids in processes.items():
        for parent in map(psutil.Process, ids):
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    times = process.cpu_times()
                    totals[name] += times.user + times.system + times.children_user + times.children_system
    return totals
