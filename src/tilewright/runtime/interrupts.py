"""Ctrl-C while native code calls back into Python.

Python raises a pending KeyboardInterrupt as a callback starts, before any `try` of its own. ctypes
would print it, drop it, and give the native code an undefined result.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import CodeType, FrameType

_signal = import_module("_signal")  # `signal` wraps these in conversions that take microseconds


@contextmanager
def kept_from(callback: CodeType, keep: Callable[[BaseException], None]) -> Iterator[None]:
    """What Ctrl-C would raise in the body of `callback` itself is handed to `keep`."""
    previous = _signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except BaseException as error:
            if frame is None or frame.f_code is not callback:
                raise
            keep(error)

    try:
        _signal.signal(signal.SIGINT, handle)
        yield
    finally:
        if _signal.getsignal(signal.SIGINT) is handle:  # the handler may have set another
            _signal.signal(signal.SIGINT, previous)
