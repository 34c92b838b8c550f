"""What a user waits for whatever the size of the tables, beside release 0.1.0. The two releases take turns."""

import os
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench import trial
from bench.measure import medians
from harness.report import report, verdict

ROOT = Path(__file__).parents[2]
CHECKOUTS = (ROOT, ROOT / ".tools/released")
"""This one, and the one that `make bench` builds from the release's commit."""


@contextmanager
def started(checkout: Path, work: str) -> Iterator[Callable[[], float]]:
    """Yields a function that does the work once under that checkout's release, and returns the seconds."""
    command = [str(checkout / ".venv/bin/python"), trial.__file__, *work.split()]
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True) as child:

        def once() -> float:
            assert child.stdout
            print(file=child.stdin, flush=True)
            return float(child.stdout.readline())

        assert child.stdout
        assert child.stdout.readline() == "ready\n"
        yield once
    assert not child.returncode


def in_turn(work: str, rounds: int) -> tuple[float, float]:
    """Returns the median seconds of this release and of the earlier one."""
    with started(CHECKOUTS[0], work) as ours, started(CHECKOUTS[1], work) as theirs:
        now, before = zip(*[(ours(), theirs()) for _ in range(rounds)], strict=True)
    return statistics.median(now), statistics.median(before)


def rehearse(checkout: Path) -> None:
    tables = (f"--data={party}={party}.csv" for party in ("north", "south", "west"))
    command = [str(checkout / ".venv/bin/cipherpool"), "run", "study.yaml", *tables]
    done = subprocess.run(command, cwd=checkout / "examples/clinics", capture_output=True, text=True)
    assert "placebo" in done.stdout, done.stderr


def main() -> None:
    ran, ran_before = medians(*(partial(rehearse, checkout) for checkout in CHECKOUTS), rounds=11)
    small, small_before = in_turn("small_study", rounds=21)
    rows = [
        ("`cipherpool run`", f"{ran:.2f} s", f"{ran_before:.2f} s", *verdict(ran / ran_before, 0.5)),
        ("A study's fixed cost", f"{small:.2f} s", f"{small_before:.2f} s", *verdict(small / small_before, 0.333)),
    ]
    for scheme, name in {"grpc": "gRPC", "http": "REST"}.items():
        now, before = (trial.REPORTS / seconds for seconds in in_turn(f"single_reports {scheme}", rounds=3))
        rates = (f"{now:,.0f}/s", f"{before:,.0f}/s")
        rows.append((f"Single reports, over {name}", *rates, *verdict(now / before, 5, at_least=True)))
    report("baseline", ("Work", "Now", "Release 0.1.0", "Ratio", "Target"), rows)
