"""Calling compiled code from Python."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from tilewright.backends.cpu.collectives import Collectives
from tilewright.backends.cpu.judge import Judge
from tilewright.backends.cpu.runtime import Runtime
from tilewright.backends.cpu.tables import borrowed
from tilewright.errors import CheckError, RunError
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.types import Type, element_of
from tilewright.llvm import machine
from tilewright.llvm.interface import (
    ENTRY,
    INTERRUPTED,
    MAX_SHOWN,
    Compiled,
    Slot,
)
from tilewright.runtime.executable import Destinations, KernelTime, Profile

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # ctypes releases the GIL around it


class Launcher:
    """The Executable of the cpu target. All the state of a call is in its own frame."""

    def __init__(
        self,
        compiled: Compiled,
        result_types: Sequence[Type],
        runtime: Runtime,
        threads: int,
        global_arrays: Sequence[Array],
        collectives: Collectives | None = None,
    ):
        self._interface = interface = compiled.interface
        self._collectives = collectives
        self._idle_judges: list[Judge] = []  # making one takes longer than a short call
        self._calls_back = bool(interface.checks or interface.collectives)
        self._result_dtypes = [dtype_of(element_of(type)) for type in result_types]
        self._runtime = runtime
        self._library = machine.Library(compiled.objects, [ENTRY], runtime.addresses)
        self._entry = _Entry(self._library.addresses[ENTRY])
        self._globals = global_arrays  # they must live as long as the table of their addresses
        self._table = np.array([array.ctypes.data for array in self._globals], np.uint64)
        self._head = (threads, self._table.ctypes.data)
        self._frame: Any = None  # its type, and how to fill it, once the first call gives its size

    def run(
        self, arguments: Sequence[Array], destinations: Destinations = None, profile: Profile = None
    ) -> list[Array]:
        interface = self._interface
        results = []
        for wanted in interface.destinations:  # loops, since each comprehension is a call
            shape = []
            for size in wanted.sizes:
                shape.append(size[0] if len(size) == 1 else arguments[size[0]].shape[size[1]])
            array = destinations[wanted.result] if destinations else None
            if array is None or list(array.shape) != shape or not array.flags.carray:
                try:
                    empty = np.empty if prod(shape) < _LARGE else self._runtime.results.empty
                    array = empty(shape, self._result_dtypes[wanted.result])
                except (MemoryError, ValueError):
                    message = f"cannot allocate a result of shape {shape}: out of memory"
                    raise RunError(message, wanted.place) from None
            results.append(array)
        frame_type, fill = self._frame or self._frame_layout(len(arguments) + len(results))
        frame = frame_type()
        fill(frame, 0, *self._head, *map(id, arguments), *map(id, results))
        try:
            if self._calls_back or profile is not None:
                self._run_watched(frame, profile)
            elif self._entry(frame):
                raise self._fault(frame)
            if interface.returned:
                return self._with_returned(
                    results, frame, Slot.ARGUMENTS + len(arguments) + len(results)
                )
            return results
        finally:
            if frame[_ALLOCATIONS]:
                self._runtime.free_all(frame)

    def _frame_layout(self, arrays: int) -> Any:
        returned = sum(described.slots for described in self._interface.returned)
        unset = 8 * (Slot.ARGUMENTS - len(self._head))
        fill = struct.Struct(f"{len(self._head)}Q{unset}x{arrays}Q").pack_into
        self._frame = ctypes.c_int64 * (Slot.ARGUMENTS + arrays + returned), fill
        return self._frame

    def _fault(self, frame: Any) -> RunError:
        if frame[Slot.FAULT] == INTERRUPTED:
            self._runtime.raise_interruption()
        fault = self._interface.faults[frame[Slot.FAULT] - 1]
        shown = frame[Slot.SHOWN : Slot.SHOWN + MAX_SHOWN]
        return RunError(fault.message.format(*shown), fault.place, fault.notes)

    def _run_watched(self, frame: Any, profile: list[KernelTime] | None) -> None:
        """A call whose checks are judged, whose collectives are run, or whose kernels are timed."""
        try:
            judge = self._idle_judges.pop()
        except IndexError:
            judge = Judge(self._interface.checks, self._collectives)
        frame[_JUDGE] = judge.address
        if profile is not None:  # the judge times the collectives, so it must see them all
            counters, judge.waits = np.zeros((len(self._interface.kernels), 3), np.int64), {}
            frame[Slot.PROFILE] = counters.ctypes.data
        elif self._collectives:
            frame[_SHORTCUTS] = self._collectives.address
        try:
            with judge.keeping_interrupts():
                if self._entry(frame) or judge.raised:
                    raise judge.raised[0] if judge.raised else self._fault(frame)
            if profile is not None:
                profile += [*self._times(counters), *judge.times()]
            if judge.failures:
                raise CheckError(list(judge.failures))
        finally:
            judge.reset()
            self._idle_judges.append(judge)

    def _times(self, counters: Array) -> Iterator[KernelTime]:
        for number, kernel in enumerate(self._interface.kernels):
            launches, ticks, work = counters[number].tolist()
            if launches:
                yield kernel.took(number, launches, ticks / 1e9, work)

    def _with_returned(self, filled: list[Array], frame: Any, start: int) -> list[Array]:
        """All the results in order, with copies of those that the code allocated itself."""
        provided = {d.result: array for d, array in zip(self._interface.destinations, filled)}
        others = borrowed(self._interface.returned, frame, start)
        numbers = range(len(self._result_dtypes))
        return [provided[n] if n in provided else next(others).copy() for n in numbers]


_LARGE = 1 << 14  # elements of a result
_ALLOCATIONS, _JUDGE, _SHORTCUTS = map(int, (Slot.ALLOCATIONS, Slot.JUDGE, Slot.SHORTCUTS))
