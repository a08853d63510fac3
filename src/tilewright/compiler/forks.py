"""A fork waits for other threads' compilations, whose locks and half-done imports it would keep."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_door = threading.RLock()  # a fork holds it, so that no further compilation starts
_busy: dict[int, threading.Lock] = {}  # by thread; each is held until its compilation ends


@contextmanager
def postponed() -> Iterator[None]:
    thread, lock = threading.get_ident(), threading.Lock()
    if thread in _busy:
        yield
        return
    with lock:
        try:
            with _door:
                _busy[thread] = lock
            yield
        finally:
            _busy.pop(thread, None)


def _wait() -> None:
    _door.acquire()
    for thread, lock in _busy.copy().items():
        if thread != threading.get_ident():
            with lock:
                pass


os.register_at_fork(before=_wait, after_in_parent=_door.release, after_in_child=_door.release)
