"""Sharing out among the cores work that releases the GIL, such as reading files and checksums."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from tilewright.runtime.resources import usable_cores

T = TypeVar("T")
R = TypeVar("R")

_SHARE = 8 << 20  # bytes that are worth a thread
_MOST = 8  # threads, which is enough to keep memory busy


def shared_out(work: Callable[[T], R], items: Sequence[T], sizes: Sequence[int]) -> list[R]:
    """`map`, over items of so many bytes. No thread outlives it.

    An executor would not do, since it takes no work once the main thread has ended.
    """
    waiting = deque(sorted(range(len(items)), key=sizes.__getitem__))
    results: dict[int, R] = {}
    raised: list[Exception] = []

    def serve() -> None:
        while not raised:
            try:
                number = waiting.pop()  # the largest first, so that all end together
            except IndexError:
                return
            try:
                results[number] = work(items[number])
            except Exception as error:
                raised.append(error)

    count = min(usable_cores(), _MOST, len(items), sum(sizes) // _SHARE)
    helpers = [threading.Thread(target=serve, name="tilewright-weights") for _ in range(count - 1)]
    try:
        with suppress(RuntimeError):  # no more threads are to be had, so the caller does it
            for helper in helpers:
                helper.start()
        serve()
    finally:
        waiting.clear()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if raised:
        raise raised[0]
    return [results[number] for number in range(len(items))]
