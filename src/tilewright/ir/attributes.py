"""Attributes: the constant data of ops.

Where Python has the thing already, the attribute is that thing: a string is a `str`, an array a
`tuple`, a type a `Type` and an affine map an `AffineMap`. All are immutable and hashable.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from struct import Struct
from typing import Any

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.ir.dtypes import Array, as_bits, byte_pieces, byte_size, dtype_of, rounded
from tilewright.ir.types import (
    I1,
    I32,
    I64,
    FloatType,
    IntegerType,
    ShapedType,
    Type,
    bit_width,
)

Attribute = Any

_PACKINGS = {"f32": Struct("<f"), "f64": Struct("<d")}  # much quicker than NumPy for one number
_MAX_RANK = 32  # of the arrays that NumPy can iterate over

DYNAMIC = -(2**63)
"""Marks the entries of a `static_*` array that an operand supplies."""


@dataclass(frozen=True, slots=True)
class UnitAttr:
    pass


UNIT = UnitAttr()


@dataclass(frozen=True, slots=True)
class IntegerAttr:
    """Signless values are held signed, except that an i1 is 0 or 1."""

    value: int
    type: Type = I64

    @staticmethod
    @lru_cache(maxsize=4096, typed=True)
    def wrapping(value: int, type: Type) -> IntegerAttr:
        width = bit_width(type)
        value &= (1 << width) - 1
        unsigned = type == I1 or width == 0 or (isinstance(type, IntegerType) and type.sign == "u")
        if not unsigned and value >> (width - 1):
            value -= 1 << width
        return IntegerAttr(value, type)


@dataclass(frozen=True, slots=True)
class FloatAttr:
    """Held as a bit pattern, so that -0 differs from 0 and a NaN equals itself."""

    bits: int
    type: FloatType

    @staticmethod
    def of(value: float, type: FloatType) -> FloatAttr:
        if packing := _PACKINGS.get(type.name):
            with suppress(OverflowError):
                return FloatAttr(int.from_bytes(packing.pack(float(value)), "little"), type)
        return FloatAttr(int(as_bits(rounded(np.array(value, np.float64), type))), type)

    @property
    def value(self) -> float:
        if packing := _PACKINGS.get(self.type.name):
            return float(packing.unpack(self.bits.to_bytes(packing.size, "little"))[0])
        dtype = dtype_of(self.type)
        return float(np.array(self.bits, f"u{dtype.itemsize}").view(dtype))


@dataclass(frozen=True, slots=True)
class DenseArray:
    """`array<i64: 1, 2>`."""

    values: tuple[Any, ...]
    element: Type = I64


def i32_array(values: Iterable[int]) -> DenseArray:
    return DenseArray(tuple(values), I32)


class DenseElements:
    """`dense<...>`. `data` is read-only and has the type's shape; a splat takes no memory."""

    __slots__ = ("data", "is_splat", "type")

    def __init__(self, type: ShapedType, data: Array):
        assert type.static_shape is not None and data.dtype == dtype_of(type.element)
        self.type = type
        self.is_splat = bool(type.count) and _all_alike(data)
        if self.is_splat:
            data = np.array(data.flat[0], data.dtype)
        self.data: Array = np.broadcast_to(data, type.static_shape)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, DenseElements)
            and self.type == other.type
            and self.is_splat == other.is_splat
            and all(map(operator.eq, self._pieces(), other._pieces()))
        )

    def _pieces(self) -> Iterator[bytes]:
        return iter([self.data.flat[:1].tobytes()]) if self.is_splat else byte_pieces(self.data)

    def __hash__(self) -> int:
        return hash((self.type, self.data.flat[:16].tobytes()))


def can_be_dense(type: ShapedType) -> bool:
    """Whether NumPy can hold a constant of this type."""
    try:
        size = byte_size(type.element)
    except UnsupportedError:
        return False
    is_small = type.rank <= _MAX_RANK and math.prod(filter(None, type.shape)) * size < 2**63
    return is_small and type.static_shape is not None


def _all_alike(data: Array) -> bool:
    if not any(data.strides):
        return True
    first = data.flat[:1].tobytes()
    pieces = chain([data.flat[:64].tobytes()], byte_pieces(data))
    return all(piece == first * (len(piece) // len(first)) for piece in pieces)


@dataclass(eq=False, slots=True)
class Resource:
    """A named blob of one file. The parser fills it in when it reaches the file's end."""

    name: str
    data: Array | None = None  # bytes, without the alignment that leads them in the text
    alignment: int = 1


@dataclass(frozen=True, slots=True)
class DenseResource:
    """`dense_resource<name>`."""

    resource: Resource
    type: ShapedType


@dataclass(frozen=True, slots=True)
class DictAttr:
    entries: tuple[tuple[str, Attribute], ...] = ()

    @staticmethod
    def of(mapping: Mapping[str, Attribute]) -> DictAttr:
        return DictAttr(tuple(sorted(mapping.items(), key=lambda entry: entry[0])))


@dataclass(frozen=True, slots=True)
class SymbolRef:
    """`@name`, or `@name::@nested`."""

    name: str
    nested: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class TypedString:
    """`"text" : type`."""

    value: str
    type: Type


@dataclass(frozen=True, slots=True)
class DialectAttr:
    """`#name<body>`, such as `#arith.fastmath<none>`. The body stays text."""

    name: str
    body: str | None = None
    type: Type | None = None


@dataclass(frozen=True, slots=True)
class VerbatimAttr:
    """A builtin attribute that we carry as text without reading it, such as `affine_set<...>`."""

    text: str
    type: Type | None = None


def number(value: float, type: Type) -> IntegerAttr | FloatAttr:
    """The attribute for a Python number in a scalar type."""
    if isinstance(type, FloatType):
        return FloatAttr.of(value, type)
    return IntegerAttr.wrapping(int(value), type)


def constant(value: float, type: Type) -> IntegerAttr | FloatAttr | DenseElements:
    """The attribute for a Python number in a scalar type, or in every element of a shaped one."""
    if isinstance(type, ShapedType):
        return DenseElements(type, array_of(number(value, type.element)))
    return number(value, type)


def array_of(attribute: IntegerAttr | FloatAttr | DenseElements | DenseResource) -> Array:
    """The value of a constant, of rank 0 for a scalar. A resource must have its data."""
    if isinstance(attribute, DenseElements):
        return attribute.data
    if isinstance(attribute, DenseResource):
        data, type = attribute.resource.data, attribute.type
        assert data is not None and type.static_shape is not None
        return data.view(dtype_of(type.element)).reshape(type.static_shape)
    dtype = dtype_of(attribute.type)
    if isinstance(attribute, FloatAttr):
        return np.array(attribute.bits, f"u{dtype.itemsize}").view(dtype)
    return np.array(attribute.value).astype(dtype)


def retyped(attribute: Attribute, type: ShapedType) -> DenseElements | DenseResource:
    """A constant's elements under another type that holds as many, such as one with no encoding."""
    if isinstance(attribute, DenseResource):
        return DenseResource(attribute.resource, type)
    return DenseElements(type, array_of(attribute))


def element_attribute(element: Array, type: Type) -> IntegerAttr | FloatAttr:
    """The attribute for an array of rank 0."""
    if isinstance(type, FloatType):
        return FloatAttr(int(as_bits(np.asarray(element))), type)
    return IntegerAttr.wrapping(int(element), type)
