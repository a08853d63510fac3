"""What calls ask of streams, so often that it bypasses cuda-bindings: events, copies and waits."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_uint32, c_uint64, c_void_p
from typing import Any

from tilewright.gpu.driver_calls import Driver

_CONTEXT_EVENTS_SINCE = 12050
_TYPES: dict[str, list[Any]] = {
    "cuEventRecord": [c_void_p] * 2,
    "cuStreamWaitEvent": [c_void_p, c_void_p, c_uint32],
    "cuStreamIsCapturing": [c_void_p] * 2,
    "cuStreamGetId": [c_void_p] * 2,
    "cuStreamSynchronize": [c_void_p],
    **{f"cuMemcpy{way}Async": [c_void_p] * 4 for way in ("HtoD", "DtoH", "DtoD")},
}


class Event:
    """A place in a stream. Once it is dropped, its handle serves again."""

    __slots__ = ("_release", "handle")

    def __init__(self, handle: int, release: Callable[[int], None]):
        self.handle, self._release = handle, release

    def __del__(self, is_ending: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_ending():
            self._release(self.handle)


class Streams:
    def __init__(self, driver: Driver, context: int, call: Callable[..., Any]):
        self._driver, self._context, self._call = driver, context, call
        self._version = driver("cuDriverGetVersion")
        self._push = driver.function("cuCtxPushCurrent", c_void_p)
        self._pop = driver.function("cuCtxPopCurrent", c_void_p)
        self._functions = {name: driver.function(name, *types) for name, types in _TYPES.items()}
        self._spare: tuple[list[int], list[int]] = [], []  # events without a clock, and with one
        self._popped = c_uint64()  # which nobody reads
        self._unread = ctypes.addressof(self._popped)

    def ask(self, name: str, *arguments: int) -> None:
        """As `Gpu.call`, for the functions of `_TYPES`."""
        if status := self._push(self._context):
            raise self._driver.refusal("cuCtxPushCurrent", status)
        try:
            status = self._functions[name](*arguments)
        finally:
            self._pop(self._unread)
        if status:
            raise self._driver.refusal(name, status)

    def is_capturing(self, stream: int) -> bool:
        status = c_uint32()
        self.ask("cuStreamIsCapturing", stream, ctypes.addressof(status))
        return status.value != 0

    def identity(self, stream: int) -> int:
        """A number that no other stream ever has. It cannot be asked for during a capture."""
        number = c_uint64()
        self.ask("cuStreamGetId", stream, ctypes.addressof(number))
        return number.value

    def mark(self, stream: int, is_timed: bool = False) -> Event:
        event = self._event(is_timed)
        self.ask("cuEventRecord", event.handle, stream)
        return event

    def wait(self, stream: int, event: Event) -> None:
        self.ask("cuStreamWaitEvent", stream, event.handle, 0)

    def fence(self, stream: int) -> None:
        """Makes a stream wait for all others. Only with an old driver does the host wait too."""
        if self._version < _CONTEXT_EVENTS_SINCE:
            self._call("cuCtxSynchronize")
            return
        event = self._event(is_timed=False)
        self._call("cuCtxRecordEvent", self._context, event.handle)
        self.wait(stream, event)

    def _event(self, is_timed: bool) -> Event:
        spare = self._spare[1 if is_timed else 0]
        try:
            return Event(spare.pop(), spare.append)
        except IndexError:
            flags = self._driver.api.CUevent_flags
        kind = flags.CU_EVENT_DEFAULT if is_timed else flags.CU_EVENT_DISABLE_TIMING
        return Event(int(self._call("cuEventCreate", kind)), spare.append)
