"""Python that native code calls. What it raises cannot pass through that code, and so is kept."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tilewright.runtime import interrupts

FAILED = -1
_threads = threading.local()


class Callback:
    """A C function at `address`. It gives the result of `function`, 0 for None, or FAILED."""

    def __init__(self, function: Callable[..., int | None], *types: Any):
        self._pointer = ctypes.CFUNCTYPE(ctypes.c_int32, *types)(partial(_guarded, function))
        self.address: int = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0


@contextmanager
def kept_errors() -> Iterator[list[BaseException]]:
    """Those of this thread's callbacks meanwhile, Ctrl-C among them. After one, all fail."""
    errors: list[BaseException] = []
    outer, _threads.errors = getattr(_threads, "errors", None), errors
    try:
        with interrupts.kept_from(_guarded.__code__, errors.append):
            yield errors
    finally:
        _threads.errors = outer
        errors.clear()  # a traceback refers to every argument of the call


def _guarded(function: Callable[..., int | None], *arguments: int) -> int:
    try:
        result = function(*arguments) or 0
    except BaseException as error:
        _threads.errors.append(error)
        return FAILED
    return FAILED if _threads.errors else result
