"""The worker pool for steps that take minutes and gigabytes, so that they hold up no other study.

It polls for jobs, since a second's delay does not matter here. A worker and its spool exist only while there is work.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from cipherpool_core.api.session import Session
from cipherpool_core.crypto import deep_bfv
from cipherpool_core.errors import UnavailableError
from cipherpool_core.files import write_private
from cipherpool_core.runtime.envelope import Message
from cipherpool_service.jobs.store import JobStore
from cipherpool_service.jobs.worker import ChildWorker, Worker

LINGER = 30.0
_PREFIX = "cipherpool-spool-"
_LOCK = "lock"


def sweep_spools() -> None:
    """Deletes the spools that a crash has left. It skips any without a body, whose owner may be about to lock it."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if any(folder.glob("*.body")) and not folder.is_symlink():
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)


class Spool:
    """One study's large message bodies, kept on disk as received. A worker checks each again as it reads it."""

    def __init__(self, session: Session) -> None:
        self._session, self._scope = session, ""
        self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX)
        self._lock = FileLock(Path(self._folder.name, _LOCK), thread_local=False)
        self._lock.acquire()

    def stow(self, message: Message) -> Callable[[], bytes]:
        folder, envelope = Path(self._folder.name), message.envelope
        for old in folder.glob("*.body") if envelope.scope != self._scope else ():
            old.unlink()
        self._scope, path = envelope.scope, folder / f"{envelope.id.hex()}.body"
        try:
            if not path.exists():
                write_private(path, self._session.chunks(message))
        except OSError as error:
            raise UnavailableError(f"the spool cannot be written: {error.strerror}") from None
        return path.read_bytes

    def close(self) -> None:
        self._folder.cleanup()
        self._lock.release()


class HeavyWorker:
    """One worker of the heavy pool, which starts its child process and spool on demand."""

    def __init__(self, store: JobStore, session: Session, run: Callable[[Worker, Spool], bool]) -> None:
        self._store, self._session, self._run = store, session, run
        self._held: tuple[Worker, Spool] | None = None
        self._worked = 0.0
        sweep_spools()

    def work(self) -> bool:
        if not self._store.due(time.time(), 1, heavy=True):
            if time.monotonic() - self._worked > LINGER:
                self.stop()
            return False
        self._held = self._held or (ChildWorker(deep_bfv.ENVIRONMENT), Spool(self._session))
        try:
            return self._run(*self._held)
        finally:
            self._worked = time.monotonic()

    def stop(self) -> None:
        held, self._held = self._held, None
        if held:
            held[0].stop()
            held[1].close()
