"""What compiled code calls back into Python for: checks, and collectives that take no shortcut."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tilewright.backends.cpu.collectives import Collectives
from tilewright.backends.cpu.tables import borrowed
from tilewright.errors import Note
from tilewright.llvm.interface import CheckSite
from tilewright.runtime import interrupts
from tilewright.runtime.executable import KernelTime

_Callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))


class Judge:
    """It serves one call of a function at a time."""

    def __init__(self, checks: Sequence[CheckSite], collectives: Collectives | None):
        self._checks, self._collectives = checks, collectives
        self.failures: list[Note] = []
        self.raised: list[BaseException] = []  # they cannot pass through native code
        self.waits: dict[int, list[float]] | None = None  # of each collective, in a timed call
        self._callback = _Callback(self._judge)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value  # for `Slot.JUDGE`

    def keeping_interrupts(self) -> AbstractContextManager[None]:
        return interrupts.kept_from(Judge._judge.__code__, self.raised.append)

    def reset(self) -> None:
        self.failures.clear()
        self.raised.clear()
        self.waits = None

    def times(self) -> Iterator[KernelTime]:
        for number, seconds in (self.waits or {}).items():
            assert self._collectives is not None
            if (site := self._collectives.sites[number]).axes:
                yield site.took(self._collectives.comm.name, len(seconds), sum(seconds))

    def _judge(self, number: int, table: Any) -> int:
        try:
            if number < 0:
                self._communicate(~number, table)
            else:
                site = self._checks[number]
                arrays = borrowed(site.operands, table, 0, read_only=not site.check.results)
                if failure := site.check.failure(list(arrays)):
                    self.failures.append(failure)
        except BaseException as error:
            self.raised.append(error)
        return len(self.raised)

    def _communicate(self, number: int, table: Any) -> None:
        assert self._collectives is not None
        if self.waits is None:
            self._collectives.run(number, table)
            return
        start = time.perf_counter()
        if not self._collectives.take_shortcut(number, table):
            self._collectives.run(number, table)
        self.waits.setdefault(number, []).append(time.perf_counter() - start)
