"""The cpu target: machine code from the cache or from the pipeline, loaded and ready to call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache as once

import numpy as np

from tilewright.codegen.llvm.interface import Interface
from tilewright.compiler import cache
from tilewright.compiler.source import Source
from tilewright.cpu import machine
from tilewright.cpu.chips import Chip, runnable_chip, usable_cores
from tilewright.cpu.launcher import Communicate, Launcher
from tilewright.cpu.runtime import Runtime, runtime_code
from tilewright.dialects import func
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, array_of
from tilewright.ir.dtypes import Array, dtype_of

_runtime_lock = threading.Lock()


def _cached(key: str, build: Callable[[], cache.Entry]) -> cache.Entry:
    if (entry := cache.load(key)) is None:
        cache.store(key, entry := build())
    return entry


@once
def _runtime() -> Runtime:
    chip = runnable_chip(None)
    entry = _cached(cache.key(repr(chip)), lambda: cache.Entry(runtime_code(chip), Interface()))
    return Runtime(entry.code)


class NativeTarget:
    def __init__(self, source: Source, module: Operation, chip: Chip, threads: int | None):
        self._module = module
        self._chip = chip
        self._threads = int(threads or usable_cores())
        # The file's name is in the messages. The thread count is read when the code runs.
        self._key = cache.key(source.text, source.file, repr(chip))
        self._globals: dict[str, Array] = {}

    def executable(self, function: str) -> Launcher:
        return self.launcher(func.functions(self._module)[function], function)

    def launcher(
        self, function: Operation, variant: str, communicate: Communicate | None = None
    ) -> Launcher:
        """`function` may be of a module made from ours. `variant` names it in the cache."""
        entry = _cached(cache.key(self._key, variant), lambda: self._compile(function))
        results = func.function_type(function).results
        with _runtime_lock:
            runtime = _runtime()
        return Launcher(
            entry.code, entry.interface, results, runtime, self._threads, self._global, communicate
        )

    def _compile(self, function: Operation) -> cache.Entry:
        from tilewright.compiler.pipeline import to_llvm  # a cache hit needs none of the passes

        assert function.parent is not None
        text, interface = to_llvm(function.parent, function.attributes["sym_name"], self._chip)
        return cache.Entry(machine.object_code(text, self._chip), interface)

    def _global(self, name: str) -> Array:
        """The memory of a `memref.global`, which all the program's functions share."""
        if name not in self._globals:
            attributes = symbols.symbol_table(self._module)[name].attributes
            type, value = attributes["type"], attributes["initial_value"]
            self._globals[name] = np.zeros(type.shape, dtype_of(type.element))
            if value is not UNIT:
                self._globals[name][...] = array_of(value)
        return self._globals[name]
