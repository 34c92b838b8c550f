"""Requests that share a transaction still get their own replies, and only so many may wait."""

import asyncio
import threading

import pytest

from cipherpool_auth.group_commit import GroupCommit
from cipherpool_core.api.tracing import REQUEST_ID, traced
from cipherpool_core.errors import InputError, RateError


def play(later, meanwhile=lambda tasks: None, **limits):
    """Holds up the commit of one request until the `later` ones have arrived. A request is its own weight."""
    groups, begun, go_on = [], threading.Event(), threading.Event()

    def commit(key, requests):
        groups.append((REQUEST_ID.get(), requests))
        begun.set()
        assert go_on.wait(30)
        if 13 in requests:
            raise ZeroDivisionError
        return [InputError("It is seven.") if request == 7 else -request for request in requests]

    async def main():
        queue = GroupCommit(commit, **{"most": 10, "most_waiting": 100, **limits})

        async def join(request):
            with traced(f"id{request}"):
                return await queue.join("key", request, request)

        tasks = [asyncio.create_task(join(1))]
        await asyncio.to_thread(begun.wait)
        tasks += [asyncio.create_task(join(request)) for request in later]
        await asyncio.sleep(0)
        meanwhile(tasks)
        go_on.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return [type(x) if isinstance(x, BaseException) else x for x in asyncio.run(main())], groups


def test_requests_that_wait_share_a_commit_up_to_its_weight_and_fail_apart():
    replies, groups = play([2, 7, 3, 13, 4])
    assert replies == [-1, -2, InputError, -3, ZeroDivisionError, -4]
    assert groups == [("id1", [1]), ("id2", [2, 7]), ("id3", [3]), ("id13", [13]), ("id4", [4])]


@pytest.mark.parametrize(("gone", "committed"), [(0, [2, 3]), (1, [3])])
def test_a_caller_that_leaves_costs_the_others_nothing(gone, committed):
    replies, groups = play([2, 3], lambda tasks: tasks[gone].cancel())
    assert replies == [asyncio.CancelledError if at == gone else -at - 1 for at in range(3)]
    assert groups[1][1] == committed


def test_a_full_queue_refuses_more():
    assert play([4, 5, 2], most_waiting=6)[0] == [-1, -4, RateError, -2]
