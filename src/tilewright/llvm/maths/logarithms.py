"""Logarithms, and the inverse hyperbolic functions."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import partial

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir.types import F32, F64
from tilewright.llvm.maths.floats import (
    LN2,
    LN10,
    any_exponent_and_rest,
    by_type,
    either,
    exponent_and_rest,
    polynomial,
    split_for_exponents,
    with_sign,
)
from tilewright.llvm.maths.polynomials import LOG, LOG_RATIO
from tilewright.llvm.maths.table import approximates


def is_regular(x: Val) -> Val:
    """Positive and finite. LLVM would make eleven instructions of two comparisons."""
    return x + x > x


def special_log(e: Emitter, x: Val) -> Val:
    """Where `x` is not regular."""
    return e.select(x.eq(0.0), -math.inf, e.select(x < 0.0, math.nan, x))


def _bend(e: Emitter, f: Val, scale: float = 1.0, offset: float = 0.0) -> Val:
    """`(log(1 + f) / f - 1) * scale + offset`, for the `f` of `exponent_and_rest`."""
    if f.element == F32:
        return polynomial(e, f, (offset, *(c * scale for c in LOG[F32])))
    # The logarithm is 2s + s**3 * P(s**2), and s / f is (1 - s) / 2.
    s = f / (f + 2.0)
    square = s * s
    curve = polynomial(e, square, [c * scale / 2 for c in LOG_RATIO[F64]])
    return e.fma(s, e.fma(e.fma(-s, s, s), curve, -scale), offset)


def _log(e: Emitter, x: Val, log_of_base: Fraction) -> Val:
    """The largest terms are exact, and are added last."""
    (k, f), slope = any_exponent_and_rest(e, x), 1 / log_of_base
    lead, (high, low) = 2.0 ** round(math.log2(slope)), split_for_exponents(LN2 * slope, x)
    small = e.fma(f, _bend(e, f, float(slope), float(slope - Fraction(lead))), k * low)
    return e.select(is_regular(x), e.fma(k, high, e.fma(f, lead, small)), special_log(e, x))


for _name, _log_of_base in (("log", Fraction(1)), ("log2", LN2), ("log10", LN10)):
    approximates(f"math.{_name}")(partial(_log, log_of_base=_log_of_base))


def _log1p_plus(e: Emitter, x: Val, doublings: Val | None = None) -> Val:
    """`log(2**doublings * (1 + x))`, for a finite `x` above -1."""
    u, (high, low) = x + 1.0, split_for_exponents(LN2, x)
    k, f = exponent_and_rest(e, u)
    k = k if doublings is None else k + doublings
    lost = (x - (u - 1.0)) / u  # what rounding `u` took from its logarithm
    return e.fma(k, high, f + e.fma(f, _bend(e, f), e.fma(k, low, lost)))


@approximates("math.log1p")
def _log1p(e: Emitter, x: Val) -> Val:
    u = x + 1.0
    return e.select(x.eq(0.0), x, e.select(is_regular(u), _log1p_plus(e, x), special_log(e, u)))


def _area(e: Emitter, a: Val, near: Val) -> Val:
    """`log(1 + near)`. For a large `a`, whose square may have overflowed, that is `log(2 * a)`."""
    is_far = a > by_type(a, 2.0**25, 2.0**54)  # adding 1 changes nothing
    doublings = either(is_far, 1.0, 0.0, a)
    return e.select(a < math.inf, _log1p_plus(e, e.select(is_far, a, near), doublings), a)


@approximates("math.asinh")
def _asinh(e: Emitter, x: Val) -> Val:
    a = abs(x)
    root = e.fma(a, a, 1.0).math("sqrt")
    return with_sign(_area(e, a, a + a * a / (root + 1.0)), x)


@approximates("math.acosh")
def _acosh(e: Emitter, x: Val) -> Val:
    t = x - 1.0
    return e.select(x < 1.0, math.nan, _area(e, x, t + e.fma(t, t, t + t).math("sqrt")))


@approximates("math.atanh")
def _atanh(e: Emitter, x: Val) -> Val:
    a = abs(x)
    twice, gap = a + a, 1.0 - a
    inside = _log1p_plus(e, e.fma(twice, a / gap, twice)) * 0.5
    return with_sign(e.select(a < 1.0, inside, either(a.eq(1.0), math.inf, math.nan, x)), x)
