"""Logging as JSON lines on standard error, which never hold a message's body or an exception's text."""

import logging
import os
import sys
import traceback
from contextlib import suppress

import structlog

from cipherpool_core.api.tracing import REQUEST_ID
from cipherpool_core.errors import CipherpoolError

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


class _Libraries(logging.Handler):
    """A handler that logs the template of a library's record, and drops its arguments, which may be data."""

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("library", logger=record.name, template=str(record.msg)[:200] if record.args else "")


class _Lossy(structlog.WriteLogger):
    """A logger that drops a line it cannot write, as on a full disk, since an error would end the loop that logs."""

    def msg(self, message: str) -> None:
        with self._lock, suppress(OSError):
            os.write(sys.stderr.fileno(), f"{message}\n".encode())

    info = warning = error = msg


def configure(role: str) -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.basicConfig(level=logging.ERROR, handlers=[_Libraries()], force=True)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            lambda logger, level, event: {
                "role": role,
                **({"request": id} if (id := REQUEST_ID.get()) else {}),
                **event,
            },
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        cache_logger_on_first_use=True,
        logger_factory=lambda *names: _Lossy(),
    )


def describe(error: BaseException) -> str:
    """Returns our own error's message. Of any other it gives only the type and place, as the text may quote data."""
    if isinstance(error, CipherpoolError):
        return error.message
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {places}"
