"""The constants, globals and messages that lie inside the object.

LLVM would need minutes to read a model's weights as text. So it is given only a mark and room
after it, which it must not assume anything about, and the bytes are put into the finished object.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tilewright.backends.base import Binder
from tilewright.backends.cpu.export.weight_file import InFile, WeightFile
from tilewright.dialects.parameters import STARTS_AS
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, array_of
from tilewright.ir.dtypes import Array, byte_size
from tilewright.llvm.interface import Derived, Interface, Named

Address = str | InFile
"""An LLVM constant, or a place in the file of weights."""

_ALIGNMENT = 64
_LIMIT = 2**31 - 2**27  # code reaches its data by 32-bit offsets, and needs room itself


@dataclass
class _Segment:
    name: str
    kind: str  # as LLVM spells it
    size: int = _ALIGNMENT  # the mark comes first
    parts: dict[int, Array] = field(default_factory=dict)

    @property
    def mark(self) -> bytes:
        return hashlib.sha512(self.name.encode()).digest()

    def reserve(self, count: int) -> tuple[int, str]:
        """An offset, and the LLVM constant for its address."""
        offset = self.size
        self.size += -(-count // _ALIGNMENT) * _ALIGNMENT
        return offset, f"getelementptr (i8, ptr @{self.name}, i64 {offset})"

    def add(self, octets: Array) -> str:
        offset, address = self.reserve(octets.size)
        self.parts[offset] = octets
        return address

    def definition(self) -> str:
        rest = f"[{self.size - _ALIGNMENT} x i8]"
        mark = "".join(f"\\{octet:02X}" for octet in self.mark)
        value = f'<{{[{_ALIGNMENT} x i8] c"{mark}", {rest} zeroinitializer}}>'
        return (
            f"@{self.name} = externally_initialized {self.kind} <{{[{_ALIGNMENT} x i8], {rest}}}> "
            f"{value if self.parts else 'zeroinitializer'}, align {_ALIGNMENT}\n"
        )


def _octets(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _require_room(size: int, origin: Operation) -> None:
    if size > _LIMIT:
        raise UnsupportedError(
            f"the constants and globals take at least {size} bytes, but an object can hold "
            f"{_LIMIT}; make the weights parameters or arguments",
            origin.location.place,
        )


class Data:
    """Equal constants are stored once, and all functions share each `memref.global`."""

    def __init__(self, module: Operation, weights: Binder, file: WeightFile | None):
        """What comes from parameters goes to `file`."""
        self._weights, self._file = weights, file
        self._symbols = symbols.symbol_table(module)
        self._constants = _Segment("tw.constants", "constant")
        self._variables = _Segment("tw.variables", "global")
        self._zeros = _Segment("tw.zeros", "global")  # takes no room in the file
        self._segments = (self._constants, self._variables, self._zeros)
        self._addresses: dict[str | bytes, Address] = {}

    def table(self, interface: Interface, origins: Sequence[Operation]) -> list[Address]:
        """Of each of a function's constants, globals and weights."""
        interface.global_places = [op.location.place for op in origins]
        arrays, found = self._weights.bound(interface).globals, list[Address]()
        for entry, array, origin in zip(interface.globals, arrays, origins, strict=True):
            if isinstance(entry, str):
                found.append(self._variable(entry))
            elif self._file and isinstance(entry, Named | Derived):
                found.append(self._file.constant(array))
            else:
                found.append(self.constant(array, origin))
        return found

    def constant(self, array: Array, origin: Operation) -> Address:
        _require_room(array.nbytes, origin)  # a splat takes no memory until it is spelled out
        octets = _octets(array)
        if (key := hashlib.sha256(octets.data).digest()) not in self._addresses:
            self._addresses[key] = self._constants.add(octets)
            _require_room(self._total, origin)
        return self._addresses[key]

    def _variable(self, name: str) -> Address:
        if name not in self._addresses:
            self._addresses[name] = self._new_variable(self._symbols[name])
        return self._addresses[name]

    def _new_variable(self, definition: Operation) -> Address:
        type, value = definition.attributes["type"], definition.attributes.get("initial_value")
        if value is None:
            assert self._file is not None
            return self._file.variable(self._weights.parameter(definition.attributes[STARTS_AS]))
        size = type.count * byte_size(type.element)
        _require_room(self._total + size, definition)
        if value is UNIT or not (octets := _octets(array_of(value))).any():
            return self._zeros.reserve(size)[1]
        return self._variables.add(octets)

    @property
    def _total(self) -> int:
        return sum(segment.size for segment in self._segments)

    def declarations(self) -> str:
        return "".join(f"@{each.name} = external {each.kind} i8\n" for each in self._segments)

    def text(self) -> str:
        return "".join(segment.definition() for segment in self._segments)

    def filled(self, code: bytes) -> bytearray:
        result = bytearray(code)
        for segment in self._segments:
            if (start := code.find(segment.mark)) >= 0:  # LLVM drops one that nothing uses
                for offset, octets in segment.parts.items():
                    result[start + offset : start + offset + octets.size] = octets.data
        return result
