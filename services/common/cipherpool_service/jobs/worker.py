"""Workers that run steps. Most use a child process, because OpenFHE takes one thread at a time and can abort."""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from typing import IO

from cipherpool_core import runner
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import CipherpoolError
from cipherpool_service.security import isolation
from cipherpool_service.telemetry.logs import describe

_BROKEN = (EOFError, OSError, pickle.UnpicklingError)


class WorkerError(Exception):
    """A step crashed, rather than refused its input, so another attempt may succeed."""


def _send(pipe: IO[bytes], item: object) -> None:
    """Pickles straight to the pipe, since multiprocessing's copies a message whole and reads large ones slowly."""
    pickle.dump(item, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _exchange(child: "subprocess.Popen[bytes]", item: object) -> runner.Done | Exception:
    assert child.stdin
    assert child.stdout
    _send(child.stdin, item)
    answer: runner.Done | Exception = pickle.load(child.stdout)
    return answer


class Worker:
    """Runs a step in the calling thread, which suits a role or a rehearsal that never loads OpenFHE, and an enclave."""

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
        self._thread = ThreadPoolExecutor(1)  # Windows cannot wait on a pipe with a timeout.
        self._start()

    def run(self, task: runner.Task, identity: Identity, heartbeat: Callable[[], None], interval: float) -> runner.Done:
        try:
            coming = self._thread.submit(_exchange, self._child, (task, identity.export_secrets()))
            while wait([coming], interval).not_done:
                heartbeat()
            answer = coming.result()
        except _BROKEN:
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
        command = [sys.executable, "-c", f"import {__name__} as w; w.serve()"]
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._environment, cwd=os.sep
        )
        self._stopped = False

    def _restart(self) -> None:
        if not self._stopped:
            with suppress(OSError), self._child:  # Leaving it closes the pipes.
                self.stop()
            self._start()


def serve() -> None:
    tasks, answers = isolation.take_stream(0, "rb"), isolation.take_stream(1, "wb")
    isolation.forbid_core_dumps()
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent drains, and then ends this process.
        signal.signal(number, signal.SIG_IGN)
    import cipherpool_core.plan.compiler  # noqa: F401 - loaded now, so that the first job need not wait

    gc.freeze()
    with suppress(*_BROKEN), answers:
        while True:
            task, secrets = pickle.load(tasks)
            _send(answers, _attempt(task, Identity(*secrets)))
            del task, secrets


def _attempt(task: runner.Task, identity: Identity) -> runner.Done | Exception:
    try:
        done = runner.run(task, identity)
        return replace(done, outbox=list(done.outbox))
    except CipherpoolError as error:
        return error
    except Exception as error:
        return WorkerError(describe(error))
