"""The memory of a compiled program's constants and globals, on the host or on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Generic, TypeVar

import numpy as np

from tilewright.backends.base import Compiler
from tilewright.dialects.global_access import variables
from tilewright.dialects.global_values import GLOBALS, INITIALIZER
from tilewright.dialects.parameters import STARTS_AS, slices_of
from tilewright.errors import Place, RunError
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, array_of
from tilewright.ir.dtypes import Array, byte_size, dtype_of, is_zeroed
from tilewright.llvm.interface import Interface
from tilewright.runtime.resources import usable_memory

Held = TypeVar("Held")
_memory = cache(usable_memory)
_LINE = 64  # bytes of a cache line, at which kernels like their arrays to start


def store_globals_in_memrefs(module: Operation) -> None:
    """Compiled code knows only `memref.global`."""
    if any(op.name in (*GLOBALS, INITIALIZER) for op in module.children()):
        from tilewright.passes.lower_globals import lower_globals

        lower_globals(module)


class GlobalArrays(Generic[Held]):
    """One array for each `memref.global`, made when first needed, which all functions share."""

    def __init__(
        self,
        module: Operation,
        compiler: Compiler,
        keep: Callable[[Array], Held],
        fetch: Callable[[Held], Array],
    ):
        """`keep` may take over the array that it is given, and `fetch` gives a copy."""
        self._module, self._keep, self._fetch = module, keep, fetch
        self._compiler = compiler
        self._arrays: dict[str, Held] = {}

    def named(self, name: str) -> Held:
        """One that is declared `uninitialized` starts as zeros."""
        if name not in self._arrays:
            definition = symbols.symbol_table(self._module)[name]
            box = self._compiler.boxes.get(name) or ()
            if (value := definition.attributes.get("initial_value")) is None:
                start = definition.attributes[STARTS_AS]
                is_cut = box and start.offset is None
                array = self._compiler.parameter(start.part(box) if is_cut else start)
                self._create(definition, array if is_cut else array[slices_of(box)])
            else:
                self._create(definition, None if value is UNIT else array_of(value)[slices_of(box)])
        return self._arrays[name]

    def saved(self) -> dict[str, Array]:
        """A copy of each global that may have changed."""
        names = (op.attributes["sym_name"] for op in variables(self._compiler.module()))
        return {name: self._fetch(self._arrays[name]) for name in names if name in self._arrays}

    def restore(self, values: Mapping[str, Array]) -> None:
        """Before any function is loaded."""
        definitions = symbols.symbol_table(self._module)
        for name, value in values.items():
            self._create(definitions[name], value)

    def _create(self, definition: Operation, value: Array | None) -> None:
        type = definition.attributes["type"]
        if box := self._compiler.boxes.get(definition.attributes["sym_name"]):
            type = type.with_shape([length for _, length in box])
        size = type.count * byte_size(type.element)
        with _allocating(f"a {type}", size, definition.location.place):
            room = np.zeros(size + _LINE, np.uint8)
            array = (
                room[-room.ctypes.data % _LINE :][:size]
                .view(dtype_of(type.element))
                .reshape(type.shape)
            )
            if value is not None and not is_zeroed(value):  # untouched pages take no memory
                array[...] = value
            self._arrays.setdefault(definition.attributes["sym_name"], self._keep(array))


@symbols.frozen_symbols()
def host_table(interface: Interface, arrays: GlobalArrays[Array]) -> list[Array]:
    """The arrays that a function's code reads its constants and globals from."""
    table = []
    for entry, place in zip(interface.globals, interface.global_places, strict=True):
        if isinstance(entry, str):
            table.append(arrays.named(entry))
        else:
            with _allocating(f"a constant of {entry.nbytes} bytes", entry.nbytes, place):
                table.append(np.require(entry, requirements=["C", "A"]))
    return table


@contextmanager
def uploading(interface: Interface) -> Iterator[None]:
    """While all of a function's constants go to a device. A want of memory names the largest."""
    pairs = zip(interface.globals, interface.global_places, strict=True)
    sizes = [(entry.nbytes, place) for entry, place in pairs if not isinstance(entry, str)]
    if not sizes:
        yield
        return
    size, place = max(sizes, key=lambda pair: pair[0])
    with _allocating(f"a constant of {size} bytes", size, place):
        yield


@contextmanager
def _allocating(what: str, size: int, place: Place | None) -> Iterator[None]:
    """The system may promise more than the container has, and kill the process that fills it."""
    refusal = RunError(f"cannot allocate {what}: out of memory", place)
    if size > _memory():
        raise refusal
    try:
        yield
    except MemoryError:
        raise refusal from None
    except RunError as error:  # a device's
        error.place = error.place or place
        raise
