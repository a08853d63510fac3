"""Exponentials, and the hyperbolic functions."""

from __future__ import annotations

import math

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.dialects.tilewright import NOT_POSITIVE
from tilewright.ir.types import F32, F64, FloatType
from tilewright.llvm.maths.floats import (
    LN2,
    at_most,
    by_type,
    clamp,
    format_of,
    nearest,
    polynomial,
    power_of_two,
    split_for_exponents,
    times_power_of_two,
    with_sign,
)
from tilewright.llvm.maths.polynomials import EXP, EXP2
from tilewright.llvm.maths.table import approximates

_LN2 = math.log(2)


def _in_range(e: Emitter, x: Val) -> Val:
    """Beyond these limits `exp` is 0 or infinite."""
    return clamp(e, x, by_type(x, -110.0, -750.0), by_type(x, 89.0, 710.0))


@approximates("math.exp", F32, marked=NOT_POSITIVE)
def _exp_below_one(e: Emitter, x: Val) -> Val:
    """One power of two is enough, if the polynomial takes a part of it."""
    x, (high, low) = e.select(x < -110.0, -110.0, x), split_for_exponents(LN2, x)
    n, exponent = nearest(e, x, 1 / _LN2, F32.bias + 64)
    r = e.fma(n, -low, e.fma(n, -high, x))
    scaled = [c * 2.0**-64 for c in (1.0, 1.0, *EXP[F32])]
    return polynomial(e, r, scaled) * power_of_two(exponent, F32)


@approximates("math.exp")
def _exp(e: Emitter, x: Val) -> Val:
    x, type, (high, low) = _in_range(e, x), format_of(x), split_for_exponents(LN2, x)
    n, exponents = nearest(e, x, 1 / _LN2, 2 * type.bias)
    r = e.fma(n, -low, e.fma(n, -high, x))
    return times_power_of_two(polynomial(e, r, (1.0, 1.0, *EXP[type])), exponents)


@approximates("math.exp2")
def _exp2(e: Emitter, x: Val) -> Val:
    type = format_of(x)
    x = clamp(e, x, by_type(x, -160.0, -1080.0), type.bias + 2.0)
    n, exponents = nearest(e, x, 1, 2 * type.bias)
    return times_power_of_two(polynomial(e, x - n, (1.0, *EXP2[type])), exponents)


@approximates("math.expm1")
def _expm1(e: Emitter, x: Val) -> Val:
    """Computes half of the result, since the power of two may be one too large for the format."""
    type, (high, low) = format_of(x), split_for_exponents(LN2, x)
    clamped = clamp(e, x, by_type(x, -20.0, -40.0), by_type(x, 89.0, 710.0))
    n, exponent = nearest(e, clamped, 1 / _LN2, type.bias - 1)
    scale = power_of_two(exponent, type)
    head, correction = e.fma(n, -high, clamped), n * -low
    r = e.fma(n, -low, head)
    tail = e.fma(r * r, polynomial(e, r, EXP[type]), correction)
    half = e.fma(scale, tail, e.fma(scale, head, scale - 0.5))
    return e.select(abs(x) < 2.0 ** (-2 - type.fraction_bits), x, half * 2.0)


def exp_of_sum(e: Emitter, x: Val, rest: Val) -> tuple[Val, Val]:
    """`exp(x + rest)` as the operands of `times_power_of_two`, for a `rest` below 2**-10.

    Little but the last addition is rounded, so a result that the format holds comes out exactly.
    """
    x, type, (high, low) = _in_range(e, x), format_of(x), split_for_exponents(LN2, x)
    n, exponents = nearest(e, x, 1 / _LN2, 2 * type.bias)
    head, correction = e.fma(n, -high, x), e.fma(n, -low, rest)
    r, lead = head + correction, head + 1.0
    small = correction + (head - (lead - 1.0))
    return lead + e.fma(r * r, polynomial(e, r, EXP[type]), small), exponents


def exp_parts(e: Emitter, x: Val, result: FloatType, k: float = 1.0) -> tuple[Val, Val]:
    """A power of two `s`, and `p`, such that `exp(k * x) = s * (1 + k * p)`. `k` is -1, 1 or 2.

    `s` must be a normal number. The error grows with `x`, so either the result must depend less
    and less on it, or `x` must be wider than the `result`.
    """
    type = format_of(x)
    n, exponent = nearest(e, x, k / _LN2, type.bias)
    r = e.fma(n, -_LN2 / k, x)
    curve = polynomial(e, r, [c * k ** (power + 1) for power, c in enumerate(EXP[result])])
    return power_of_two(exponent, type), e.fma(r * r, curve, r)


def wide_exp(e: Emitter, x: Val) -> Val:
    """Of an f64 below 700 in size, and as good as an f32 result needs."""
    s, p = exp_parts(e, x, F32)
    return e.fma(s, p, s)


@approximates("math.tanh")
def _tanh(e: Emitter, x: Val) -> Val:
    """With `h = expm1(2x) / 2` it is `h / (1 + h)`, which is `h - h**2 / (1 + h)` and also
    `1 - 1 / (1 + h)`. Taking the form whose quotient is smaller damps the rounding errors.
    """
    s, p = exp_parts(e, at_most(e, abs(x), by_type(x, 10.0, 20.0)), format_of(x), 2.0)
    h = e.fma(s, p, e.fma(s, 0.5, -0.5))
    lead = e.select(h < 1.0, h, 1.0)
    return with_sign(e.fma(-lead, lead / (h + 1.0), lead), x)


@approximates("math.sinh", F32)
def _sinh_f32(e: Emitter, x: Val) -> Val:
    s, p = exp_parts(e, at_most(e, abs(x), 90.0).to(F64), F32)
    m = e.fma(s, p, s - 1.0)
    return with_sign(((m + m / (m + 1.0)) * 0.5).to(F32), x)


@approximates("math.cosh", F32)
def _cosh_f32(e: Emitter, x: Val) -> Val:
    power = wide_exp(e, at_most(e, abs(x), 90.0).to(F64))
    return e.fma(power, 0.5, 0.5 / power)


def _hyperbolic(e: Emitter, x: Val, sign: float) -> Val:
    """`(exp(|x|) + sign * exp(-|x|)) / 2`, by the rule for a sum: `|x|` is `n * log(2) + r`."""
    a, (high, low) = at_most(e, abs(x), 710.6), split_for_exponents(LN2, x)
    n, exponent = nearest(e, a, 1 / _LN2, F64.bias - 2)  # for half of the result, as in expm1
    rising = power_of_two(exponent, F64)
    falling = power_of_two(nearest(e, at_most(e, a, 40.0), -1 / _LN2, F64.bias - 2)[1], F64)
    same, other = e.fma(falling, sign, rising), e.fma(falling, -sign, rising)
    head = e.fma(n, -high, a)
    r = e.fma(n, -low, head)
    square = r * r
    even = square * polynomial(e, square, EXP[F64][0::2])  # cosh(r) - 1
    odd = e.fma(square * r, polynomial(e, square, EXP[F64][1::2]), n * -low)  # sinh(r) - head
    small = e.fma(same, even, other * odd)
    if sign > 0:
        return (same + e.fma(other, head, small)) * 2.0
    return (e.fma(other, head, same) + small) * 2.0  # these two may cancel


@approximates("math.sinh", F64)
def _sinh_f64(e: Emitter, x: Val) -> Val:
    return e.select(abs(x) < 2.0**-28, x, with_sign(_hyperbolic(e, x, -1.0), x))


@approximates("math.cosh", F64)
def _cosh_f64(e: Emitter, x: Val) -> Val:
    return _hyperbolic(e, x, 1.0)
