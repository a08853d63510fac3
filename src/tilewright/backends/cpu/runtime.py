"""Builds and loads the native runtime. A process has one copy, and so one thread pool."""

from __future__ import annotations

import ctypes
import os
import signal
import string
import threading
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tilewright.backends.base import Cached
from tilewright.backends.cpu import results
from tilewright.backends.cpu.chips import Chip, runnable_chip
from tilewright.llvm import machine
from tilewright.llvm.interface import INTERRUPTED, Compiled, Interface, Slot
from tilewright.runtime.resources import usable_memory

_EXPORTS = (
    *("tw_fail", "tw_allocate", "tw_free", "tw_free_all", "tw_start_timing", "tw_stop_timing"),
    *("tw_reset_pool", "tw_parallel", "tw_poll", "tw_raise_interruption"),
    *("tw_python", "tw_main_thread", "tw_memory_limit"),
    *results.FUNCTIONS,
)
_PYTHON = (
    *("PyThread_get_thread_ident", "PyGILState_Ensure", "PyErr_CheckSignals", "PyGILState_Release"),
    *("PyErr_Fetch", "PyErr_Restore"),
)
_SIGNAL_NANOSECONDS = 100_000_000  # between looks, each of which may wait 5 ms for the GIL
_SPIN_NANOSECONDS = 2_000_000  # long enough to bridge the Python between two calls of a model
_RANGES = 64  # of a job's tasks; threads beyond so many share them
_SPARE_BYTES = 256 << 20  # of freed buffers, kept for later calls
_PAUSES = {  # the declaration and the call of the hint that a loop is only waiting
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.hint(i32)", "call void @llvm.aarch64.hint(i32 1)"),
}
_loading = threading.Lock()


def process_runtime(cached: Cached) -> Runtime:
    with _loading:
        return _loaded(cached)


@cache
def _loaded(cached: Cached) -> Runtime:
    chip = runnable_chip(None)
    return Runtime(cached(repr(chip), lambda: Compiled([runtime_code(chip)], Interface())).objects)


def runtime_code(chip: Chip) -> bytes:
    return machine.object_code(machine.TUNED + runtime_text(chip), chip.machine)


def runtime_text(chip: Chip) -> str:
    is_linux = "linux" in chip.triple  # perhaps seen from another system
    declaration, pause = _PAUSES.get(
        chip.triple.replace("arm64", "aarch64").split("-")[0], ("", "")
    )
    files = (
        Path(__file__).with_name(name) for name in ("runtime.ll", "allocator.ll", "signals.ll")
    )
    text = "\n".join(file.read_text() for file in files)
    return string.Template(text).substitute(
        {slot.name: slot.value for slot in Slot},
        CLOCK_MONOTONIC=1 if is_linux else time.CLOCK_MONOTONIC,
        SIG_SETMASK=2 if is_linux else int(signal.SIG_SETMASK),
        SPIN_NANOSECONDS=_SPIN_NANOSECONDS,
        SIGNAL_NANOSECONDS=_SIGNAL_NANOSECONDS,
        INTERRUPTED=INTERRUPTED,
        RANGES=_RANGES,
        SPARE_BYTES=_SPARE_BYTES,
        HUGE_BYTES=4 << 20 if is_linux else 2**63 - 1,
        DECLARE_PAUSE=declaration,
        PAUSE=pause,
    )


class Runtime:
    def __init__(self, objects: Sequence[bytes]):
        library = machine.Library(objects, _EXPORTS, {})
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers run this code until exit
        self.addresses = library.addresses
        self.free_all = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.addresses["tw_free_all"])
        self.results = results.Results(self.addresses)
        self.raise_interruption = ctypes.PYFUNCTYPE(None)(self.addresses["tw_raise_interruption"])
        functions = (getattr(ctypes.pythonapi, name) for name in _PYTHON)
        self.set("tw_python", *(ctypes.cast(f, ctypes.c_void_p).value for f in functions))
        self.set("tw_memory_limit", usable_memory())
        self._reset(threading.main_thread().ident)
        os.register_at_fork(after_in_child=lambda: self._reset(threading.get_ident()))

    def set(self, variable: str, *words: int | None) -> None:
        memory = (ctypes.c_uint64 * len(words)).from_address(self.addresses[variable])
        memory[:] = [word or 0 for word in words]

    def _reset(self, main_thread: int | None) -> None:
        self.set("tw_main_thread", main_thread)
        ctypes.PYFUNCTYPE(None)(self.addresses["tw_reset_pool"])()
