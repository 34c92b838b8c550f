"""Group commit: the requests that arrive while one transaction is under way share the next, and its write to disk."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from cipherpool_core.errors import RateError

Key = TypeVar("Key", bound=Hashable)
Request = TypeVar("Request")
Reply = TypeVar("Reply")

_BUSY, _PAUSE = 4, 0.004
"""After a group of this many requests, the next one has this many seconds to grow."""


@dataclass(repr=False)
class _Entry(Generic[Request, Reply]):
    request: Request
    weight: int
    reply: asyncio.Future[Reply]
    context: Context = field(default_factory=copy_context)


class GroupCommit(Generic[Key, Request, Reply]):
    """Runs `commit` on a thread, for one group of each key at a time. Only the event loop's thread may use it."""

    def __init__(
        self, commit: Callable[[Key, Sequence[Request]], Sequence[Reply | Exception]], most: int, most_waiting: int
    ) -> None:
        """`commit` gives each request its reply or its error. The limits are on a group's weight, and on a queue's."""
        self._commit, self._most, self._most_waiting = commit, most, most_waiting
        self._queues: dict[Key, deque[_Entry[Request, Reply]]] = {}
        self._waiting: dict[Key, int] = {}
        self._tasks: dict[Key, asyncio.Task[None]] = {}

    async def join(self, key: Key, request: Request, weight: int) -> Reply:
        """Returns once the request's group has been committed. A request that is too heavy for a group goes alone."""
        if (waiting := self._waiting.get(key, 0) + weight) > self._most_waiting:
            raise RateError("Too many requests are waiting to be stored.", "Try again in a second.")
        if key not in self._queues:
            self._queues[key], self._tasks[key] = deque(), asyncio.create_task(self._drain(key))
        entry: _Entry[Request, Reply] = _Entry(request, weight, asyncio.get_running_loop().create_future())
        self._waiting[key] = waiting
        self._queues[key].append(entry)
        return await entry.reply

    async def _drain(self, key: Key) -> None:
        queue = self._queues[key]
        while queue:
            group, room = list[_Entry[Request, Reply]](), self._most
            while queue and (not group or queue[0].weight <= room):
                self._waiting[key] -= (entry := queue.popleft()).weight
                if not entry.reply.cancelled():
                    group.append(entry)
                    room -= entry.weight
            if group:
                await self._answer(key, group)
            if len(group) >= _BUSY:
                await asyncio.sleep(_PAUSE)
        del self._queues[key], self._waiting[key], self._tasks[key]

    async def _answer(self, key: Key, group: Sequence[_Entry[Request, Reply]]) -> None:
        """The logs name the transaction by the id of its first request."""
        commit = partial(group[0].context.run, self._commit, key, [entry.request for entry in group])
        try:
            outcomes = await asyncio.get_running_loop().run_in_executor(None, commit)
        except Exception as error:
            outcomes = [error] * len(group)
        for entry, outcome in zip(group, outcomes, strict=True):
            if entry.reply.cancelled():
                continue
            if isinstance(outcome, Exception):
                entry.reply.set_exception(outcome)
            else:
                entry.reply.set_result(outcome)
