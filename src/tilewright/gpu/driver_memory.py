"""Device memory in the order of streams, so that neither its reuse nor its release makes us wait.

The driver's pool does the work. In front of it each stream keeps the blocks of its own dropped
arrays, since a finaliser cannot ask the driver: the stream may be gone, or being captured.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tilewright.gpu.device import LEGACY_STREAM, Allocation, DeviceError
from tilewright.gpu.driver_calls import DriverError

_SMALLEST = 512
_MOST_IDLE = 1024  # blocks, however small
_CALLS_BETWEEN_LOOKS = 32  # for graphs that have ended
_libc = ctypes.CDLL(None)


@lru_cache(1024)
def _size_class(size: int) -> int:
    """Sizes go up by eighths of a power of two, so that near ones share blocks."""
    if size < 0:
        raise DeviceError(f"cannot allocate {size} bytes")
    step = max(_SMALLEST, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


def _drained(blocks: list[int]) -> Iterator[int]:
    """Other threads take from the list too, and finalisers add to it."""
    with suppress(IndexError):
        while True:
            yield blocks.pop()


class _Shelf:
    """One stream's spare blocks of one size."""

    def __init__(self, pool: Pool, size: int):
        self._pool, self.burden = pool, size + pool.allowance // _MOST_IDLE
        self.blocks: list[int] = []

    def put(self, address: int) -> None:
        self.blocks.append(address)
        self._pool.idle += self.burden

    def retire(self, address: int) -> None:
        self._pool.retired.append(address)
        self._pool.idle += self.burden


class StreamAllocator:
    graph = None

    def __init__(self, pool: Pool, stream: int, identity: int):
        self._pool, self._stream, self.identity = pool, stream, identity
        self.shelves: dict[int, _Shelf] = {}  # by size

    def allocate(self, size: int) -> Allocation:
        pool, size = self._pool, _size_class(size)
        shelf = self.shelves.get(size) or self.shelves.setdefault(size, _Shelf(pool, size))
        try:
            address = shelf.blocks.pop()
            pool.idle -= shelf.burden
        except IndexError:
            address = 0
        return Allocation(address or pool.new(size, self._stream), shelf.put, shelf.retire)


class GraphAllocator:
    """For a stream that is being captured. Its blocks are no part of the graph, but outlive it."""

    def __init__(self, pool: Pool):
        self._pool = pool
        self.graph: list[object] = []
        self.ending = ctypes.c_int64()  # the driver sets it once the graph and its runs have ended

    def allocate(self, size: int) -> Allocation:
        call, retire = self._pool.call, _Shelf(self._pool, size).retire
        relaxed = self._pool.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = call("cuThreadExchangeStreamCaptureMode", relaxed)  # or this would end the capture
        try:
            address = int(call("cuMemAlloc", _size_class(size)))
        finally:
            call("cuThreadExchangeStreamCaptureMode", mode)
        self.graph.append(memory := Allocation(address, retire, retire))
        memory.is_replayed = True
        return memory


class Pool:
    """Once `allowance` bytes are idle, the next call gives them all back to the driver."""

    def __init__(
        self, call: Callable[..., Any], api: Any, fence: Callable[[int], None], allowance: int
    ):
        """`fence` makes a stream wait for all the work that the device has been given."""
        self.call, self.api, self._fence, self.allowance = call, api, fence, allowance
        self.retired: list[int] = []  # which work on any stream may still use
        self.legacy = StreamAllocator(self, LEGACY_STREAM, 0)
        self._streams = {LEGACY_STREAM: self.legacy}
        self._graphs: dict[int, GraphAllocator] = {}  # by the number of the capture
        self.idle = self._calls = 0
        self._lock = threading.RLock()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._graphs))  # a graph may outlive Python

    def of_stream(self, stream: int, identity: int) -> StreamAllocator:
        found = self._streams.get(stream)
        if found is None:
            found = self._streams.setdefault(stream, StreamAllocator(self, stream, identity))
        if found.identity != identity:  # the handle of a destroyed stream, whose work may go on
            self._fence(stream)
            found.identity = identity
        return found

    def tidy(self, stream: int) -> None:
        """Before work on a stream that is not being captured."""
        if self._graphs:
            self._calls += 1
            if not self._calls % _CALLS_BETWEEN_LOOKS:
                self._forget_ended_graphs()
        if self.idle > self.allowance:
            self._release(stream)

    def of_capture(self, stream: int) -> GraphAllocator:
        _, number, graph, *_ = self.call("cuStreamGetCaptureInfo", stream)
        with self._lock:
            if int(number) not in self._graphs:
                self._forget_ended_graphs()
                self._graphs[int(number)] = made = GraphAllocator(self)
                # The destructor runs on a thread of the driver's, and so must not be Python.
                # C's `time` stores a number other than 0 at the address that it is given.
                destructor = ctypes.cast(_libc.time, ctypes.c_void_p).value
                flags = self.api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
                move = self.api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
                address = ctypes.addressof(made.ending)
                token = self.call("cuUserObjectCreate", address, destructor, 1, flags)
                self.call("cuGraphRetainUserObject", graph, token, 1, move)
            return self._graphs[int(number)]

    def _forget_ended_graphs(self) -> None:
        with self._lock:
            for number in [n for n, each in self._graphs.items() if each.ending.value]:
                self._graphs.pop(number).graph.clear()

    def new(self, size: int, stream: int) -> int:
        try:
            return int(self.call("cuMemAllocAsync", size, stream))
        except DriverError as error:
            if error.code != "CUDA_ERROR_OUT_OF_MEMORY":
                raise
        self.reclaim(stream)
        return int(self.call("cuMemAllocAsync", size, stream))

    def reclaim(self, stream: int) -> None:
        """When memory has run out. What a stream has freed is free only once it gets there."""
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        self._forget_ended_graphs()
        self._release(stream)
        self.call("cuCtxSynchronize")

    def _release(self, stream: int) -> None:
        self.idle = 0
        own, others = list[int](), list(_drained(self.retired))
        for handle, allocator in list(self._streams.items()):
            for shelf in list(allocator.shelves.values()):
                (own if handle == stream else others).extend(_drained(shelf.blocks))
        try:
            if others:
                self._fence(stream)
                own, others = own + others, []
            while own:
                self.call("cuMemFreeAsync", own.pop(), stream)
        finally:
            self.retired += own + others
