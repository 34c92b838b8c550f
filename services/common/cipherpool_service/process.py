"""The life of a server process.

With `--supervised`, it reads its settings as one JSON line from standard input, says on standard output
when it is ready, and stops when its input closes, so it cannot outlive the process that started it.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TypeVar

from cipherpool_core.errors import CipherpoolError
from cipherpool_service import logs
from cipherpool_service.logs import log
from cipherpool_service.settings import Settings

Own = TypeVar("Own", bound=Settings)


def main(role: str, form: type[Own], running: Callable[[Own], AbstractContextManager[Mapping[str, str]]]) -> None:
    """`running` serves for as long as it is entered, and yields what a supervisor needs to know."""
    os.umask(0o077)
    logs.configure(role)
    supervised = "--supervised" in sys.argv[1:]
    stop = threading.Event()

    def watch_supervisor() -> None:
        while os.read(0, 1):
            pass
        stop.set()

    try:
        settings = form.load(supervised)
        with running(settings) as facts:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda number, frame: stop.set())
            log.info("ready", **{key: value for key, value in facts.items() if key != "invite"})
            if supervised:
                threading.Thread(target=watch_supervisor, daemon=True).start()
                print(json.dumps(facts), flush=True)
            stop.wait()
    except CipherpoolError as error:
        log.error("cannot run", reason=error.message, hint=error.hint)
        sys.exit(2)
    log.info("stopped")
