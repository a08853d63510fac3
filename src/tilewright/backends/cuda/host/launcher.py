"""Calling a GPU program: its results get their memory, and the host's code queues its kernels."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from math import prod
from typing import Any, NamedTuple, Protocol

from tilewright.backends.cuda.host.calls import Code, Frame, WatchedCall
from tilewright.backends.cuda.host.runtime import HostRuntime, Sites, Word, words_of
from tilewright.backends.cuda.host.uploads import Uploads
from tilewright.errors import RunError
from tilewright.gpu import callbacks
from tilewright.gpu.device import (
    DEFAULT_STREAM,
    LEGACY_STREAM,
    Device,
    DeviceArray,
    DeviceError,
    Module,
    row_major,
)
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.types import FunctionType, element_of
from tilewright.llvm.interface import ENTRY, Compiled, Destination, Slot
from tilewright.runtime.communicator import Communicator
from tilewright.runtime.executable import Destinations, Executable, Profile

Shapes = tuple[tuple[int, ...], ...]
_REMEMBERED = 256  # sets of sizes of one function
_GIVEN = 8 * Word.STREAM  # where a frame has what each call gives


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
        profile: Profile = None,
    ) -> list[DeviceArray]: ...

    def result_shapes(self, arguments: Sequence[Any], /) -> Mapping[int, tuple[int, ...]]:
        """By number, of the results that `queue` will write to arrays that it is offered."""


class _Sizes(NamedTuple):
    """All that follows from the shapes of the arguments."""

    address: int  # for `Word.SHAPES`
    words: object
    destinations: list[tuple[Destination, tuple[int, ...], Any, tuple[int, ...], int]]
    """Each with its shape, its dtype, its strides and its bytes."""

    results: dict[int, tuple[int, ...]]


class DeviceLauncher:
    """The Executable of the cuda targets. All the state of a call is in its own frame."""

    def __init__(
        self, resident: Resident, runtime: HostRuntime, compiled: Compiled, type: FunctionType
    ):
        self.device, self.copy = resident.device, resident.copy
        self._interface = interface = compiled.interface
        self._type, self._library = type, runtime.linked(compiled.objects)
        self._globals = [
            resident.global_array(each) if isinstance(each, str) else resident.constant(each)
            for each in interface.globals
        ]
        self._table = words_of([array.address for array in self._globals])
        self._nothing = self.device.allocator(DEFAULT_STREAM).allocate(1)
        kernels, handles = [], []
        for site in interface.launches:
            try:
                kernels.append(resident.loaded(interface.images[site.image]).kernel(site.kernel))
                widths = (*site.widths, 8) if site.reports else site.widths
                handles.append(self.device.handle(kernels[-1], widths))
            except DeviceError as error:
                error.place = error.place or site.place
                raise
        self._sites = Sites(interface.launches, handles)
        self._code = Code(self.device, runtime, interface, kernels, resident.comm)
        read = {s[0] for wanted in interface.destinations for s in wanted.sizes if len(s) > 1}
        self._open = sorted(read.union(n for n in interface.open_arrays if n < len(type.inputs)))
        self._sizes: dict[Shapes, _Sizes] = {}
        arrays = len(type.inputs) + len(interface.destinations)
        self._fill = struct.Struct(f"{Word.ADDRESSES - Word.STREAM + arrays}Q").pack_into
        self._returned_at = Word.ADDRESSES + arrays
        self._blank = self._blank_frame()
        self._new_frame, self._call = self._blank.__class__.from_buffer_copy, runtime.call
        calls_back = interface.checks or interface.collectives
        self._calls_back = bool(calls_back) or self.device.entry_points.are_python
        if self._globals:
            self.device.synchronize(DEFAULT_STREAM)  # any stream may read them

    def _blank_frame(self) -> Frame:
        returned = sum(each.slots for each in self._interface.returned)
        frame = words_of([0] * (self._returned_at + returned))
        frame[Slot.THREADS], frame[Slot.GLOBALS] = 1, ctypes.addressof(self._table)
        frame[Word.PROGRAM] = self._library.addresses[ENTRY]
        frame[Word.DEVICE] = self.device.entry_points.address
        frame[Word.SITES], frame[Word.NOTHING] = self._sites.address, self._nothing.address
        frame[Word.RETURNS_BLOCKS] = bool(returned)
        return frame

    def run(
        self, arguments: Sequence[Array], destinations: Destinations = None, profile: Profile = None
    ) -> list[Array]:
        results: Sequence[Any] = self.queue(arguments, (), DEFAULT_STREAM, profile, _fetched)
        arrays = [x.numpy() if isinstance(x, DeviceArray) else x for x in results]
        self.device.synchronize(DEFAULT_STREAM)  # a function may have no results to wait for
        return arrays

    def queue(
        self,
        arguments: Sequence[Array | DeviceArray],
        offered: Sequence[DeviceArray | None],
        stream: int,
        profile: Profile = None,
        take: Callable[[DeviceArray], Any] | None = None,
    ) -> list[DeviceArray]:
        """As `run`, but it need not wait. Arrays are row-major, and scalars are the host's.

        `take` copies each result that the code has allocated itself, which lasts no longer.
        """
        addresses = []
        for array in arguments:  # loops, since each comprehension is a call
            if not isinstance(array, DeviceArray):
                with Uploads(self.device, arguments, self._type.inputs, stream) as arrays:
                    return self.queue(arrays, offered, stream, profile, take)
            addresses.append(array.address)
        shapes: Shapes = ()
        for position in self._open:
            shapes += (arguments[position].shape,)
        open_sizes, _words, destinations, _ = self._sizes.get(shapes) or self._sized(shapes)
        device, results = self.device, []
        allocator = device.allocator(stream)
        for wanted, shape, dtype, strides, size in destinations:
            result = offered[wanted.result] if offered else None
            if result is None or result.shape != shape:
                try:
                    memory = allocator.allocate(size)
                except DeviceError as error:
                    message = f"cannot allocate a result of shape {list(shape)}: {error.message}"
                    raise RunError(message, wanted.place) from None
                result = DeviceArray(device, memory.address, shape, dtype, strides, memory, stream)
            results.append(result)
            addresses.append(result.address)
        if is_captured := allocator.graph is not None:
            self._give_to(allocator.graph, [*arguments, *results])
        frame = self._new_frame(self._blank)
        self._fill(frame, _GIVEN, stream or LEGACY_STREAM, is_captured, open_sizes, *addresses)
        if self._interface.returned:
            return self._with_returned(frame, results, stream, profile, take or self.copy)
        self._run(frame, stream, profile)
        return results

    def result_shapes(self, arguments: Sequence[Any]) -> Mapping[int, tuple[int, ...]]:
        shapes: Shapes = ()
        for position in self._open:
            shapes += (arguments[position].shape,)
        return (self._sizes.get(shapes) or self._sized(shapes)).results

    def _sized(self, shapes: Shapes) -> _Sizes:
        given, destinations = dict(zip(self._open, shapes)), []
        for position, wanted in enumerate(self._interface.destinations, len(self._type.inputs)):
            shape = tuple(s[0] if len(s) == 1 else given[s[0]][s[1]] for s in wanted.sizes)
            given[position] = shape
            dtype = dtype_of(element_of(self._type.results[wanted.result]))
            destinations.append(
                (wanted, shape, dtype, row_major(shape), prod(shape) * dtype.itemsize)
            )
        words = words_of([size for n in self._interface.open_arrays for size in given[n]])
        if len(self._sizes) >= _REMEMBERED:
            self._sizes.clear()
        results = {wanted.result: shape for wanted, shape, *_ in destinations}
        self._sizes[shapes] = sizes = _Sizes(ctypes.addressof(words), words, destinations, results)
        return sizes

    def _give_to(self, graph: Any, arrays: Sequence[Any]) -> None:
        """A graph keeps the code, the weights and our own arrays. Other libraries see to theirs."""
        graph.append(self)
        for array in arrays:
            array.give_to(graph)

    def _run(self, frame: Frame, stream: int, profile: Profile) -> None:
        if self._calls_back or profile is not None:
            WatchedCall(self._code, frame, stream).run(profile)
        elif self._call(frame):
            raise self._code.failure(frame)

    def _with_returned(
        self,
        frame: Frame,
        filled: list[DeviceArray],
        stream: int,
        profile: Profile,
        take: Callable[[DeviceArray], Any],
    ) -> list[DeviceArray]:
        """All the results in order."""
        code, interface = self._code, self._interface
        try:
            self._run(frame, stream, profile)
            provided = {d.result: array for d, array in zip(interface.destinations, filled)}
            table = ctypes.addressof(frame) + 8 * self._returned_at
            others = iter(code.arrays(interface.returned, table, stream))
            numbers = range(len(self._type.results))
            return [provided[n] if n in provided else take(next(others)) for n in numbers]
        finally:
            with callbacks.kept_errors() if self._calls_back else nullcontext():
                code.runtime.finish(frame)


def _fetched(array: DeviceArray) -> Array:
    return array.numpy()
