"""python -m bench [NAME...] prints the tables of docs/performance.md."""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path

NAMES = (
    "login",
    "pooled",
    "prio",
    "proofs",
    "ranges",
    "comparison",
    "records",
    "stored",
    "custody",
    "selected",
    "aes",
    "join",
    "multiplication",
    "libraries",
    "memory",
)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. The choices are {', '.join(NAMES)}.")
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    print(f"{os.cpu_count()} cores of {models[0].partition(': ')[2]}, Python {platform.python_version()}\n")
    for name in names or NAMES:
        import_module(f"bench.{name}").main()


if __name__ == "__main__":
    main(sys.argv[1:])
