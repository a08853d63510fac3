"""A loaded PTX module: its decoded functions, and where its variables lie."""

from __future__ import annotations

import gc
import re
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.gpu.device import DeviceError
from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.decoding import Refusal, literal
from tilewright.gpu.emulator.memory import Heap
from tilewright.gpu.emulator.parser import parse
from tilewright.gpu.emulator.program import Routine, decode
from tilewright.gpu.emulator.reports import BANK_ROW
from tilewright.gpu.emulator.scalars import round_up
from tilewright.gpu.emulator.wave import SHARED_START
from tilewright.ir.dtypes import Array

_FATBIN = struct.pack("<I", 0xBA55ED50)
_PTX_IN_FATBIN = re.compile(rb"\.version\s+\d+\.\d+\s[^\0]*")
_TARGET = re.compile(r"sm_(\d+)([af]?)")


def runs_on(target: str, chip: str) -> bool:
    """PTX runs on its own chip and on later ones, unless it is for one chip alone, as sm_90a is."""
    wanted, present = _TARGET.fullmatch(target), _TARGET.fullmatch(chip)
    if not wanted or not present:
        return False
    return wanted[1] == present[1] if wanted[2] else int(wanted[1]) <= int(present[1])


def _texts(image: bytes | str) -> list[str]:
    if isinstance(image, str):
        return [image]
    if not image.startswith((_FATBIN, b"\x7fELF", b"BC\xc0\xde")):
        return [image.rstrip(b"\0").decode(errors="replace")]
    found = _PTX_IN_FATBIN.findall(image) if image.startswith(_FATBIN) else []
    if not found:
        raise DeviceError("the emulator runs PTX, but this object holds none uncompressed")
    return [text.decode(errors="replace") for text in found]


@lru_cache(maxsize=4)
def _decoded(image: bytes | str, chip: str) -> tuple[s.Source, dict[str, Routine]]:
    with _uncollected():
        return _decode(image, chip)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Decoding makes many closures and no garbage. Looking for some would double its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _decode(image: bytes | str, chip: str) -> tuple[s.Source, dict[str, Routine]]:
    sources = [parse(text) for text in _texts(image)]
    fitting = [source for source in sources if runs_on(source.target, chip)]
    if not fitting:
        raise DeviceError(f"PTX for {sources[0].target} does not run on {chip}")
    source = max(fitting, key=lambda source: (len(source.target.rstrip("af")), source.target))
    defined = [function for function in source.functions.values() if function.body is not None]
    return source, {function.name: decode(source, function) for function in defined}


class Module:
    def __init__(self, image: bytes | str, chip: str, heap: Heap):
        self.source, self.routines = _decoded(image, chip)
        self.heap = heap
        self.addresses: dict[s.Variable, int] = {}
        variables = self.source.scope.variables.values()
        stored = [variable for variable in variables if variable.space in ("global", "const")]
        for variable in stored:
            region = heap.allocate(variable.size)
            region.data[:], region.writable = 0, variable.space == "global"
            weakref.finalize(self, heap.free, region.start)
            self.addresses[variable] = region.start
        for variable in stored:
            try:
                if variable.external:
                    raise Refusal("is defined in another module")
                values = [self._value(variable, value) for value in variable.initial or ()]
            except Refusal as refusal:
                place = s.place(variable.line, self.source.text)
                error = UnsupportedError(f"{variable.name} {refusal}", place)
                raise error.quoting(s.FILE, self.source.text) from None
            data = np.array(values, variable.type.raw.dtype).view(np.uint8)
            heap.view(self.addresses[variable], len(data))[:] = data

    def _value(self, variable: s.Variable, value: s.Operand) -> int:
        if isinstance(value, int | s.FloatBits):
            return literal(value, variable.type)
        if isinstance(value, s.Name):
            other = self.source.scope.variable(value.text)
            if other and other in self.addresses:
                return self.addresses[other] + value.offset
        raise Refusal("has an initial value that is not emulated")

    def kernel(self, name: str) -> Kernel:
        if name not in self.routines or not self.routines[name].function.is_entry:
            entries = [n for n, routine in self.routines.items() if routine.function.is_entry]
            raise DeviceError(f"there is no kernel {name}; the module has {entries}")
        return Kernel(self, name)


@dataclass(frozen=True)
class SharedLayout:
    addresses: dict[s.Variable, int]
    size: int
    declared: int  # without the gaps
    holes: Array | None


@dataclass(frozen=True)
class Kernel:
    module: Module
    name: str

    @property
    def function(self) -> s.Function:
        return self.module.routines[self.name].function

    def shared_layout(self, dynamic: int) -> SharedLayout:
        """Static variables, then the dynamic part, with gaps in which an overrun is caught."""
        routines, reached, work = self.module.routines, set(), [self.name]
        while work:
            reached.add(name := work.pop())
            work += routines[name].callees - reached
        used = {v for name in reached for v in routines[name].slots.symbols if v.space == "shared"}
        ordered = sorted(used, key=lambda variable: (variable.line, variable.name))
        pieces = [([v], v.size) for v in ordered if not v.external]
        pieces += [([v for v in ordered if v.external], dynamic)] if used else []
        addresses, spans, end = {}, [], -BANK_ROW
        for variables, size in pieces:
            if variables:
                start = round_up(end + BANK_ROW, max(v.alignment for v in variables))
                addresses.update(dict.fromkeys(variables, SHARED_START + start))
                spans.append((start, end := start + size))
        holes = np.ones(max(end, 0), np.bool_)
        for start, stop in spans:
            holes[start:stop] = False
        declared = dynamic + sum(v.size for v in used if not v.external)
        return SharedLayout(addresses, len(holes), declared, holes if holes.any() else None)
