"""Powers and cube roots."""

from __future__ import annotations

import math
from fractions import Fraction

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir.types import F32, F64
from tilewright.llvm.maths.exponentials import exp_of_sum, wide_exp
from tilewright.llvm.maths.floats import (
    LN2,
    any_exponent_and_rest,
    clamp,
    exponent_and_rest,
    format_of,
    leading,
    nearest,
    polynomial,
    power_of_two,
    split,
    split_for_exponents,
    times_power_of_two,
    with_sign,
)
from tilewright.llvm.maths.logarithms import is_regular, special_log
from tilewright.llvm.maths.polynomials import CBRT, LOG_RATIO, LOG_RATIO_TAIL
from tilewright.llvm.maths.table import approximates


def _power_in_f64(e: Emitter, a: Val, y: Val) -> Val:
    """Of f32 operands."""
    a = a.to(F64)
    k, f = exponent_and_rest(e, a)
    s = f / (f + 2.0)
    regular = e.fma(s, polynomial(e, s * s, (2.0, *LOG_RATIO[F32])), k * float(LN2))
    logarithm = e.select(is_regular(a), regular, special_log(e, a))
    return wide_exp(e, clamp(e, y.to(F64) * logarithm, -110.0, 110.0)).to(F32)


def _long_log(e: Emitter, a: Val) -> tuple[Val, Val]:
    """The first 26 bits of an f64's logarithm, and the rest. Together they have about 63.

    The series is in `s = f / (2 + f)`. Its first two terms are exact for 13 bits of `s`.
    """
    k, f = any_exponent_and_rest(e, a)
    inverse, short = 1.0 / (f + 2.0), leading(f, 26)
    head = leading(f * inverse, 13)
    left = e.fma(-head, f - short, e.fma(-head, short, e.fma(head, -2.0, f)))
    s, rest = e.fma(left, inverse, head), left * inverse
    square, cube = s * s, head * head * head
    (high, low), (most, remainder) = split_for_exponents(LN2, a), split(Fraction(2, 3), 14)

    growth = e.fma(e.fma(head, s + head, square), 2 / 3, 2.0)  # of those terms, from `head` to `s`
    small = e.fma(rest, growth, e.fma(cube, remainder, k * low))
    small = e.fma(square * square * s, polynomial(e, square, LOG_RATIO_TAIL[F64]), small)
    first = leading(e.fma(k, high, e.fma(head, 2.0, e.fma(cube, most, small))), 26)
    return first, e.fma(cube, most, e.fma(head, 2.0, e.fma(k, high, -first))) + small


def _power_in_parts(e: Emitter, a: Val, y: Val) -> Val:
    """Of f64 operands."""
    y = clamp(e, y, -(2.0**64), 2.0**64)  # by then every power is 0 or infinite, but that of 1
    (first, second), short = _long_log(e, a), leading(y, 26)
    product = e.select(is_regular(a), short * first, y * special_log(e, a))
    rest = clamp(e, e.fma(y - short, first, y * second), -(2.0**-10), 2.0**-10)
    return times_power_of_two(*exp_of_sum(e, product, rest))


def _is_whole(a: Val) -> Val:
    """Of a number that is not negative. It needs no rounding instruction, which SSE2 lacks."""
    unit = 2.0 ** format_of(a).fraction_bits
    return (a >= unit) | (a + unit - unit).eq(a)


@approximates("math.powf")
def _power(e: Emitter, x: Val, y: Val) -> Val:
    """`exp(y * log|x|)`, with the special cases of C's pow."""
    size = (_power_in_f64 if x.element == F32 else _power_in_parts)(e, abs(x), y)
    size = e.select(y.eq(0.0) | abs(x).eq(1.0), 1.0, size)
    count = abs(y)
    is_whole = _is_whole(count)
    is_odd = is_whole & ~_is_whole(count * 0.5)
    result = e.select(is_odd, with_sign(size, x), size)
    return e.select(~is_whole & (x < 0.0) & (x > -math.inf), math.nan, result)


@approximates("math.cbrt")
def _cbrt(e: Emitter, x: Val) -> Val:
    """A guess, so short that its cube is exact, is corrected by the series of `cbrt(1 + d)`."""
    a, type = abs(x), format_of(x)
    k, f = any_exponent_and_rest(e, a)
    third, exponent = nearest(e, k, 1 / 3, type.bias)
    left = e.fma(third, -3.0, k)  # -1, 0 or 1
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    factor = polynomial(e, left, (1.0, (up - down) / 2, (up + down) / 2 - 1))
    guess = leading(polynomial(e, f, CBRT[type]) * factor, (type.fraction_bits + 1) // 3)
    cube = guess * guess * guess
    d = e.fma(f + 1.0, polynomial(e, left, (1.0, 0.75, 0.25)), -cube) / cube  # with 2**left
    root = e.fma(guess * d, polynomial(e, d, (1 / 3, -1 / 9, 5 / 81, -10 / 243)), guess)
    return e.select(is_regular(a), with_sign(root * power_of_two(exponent, type), x), x)
