"""What the approximations share: signs, limits, polynomials, and floats taken apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir.types import F32, F64, FloatType
from tilewright.llvm.expansions import bits_of

LN2 = Fraction("0.6931471805599453094172321214581765680755")
LN10 = Fraction("2.3025850929940456840179914546843642076011")
PI = Fraction("3.14159265358979323846264338327950288419716939937510582")

_CHAIN = 10  # terms, beyond which waiting for each multiply-add costs more than a second chain


def format_of(x: Val) -> FloatType:
    assert isinstance(x.element, FloatType)
    return x.element


def by_type(x: Val, single: float, double: float) -> float:
    return {F32: single, F64: double}[format_of(x)]


def either(condition: Val, a: float, b: float, model: Val) -> Val:
    """One of two numbers, in the type of `model`."""
    return model.e.select(condition, a, model.e.const(b, model.type))


def with_sign(magnitude: Val, x: Val) -> Val:
    """Negated where `x` is negative. This takes an instruction less than copysign."""
    sign = bits_of(x) & 1 << (format_of(x).width - 1)
    return (bits_of(magnitude) ^ sign).bitcast(x.element)


def at_most(e: Emitter, x: Val, limit: float) -> Val:
    """NaN stays NaN. Unlike minimumf, this is one instruction on x86."""
    return e.select(x > limit, limit, x)


def clamp(e: Emitter, x: Val, low: float, high: float) -> Val:
    return at_most(e, e.select(x < low, low, x), high)


def polynomial(e: Emitter, x: Val, coefficients: Sequence[float]) -> Val:
    """By Horner's rule. The higher terms of a long one are two chains, the even and the odd."""
    if len(coefficients) <= _CHAIN:
        return _horner(e, x, coefficients[:-1], e.like(coefficients[-1], x.type))
    square, higher = x * x, coefficients[2:]
    even, odd = (polynomial(e, square, higher[first::2]) for first in (0, 1))
    return _horner(e, x, coefficients[:2], e.fma(odd, x, even))


def _horner(e: Emitter, x: Val, coefficients: Sequence[float], total: Val) -> Val:
    for coefficient in reversed(coefficients):
        total = e.fma(total, x, coefficient)
    return total


def split(number: Fraction, *lengths: int) -> list[float]:
    """Parts of so many bits, whose products with short numbers are exact, and then the rest."""
    parts, unit = [], Fraction(2) ** math.frexp(number)[1]
    for bits in lengths:
        unit /= 2**bits
        parts.append(float(number - number % unit))
        number %= unit
    return [*parts, float(number)]


def split_for_exponents(number: Fraction, x: Val) -> list[float]:
    """In two parts. Any exponent of the format of `x` multiplies the first exactly."""
    return split(number, int(by_type(x, 16, 40)))


def leading(x: Val, bits: int) -> Val:
    """`x` cut off after so many bits."""
    return (bits_of(x) & -1 << (format_of(x).fraction_bits + 1 - bits)).bitcast(x.element)


def nearest(e: Emitter, x: Val, factor: float, offset: int = 0) -> tuple[Val, Val]:
    """`n = round(x * factor)` as a float, and an integer whose low bits are `n + offset`."""
    rounder = 1.5 * 2.0 ** format_of(x).fraction_bits + offset  # its last place is 1
    shifted = x + rounder if factor == 1 else e.fma(x, factor, rounder)
    return shifted - rounder, bits_of(shifted)


def power_of_two(exponent: Val, type: FloatType) -> Val:
    """`2**n`, given an integer whose low bits are `n + bias`."""
    return (exponent << type.fraction_bits).bitcast(type)


def times_power_of_two(x: Val, exponents: Val) -> Val:
    """`x * 2**n`, given `n + 2 * bias`. By two factors, it can overflow or become subnormal."""
    type = format_of(x)
    first = (exponents << (type.fraction_bits - 1)) & (2 * type.bias + 1) << type.fraction_bits
    second = (exponents << type.fraction_bits) - first
    return x * first.bitcast(type) * second.bitcast(type)


def exponent_and_rest(e: Emitter, x: Val) -> tuple[Val, Val]:
    """`k` and `f` such that a normal, positive `x` is `2**k * (1 + f)`, with `f` nearest to 0."""
    type, bits = format_of(x), bits_of(x)
    one, lowest = (bits_of(e.const(number, x.type)) for number in (1.0, 0.5**0.5))
    if type == F32:
        k = e.apply("arith.shrsi", bits - lowest, type.fraction_bits)
        return k.to(type), (bits - (k << type.fraction_bits)).bitcast(type) - 1.0
    # AVX2 can neither shift 64-bit integers with their signs nor convert them.
    moved, unit = bits + (one - lowest), 2**type.fraction_bits
    biased = (moved >> type.fraction_bits | bits_of(e.const(float(unit), x.type))).bitcast(type)
    return biased - float(unit + type.bias), ((moved & unit - 1) + lowest).bitcast(type) - 1.0


def any_exponent_and_rest(e: Emitter, x: Val) -> tuple[Val, Val]:
    """The same, where `x` may be subnormal."""
    type = format_of(x)
    is_tiny, lift = x < 2.0 ** (1 - type.bias), float(type.fraction_bits)
    k, f = exponent_and_rest(e, e.select(is_tiny, x * 2.0**lift, x))
    return k - either(is_tiny, lift, 0.0, x), f
