"""Device memory in the order of streams, so that neither its reuse nor its release makes us wait.

The driver's pool does the work. In front of it each stream keeps the blocks of its own dropped
arrays, since a finaliser cannot ask the driver: the stream may be gone, or being captured.
"""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tilewright.gpu.device import LEGACY_STREAM, Allocation, DeviceError
from tilewright.gpu.driver_calls import DriverError

_SMALLEST = 512
_MOST_NEW = 1024  # blocks between two releases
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


class StreamAllocator:
    graph = None

    def __init__(self, pool: Pool, stream: int, identity: int):
        self._pool, self._retire, self._stream = pool, pool.retired.append, stream
        self.identity = identity
        self.spare: defaultdict[int, list[int]] = defaultdict(list)  # by size

    def allocate(self, size: int) -> Allocation:
        blocks = self.spare[size := _size_class(size)]
        try:
            address = blocks.pop()
        except IndexError:
            address = 0
        return Allocation(
            address or self._pool.new(size, self._stream), blocks.append, self._retire
        )


class GraphAllocator:
    """For a stream that is being captured. Its blocks are no part of the graph, but outlive it."""

    def __init__(self, pool: Pool):
        self._pool = pool
        self.graph: list[object] = []
        self.ending = ctypes.c_int64()  # the driver sets it once the graph and its runs have ended

    def allocate(self, size: int) -> Allocation:
        call, retire = self._pool.call, self._pool.retired.append
        relaxed = self._pool.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = call("cuThreadExchangeStreamCaptureMode", relaxed)  # or this would end the capture
        try:
            address = int(call("cuMemAlloc", _size_class(size)))
        finally:
            call("cuThreadExchangeStreamCaptureMode", mode)
        self.graph.append(memory := Allocation(address, retire, retire))
        return memory


class Pool:
    """Once `allowance` bytes are new, all blocks that nobody has taken go back to the driver."""

    def __init__(
        self, call: Callable[..., Any], api: Any, fence: Callable[[int], None], allowance: int
    ):
        """`fence` makes a stream wait for all the work that the device has been given."""
        self.call, self.api, self._fence, self._allowance = call, api, fence, allowance
        self.retired: list[int] = []  # which work on any stream may still use
        self.legacy = StreamAllocator(self, LEGACY_STREAM, 0)
        self._streams = {LEGACY_STREAM: self.legacy}
        self._graphs: dict[int, GraphAllocator] = {}  # by the number of the capture
        self._new_bytes = self._new_blocks = 0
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
        for number in [n for n, each in self._graphs.items() if each.ending.value]:
            self._graphs.pop(number).graph.clear()

    def new(self, size: int, stream: int) -> int:
        self._new_bytes += size
        self._new_blocks += 1
        if self._new_bytes > self._allowance or self._new_blocks > _MOST_NEW:
            self._release(stream)
        try:
            return int(self.call("cuMemAllocAsync", size, stream))
        except DriverError as error:
            if error.code != "CUDA_ERROR_OUT_OF_MEMORY":
                raise
        self.reclaim(stream)
        return int(self.call("cuMemAllocAsync", size, stream))

    def reclaim(self, stream: int) -> None:
        """When memory has run out. What a stream has freed is free only once it gets there."""
        self._release(stream)
        self.call("cuCtxSynchronize")

    def _release(self, stream: int) -> None:
        with self._lock:
            self._forget_ended_graphs()
        self._new_bytes = self._new_blocks = 0
        own, others = list[int](), list(_drained(self.retired))
        for handle, allocator in list(self._streams.items()):
            for blocks in list(allocator.spare.values()):
                (own if handle == stream else others).extend(_drained(blocks))
        try:
            if others:
                self._fence(stream)
                own, others = own + others, []
            while own:
                self.call("cuMemFreeAsync", own.pop(), stream)
        finally:
            self.retired += own + others
