"""The constants, globals and messages that lie inside the object.

LLVM would need minutes to read a model's weights as text. So it is given only a mark and room
after it, which it must not assume anything about, and the bytes are put into the finished object.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

import numpy as np

from tilewright.backends.base import Binder
from tilewright.dialects.parameters import STARTS_AS
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, array_of
from tilewright.ir.dtypes import Array, byte_size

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
            f"{_LIMIT}; pass the weights as arguments",
            origin.location.place,
        )


class Data:
    """Equal constants are stored once, and all functions share each `memref.global`."""

    def __init__(self, module: Operation, weights: Binder):
        self.weights = weights
        self._symbols = symbols.symbol_table(module)
        self._constants = _Segment("tw.constants", "constant")
        self._variables = _Segment("tw.variables", "global")
        self._zeros = _Segment("tw.zeros", "global")  # takes no room in the file
        self._segments = (self._constants, self._variables, self._zeros)
        self._addresses: dict[str | bytes, str] = {}

    def constant(self, array: Array, origin: Operation) -> str:
        _require_room(array.nbytes, origin)  # a splat takes no memory until it is spelled out
        octets = _octets(array)
        if (key := hashlib.sha256(octets.data).digest()) not in self._addresses:
            self._addresses[key] = self._constants.add(octets)
            _require_room(self._total, origin)
        return self._addresses[key]

    def variable(self, name: str) -> str:
        if name not in self._addresses:
            definition = self._symbols[name]
            type, value = definition.attributes["type"], definition.attributes.get("initial_value")
            size = type.count * byte_size(type.element)
            _require_room(self._total + size, definition)
            if value is None:
                start = self.weights.parameter(definition.attributes[STARTS_AS])
            else:
                start = np.zeros(0) if value is UNIT else array_of(value)
            if not (octets := _octets(start)).any():
                self._addresses[name] = self._zeros.reserve(size)[1]
            else:
                self._addresses[name] = self._variables.add(octets)
        return self._addresses[name]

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
