"""Correctly rounded arithmetic in each of PTX's modes.

Results for the narrower types are computed in f64 and rounded to odd: an inexact one has its last
bit set, which keeps all that the second rounding needs to know.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from tilewright.ir.dtypes import Array

MODES = ("rn", "rz", "rm", "rp")
TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
float_limits: Callable[[np.dtype[Any]], Any] = ml_dtypes.finfo
_SPLITTER = 2.0**27 + 1
_SAFE = 2.0**400  # products and their errors neither overflow nor underflow within this


@cache
def _values(dtype: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(float)


def widen(x: Array) -> Array:
    """As f64. A table is quicker than NumPy's conversion of the short floats."""
    if x.itemsize <= 2 and x.dtype.kind not in "iu":
        return _values(x.dtype).take(x.view(f"u{x.itemsize}"))
    return x.astype(np.float64, copy=False)


def narrow(x: Array, dtype: np.dtype[Any], mode: str = "rn", fraction_bits: int = 0) -> Array:
    """Round once to a narrower float type, or to `fraction_bits` of one."""
    direct = (dtype.kind == "f" and dtype.itemsize > 1) or x.dtype == np.float32
    if mode == "rn" and direct and not fraction_bits:
        return x.astype(dtype)
    x, info = widen(x), float_limits(dtype)
    exponent = np.maximum(np.frexp(x)[1] - 1, info.minexp) - (fraction_bits or info.nmant)
    result = np.ldexp(TO_INTEGER[mode](np.ldexp(x, -exponent)), exponent)
    finite, largest = np.isfinite(x), float(info.max)
    if mode in ("rz", "rm"):
        result = np.where(finite, np.minimum(result, largest), result)
    if mode in ("rz", "rp"):
        result = np.where(finite, np.maximum(result, -largest), result)
    rounded: Array = result.astype(dtype)
    return rounded


def flush(x: Array) -> Array:
    """Subnormal numbers become zeros of their sign."""
    return np.where(np.abs(x) < float_limits(x.dtype).tiny, x * x.dtype.type(0), x)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The nearest sum, and exactly what it lacks (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def to_odd(nearest: Array, error: Array) -> Array:
    move = (np.abs(error) > 0) & (nearest.view(np.int64) & 1 == 0)
    return np.where(move, np.nextafter(nearest, np.copysign(np.inf, error)), nearest)


def direct(nearest: Array, error: Array, mode: str) -> Array:
    """From the nearest f64 to that of another mode, given the sign of what it lacks."""
    up = (error > 0) & ((mode == "rp") | (mode == "rz") & (nearest < 0))
    down = (error < 0) & ((mode == "rm") | (mode == "rz") & (nearest > 0))
    return np.where(up | down, np.nextafter(nearest, np.copysign(np.inf, error)), nearest)


def rounded_sum(a: Array, b: Array, dtype: np.dtype[Any], mode: str) -> Array:
    """The sum of two exact f64 values."""
    if mode == "rm":  # the one mode in which x - x is -0
        return -rounded_sum(-a, -b, dtype, "rp")
    if dtype == np.float32 and mode == "rn":
        total = a + b
        result: Array = total.astype(np.float32)
        # Rounding twice goes wrong only on a tie, and a tie's low bits are all zero.
        if not ((total.view(np.uint64) << np.uint64(36) == 0) & (result != total)).any():
            return result
    total, error = two_sum(a, b)
    if dtype != np.float64:
        return narrow(to_odd(total, error), dtype, mode)
    overflowed = np.isinf(total) & np.isfinite(a) & np.isfinite(b)
    return direct(total, np.where(overflowed, -total, error), mode)


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    return high, x - high


def fused_f64(a: Array, b: Array, c: Array, mode: str) -> Array:
    """a * b + c, by Dekker's product and Boldo and Melquiond's sum where those are exact."""
    if mode == "rm":
        return -fused_f64(-a, b, -c, "rp")
    product = a * b
    finite = np.isfinite(a) & np.isfinite(b)
    plain = np.where(finite & np.isinf(c), c, product + c)
    hard = finite & np.isfinite(c) & (a != 0) & (b != 0)
    if mode == "rn":
        (ah, al), (bh, bl) = _halves(a), _halves(b)
        rest = al * bl - (((product - ah * bh) - al * bh) - ah * bl)
        high, low = two_sum(c, product)
        safe = hard & (np.abs(c) < _SAFE**2)
        for factor in (np.abs(a), np.abs(b)):
            safe &= (factor < _SAFE) & (factor > 1 / _SAFE)
        plain, hard = np.where(safe, high + to_odd(*two_sum(low, rest)), plain), hard & ~safe
    return exactly(lambda x, y, z: x * y + z, plain, hard, mode, a, b, c)


def exactly(
    function: Callable[..., Any], plain: Array, hard: Array, mode: str, *operands: Array
) -> Array:
    """`plain`, with its `hard` elements worked out one by one in fractions."""
    if not hard.any():
        return plain
    cases, back = np.unique(np.stack([x[hard] for x in operands], 1), axis=0, return_inverse=True)
    nearest, error = np.array([_nearest(function(*map(Fraction, row))) for row in cases.tolist()]).T
    result = plain.copy()
    result[hard] = direct(nearest, error, mode)[back.ravel()]
    return result


def _nearest(exact: Fraction) -> tuple[float, float]:
    try:
        value = float(exact)
    except OverflowError:
        return (math.inf, -1) if exact > 0 else (-math.inf, 1)
    return value, (exact > value) - (exact < value)


def square_root(x: Fraction) -> Fraction:
    """Exact, or so near that it rounds to any f64 as the root does."""
    scaled = (x.numerator << 2400) // x.denominator
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 1 << 1201)
