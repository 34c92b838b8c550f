"""JSON lines on standard error, which never hold a message's body or an exception's text."""

import logging
import sys
import traceback

import structlog

from cipherpool_core.errors import CipherpoolError

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure(role: str) -> None:
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            lambda logger, level, event: {"role": role, **event},
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def describe(error: BaseException) -> str:
    """Our own messages are written to be shown. A library's may quote data, so it gives only its place."""
    if isinstance(error, CipherpoolError):
        return error.message
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {places}"
