"""Rate limits and storage quotas for callers."""

import threading
import time
from collections import Counter
from typing import TYPE_CHECKING

import sqlalchemy as sa
from limits import RateLimitItemPerSecond
from limits.storage import RedisStorage
from limits.strategies import FixedWindowRateLimiter

from cipherpool_auth.schema import studies
from cipherpool_auth.settings import GatewaySettings
from cipherpool_core.errors import LimitError, RateError, UnavailableError
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.text import size
from cipherpool_service.shared_redis import reachable
from cipherpool_service.storage import blobs
from cipherpool_service.storage.mailbox import UNENDED
from cipherpool_service.storage.schema import chunks, scopes

if TYPE_CHECKING:
    import redis


def check_size(length: int, limit: int) -> None:
    if length > limit:
        raise LimitError(f"This request may have at most {limit:,} bytes.", "A large message is sent in chunks.")


class Rates:
    """Request counts per second, over all replicas. While Redis is down or unused, each replica counts alone."""

    def __init__(self, client: "redis.Redis | None", name: str) -> None:
        self._lock, self._second, self._own = threading.Lock(), 0, Counter[str]()
        pool = client and client.connection_pool
        self._shared = pool and FixedWindowRateLimiter(RedisStorage("redis://", pool, key_prefix=name))
        self._retry = 0.0

    def spend_here(self, caller: str, most: int) -> None:
        """Counts a request at this replica, with no I/O. The library's `MemoryStorage` starts a thread every 10 ms."""
        with self._lock:
            if (second := int(time.monotonic())) != self._second:
                self._second, self._own = second, Counter()
            self._own[caller] += 1
            allowed = self._own[caller] <= most
        if not allowed:
            raise _too_fast(most)

    def spend_everywhere(self, caller: str, most: int, requests: int) -> None:
        if self._shared and time.monotonic() >= self._retry:
            try:
                with reachable():
                    allowed = self._shared.hit(RateLimitItemPerSecond(most), caller, cost=requests)
            except UnavailableError:
                allowed, self._retry = True, time.monotonic() + 5
            if not allowed:
                raise _too_fast(most)


def _too_fast(most: int) -> RateError:
    return RateError(f"The limit is {most:,} requests in a second.", "Try again in a second.")


class Quotas:
    def __init__(self, settings: GatewaySettings) -> None:
        self.most_bytes, self._most_studies = settings.storage_bytes, settings.open_studies

    def check_storage(self, connection: sa.Connection, member: str, adding: int) -> None:
        if blobs.stored_by(connection, member) + adding > self.most_bytes:
            raise LimitError(
                f"{member} would have more than its limit of {size(self.most_bytes)} stored at the gateway.",
                "Space is freed when a study ends, a contribution is withdrawn or a table is dropped.",
            )

    def check_backlog(self, connection: sa.Connection, scope_id: str) -> None:
        """Raises `RateError` if an open collection stores too much. Its reports are charged to the study."""
        if blobs.stored_by(connection, GATEWAY, chunks.c.scope == scope_id) > self.most_bytes:
            raise RateError("The study's servers are too far behind to take more reports.", "Try again later.")

    def check_studies(self, connection: sa.Connection, proposer: str) -> None:
        joined, own = studies.join(scopes, scopes.c.id == studies.c.id), studies.c.proposer == proposer
        unended = sa.select(sa.func.count()).select_from(joined).where(own, UNENDED)
        if connection.execute(unended).scalar_one() >= self._most_studies:
            raise LimitError(f"A member may have proposed at most {self._most_studies:,} open studies.", "Cancel one.")
        # Signed studies are kept forever, so the limit is on how many bytes of them are added in a day.
        texts = sa.select(sa.func.sum(sa.func.length(scopes.c.signed))).select_from(joined)
        if (connection.scalar(texts.where(own, studies.c.created > time.time() - 86400)) or 0) > self.most_bytes // 100:
            raise LimitError(f"A member may propose at most {size(self.most_bytes // 100)} of studies in a day.")
