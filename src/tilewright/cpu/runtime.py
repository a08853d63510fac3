"""Builds and loads the native runtime. A process has one copy, and so one thread pool."""

from __future__ import annotations

import ctypes
import os
import signal
import string
import time
from pathlib import Path

from tilewright.codegen.llvm.interface import Slot
from tilewright.cpu import machine, results
from tilewright.cpu.chips import Chip

_EXPORTS = (
    *("tw_fail", "tw_allocate", "tw_free", "tw_free_all", "tw_start_timing", "tw_stop_timing"),
    *("tw_reset_pool", "tw_parallel"),
    *results.FUNCTIONS,
)
_SPIN_NANOSECONDS = 200_000  # long enough to bridge the Python between two calls
_SPARE_BYTES = 256 << 20  # of freed buffers, kept for later calls
_PAUSES = {  # the declaration and the call of the hint that a loop is only waiting
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.hint(i32)", "call void @llvm.aarch64.hint(i32 1)"),
}


def runtime_code(chip: Chip) -> bytes:
    return machine.object_code(runtime_text(chip), chip)


def runtime_text(chip: Chip) -> str:
    is_linux = "linux" in chip.triple  # perhaps seen from another system
    declaration, pause = _PAUSES.get(
        chip.triple.replace("arm64", "aarch64").split("-")[0], ("", "")
    )
    files = (Path(__file__).with_name(name) for name in ("runtime.ll", "allocator.ll"))
    text = "\n".join(file.read_text() for file in files)
    return string.Template(text).substitute(
        {slot.name: slot.value for slot in Slot},
        CLOCK_MONOTONIC=1 if is_linux else time.CLOCK_MONOTONIC,
        SIG_SETMASK=2 if is_linux else int(signal.SIG_SETMASK),
        SPIN_NANOSECONDS=_SPIN_NANOSECONDS,
        SPARE_BYTES=_SPARE_BYTES,
        HUGE_BYTES=4 << 20 if is_linux else 2**63 - 1,
        DECLARE_PAUSE=declaration,
        PAUSE=pause,
    )


class Runtime:
    def __init__(self, code: bytes):
        library = machine.Library(code, _EXPORTS, {})
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers run this code until exit
        self.addresses = library.addresses
        self.free_all = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.addresses["tw_free_all"])
        self.results = results.Results(self.addresses)
        reset_pool = ctypes.PYFUNCTYPE(None)(self.addresses["tw_reset_pool"])
        reset_pool()
        os.register_at_fork(after_in_child=reset_pool)
