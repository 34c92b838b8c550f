"""What a user waits for before any work is done, beside the start of the same processes alone."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from bench.measure import medians
from cipherpool._internal.offline import load_study
from cipherpool_core.registry import declared_servers, module_of
from cipherpool_core.runtime.roles import GATEWAY
from harness.report import figure, report, target, verdict

EXAMPLE = Path(__file__).parents[2] / "examples/clinics"
COMMAND = [sys.executable, "-m", "cipherpool"]
CLIENT = "cipherpool._internal.cli, cipherpool._internal.local.rehearsal, cipherpool._internal.readers, openfhe"
WORKER = "cipherpool_service.jobs.worker, cipherpool_core.plan.compiler, cipherpool_core.protocols, openfhe"


def output(*command: str) -> str:
    done = subprocess.run(command, cwd=EXAMPLE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def start_together(imports: Sequence[str]) -> None:
    """A process for each. As the servers do, they exit without tearing the interpreter down."""
    running = [subprocess.Popen([sys.executable, "-c", f"import os, {own}; os._exit(0)"]) for own in imports]
    statuses = [process.wait() for process in running]
    assert not any(statuses)


def main() -> None:
    study = load_study(EXAMPLE / "study.yaml")
    roles = [GATEWAY, *(server.role for server in declared_servers(study) if server.role != GATEWAY)]
    imports = [CLIENT, *(f"{module_of(role)}.__main__" for role in roles), *[WORKER] * (len(roles) - 1)]

    def ask_for_help() -> None:
        assert "Usage" in output(*COMMAND, "--help")

    def run() -> None:
        assert "placebo" in output(*COMMAND, "run", "study.yaml", *(f"--data={x}={x}.csv" for x in study.parties))

    helped, bare = medians(ask_for_help, lambda: output(sys.executable, "-c", "pass"), rounds=11)
    ran, started = medians(run, lambda: start_together(imports), warm=False)
    report(
        "startup",
        ("Command", "Time", "The peer", "Its time", "Ratio", "Target"),
        [
            (
                "`cipherpool --help`",
                f"{helped:.2f} s",
                "A bare interpreter",
                f"{bare:.2f} s",
                figure(helped / bare),
                target(helped, 0.3, unit="s"),
            ),
            (
                "`cipherpool run`",
                f"{ran:.2f} s",
                f"Its {len(imports)} processes, importing",
                f"{started:.2f} s",
                *verdict(ran / started, 2),
            ),
        ],
    )
