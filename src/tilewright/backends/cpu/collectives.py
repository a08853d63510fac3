"""One function's collectives: the table of their shortcuts, and the way through Python."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.backends.base import Cached
from tilewright.backends.cpu.chips import runnable_chip
from tilewright.backends.cpu.tables import borrowed
from tilewright.errors import RunError
from tilewright.ir.dtypes import dtype_named
from tilewright.llvm import machine
from tilewright.llvm.interface import Collective, Compiled, Interface
from tilewright.runtime.communicator import Communicator, NativeRoutines

_Routine = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


class Collectives:
    def __init__(self, sites: Sequence[Collective], comm: Communicator, cached: Cached):
        self.sites, self.comm = sites, comm
        self._shortcuts = [
            comm.shortcut(s.kind, s.shape, s.axes, dtype_named(dest.dtype), dest.rank)
            for s in sites
            for dest in s.operands[:1]
        ]
        self._library = _linked(comm.native_routines(), cached) if any(self._shortcuts) else None
        addresses = self._library.addresses if self._library else {}
        self._rows = [(addresses[s.routine], s.record) if s else (0, 0) for s in self._shortcuts]
        self._table = np.array(self._rows, np.uint64)
        self.address: int = self._table.ctypes.data  # for `Slot.SHORTCUTS`

    def take_shortcut(self, number: int, table: Any) -> bool:
        """As compiled code does. True if it has done the work."""
        routine, record = self._rows[number]
        return bool(routine) and not _Routine(routine)(record, table)

    def run(self, number: int, table: Any) -> None:
        """What the shortcut, if there is one, has not done."""
        site = self.sites[number]
        first = sum(described.slots for described in site.operands)
        arrays = list(borrowed(site.operands, table, 0, read_only=False))
        try:
            if shortcut := self._shortcuts[number]:
                shortcut.raise_failure()
            numbers = table[first : first + site.numbers]
            self.comm.communicate(site.kind, site.shape, site.axes, arrays, numbers)
        except RunError as error:
            raise RunError(error.message, site.place) from None


def _linked(routines: NativeRoutines, cached: Cached) -> machine.Library:
    target = runnable_chip(None).machine
    compiled = cached(
        repr((target, routines.text)),
        lambda: Compiled([machine.object_code(routines.text, target)], Interface()),
    )
    return machine.Library(compiled.objects, routines.exports, routines.imports)
