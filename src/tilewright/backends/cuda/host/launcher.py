"""Calling a GPU program: arrays go to the device, the host's code runs, and results come back."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from types import SimpleNamespace
from typing import Protocol

import numpy as np

from tilewright.backends.cuda.host.calls import IMPORTS, Call, host_bytes
from tilewright.errors import RunError
from tilewright.gpu.device import (
    DEFAULT_STREAM,
    Allocation,
    Device,
    DeviceArray,
    DeviceError,
    Module,
    row_major,
)
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.types import FunctionType, MemRefType, TensorType, element_of
from tilewright.llvm.interface import Destination, Interface, Slot
from tilewright.runtime.communicator import Communicator
from tilewright.runtime.executable import Destinations, Executable, KernelTime, Profile

Entry = Callable[[object], int]
_ALIGNMENT = 16  # the most that an element needs


@lru_cache(1024)
def _header(address: int, shape: tuple[int, ...]) -> Array:
    """A NumPy array at the device's address, from which the code reads only that and the sizes."""
    layout = {"version": 3, "data": (address or 1, True), "typestr": "V1"}
    return np.asarray(SimpleNamespace(__array_interface__={**layout, "shape": shape}))


class Resident(Protocol):
    """What the functions of one program share on their device."""

    @property
    def device(self) -> Device: ...

    @property
    def comm(self) -> Communicator | None: ...

    def global_array(self, name: str) -> DeviceArray: ...

    def constant(self, array: Array) -> DeviceArray: ...

    def loaded(self, image: bytes) -> Module: ...

    def copy(self, array: DeviceArray) -> DeviceArray:
        """A row-major copy in new memory, queued on the array's stream."""


class DeviceExecutable(Executable, Protocol):
    """An Executable that also takes arrays that are on its device."""

    @property
    def device(self) -> Device: ...

    def copy(self, array: DeviceArray, /) -> DeviceArray: ...

    def queue(
        self,
        arguments: Sequence[Array | DeviceArray],
        offered: Sequence[DeviceArray | None],
        stream: int,
    ) -> list[DeviceArray]: ...


class DeviceLauncher:
    """The Executable of the cuda targets. `entry` is the host's code, linked to `calls.IMPORTS`."""

    def __init__(self, resident: Resident, entry: Entry, interface: Interface, type: FunctionType):
        self.device, self.copy, self._comm = resident.device, resident.copy, resident.comm
        self._entry, self._interface, self._type = entry, interface, type
        self._globals = [
            resident.global_array(each) if isinstance(each, str) else resident.constant(each)
            for each in interface.globals
        ]
        self._table = np.array([array.address for array in self._globals], np.uint64)
        self._table_address = self._table.ctypes.data
        self._nothing = Allocation(self.device, 1)
        self._kernels = []
        for site in interface.launches:
            try:
                module = resident.loaded(interface.images[site.image])
                self._kernels.append(module.kernel(site.kernel))
            except DeviceError as error:
                error.place = error.place or site.place
                raise
        if self._globals:
            self.device.synchronize(DEFAULT_STREAM)  # any stream may read them

    def run(
        self, arguments: Sequence[Array], destinations: Destinations = None, profile: Profile = None
    ) -> list[Array]:
        with self._called(arguments, (), DEFAULT_STREAM, profile) as results:
            arrays = [result.numpy() for result in results]
        self.device.synchronize(DEFAULT_STREAM)  # a function may have no results to wait for
        return arrays

    def queue(
        self,
        arguments: Sequence[Array | DeviceArray],
        offered: Sequence[DeviceArray | None],
        stream: int,
    ) -> list[DeviceArray]:
        """As `run`, but it need not wait. Arrays are row-major, and scalars are the host's."""
        with self._called(arguments, offered, stream, None) as results:
            return [self.copy(result) if result.owner is None else result for result in results]

    @contextmanager
    def _called(
        self,
        arguments: Sequence[Array | DeviceArray],
        offered: Sequence[DeviceArray | None],
        stream: int,
        profile: list[KernelTime] | None,
    ) -> Iterator[list[DeviceArray]]:
        """The results. Those that the code allocated itself have no owner, and last no longer."""
        arrays, spans = self._uploaded(arguments, stream)
        provided = {
            wanted.result: self._destination(wanted, arrays, offered, stream)
            for wanted in self._interface.destinations
        }
        call = Call(
            self.device,
            self._interface,
            self._kernels,
            self._nothing.address,
            stream,
            profile is not None,
            self._comm,
        )
        with call.running():
            returned = self._run(call, [*arrays, *provided.values()])
            if profile is not None:
                profile += self._times(call)
            for host, copy in spans if not isinstance(call.error, DeviceError) else ():
                self.device.read(host, copy.address, stream)
            call.raise_errors()
            numbers = range(len(self._type.results))
            yield [provided[n] if n in provided else next(returned) for n in numbers]

    def _run(self, call: Call, arrays: Sequence[Array | DeviceArray]) -> Iterator[DeviceArray]:
        headers = [_header(x.address, x.shape) if isinstance(x, DeviceArray) else x for x in arrays]
        returned, first = self._interface.returned, Slot.ARGUMENTS + len(headers)
        starts = list(accumulate((each.slots for each in returned), initial=first))
        frame = (ctypes.c_int64 * starts[-1])()
        frame[Slot.THREADS], frame[Slot.GLOBALS] = 1, self._table_address
        frame[Slot.JUDGE] = IMPORTS["tw_judge"]
        frame[Slot.ARGUMENTS : first] = list(map(id, headers))
        self._entry(frame)
        return (call.array(each, frame[a:b]) for each, a, b in zip(returned, starts, starts[1:]))

    def _uploaded(
        self, arguments: Sequence[Array | DeviceArray], stream: int
    ) -> tuple[list[Array | DeviceArray], list[tuple[Array, DeviceArray]]]:
        """The arguments, and the host's memory behind memrefs, each stretch with its copy."""
        arrays, memrefs = list(arguments), {}
        for position, (array, type) in enumerate(zip(arguments, self._type.inputs)):
            if isinstance(array, np.ndarray) and isinstance(type, MemRefType) and array.size:
                memrefs[position] = array
            elif isinstance(array, np.ndarray) and isinstance(type, TensorType | MemRefType):
                arrays[position] = DeviceArray.from_numpy(self.device, array, stream)
        spans = []
        for start, end in _stretches(list(memrefs.values())) if memrefs else ():
            host, skew = host_bytes(start, end - start), start % _ALIGNMENT
            memory = DeviceArray.empty(self.device, [skew + host.size], np.uint8, stream)
            spans.append((host, copy := replace(memory, address=memory.address + skew)))
            self.device.write(copy.address, host, stream)
            for position, array in memrefs.items():
                if start <= array.ctypes.data < end:
                    address, strides = (
                        copy.address + array.ctypes.data - start,
                        row_major(array.shape),
                    )
                    arrays[position] = DeviceArray(
                        self.device, address, array.shape, array.dtype, strides, memory, stream
                    )
        return arrays, spans

    def _destination(
        self,
        wanted: Destination,
        arguments: Sequence[Array | DeviceArray],
        offered: Sequence[DeviceArray | None],
        stream: int,
    ) -> DeviceArray:
        shape = tuple([s[0] if len(s) == 1 else arguments[s[0]].shape[s[1]] for s in wanted.sizes])
        array = offered[wanted.result] if offered else None
        if array is not None and array.shape == shape:
            return array
        try:
            dtype = dtype_of(element_of(self._type.results[wanted.result]))
            return DeviceArray.empty(self.device, shape, dtype, stream)
        except DeviceError as error:
            message = f"cannot allocate a result of shape {list(shape)}: {error.message}"
            raise RunError(message, wanted.place) from None

    def _times(self, call: Call) -> Iterator[KernelTime]:
        assert call.times is not None
        for number, kernel in enumerate(self._interface.kernels):
            launches, ticks, work = call.times[number].tolist()
            if launches:
                yield kernel.took(number, launches, ticks / 1e9, work)
        for number, seconds in call.waits.items():
            if self._comm and (site := self._interface.collectives[number]).axes:
                library = f"{self._comm.name} through the host's memory"
                yield site.took(library, len(seconds), sum(seconds))


def _stretches(arrays: Sequence[Array]) -> list[list[int]]:
    """Where row-major arrays start and end. Those that overlap are one, and so stay aliases."""
    merged: list[list[int]] = []
    for start, size in sorted((array.ctypes.data, array.nbytes) for array in arrays):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], start + size)
        else:
            merged.append([start, start + size])
    return merged
