"""Timing, memory and tables."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from cipherpool._internal.stack import Stack


def medians(*rivals: Callable[[], object], rounds: int = 5, repeat: int = 1, warm: bool = True) -> list[float]:
    """Seconds per call. The rivals take turns, by default after one round of warming up."""
    samples: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds + warm):
        for rival, times in zip(rivals, samples, strict=True):
            started = time.perf_counter()
            for _ in range(repeat):
                rival()
            times.append((time.perf_counter() - started) / repeat)
    return [statistics.median(times[warm:]) for times in samples]


def peak_megabytes(pid: int | str = "self") -> float:
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def largest_server(stack: Stack) -> float:
    """The peak memory of the largest process of any role, workers included."""
    parents = [psutil.Process(role.process.pid) for role in stack.roles.values()]
    return max(peak_megabytes(process.pid) for parent in parents for process in (parent, *parent.children()))


def verdict(ratio: float, target: float, at_least: bool = False) -> str:
    met = ratio >= target if at_least else ratio <= target
    return f"{ratio:.2f} (target {target:g}: {'met' if met else 'MISSED'})"


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
