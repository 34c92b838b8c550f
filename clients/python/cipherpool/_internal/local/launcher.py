"""A process that imports the servers' code once, and forks each role of a rehearsal from it.

It is a fresh interpreter that is told only a role's module and folder. A role reads its settings from a pipe of its
own, and makes its keys, after the fork. So no role's memory holds a table, or a secret of the client or another role.

This module imports only the standard library, so that the client can start it before it loads anything slow.
"""

import gc
import importlib
import os
import runpy
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_SHARED = ("cipherpool_service.hosting", "cipherpool_auth.rpc", "cipherpool_core.plan.compiler")
"""Importing these must draw no secret, which every role would inherit, and start no thread, which none would.
NumPy's OpenBLAS stops its own threads before a fork."""

_STREAMS = 3


class Launcher:
    """The client's handle on the process. The process exits once the handle is closed and its roles have ended."""

    def __init__(self) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._used = False
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=os.sep,
                start_new_session=True,  # Ctrl-C reaches the supervisor alone, which stops the roles in order.
            )

    def start(self, module: str, folder: Path, streams: Sequence[int]) -> None:
        """Asks for `python -m MODULE --supervised` in a folder, with these three standard streams. It does not wait."""
        self._used = True
        socket.send_fds(self._requests, [os.fsencode(f"{module} {folder}")], streams)

    def kill(self) -> None:
        """Kills the process, with all its roles and their workers."""
        os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._requests.close()
        try:
            self.process.wait(1 if self._used else 0)
        except subprocess.TimeoutExpired:  # It is still importing, or a second Ctrl-C has left a role running.
            self.kill()
            self.process.wait()


@contextmanager
def launched() -> Iterator[Launcher | None]:
    """Yields None except on Linux: Windows has no fork, and the system libraries of macOS do not survive one."""
    launcher = Launcher() if sys.platform == "linux" else None
    try:
        yield launcher
    finally:
        if launcher:
            launcher.close()


@contextmanager
def quick_imports() -> Iterator[None]:
    """Speeds up the imports inside it. It has lasting effects, so it is only for a process that is wholly ours."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Otherwise NumPy's idle threads spin for 0.1 s each.
    gc.disable()  # It would walk the new modules many times, and free nothing.
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _fork_roles() -> str:
    """Forks a process for each request, and returns in that process the module that it is to run."""
    requests = socket.socket(fileno=0)
    while True:
        request, streams, _, _ = socket.recv_fds(requests, 1 << 16, _STREAMS)
        if not request:
            break
        if os.fork() == 0:
            requests.detach()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            module, _, folder = os.fsdecode(request).partition(" ")
            os.chdir(folder)
            return module
        for stream in streams:
            os.close(stream)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _main() -> None:
    # structlog would load rich, for colours that no server prints.
    sys.modules["rich"] = None  # type: ignore[assignment]
    with quick_imports(), suppress(Exception):  # A role meets the same error, and has a log to write it to.
        for name in _SHARED:
            importlib.import_module(name)
    module = _fork_roles()
    sys.argv[1:] = ["--supervised"]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
