"""Waits within an asyncio event loop."""

import select
from collections.abc import Callable
from typing import TypeVar

from ._common import Wait

_T = TypeVar("_T")

# A wait that a descriptor wakes still looks this often: that runs `on_end`, releases the leases that other
# tasks have dropped, and notices a close.
_WATCHED_SLEEP_S = 0.05
_SHORTEST_SLEEP_S = 1e-3


async def await_result(attempt: Callable[[], _T | None], wait: Wait, descriptor: int | None) -> _T:
    """Tries whenever the descriptor is written; with none, at the pace of a blocking wait.

    Nothing is awaited between a successful attempt and the return, so a cancellation loses nothing.
    """
    import asyncio  # which is slow to import, and has been already if this runs

    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    # An epoll of its own lets many tasks watch one descriptor, and lets the library close that at any time.
    with select.epoll() as changes:
        if descriptor is not None:
            changes.register(descriptor, select.EPOLLIN | select.EPOLLET)
        loop.add_reader(changes.fileno(), woken.set)
        try:
            while True:
                changes.poll(0)
                woken.clear()
                if (result := attempt()) is not None:
                    return result
                sleep_s = (
                    max(wait.next_sleep(), _SHORTEST_SLEEP_S) if descriptor is None else _WATCHED_SLEEP_S
                )
                timer = loop.call_later(min(sleep_s, wait.time_left()), woken.set)
                try:
                    await woken.wait()
                finally:
                    timer.cancel()
        finally:
            loop.remove_reader(changes.fileno())


def other_tasks_exist() -> bool:
    import asyncio

    return len(asyncio.all_tasks()) > 1
