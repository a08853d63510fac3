"""The cuda and cuda-emulator targets: code from the cache or the pipeline, loaded on a device."""

from __future__ import annotations

import ctypes
from functools import cache as once

import numpy as np

from tilewright.codegen.llvm.interface import ENTRY
from tilewright.compiler import cache
from tilewright.compiler.source import Source
from tilewright.cpu import machine
from tilewright.cpu.chips import runnable_chip
from tilewright.dialects import func
from tilewright.errors import ArgumentError
from tilewright.gpu.binary import chips
from tilewright.gpu.device import Device, DeviceArray
from tilewright.gpu.host.calls import IMPORTS
from tilewright.gpu.host.launcher import DeviceLauncher, Entry
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, array_of
from tilewright.ir.dtypes import dtype_of

EMULATED_CHIP = "sm_80"  # unless another is asked for


@once
def emulator(chip: str) -> Device:
    """One for each chip, so that programs can pass their arrays to each other."""
    from tilewright.gpu.emulator import Emulator

    return Emulator(chip)


def chip_for(device: Device, wanted: str | None) -> str:
    """By default the latest that we know and the device runs, with wgmma where it has that."""
    found = int(device.chip.removeprefix("sm_").rstrip("af"))
    if wanted is None:
        number = max((n for n in map(chips.generation, chips.FIRST_PTX) if n <= found), default=50)
        return "sm_90a" if found == 90 else f"sm_{number}"
    number = chips.generation(wanted)
    if number > found or (wanted.endswith("a") and number != found):
        raise ArgumentError(f"code for {wanted} cannot run on this GPU, which is an {device.chip}")
    return wanted


class CudaTarget:
    def __init__(self, source: Source, module: Operation, is_emulated: bool, chip: str | None):
        if chip is not None:
            chips.generation(chip)
        if is_emulated:
            self._chip = chip or EMULATED_CHIP
            self._device = emulator(self._chip)
        else:
            from tilewright.gpu.driver import open_device

            self._device = open_device()
            self._chip = chip_for(self._device, chip)
        self._module, self._host = module, runnable_chip(None)
        self._assembles = not is_emulated
        facts = (self._host, self._chip, self._assembles)
        self._key = cache.key(source.text, source.file, repr(facts))
        self._globals: dict[str, DeviceArray] = {}

    def executable(self, function: str) -> DeviceLauncher:
        key = cache.key(self._key, function)
        if (entry := cache.load(key)) is None:
            cache.store(key, entry := self._compile(function))
        type = func.function_type(func.functions(self._module)[function])
        return DeviceLauncher(
            self._device, _loaded(entry.code), entry.interface, type, self._global
        )

    def _compile(self, function: str) -> cache.Entry:
        from tilewright.compiler.cuda_pipeline import (
            to_llvm,
        )  # a cache hit needs none of the passes

        text, interface = to_llvm(self._module, function, self._host, self._chip, self._assembles)
        return cache.Entry(machine.object_code(text, self._host), interface)

    def _global(self, name: str) -> DeviceArray:
        """The memory of a `memref.global`, which all the program's functions share."""
        if name not in self._globals:
            attributes = symbols.symbol_table(self._module)[name].attributes
            type, value = attributes["type"], attributes["initial_value"]
            array = (
                np.zeros(type.shape, dtype_of(type.element)) if value is UNIT else array_of(value)
            )
            self._globals[name] = DeviceArray.from_numpy(self._device, array)
        return self._globals[name]


def _loaded(code: bytes) -> Entry:
    library = machine.Library(code, [ENTRY], IMPORTS)
    entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(library.addresses[ENTRY])
    entry.library = library  # type: ignore[attr-defined]  # it stays loaded while this lives
    return entry
