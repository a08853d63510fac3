"""Events, and what a stream is. Calls ask for these so often that they bypass cuda-bindings."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_uint32, c_uint64, c_void_p
from typing import Any

from tilewright.gpu.driver_calls import Driver

_CONTEXT_EVENTS_SINCE = 12050


class Event:
    """A place in a stream. Once it is dropped, its handle serves again."""

    __slots__ = ("_release", "handle")

    def __init__(self, handle: int, release: Callable[[int], None]):
        self.handle, self._release = handle, release

    def __del__(self) -> None:
        self._release(self.handle)


class Streams:
    def __init__(self, driver: Driver, context: int, call: Callable[..., Any]):
        self._driver, self._context, self._call = driver, context, call
        self._version = driver("cuDriverGetVersion")
        self._push = driver.function("cuCtxPushCurrent", c_void_p)
        self._pop = driver.function("cuCtxPopCurrent", c_void_p)
        self._record = driver.function("cuEventRecord", c_void_p, c_void_p)
        self._wait = driver.function("cuStreamWaitEvent", c_void_p, c_void_p, c_uint32)
        self._is_capturing = driver.function("cuStreamIsCapturing", c_void_p, c_void_p)
        self._id = driver.function("cuStreamGetId", c_void_p, c_void_p)
        self._spare: tuple[list[int], list[int]] = [], []  # events without a clock, and with one
        self._popped = c_uint64()  # which nobody reads
        self._unread = ctypes.addressof(self._popped)

    def identity(self, stream: int) -> int | None:
        """A number that no other stream ever has. None while the stream is being captured."""
        word = c_uint64()
        address, name = ctypes.addressof(word), "cuStreamIsCapturing"
        self._enter()
        try:
            status = self._is_capturing(stream, address)
            if not (is_capturing := word.value) and not status:
                name, status = "cuStreamGetId", self._id(stream, address)
        finally:
            self._pop(self._unread)
        if status:
            raise self._driver.refusal(name, status)
        return None if is_capturing else word.value

    def mark(self, stream: int, is_timed: bool = False) -> Event:
        event = self._event(is_timed)
        self._enter()
        try:
            status = self._record(event.handle, stream)
        finally:
            self._pop(self._unread)
        if status:
            raise self._driver.refusal("cuEventRecord", status)
        return event

    def wait(self, stream: int, event: Event) -> None:
        self._enter()
        try:
            status = self._wait(stream, event.handle, 0)
        finally:
            self._pop(self._unread)
        if status:
            raise self._driver.refusal("cuStreamWaitEvent", status)

    def fence(self, stream: int) -> None:
        """Makes a stream wait for all others. Only with an old driver does the host wait too."""
        if self._version < _CONTEXT_EVENTS_SINCE:
            self._call("cuCtxSynchronize")
            return
        event = self._event(is_timed=False)
        self._call("cuCtxRecordEvent", self._context, event.handle)
        self.wait(stream, event)

    def _enter(self) -> None:
        if status := self._push(self._context):
            raise self._driver.refusal("cuCtxPushCurrent", status)

    def _event(self, is_timed: bool) -> Event:
        spare = self._spare[1 if is_timed else 0]
        try:
            return Event(spare.pop(), spare.append)
        except IndexError:
            flags = self._driver.api.CUevent_flags
        kind = flags.CU_EVENT_DEFAULT if is_timed else flags.CU_EVENT_DISABLE_TIMING
        return Event(int(self._call("cuEventCreate", kind)), spare.append)
