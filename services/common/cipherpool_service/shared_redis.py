"""Redis, which holds nothing that cannot be lost: job ids, and counts of requests."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from cipherpool_core.api.address import is_loopback
from cipherpool_core.errors import InputError, UnavailableError


def connect(url: str, plain: bool) -> redis.Redis:
    """Without retries, because every caller has something better to do than wait."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "redis" and not plain and not is_loopback(parts.hostname or ""):
            raise InputError("The Redis URL is plain text to another machine.", "Use rediss://.")
        return redis.Redis.from_url(url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 0))
    except ValueError:
        raise InputError("The Redis URL must be rediss://HOST, redis://HOST or unix://PATH.") from None


@contextmanager
def reachable() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise UnavailableError(f"Redis is unavailable ({type(error).__name__})") from None


def ping(client: redis.Redis) -> None:
    with reachable():
        client.ping()
