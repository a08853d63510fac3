"""One call of a GPU program: what its native code asks of the device, done from Python."""

from __future__ import annotations

import ctypes
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilewright.errors import CheckError, Note, RunError
from tilewright.gpu.device import Device, DeviceArray, DeviceError, Kernel
from tilewright.ir.dtypes import Array, dtype_named
from tilewright.llvm.interface import MAX_SHOWN, Described, Fault, Interface
from tilewright.runtime import interrupts
from tilewright.runtime.communicator import Communicator

_SIZES = 7  # of a launch: the grid, the block and the shared memory
_RECORD = 1 + MAX_SHOWN  # of int64: 1 + the number of a kernel's first Fault, and the values shown
_MAX_BYTES = 2**62
_FILL_THEIR_DEST = ("all_gather", "all_to_all", "rank", "recv", "reduce_scatter", "scatter")
_threads = threading.local()


def host_bytes(address: int, size: int) -> Array:
    layout = {"version": 3, "data": (address, False), "typestr": "u1", "shape": (size,)}
    return np.asarray(SimpleNamespace(__array_interface__=layout))


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


@cache
def _table_layout(*widths: int) -> struct.Struct:
    """Of what the native code gives for a launch: its sizes, and then its parameters."""
    return struct.Struct(f"={_SIZES}q" + "".join(f"{width}s" for width in widths))


def _error(fault: Fault, shown: Sequence[int]) -> RunError:
    return RunError(fault.message.format(*shown), fault.place, fault.notes)


class Call:
    def __init__(
        self,
        device: Device,
        interface: Interface,
        kernels: Sequence[Kernel],
        nothing: int,
        stream: int,
        is_timed: bool,
        comm: Communicator | None,
    ):
        """`nothing` is the address of every empty buffer, such as scratch that is not needed."""
        self.device, self.interface, self.kernels, self.stream = device, interface, kernels, stream
        self.error: BaseException | None = None  # it cannot pass through native code
        self.failures: list[Note] = []
        self.times = np.zeros((len(interface.kernels), 3), np.int64) if is_timed else None
        self.waits: dict[int, list[float]] = {}  # of each collective, in a timed call
        self._nothing, self._comm = nothing, comm
        self._live: set[int] = set()
        self._record, self._may_have_failed = 0, False

    @contextmanager
    def running(self) -> Iterator[None]:
        """While this thread runs the native code. Afterwards its buffers are freed."""
        outer, _threads.call = getattr(_threads, "call", None), self
        try:
            if self.interface.device_faults:
                self._record = self._obtain(8 * _RECORD)
                self.device.fill(self._record, bytes(8), _RECORD, self.stream)
            with interrupts.kept_from(_guarded.__code__, self.keep):
                yield
        finally:
            _threads.call = outer
            self.error = None  # its traceback refers to this call, and to every argument
            for address in list(self._live):
                self.free(address)

    def keep(self, error: BaseException) -> None:
        """It is raised once the native code has returned."""
        self.error = self.error or error

    def raise_errors(self) -> None:
        """A kernel's fault comes first: whatever went wrong after it may be its consequence."""
        try:
            self._raise_kernel_fault()
        except DeviceError:
            if self.error is None:
                raise
        if self.error is not None:
            raise self.error
        if self.failures:
            raise CheckError(self.failures)

    def _raise_kernel_fault(self) -> None:
        if self._may_have_failed:
            self.device.read(record := np.empty(_RECORD, np.int64), self._record, self.stream)
            number, *shown = record.tolist()
            if number:
                raise _error(self.interface.device_faults[number - 1], shown)
            self._may_have_failed = False

    def array(self, described: Described, numbers: Sequence[int]) -> DeviceArray:
        """The buffer that the code describes. It is only borrowed."""
        address, *rest = numbers
        shape, strides = tuple(rest[: described.rank]), tuple(rest[described.rank :])
        dtype = dtype_named(described.dtype)
        return DeviceArray(self.device, address, shape, dtype, strides, None, self.stream)

    def _arrays(self, operands: Sequence[Described], table: int) -> Iterator[DeviceArray]:
        for described in operands:
            yield self.array(described, _words(table, described.slots))
            table += 8 * described.slots

    def _obtain(self, size: int) -> int:
        self._live.add(address := self.device.allocate(size))
        return address

    # What the native code calls

    def allocate(self, frame: int, count: int, width: int) -> int:
        if count * width == 0:
            return self._nothing
        try:
            return self._obtain(count * width) if 0 < count * width < _MAX_BYTES else 0
        except DeviceError:
            return 0

    def free(self, address: int) -> None:
        if address != self._nothing:
            self._live.remove(address)
            self.device.free(address)

    def fail(self, frame: int, number: int, *shown: int) -> None:
        self.keep(_error(self.interface.faults[number - 1], shown))

    def poll(self, frame: int) -> None:
        """Merely to enter Python lets it see a signal."""

    def read(self, target: int, source: int, size: int) -> None:
        self._raise_kernel_fault()
        self.device.read(host_bytes(target, size), source, self.stream)

    def write(self, target: int, source: int, size: int) -> None:
        self.device.write(target, host_bytes(source, size), self.stream)

    def launch(self, number: int, table: int) -> None:
        site = self.interface.launches[number]
        layout = _table_layout(*site.widths)
        fields = layout.unpack(ctypes.string_at(table, layout.size))
        sizes, parameters = fields[:_SIZES], list(fields[_SIZES:])
        if min(sizes) < 0 or max(sizes) >= 2**31:
            message = f"cannot launch {list(sizes[:3])} blocks of {list(sizes[3:6])} threads"
            raise RunError(f"{message} with {sizes[6]} bytes of shared memory", site.place)
        if 0 in sizes[:6]:
            return
        if site.reports:
            parameters.append(self._record.to_bytes(8, "little"))
            self._may_have_failed = bool(self._record)
        try:
            for position in site.maps:
                parameters[position] = self.device.tensor_map(parameters[position])
            kernel = self.kernels[number]
            self.device.launch(kernel, sizes[:3], sizes[3:6], sizes[6], parameters, self.stream)
        except DeviceError as error:
            error.place = error.place or site.place
            raise

    def judge(self, number: int, table: int) -> None:
        self._raise_kernel_fault()
        if number < 0:
            self._communicate(~number, table)
            return
        site, operands = self.interface.checks[number], []
        for described, array in zip(site.operands, self._arrays(site.operands, table)):
            if described.on_stack:
                operands.append(host_bytes(array.address, array.nbytes).view(array.dtype)[0, ...])
            else:
                operands.append(array.numpy())
        self.failures += filter(None, [site.check.failure(operands)])

    def _communicate(self, number: int, table: int) -> None:
        """The arrays go by way of the host's memory."""
        assert self._comm is not None
        site, start = self.interface.collectives[number], self.start_timing(0)
        dest, *sources = self._arrays(site.operands, table)
        numbers = _words(table + 8 * sum(each.slots for each in site.operands), site.numbers)
        is_filled = site.kind.partition(" ")[0] in _FILL_THEIR_DEST
        staged = np.empty(dest.shape, dest.dtype) if is_filled else dest.numpy()
        arrays = [staged, *(source.numpy() for source in sources)]
        try:
            self._comm.communicate(site.kind, site.shape, site.axes, arrays, numbers)
        except RunError as error:
            raise RunError(error.message, site.place) from None
        dest.assign(staged)
        if self.times is not None:
            self.waits.setdefault(number, []).append((self.start_timing(0) - start) / 1e9)

    def parallel(self, frame: int, task: int, captured: int, tasks: int, threads: int) -> int:
        """Only this thread speaks to the device, so it takes every task."""
        return int(any(_Task(task)(frame, captured, number, 0) for number in range(tasks)))

    def start_timing(self, frame: int) -> int:
        if self.times is None:
            return 0
        self.device.synchronize(self.stream)
        return time.perf_counter_ns()

    def stop_timing(self, frame: int, number: int, start: int, work: int) -> None:
        if self.times is not None:
            self.times[number] += (1, self.start_timing(frame) - start, work)


_Task = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 4)


def _guarded(method: Callable[..., int | None], after_error: int, *arguments: int) -> int:
    current = _threads.call
    try:
        result = method(current, *arguments) or 0
    except BaseException as error:
        current.error, result = current.error or error, after_error
    return after_error if current.error else result


def _callback(method: Callable[..., int | None], count: int, after_error: int) -> Any:
    call = partial(_guarded, method, after_error)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(call)


_CALLBACKS = {
    f"tw_{method.__name__}": _callback(method, count, after_error)
    for method, count, after_error in (
        (Call.allocate, 3, 0),
        (Call.free, 1, 0),
        (Call.fail, 2 + MAX_SHOWN, 0),
        (Call.poll, 1, 1),
        (Call.read, 3, 1),
        (Call.write, 3, 1),
        (Call.launch, 2, 1),
        (Call.judge, 2, 1),
        (Call.parallel, 5, 1),
        (Call.start_timing, 1, 0),
        (Call.stop_timing, 4, 0),
    )
}
IMPORTS = {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in _CALLBACKS.items()}
"""What the native code is linked to, in place of the cpu target's runtime."""
