"""The part of a call that is left to Python: checks, collectives, timing, and errors."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.cuda.host.runtime import RECORD_WORDS, SIZES, HostRuntime, Word
from tilewright.errors import CheckError, Note, RunError
from tilewright.gpu import callbacks, entry_points
from tilewright.gpu.device import Device, DeviceArray, DeviceError, Kernel, host_bytes
from tilewright.ir.dtypes import dtype_named
from tilewright.llvm.interface import INTERRUPTED, MAX_SHOWN, Described, Fault, Interface, Slot
from tilewright.runtime.communicator import Communicator
from tilewright.runtime.executable import KernelTime, Profile

Frame = Any  # a ctypes array of int64
_FILL_THEIR_DEST = ("all_gather", "all_to_all", "rank", "recv", "reduce_scatter", "scatter")


@dataclass(frozen=True)
class Code:
    """One function on one device."""

    device: Device
    runtime: HostRuntime
    interface: Interface
    kernels: Sequence[Kernel]  # of each launch
    comm: Communicator | None

    def failure(self, frame: Frame, raised: Sequence[BaseException] = ()) -> BaseException:
        """A kernel's fault comes first: whatever went wrong after it may be its consequence."""
        if frame[Slot.FAULT] == INTERRUPTED:
            self.runtime.cpu.raise_interruption()
        number, *shown = frame[Word.RECORDED : Word.RECORDED + RECORD_WORDS]
        if number:
            return _error(self.interface.device_faults[number - 1], shown)
        if raised or frame[Word.STATUS]:
            error = raised[0] if raised else self._refusal(frame)
            if frame[Word.SITE] and isinstance(error, RunError):
                launch = self.interface.launches[frame[Word.SITE] - 1].place
                if error.place:  # in the PTX, on the emulator
                    error.notes += (Note("the kernel was launched here", launch),)
                error.place = error.place or launch
            return error
        shown = frame[Slot.SHOWN : Slot.SHOWN + MAX_SHOWN]
        return _error(self.interface.faults[frame[Slot.FAULT] - 1], shown)

    def _refusal(self, frame: Frame) -> RunError:
        if site := frame[Word.SITE]:
            sizes = frame[Word.SITE_SIZES : Word.SITE_SIZES + SIZES]
            if min(sizes) < 0 or max(sizes) >= 2**31:
                message = f"cannot launch {sizes[:3]} blocks of {sizes[3:6]} threads"
                return RunError(f"{message} with {sizes[6]} bytes of shared memory")
            try:
                self.device.check_launch(self.kernels[site - 1], sizes[:3], sizes[3:6], sizes[6])
            except DeviceError as error:
                return DeviceError(error.message)
        return self.device.refusal(entry_points.NAMES[frame[Word.REQUEST]], frame[Word.STATUS])

    def arrays(self, described: Sequence[Described], table: int, stream: int) -> list[DeviceArray]:
        """The buffers that the code describes at an address. They are only borrowed."""
        found = []
        for each in described:
            address, *rest = _words(table, each.slots)
            shape, strides = tuple(rest[: each.rank]), tuple(rest[each.rank :])
            dtype = dtype_named(each.dtype)
            found.append(DeviceArray(self.device, address, shape, dtype, strides, None, stream))
            table += 8 * each.slots
        return found


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _error(fault: Fault, shown: Sequence[int]) -> RunError:
    return RunError(fault.message.format(*shown), fault.place, fault.notes)


class WatchedCall:
    """A call in which the native code calls back."""

    def __init__(self, code: Code, frame: Frame, stream: int):
        self._code, self._frame, self._stream = code, frame, stream
        self._failures: list[Note] = []
        self._starts: list[object] = []  # of the kernels that are under way, which may nest
        self._spans: dict[int, list[tuple[object, object, int]]] = {}  # with the work of each
        self._waits: dict[int, list[float]] = {}  # of each collective

    def run(self, profile: Profile) -> None:
        code, frame, word = self._code, self._frame, ctypes.c_int64
        if code.interface.checks or code.interface.collectives:
            frame[Slot.JUDGE] = (_judge := callbacks.Callback(self._judge, word, word)).address
        if profile is not None:
            frame[Slot.PROFILE] = (_note := callbacks.Callback(self._note, word, word)).address
        with callbacks.kept_errors() as raised:
            if code.runtime.call(frame) or raised:
                raise code.failure(frame, raised)
        if profile is not None:
            profile += self._times()
        if self._failures:
            raise CheckError(self._failures)

    def _judge(self, number: int, table: int) -> int:
        if self._code.runtime.check(self._frame):
            return 1
        self._code.device.synchronize(self._stream)  # a print or a clock must not overtake a kernel
        if number < 0:
            self._communicate(~number, table)
            return 0
        site, operands = self._code.interface.checks[number], []
        arrays = self._code.arrays(site.operands, table, self._stream)
        for described, array in zip(site.operands, arrays):
            if described.on_stack:
                operands.append(host_bytes(array.address, array.nbytes).view(array.dtype)[0, ...])
            else:
                operands.append(array.numpy())
        self._failures += filter(None, [site.check.failure(operands)])
        return 0

    def _communicate(self, number: int, table: int) -> None:
        """The arrays go by way of the host's memory."""
        code, site = self._code, self._code.interface.collectives[number]
        assert code.comm is not None
        start = time.perf_counter()
        dest, *sources = code.arrays(site.operands, table, self._stream)
        numbers = _words(table + 8 * sum(each.slots for each in site.operands), site.numbers)
        is_filled = site.kind.partition(" ")[0] in _FILL_THEIR_DEST
        staged = np.empty(dest.shape, dest.dtype) if is_filled else dest.numpy()
        arrays = [staged, *(source.numpy() for source in sources)]
        try:
            code.comm.communicate(site.kind, site.shape, site.axes, arrays, numbers)
        except RunError as error:
            raise RunError(error.message, site.place) from None
        dest.assign(staged)
        self._waits.setdefault(number, []).append(time.perf_counter() - start)

    def _note(self, number: int, work: int) -> None:
        now = self._code.device.mark(self._stream, is_timed=True)
        if number < 0:
            self._starts.append(now)
        else:
            self._spans.setdefault(number, []).append((self._starts.pop(), now, work))

    def _times(self) -> Iterator[KernelTime]:
        code = self._code
        for number, spans in sorted(self._spans.items()):
            seconds = sum(code.device.seconds_between(start, end) for start, end, _ in spans)
            work = sum(work for *_, work in spans)
            yield code.interface.kernels[number].took(number, len(spans), seconds, work)
        for number, waits in self._waits.items():
            if code.comm and (site := code.interface.collectives[number]).axes:
                library = f"{code.comm.name} through the host's memory"
                yield site.took(library, len(waits), sum(waits))
