"""What a user waits for the command line's help, beside the start of a bare interpreter."""

import subprocess
import sys

from bench.measure import medians
from harness.report import figure, report, target


def output(*arguments: str) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def main() -> None:
    def ask_for_help() -> None:
        assert "Usage" in output("-m", "cipherpool", "--help")

    helped, bare = medians(ask_for_help, lambda: output("-c", "pass"), rounds=11)
    row = (f"{helped:.2f} s", f"{bare:.2f} s", figure(helped / bare), target(helped, 0.3, unit="s"))
    report("startup", ("`cipherpool --help`", "A bare interpreter", "Ratio", "Target"), [row])
