"""Request ids. One id follows a request from the client, through the gateway, into the steps that it triggers."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

HEADER = "x-request-id"
REQUEST_ID: ContextVar[str] = ContextVar("request_id", default="")
NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False}
"""FastAPI would otherwise give every address and exception to any OpenTelemetry exporter in the process."""


@contextmanager
def traced(offered: str = "") -> Iterator[str]:
    """Sets the block's request id: the offered one if it is safe to log, else the current one, else a new one."""
    chosen = offered if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", offered) else REQUEST_ID.get() or secrets.token_hex(8)
    token = REQUEST_ID.set(chosen)
    try:
        yield chosen
    finally:
        REQUEST_ID.reset(token)


def headers(token: str) -> dict[str, str]:
    given = {"authorization": token and f"Bearer {token}", HEADER: REQUEST_ID.get()}
    return {name: value for name, value in given.items() if value}
