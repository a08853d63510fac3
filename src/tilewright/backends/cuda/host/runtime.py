"""Builds and loads runtime.ll, and lays out the frame and the tables that it reads."""

from __future__ import annotations

import ctypes
import string
from collections.abc import Sequence
from enum import IntEnum, auto
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import cast

from tilewright.backends.base import Cached
from tilewright.backends.cpu.chips import runnable_chip
from tilewright.backends.cpu.runtime import process_runtime
from tilewright.gpu import entry_points, tensor_maps
from tilewright.llvm import machine
from tilewright.llvm.interface import ENTRY, MAX_SHOWN, Compiled, Interface, Launch, Slot

SIZES = 7  # at the head of a launch's table: the grid, the block and the shared memory
RECORD_WORDS = 1 + MAX_SHOWN  # 1 + the number of a kernel's first Fault, and the values shown
_MOST_SPARES = 32
_MOST_BYTES = 2**62
_LAUNCHES_BETWEEN_POLLS = 16
_OURS = (
    *("tw_allocate", "tw_release", "tw_read", "tw_write", "tw_launch"),
    *("tw_start_timing", "tw_stop_timing"),
)
_FOR_PYTHON = ("tw_call", "tw_check", "tw_finish")
_OF_THE_CPU = ("tw_fail", "tw_poll", "tw_parallel")
_OnFrame = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # ctypes releases the GIL around it


class Word(IntEnum):
    """What a frame has after its `Slot`s, in place of NumPy's arrays."""

    # The same for all calls of a function
    PROGRAM = Slot.ARGUMENTS  # its `ENTRY`
    DEVICE = auto()  # its entry points
    SITES = auto()  # `Sites.address`
    NOTHING = auto()  # the address of every empty buffer
    RETURNS_BLOCKS = auto()  # whether some result is not a destination

    # What the runtime keeps
    SPARES = auto()
    LAUNCHES = auto()
    RECORD = auto()  # where kernels record a fault, or 0
    IS_UNCHECKED = auto()  # whether they may have done so since it was read
    STATUS = auto()  # of the first entry point that refused
    REQUEST = auto()  # that entry point's number
    SITE = auto()  # 1 + the number of a launch that failed
    SITE_SIZES = auto()
    RECORDED = cast(int, SITE_SIZES) + SIZES  # the record, as it was last read

    # What each call gives
    STREAM = RECORDED + RECORD_WORDS
    IS_CAPTURED = auto()
    SHAPES = auto()  # the address of the sizes of the `open_arrays`, one after another
    ADDRESSES = auto()  # of each argument and each destination; a scalar's is the host's


class Sites:
    """A table with the address of some words for each launch.

    They are the kernel's handle, whether it can fault, the number of its parameters, and the
    offset of each in the launch's table, negated for a tensor map.
    """

    def __init__(self, launches: Sequence[Launch], handles: Sequence[int]):
        self._words = []
        for site, handle in zip(launches, handles):
            offsets = list(accumulate(site.widths, initial=8 * SIZES))[:-1]
            signed = (-offset if n in site.maps else offset for n, offset in enumerate(offsets))
            self._words.append(words_of([handle, site.can_fault, len(offsets), *signed]))
        self._table = words_of(list(map(ctypes.addressof, self._words)))
        self.address = ctypes.addressof(self._table)


def words_of(numbers: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(numbers))(*numbers)


class HostRuntime:
    def __init__(self, cached: Cached):
        self.cpu = process_runtime(cached)
        borrowed = {name: self.cpu.addresses[name] for name in _OF_THE_CPU}
        code = cached(f"host of a GPU, on {runnable_chip(None)!r}", _build)
        self._library = machine.Library(code.objects, (*_OURS, *_FOR_PYTHON), borrowed)
        found = self._library.addresses
        self._imports = borrowed | {name: found[name] for name in _OURS}
        self.call, self.check, self.finish = (_OnFrame(found[name]) for name in _FOR_PYTHON)

    def linked(self, objects: Sequence[bytes]) -> machine.Library:
        """A function's host code."""
        return machine.Library(objects, [ENTRY], self._imports)


host_runtime = cache(HostRuntime)


def _build() -> Compiled:
    text = string.Template(Path(__file__).with_suffix(".ll").read_text()).substitute(
        {word.name: word.value for word in (*Slot, *Word)}
        | {name: number for number, name in enumerate(entry_points.WORDS)},
        RECORD_BYTES=8 * RECORD_WORDS,
        MOST_SPARES=_MOST_SPARES,
        MOST_BYTES=_MOST_BYTES,
        LAUNCHES_BETWEEN_POLLS=_LAUNCHES_BETWEEN_POLLS,
        INVALID_VALUE=entry_points.INVALID_VALUE,
        OUT_OF_MEMORY=entry_points.OUT_OF_MEMORY,
        L2_PROMOTION=tensor_maps.L2_PROMOTION,
    )
    return Compiled([machine.object_code(text, runnable_chip(None).machine)], Interface())
