"""Spells out the integer and float ops that LLVM has no instruction for."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir import Operation, Rewrites, Value
from tilewright.ir.attributes import FloatAttr, IntegerAttr
from tilewright.ir.types import F32, F64, I1, IntegerType, Type, bit_width

Expansion = Callable[..., Val | None]
"""Takes an Emitter and the op's operands, scalars or vectors. None declines."""


def expands(table: Rewrites, *names: str) -> Callable[[Expansion], Expansion]:
    """Adds an expansion of elementwise ops to a table of rewrites."""

    def add(expansion: Expansion) -> Expansion:
        @table.on(*names)
        def rewrite(_: object, op: Operation) -> list[Value] | None:
            e = Emitter.before(op)
            result = expansion(e, *map(e.val, op.operands))
            return None if result is None else [result.value]

        return expansion

    return add


def bits_of(x: Val) -> Val:
    """Floats as the integers that have their bit patterns."""
    return x.bitcast(IntegerType(bit_width(x.type)))


EXPANSIONS = Rewrites()
# The constant exponents for which a chain of products is as accurate as the general power.
_MULTIPLIED: dict[Type, Collection[int]] = {F32: set(range(-64, 65)) - {0}, F64: (-1, 1, 2, 3)}


def _inexact(e: Emitter, a: Val, b: Val, same_signs: bool) -> Val:
    """1 where `a / b` leaves a remainder and the signs are as given; else 0."""
    remainder = e.apply("arith.remsi", a, b)
    signs = (remainder ^ b) >= 0 if same_signs else (remainder ^ b) < 0
    return (remainder.ne(0) & signs).to(a.element, unsigned=True)


@expands(EXPANSIONS, "arith.floordivsi")
def _floor_divide(e: Emitter, a: Val, b: Val) -> Val:
    return e.apply("arith.divsi", a, b) - _inexact(e, a, b, same_signs=False)


@expands(EXPANSIONS, "arith.ceildivsi")
def _ceil_divide(e: Emitter, a: Val, b: Val) -> Val:
    return e.apply("arith.divsi", a, b) + _inexact(e, a, b, same_signs=True)


@expands(EXPANSIONS, "arith.ceildivui")
def _ceil_divide_unsigned(e: Emitter, a: Val, b: Val) -> Val:
    return a // b + (a % b).ne(0).to(a.element, unsigned=True)


@expands(EXPANSIONS, "math.rsqrt")
def _rsqrt(e: Emitter, x: Val) -> Val:
    return 1.0 / e.apply("math.sqrt", x)


@expands(EXPANSIONS, "math.isnan")
def _isnan(e: Emitter, x: Val) -> Val:
    return x.ne(x)


@expands(EXPANSIONS, "math.isinf")
def _isinf(e: Emitter, x: Val) -> Val:
    return e.apply("math.absf", x).eq(math.inf)


@expands(EXPANSIONS, "math.isfinite")
def _isfinite(e: Emitter, x: Val) -> Val:
    return e.apply("math.absf", x) < math.inf


def _known_number(x: Val) -> float | None:
    """The value of a scalar constant, also when it is broadcast to a vector."""
    broadcast = x.value.made_by("vector.broadcast")
    constant = (broadcast["source"] if broadcast else x.value).made_by("arith.constant")
    attribute = constant.attributes["value"] if constant else None
    if not isinstance(attribute, IntegerAttr | FloatAttr) or attribute.type == I1:
        return None
    return attribute.value


@expands(EXPANSIONS, "math.fpowi", "math.powf")
def _small_power(e: Emitter, x: Val, exponent: Val) -> Val | None:
    """Squares, cubes and the like, by multiplying in f64 so that an f32 is rounded only once."""
    n = _known_number(exponent)
    if n is None or n not in _MULTIPLIED.get(x.element, ()):
        return None
    result = base = x.to(F64)
    for digit in f"{abs(int(n)):b}"[1:]:
        result = result * result * base if digit == "1" else result * result
    return (result if n > 0 else 1.0 / result).to(x.element)


@expands(EXPANSIONS, "math.fpowi")
def _float_power(e: Emitter, x: Val, n: Val) -> Val:
    """The sign is set apart, because an f64 may lose the parity of a large exponent."""
    size = e.apply("math.powf", e.apply("math.absf", x).to(F64), n.to(F64)).to(x.element)
    return e.select((n & 1).ne(0), e.apply("math.copysign", size, x), size)


@expands(EXPANSIONS, "math.ipowi")
def _integer_power(e: Emitter, base: Val, n: Val) -> Val:
    """By squaring. A negative power is 0, unless the base is 1 or -1."""
    result, square, rest = e.var(e.const(1, base.type)), e.var(base), e.var(n)
    with e.loop(0, bit_width(n.type), carry=[result, square, rest]):
        result.set(e.select((rest & 1).ne(0), result * square, result))
        square.set(square * square)
        rest.set(rest >> 1 if bit_width(n.type) > 1 else rest)
    return e.select((n < 0) & base.ne(1) & base.ne(-1), 0, result)
