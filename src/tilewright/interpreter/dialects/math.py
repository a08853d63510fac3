"""The math dialect. Floats are computed in f64 and rounded."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.interpreter.meanings import elementwise, require_divisor
from tilewright.interpreter.numbers import (
    fused_multiply_add,
    rounded,
    signed,
    smallest_normal,
    unsigned,
    widened,
    wrapped,
)
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.ir.types import bit_width


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.copysign(abs(whole) + (abs(x - whole) >= 0.5), x)


def _power(x: Array, y: Array) -> Any:
    """With one exponent of 0.5 NumPy takes a square root, which differs at -0 and -inf."""
    return np.power(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), abs(x), x), y)


_AS_IN_NUMPY = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh exp exp2 expm1
    floor log log10 log1p log2 sin sinh sqrt tan tanh trunc"""
_FLOAT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "absf": np.abs,
    "erf": np.frompyfunc(math.erf, 1, 1),
    "erfc": np.frompyfunc(math.erfc, 1, 1),
    "powf": _power,
    "round": _round_half_away,
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@elementwise(*(f"math.{name}" for name in _FLOAT))
def _of_floats(op: Operation, *operands: Array) -> Array:
    result = _FLOAT[op.name.removeprefix("math.")](*(x.astype(np.float64) for x in operands))
    return rounded(np.asarray(result, np.float64), op.result.type)


@elementwise("math.fma", "vector.fma")
def _fma(op: Operation, a: Array, b: Array, c: Array) -> Array:
    return fused_multiply_add(a, b, c, op.result.type)


@elementwise("math.isfinite", "math.isinf", "math.isnan")
def _classify(op: Operation, x: Array) -> Any:
    return getattr(np, op.name.removeprefix("math."))(widened(x))


@elementwise("math.isnormal")
def _is_normal(op: Operation, x: Array) -> Any:
    return np.isfinite(widened(x)) & (abs(widened(x)) >= smallest_normal(x))


@elementwise("math.sincos")
def _sine_and_cosine(op: Operation, x: Array) -> list[Array]:
    type = op.operands[0].type
    return [rounded(np.asarray(wave(x.astype(np.float64))), type) for wave in (np.sin, np.cos)]


@elementwise("math.fpowi")
def _float_power(op: Operation, base: Array, exponent: Array) -> Array:
    x, n = base.astype(np.float64), signed(exponent, op["rhs"].type)
    size = np.power(abs(x), n.astype(np.float64))  # f64 may lose the parity of a large exponent
    return rounded(np.where(n & 1, np.copysign(size, x), size), op.result.type)


@elementwise("math.ipowi")
def _integer_power(op: Operation, base: Array, exponent: Array) -> Array:
    type = op.result.type
    x, n = signed(base, type), signed(exponent, type)
    require_divisor(op, (x != 0) | (n >= 0))
    power = np.power(x, np.where(n < 0, n & 1, n))
    return wrapped(np.where((n < 0) & (x != 1) & (x != -1), 0, power), type)


@elementwise("math.absi")
def _magnitude(op: Operation, x: Array) -> Array:
    return wrapped(np.abs(signed(x, op.result.type)), op.result.type)


@elementwise("math.ctpop")
def _count_ones(op: Operation, x: Array) -> Array:
    return wrapped(np.bitwise_count(unsigned(x, op.result.type)), op.result.type)


@elementwise("math.ctlz")
def _count_leading_zeros(op: Operation, x: Array) -> Array:
    bits = unsigned(x, op.result.type)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return wrapped(bit_width(op.result.type) - np.bitwise_count(bits), op.result.type)


@elementwise("math.cttz")
def _count_trailing_zeros(op: Operation, x: Array) -> Array:
    bits = signed(x, op.result.type)
    return wrapped(np.bitwise_count(unsigned(~bits & (bits - 1), op.result.type)), op.result.type)
