"""Dispatch of due jobs to workers. The jobs table is authoritative, and a claim in it decides who runs each job."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from cipherpool_core.errors import UnavailableError
from cipherpool_service.jobs.store import JobStore
from cipherpool_service.loops import IDLE, Loops
from cipherpool_service.shared_redis import reachable
from cipherpool_service.telemetry.logs import describe, log

if TYPE_CHECKING:
    import redis

Run = Callable[[int | None], bool]
"""A function that runs the job with a given id, or else the oldest due job, and returns whether there was one."""


class Polling(Loops):
    """Dispatch without Redis: each worker polls the jobs table."""

    def __init__(self, store: JobStore, run: Run, workers: int) -> None:
        super().__init__()
        work = threading.Event()
        store.announce = lambda ready: work.set() if ready else None
        for _ in range(workers):
            self.repeat(lambda: run(None), work)


class Queue:
    """Dispatch over Redis: Dramatiq carries job ids to a free replica, and a sweeper resends those that are overdue."""

    def __init__(
        self, store: JobStore, run: Run, workers: int, idle: Callable[[], int], client: "redis.Redis", name: str
    ) -> None:
        import dramatiq
        from dramatiq.brokers.redis import RedisBroker

        self._store, self._run, self._idle = store, run, idle
        # The job store has the retries and time limits. By default a dead consumer's ids would stay for hours.
        broker = RedisBroker(  # type: ignore[no-untyped-call]
            client=client, namespace=name, middleware=[], maintenance_chance=1_000_000, heartbeat_timeout=10_000
        )
        self._actor = dramatiq.actor(actor_name="job", queue_name="jobs", broker=broker)(self._take)
        self._worker = dramatiq.Worker(broker, worker_timeout=100, worker_threads=workers)
        self._loops, self._lost, self._retry = Loops(), threading.Event(), 0.0
        store.announce = self._announce
        self._worker.start()
        self._loops.repeat(self._sweep, self._lost)

    def alive(self) -> bool:
        return self._loops.alive() and all(thread.is_alive() for thread in self._worker.workers)

    def stop(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._loops.stop()
        self._worker.stop(max(1, int(seconds * 1000)))
        self._loops.stop(until - time.monotonic())

    def _take(self, job_id: int) -> None:
        try:
            self._run(job_id)
        except Exception as error:  # Dramatiq would keep the id as a dead letter.
            log.error("job left to the sweeper", reason=describe(error))

    def _announce(self, ready: Sequence[int]) -> None:
        try:
            with reachable():
                for job_id in ready if time.monotonic() >= self._retry else ():
                    self._actor.send(job_id)
        except UnavailableError as error:
            log.warning("polling for jobs", reason=error.message)
            self._retry = time.monotonic() + 5
        if ready and time.monotonic() < self._retry:
            self._lost.set()

    def _sweep(self) -> bool:
        """Resends one overdue job per idle worker, so a backlog is not resent over and over. Polls if Redis is down."""
        if time.monotonic() < self._retry:
            return self._run(None)
        if idle := self._idle():
            self._announce(self._store.due(time.time() - IDLE, idle))
        return False
