"""Timing and memory."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil

from cipherpool._internal.local.stack import Stack, every_server
from cipherpool_core.registry import PROTOCOLS
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.terms import ServerRef

NATIVE = Path(__file__).parents[1] / "core/native"


def example(name: str) -> Path:
    """Builds a peer that is written in Rust."""
    subprocess.run(["cargo", "build", "-q", "--release", "--locked", "--example", name], cwd=NATIVE, check=True)
    return NATIVE / os.environ.get("CARGO_TARGET_DIR", "target") / "release/examples" / name


def medians(
    *rivals: Callable[[], object],
    rounds: int = 5,
    repeat: int = 1,
    warm: bool = True,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """Seconds per call. The rivals take turns, by default after one round of warming up."""
    samples: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds + warm):
        for rival, times in zip(rivals, samples, strict=True):
            started = clock()
            for _ in range(repeat):
                rival()
            times.append((clock() - started) / repeat)
    return [statistics.median(times[warm:]) for times in samples]


def on_one_core(work: Callable[[], object]) -> None:
    """In a new process, because blst spreads a sum of products over as many cores as it first finds."""
    with ProcessPoolExecutor(1, get_context("spawn"), os.sched_setaffinity, (0, {min(os.sched_getaffinity(0))})) as own:
        own.submit(work).result()


def peak_megabytes(pid: int | str = "self") -> float:
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def servers_of(protocol: str) -> list[ServerRef]:
    """The fewest servers with which a study runs under one protocol."""
    return [server for server in every_server() if server.role in (GATEWAY, *PROTOCOLS[protocol].servers)]


def server_processes(stack: Stack, *names: str) -> list[psutil.Process]:
    """The process and the workers of each of these servers, or else of every one."""
    parents = [psutil.Process(stack.roles[name].process.pid) for name in names or stack.roles]
    return [process for parent in parents for process in (parent, *parent.children())]


def cpu_seconds(stack: Stack, *names: str) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in server_processes(stack, *names)))


def largest_server(stack: Stack) -> float:
    """The peak memory of the largest process of any role, workers included."""
    return max(peak_megabytes(process.pid) for process in server_processes(stack))
