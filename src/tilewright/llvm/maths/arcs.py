"""The inverse circular functions."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.llvm.expansions import bits_of
from tilewright.llvm.maths.floats import PI, either, format_of, polynomial, split, with_sign
from tilewright.llvm.maths.polynomials import ASIN, ATAN
from tilewright.llvm.maths.table import approximates


def _angle(e: Emitter, quarters: Val, lead: Val, square: Val, curve: Sequence[float]) -> Val:
    """`quarters * pi / 2 + lead * (1 + square * P(square))`, for 0, 1 or 2 quarter-turns."""
    high, low = split(PI / 2, format_of(lead).fraction_bits + 1)
    small = e.fma(lead * square, polynomial(e, square, curve), quarters * low)
    return e.fma(quarters, high, lead + small)


@approximates("math.atan")
def _atan(e: Emitter, x: Val) -> Val:
    a = abs(x)
    is_steep = a > 1.0
    t = e.select(is_steep, -1.0 / a, a)
    return with_sign(_angle(e, either(is_steep, 1.0, 0.0, x), t, t * t, ATAN[format_of(x)]), x)


@approximates("math.atan2")
def _atan2(e: Emitter, y: Val, x: Val) -> Val:
    a, b = abs(y), abs(x)
    is_steep = a > b
    t = e.select(is_steep, -b, a) / e.select(is_steep, a, b)
    t = e.select(a.eq(b), either(a.eq(0.0), 0.0, 1.0, x), t)  # two zeros, or two infinities
    quarters = e.select(is_steep, 1.0, either(bits_of(x) < 0, 2.0, 0.0, x))
    return with_sign(_angle(e, quarters, with_sign(t, x), t * t, ATAN[format_of(x)]), y)


def _halved(e: Emitter, a: Val) -> tuple[Val, Val, Val]:
    """Above 1/2, `asin(a)` is `pi / 2 - 2 * asin(s)`. Gives where that is, `-2 * s` and `s**2`.

    Elsewhere it gives `a` and `a**2`.
    """
    is_large, square = a > 0.5, e.fma(a, -0.5, 0.5)
    lead = e.select(is_large, square.math("sqrt") * -2.0, a)
    return is_large, lead, e.select(is_large, square, a * a)


@approximates("math.asin")
def _asin(e: Emitter, x: Val) -> Val:
    is_large, lead, square = _halved(e, abs(x))
    quarters = either(is_large, 1.0, 0.0, x)
    return with_sign(_angle(e, quarters, lead, square, ASIN[format_of(x)]), x)


@approximates("math.acos")
def _acos(e: Emitter, x: Val) -> Val:
    is_large, lead, square = _halved(e, abs(x))
    quarters = e.select(is_large, either(x < 0.0, 2.0, 0.0, x), 1.0)
    return _angle(e, quarters, with_sign(-lead, x), square, ASIN[format_of(x)])
