"""The scalar bodies of linalg's named ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.errors import ParseError
from tilewright.ir import Builder, Value
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import (
    F32,
    F64,
    I1,
    I32,
    I64,
    INDEX,
    ComplexType,
    FloatType,
    IndexType,
    IntegerType,
    Type,
    VectorType,
    bit_width,
    element_of,
    shaped_like,
)

Body = Callable[[Builder, Sequence[Value], bool], Value]
"""Gets one element of each operand, and whether integers are unsigned."""


def convert(b: Builder, value: Value, to: Type, unsigned: bool = False) -> Value:
    """A scalar, or each element of a vector, as the scalar type `to`."""
    source = element_of(value.type) if isinstance(value.type, VectorType) else value.type
    if source == to:
        return value
    if not all(isinstance(t, IntegerType | IndexType | FloatType) for t in (source, to)):
        raise ParseError(f"cannot convert elements of type {source} to {to}")
    sign, widens = "u" if unsigned else "s", bit_width(source) < bit_width(to)
    if isinstance(source, FloatType) and isinstance(to, FloatType):
        if source.width == to.width:
            return convert(b, convert(b, value, F32), to)
        name = "extf" if widens else "truncf"
    elif isinstance(source, FloatType) or isinstance(to, FloatType):
        if INDEX in (source, to):
            return convert(b, convert(b, value, I64, unsigned), to, unsigned)
        name = f"{sign}itofp" if isinstance(to, FloatType) else f"fpto{sign}i"
    elif INDEX in (source, to):
        name = "index_castui" if unsigned else "index_cast"
    else:
        name = f"ext{sign}i" if widens else "trunci"
    return b.value(f"arith.{name}", [value], shaped_like(value.type, to))


BINARY = {  # on floats, on signed integers, on unsigned ones, and on i1
    "add": ("arith.addf", "arith.addi", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", "arith.subi", "arith.subi"),
    "mul": ("arith.mulf", "arith.muli", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", "arith.divui", "arith.divsi"),
    "max": ("arith.maximumf", "arith.maxsi", "arith.maxui", "arith.maxsi"),
    "min": ("arith.minimumf", "arith.minsi", "arith.minui", "arith.minsi"),
    "powf": ("math.powf",) * 4,
}


def binary(b: Builder, name: str, lhs: Value, rhs: Value, unsigned: bool = False) -> Value:
    if isinstance(lhs.type, ComplexType):
        if name not in ("add", "sub", "mul", "div"):
            raise ParseError(f"'{name}' is not defined on {lhs.type}")
        return b.value(f"complex.{name}", [lhs, rhs], lhs.type)
    column = 0 if isinstance(lhs.type, FloatType) else 3 if lhs.type == I1 else 1 + unsigned
    return b.value(BINARY[name][column], [lhs, rhs], lhs.type)


def multiply_add(b: Builder, x: Sequence[Value], unsigned: bool) -> Value:
    lhs, rhs = (convert(b, value, x[2].type, unsigned) for value in x[:2])
    return binary(b, "add", x[2], binary(b, "mul", lhs, rhs))


def quantized_multiply_add(b: Builder, x: Sequence[Value], unsigned: bool) -> Value:
    """The factors are followed by their zero points."""
    total = x[4]
    lhs, rhs = (
        binary(b, "sub", convert(b, factor, total.type), convert(b, zero, total.type))
        for factor, zero in zip(x[:2], x[2:4])
    )
    return binary(b, "add", total, binary(b, "mul", lhs, rhs))


def scaled_multiply_add(b: Builder, x: Sequence[Value], unsigned: bool) -> Value:
    """Each factor is followed by its scale."""
    total = x[4]

    def scaled(value: Value, scale: Value) -> Value:
        floats = all(isinstance(each.type, FloatType) for each in (value, scale, total))
        if floats and bit_width(value.type) < bit_width(total.type):
            return b.value("arith.scaling_extf", [value, scale], total.type)
        value = convert(b, value, total.type, unsigned)
        return binary(b, "mul", value, convert(b, scale, total.type, unsigned))

    return binary(b, "add", total, binary(b, "mul", scaled(*x[:2]), scaled(*x[2:4])))


def random_number(b: Builder, x: Sequence[Value], unsigned: bool) -> Value:
    """Two steps of C's linear congruential generator, which mix in the row and the column."""
    low, high, state, output = x

    def integer(number: int, type: Type) -> Value:
        return convert(b, b.constant(number, I64), type)

    half_range = integer(2**31 - 1, F64)
    column, row = (
        convert(b, b.value("linalg.index", [], INDEX, dim=IntegerAttr(axis)), I32)
        for axis in (1, 0)
    )
    for position in (row, column):
        state = binary(b, "add", position, state)
        state = binary(b, "mul", state, integer(1103515245, I32))
        state = binary(b, "add", state, integer(12345, I32))
    shifted = binary(b, "add", half_range, convert(b, state, F64))
    step = binary(b, "mul", binary(b, "sub", high, low), b.constant(2.3283064e-10, F64))
    return convert(b, binary(b, "add", binary(b, "mul", shifted, step), low), output.type)


def pooling(name: str) -> Body:
    return lambda b, x, u: binary(b, name, x[2], convert(b, x[0], x[2].type, u), u)


def of_two(name: str) -> Body:
    return lambda b, x, unsigned: binary(b, name, x[0], x[1], unsigned)


def of_one(name: str) -> Body:
    return lambda b, x, _: b.value(name, [x[0]], x[0].type)


def reciprocal(b: Builder, x: Sequence[Value], unsigned: bool) -> Value:
    if isinstance(x[0].type, ComplexType):
        raise ParseError(f"'reciprocal' is not defined on {x[0].type}")
    return binary(b, "div", b.constant(1, x[0].type), x[0])


def select(b: Builder, x: Sequence[Value], unsigned: bool) -> Value:
    return b.value("arith.select", x[:3], x[1].type)


def copy(b: Builder, x: Sequence[Value], unsigned: bool) -> Value:
    return convert(b, x[0], x[1].type, unsigned)
