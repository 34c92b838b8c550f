"""Workers that run steps. Most use a child process, because OpenFHE holds the GIL and can abort on a bad blob."""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cipherpool_core import runner
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import CipherpoolError
from cipherpool_service.telemetry.logs import describe


class WorkerError(Exception):
    """A step crashed, rather than refused its input, so another attempt may succeed."""


class _Pipe:
    """Pickles straight to a socket, since multiprocessing's pipe copies a message whole and reads large ones slowly."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._reader = end, end.makefile("rb")

    def send(self, item: object) -> None:
        with self._end.makefile("wb") as writer:
            pickle.dump(item, writer, pickle.HIGHEST_PROTOCOL)

    def poll(self, seconds: float) -> bool:
        """Returns whether data arrives in time. The two ends take turns, so nothing waits in the reader's buffer."""
        waiting = select.poll()
        waiting.register(self._end, select.POLLIN)
        return bool(waiting.poll(seconds * 1000))

    def recv(self) -> Any:
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError:
            raise EOFError from None

    def close(self) -> None:
        self._reader.close()
        self._end.close()


class Worker:
    """Runs a step in the calling thread, which suits a role that never loads OpenFHE, and an enclave."""

    def __init__(self, equipment: object = None) -> None:
        """Each task is given this equipment, which cannot cross to another process."""
        self._equipment = equipment

    def run(self, task: runner.Task, identity: Identity, heartbeat: Callable[[], None], interval: float) -> runner.Done:
        if isinstance(answer := _attempt(replace(task, equipment=self._equipment), identity), Exception):
            raise answer
        return answer

    def stop(self) -> None:
        pass


class ChildWorker(Worker):
    """A worker with one child process, which is replaced when it dies and exits when its parent does."""

    def __init__(self, defaults: Mapping[str, str] | None = None) -> None:
        """`defaults` are environment variables for the child, which those that it inherits override."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CIPHERPOOL_")}
        self._environment = {**(defaults or {}), **inherited}
        self._start()

    def run(self, task: runner.Task, identity: Identity, heartbeat: Callable[[], None], interval: float) -> runner.Done:
        try:
            self._pipe.send((task, identity.export_secrets()))
            while not self._pipe.poll(interval):
                heartbeat()
            answer: runner.Done | Exception = self._pipe.recv()
        except (EOFError, OSError):
            self._restart()
            raise WorkerError("the worker process died") from None
        except BaseException:
            self._restart()  # Otherwise the next task would get this one's answer.
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self) -> None:
        self._stopped = True
        self._child.kill()
        self._child.wait()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as w; w.serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=self._environment,
                pass_fds=[theirs.fileno()],
                cwd="/",
            )
        self._pipe = _Pipe(ours)
        self._stopped = False

    def _restart(self) -> None:
        if not self._stopped:
            self.stop()
            self._pipe.close()
            self._start()


def serve(descriptor: int) -> None:
    import resource

    import cipherpool_core.plan.compiler  # noqa: F401 - loaded now, so that the first job need not wait

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would hold keys.
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent drains, and then ends this process.
        signal.signal(number, signal.SIG_IGN)
    pipe = _Pipe(socket.socket(fileno=descriptor))
    with suppress(EOFError, OSError):
        while True:
            task, secrets = pipe.recv()
            pipe.send(_attempt(task, Identity(*secrets)))
            del task, secrets


def _attempt(task: runner.Task, identity: Identity) -> runner.Done | Exception:
    try:
        done = runner.run(task, identity)
        return replace(done, outbox=list(done.outbox))
    except CipherpoolError as error:
        return error
    except Exception as error:
        return WorkerError(describe(error))
