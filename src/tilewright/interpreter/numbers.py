"""Integers of any width, and floats of any format, computed in NumPy's own types."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array, as_bits, dtype_of
from tilewright.ir.types import FloatType, Type, bit_width, element_of


def signed(array: Array, type: Type) -> Array:
    """Integers of `type` as int64, with the top bit as the sign. So a true i1 is -1."""
    wide, spare = array.astype(np.int64), 64 - bit_width(type)
    return wide << spare >> spare if spare else wide


def unsigned(array: Array, type: Type) -> Array:
    """Integers of `type` as uint64, with no sign."""
    wide: Array = array.astype(np.int64).astype(np.uint64) & np.uint64(2 ** bit_width(type) - 1)
    return wide


def wrapped(array: Array, type: Type) -> Array:
    """The low bits of 64-bit integers, as `type` holds them."""
    element = element_of(type)
    read = unsigned if getattr(element, "sign", "") == "u" else signed
    return np.asarray(read(array, element)).astype(dtype_of(element))


def reinterpreted(array: Array, source: Type, target: Type) -> Array:
    """The same bits, as another type of the same width."""
    bits, element = np.asarray(unsigned(as_bits(array), source)), element_of(target)
    if isinstance(element, FloatType):
        dtype = dtype_of(element)
        return bits.astype(f"u{dtype.itemsize}").view(dtype)
    return wrapped(bits, element)


def widened(array: Array) -> Array:
    """Floats as f32 or f64, exactly."""
    return array if array.dtype.itemsize >= 4 else array.astype(np.float32)


def smallest_normal(array: Array) -> float:
    """Of the array's own format."""
    import ml_dtypes  # slow to load, and seldom needed

    finfo: Any = ml_dtypes.finfo
    return float(finfo(array.dtype).smallest_normal)


def rounded(array: Array, type: Type) -> Array:
    """Floats rounded once to `type`, to the nearest and to even in a tie."""
    dtype = dtype_of(element_of(type))
    if array.dtype.itemsize == 8 and dtype.itemsize < 4:  # ml_dtypes would round twice, via f32
        near = array.astype(np.float32)
        array = _to_odd(near, array - near)
    return np.asarray(array).astype(dtype, copy=False)


def _to_odd(near: Array, error: Array) -> Array:
    """`near + error` rounded to odd, which rounds to any narrower type as the exact sum does."""
    near = np.asarray(near)
    move = np.isfinite(near) & (abs(error) > 0) & (as_bits(near) & 1 == 0)
    return np.where(move, np.nextafter(near, np.copysign(np.inf, error).astype(near.dtype)), near)


def integer_to_float(magnitude: Array, is_negative: Any, type: Type) -> Array:
    if bit_width(type) < 64:  # bits that f64 lacks are kept as one sticky bit, to round only once
        low = magnitude & np.uint64(0x7FF)
        sticky = (magnitude ^ low) | ((low != 0).astype(np.uint64) << np.uint64(11))
        magnitude = np.where(magnitude >> np.uint64(53), sticky, magnitude)
    value = magnitude.astype(np.float64)
    return rounded(np.where(is_negative, -value, value), type)


def fused_multiply_add(a: Array, b: Array, c: Array, type: Type) -> Array:
    """`a * b + c`, rounded once."""
    if bit_width(type) == 64:
        return np.asarray(np.frompyfunc(_exact_multiply_add, 3, 1)(a, b, c), np.float64)
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend
    kept = total - product  # Knuth's two-sum finds what the addition lost
    return rounded(_to_odd(total, (product - (total - kept)) + (addend - kept)), type)


def _exact_multiply_add(a: float, b: float, c: float) -> float:
    if not (np.isfinite(a) and np.isfinite(b)):
        return a * b + c
    if not np.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c  # a zero has the sign that IEEE 754 gives it
    except OverflowError:
        return np.inf if exact > 0 else -np.inf
