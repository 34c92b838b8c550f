"""Threads that repeat one action until they are stopped, whatever it raises."""

import threading
import time
from collections.abc import Callable

from cipherpool_service.telemetry.logs import describe, log

IDLE = 1.0


class Loops:
    def __init__(self) -> None:
        self._stop = threading.Event()
        self._threads: list[tuple[threading.Thread, threading.Event]] = []

    def repeat(self, action: Callable[[], object], wake: threading.Event | None = None, rest: float = IDLE) -> None:
        """Repeats `action` on a new thread. After a falsy result it waits `rest` seconds, or until `wake` is set."""
        event = wake or threading.Event()

        def loop() -> None:
            while not self._stop.is_set():
                event.clear()
                try:
                    if not action() and not self._stop.is_set():
                        event.wait(rest)
                except Exception as error:
                    if not self._stop.wait(IDLE):
                        log.error("retrying", reason=describe(error))

        self._threads.append((threading.Thread(target=loop, daemon=True), event))
        self._threads[-1][0].start()

    def alive(self) -> bool:
        return self._stop.is_set() or all(thread.is_alive() for thread, _ in self._threads)

    def stop(self, seconds: float = 0) -> None:
        """Stops the loops, and waits up to `seconds` for the actions under way."""
        until = time.monotonic() + seconds
        self._stop.set()
        for _, event in self._threads:
            event.set()
        for thread, _ in self._threads:
            thread.join(max(0, until - time.monotonic()))
