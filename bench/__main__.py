"""python -m bench [NAME...] runs benchmarks, each of which rewrites its own tables in docs/performance.md."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

NAMES = (
    "uploads",
    "login",
    "custody",
    "proofs",
    "rounds",
    "multiplication",
    "operations",
    "libraries",
    "sizes",
    "stored",
    "startup",
    "device",
    "agents",
    "ranges",
    "release",
    "pooled",
    "models",
    "campaign",
    "join",
    "transfer",
    "prio",
    "scale",
    "baseline",
    "memory",
    "comparison",
    "records",
    "selected",
    "aes",
)
"""The benchmarks, with the quickest first."""

MODULES = {path.stem: f"bench.{path.parent.name}.{path.stem}" for path in Path(__file__).parent.glob("*/*.py")}


def run_all(modules: Sequence[str]) -> list[str]:
    """Returns those that failed. Each has a process of its own, so that peaks and imports do not mix."""
    failed = []
    for module in modules:
        print(f"{module}\n", flush=True)
        started = time.monotonic()
        if status := subprocess.call([sys.executable, "-c", f"import {module}; {module}.main()"]):
            failed.append(module)
        print(f"{module} {'failed after' if status else 'took'} {time.monotonic() - started:.0f} s\n", flush=True)
    return failed


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(sorted(unknown))}. The choices are {', '.join(NAMES)}.")
    if failed := run_all([MODULES[name] for name in names or NAMES]):
        sys.exit(f"These failed, and the tables that they did not reach are as they were: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
