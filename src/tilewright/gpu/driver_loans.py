"""Keeping other libraries' arrays alive until the queued work that uses them has finished."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tilewright.gpu.driver_calls import DriverError
from tilewright.gpu.driver_streams import Event

_NAP_SECONDS = 0.002
_AHEAD = 2  # loans that are never waited for, so that the device has work meanwhile
_SHARE = 4  # of the allowance, beyond which a loan takes in no further calls


@dataclass(eq=False, slots=True)
class _Loan:
    """What some calls on one stream have borrowed."""

    stream: int
    event: Event  # which follows their work
    arrays: list[object] = field(default_factory=list)
    bytes: int = 0


class Loans:
    """A thread, which lives only while there are loans, drops each once its event has happened.

    A host that ran far ahead of the device could fill the memory with temporaries that their
    library cannot reuse. So beyond `allowance` bytes a new loan waits for the oldest.
    """

    def __init__(
        self, call: Callable[..., Any], api: Any, mark: Callable[[int], Event], allowance: int
    ):
        self._call, self._api, self._mark, self._allowance = call, api, mark, allowance
        self._open: dict[_Loan, None] = {}  # the oldest first
        self._growing: dict[int, _Loan] = {}  # by stream, since the thread last looked
        self._bytes = 0
        self._watcher: threading.Thread | None = None
        self._lock = threading.Lock()  # no array is dropped under it, as that runs others' code

    def hold(self, arrays: object, size: int, stream: int) -> None:
        is_watched = True
        with self._lock:
            event = self._mark(stream)
            if (loan := self._growing.get(stream)) is None:
                loan = self._growing[stream] = _Loan(stream, event)
                self._open[loan] = None
                is_watched = self._start_watching()
            loan.event = event
            loan.arrays.append(arrays)
            loan.bytes += size
            self._bytes += size
            if loan.bytes * _SHARE > self._allowance:
                del self._growing[stream]
        if not is_watched:
            self._drop_finished()
        while self._bytes > self._allowance and (oldest := self._take_excess()):
            try:
                self._call("cuEventSynchronize", oldest.event.handle)
            except KeyboardInterrupt:  # perhaps before the wait began
                self._call("cuEventSynchronize", oldest.event.handle)
                raise

    def _start_watching(self) -> bool:
        """No thread watches once the main one has ended, so then each call looks."""
        if not threading.main_thread().is_alive():
            return False
        if self._watcher is None or not self._watcher.is_alive():
            self._watcher = threading.Thread(target=self._watch, name="tilewright-loans")
            self._watcher.start()
        return True

    def _take_excess(self) -> _Loan | None:
        with self._lock:
            if self._bytes <= self._allowance or len(self._open) <= _AHEAD:
                return None
            self._growing.clear()
            return self._closed(next(iter(self._open)))

    def _closed(self, loan: _Loan) -> _Loan:
        del self._open[loan]
        self._bytes -= loan.bytes
        return loan

    def _watch(self) -> None:
        """It is no daemon: Python would end one in the midst of a library's deleter."""
        with suppress(DriverError):  # so that its queries spoil no other thread's graph capture
            relaxed = self._api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            self._call("cuThreadExchangeStreamCaptureMode", relaxed)
        while threading.main_thread().is_alive():
            time.sleep(_NAP_SECONDS)
            self._drop_finished()
            with self._lock:
                if not self._open:
                    self._watcher = None
                    return

    def _drop_finished(self) -> None:
        finished, busy = [], set()
        with self._lock:
            self._growing.clear()
            for loan in list(self._open):
                if loan.stream not in busy and self._has_happened(loan.event):
                    finished.append(self._closed(loan))
                else:
                    busy.add(loan.stream)

    def _has_happened(self, event: Event) -> bool:
        """After a kernel's fault nothing runs any more, and the caller's next wait reports it."""
        try:
            self._call("cuEventQuery", event.handle)
        except DriverError as error:
            return error.code != "CUDA_ERROR_NOT_READY"
        return True
