"""Group commit: the requests that arrive while one transaction is under way share the next, and its write to disk."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Request = TypeVar("Request")
Reply = TypeVar("Reply")

_BUSY, _PAUSE = 4, 0.004
"""After a group of this many requests, the next one has this many seconds to grow."""


class GroupCommit(Generic[Key, Request, Reply]):
    """Runs `commit` on a thread, for one group of each key at a time. Only the event loop's thread may use it."""

    def __init__(self, commit: Callable[[Key, Sequence[Request]], Sequence[Reply | Exception]], most: int) -> None:
        """`commit` gives each request its reply or its error. A group's weights add up to `most`, at most."""
        self._commit, self._most = commit, most
        self._queues: dict[Key, deque[tuple[Request, int, asyncio.Future[Reply]]]] = {}
        self._tasks: dict[Key, asyncio.Task[None]] = {}

    async def join(self, key: Key, request: Request, weight: int) -> Reply:
        """Returns once the request's group has been committed. A request that is too heavy for a group goes alone."""
        if key not in self._queues:
            self._queues[key], self._tasks[key] = deque(), asyncio.create_task(self._drain(key))
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._queues[key].append((request, weight, reply))
        return await reply

    async def _drain(self, key: Key) -> None:
        queue = self._queues[key]
        while queue:
            group, room = list[tuple[Request, asyncio.Future[Reply]]](), self._most
            while queue and (not group or queue[0][1] <= room):
                request, weight, reply = queue.popleft()
                if not reply.cancelled():
                    group.append((request, reply))
                    room -= weight
            if group:
                await self._answer(key, group)
            if len(group) >= _BUSY:
                await asyncio.sleep(_PAUSE)
        del self._queues[key], self._tasks[key]

    async def _answer(self, key: Key, group: Sequence[tuple[Request, asyncio.Future[Reply]]]) -> None:
        try:
            outcomes = await asyncio.to_thread(self._commit, key, [request for request, _ in group])
        except Exception as error:
            outcomes = [error] * len(group)
        for (_, reply), outcome in zip(group, outcomes, strict=True):
            if reply.cancelled():
                continue
            if isinstance(outcome, Exception):
                reply.set_exception(outcome)
            else:
                reply.set_result(outcome)
