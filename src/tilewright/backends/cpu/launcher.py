"""Calling compiled code from Python."""

from __future__ import annotations

import ctypes
import struct
import time
from collections.abc import Iterator, Sequence
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilewright.backends.cpu.runtime import Runtime
from tilewright.errors import CheckError, Note, RunError
from tilewright.ir.dtypes import Array, dtype_named, dtype_of
from tilewright.ir.types import Type, element_of
from tilewright.llvm import machine
from tilewright.llvm.interface import (
    ENTRY,
    INTERRUPTED,
    MAX_SHOWN,
    Collective,
    Compiled,
    Described,
    Slot,
)
from tilewright.runtime import interrupts
from tilewright.runtime.communicator import Communicator
from tilewright.runtime.executable import Destinations, KernelTime, Profile

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # ctypes releases the GIL around it
_Judge = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))


class Launcher:
    """The Executable of the cpu target. All the state of a call is in its own frame."""

    def __init__(
        self,
        compiled: Compiled,
        result_types: Sequence[Type],
        runtime: Runtime,
        threads: int,
        global_arrays: Sequence[Array],
        comm: Communicator | None = None,
    ):
        self._interface = interface = compiled.interface
        self._comm = comm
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
        failures: list[Note] = []
        raised: list[BaseException] = []
        waits: dict[int, list[float]] = {}

        def judge(number: int, table: Any) -> int:
            try:
                if number < 0:
                    start = time.perf_counter()
                    self._run_collective(self._interface.collectives[~number], table)
                    waits.setdefault(~number, []).append(time.perf_counter() - start)
                    return 0
                site = self._interface.checks[number]
                failure = site.check.failure(list(_borrowed(site.operands, table, 0)))
                failures.extend([failure] if failure else [])
            except BaseException as error:  # it cannot pass through native code
                raised.append(error)
            return len(raised)

        callback, counters = _Judge(judge), np.zeros((len(self._interface.kernels), 3), np.int64)
        frame[Slot.JUDGE] = ctypes.cast(callback, ctypes.c_void_p).value
        frame[Slot.PROFILE] = 0 if profile is None else counters.ctypes.data
        with interrupts.kept_from(judge.__code__, raised.append):
            if self._entry(frame) or raised:
                raise raised[0] if raised else self._fault(frame)
        if profile is not None:
            profile += self._times(counters, waits)
        if failures:
            raise CheckError(failures)

    def _times(self, counters: Array, waits: dict[int, list[float]]) -> Iterator[KernelTime]:
        for number, kernel in enumerate(self._interface.kernels):
            launches, ticks, work = counters[number].tolist()
            if launches:
                yield kernel.took(number, launches, ticks / 1e9, work)
        for number, seconds in waits.items():
            site = self._interface.collectives[number]
            if site.axes:
                assert self._comm is not None
                where = f"along grid axes {list(site.axes)}"
                plan = f"{self._comm.name} {where}, with the wait for other ranks"
                yield KernelTime(site.kind, site.place, plan, len(seconds), sum(seconds), 0)

    def _run_collective(self, site: Collective, table: Any) -> None:
        assert self._comm is not None
        first = sum(described.slots for described in site.operands)
        arrays = list(_borrowed(site.operands, table, 0, read_only=False))
        try:
            numbers = table[first : first + site.numbers]
            self._comm.communicate(site.kind, site.shape, site.axes, arrays, numbers)
        except RunError as error:
            raise RunError(error.message, site.place) from None

    def _with_returned(self, filled: list[Array], frame: Any, start: int) -> list[Array]:
        """All the results in order, with copies of those that the code allocated itself."""
        provided = {d.result: array for d, array in zip(self._interface.destinations, filled)}
        others = _borrowed(self._interface.returned, frame, start)
        numbers = range(len(self._result_dtypes))
        return [provided[n] if n in provided else next(others).copy() for n in numbers]


_LARGE = 1 << 14  # elements of a result
_ALLOCATIONS = int(Slot.ALLOCATIONS)


def _borrowed(
    arrays: Sequence[Described], table: Any, position: int, read_only: bool = True
) -> Iterator[Array]:
    """Views of the native memory that `table` describes from `position` on."""
    for described in arrays:
        address, *numbers = table[position : position + described.slots]
        position += described.slots
        dtype = dtype_named(described.dtype)
        layout = {
            "version": 3,
            "data": (address, read_only),
            "typestr": f"V{dtype.itemsize}",
            "shape": tuple(numbers[: described.rank]),
            "strides": tuple(stride * dtype.itemsize for stride in numbers[described.rank :]),
        }
        yield np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype)
