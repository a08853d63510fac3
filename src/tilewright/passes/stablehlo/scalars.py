"""What each elementwise op of stablehlo and chlo computes on one element of each operand."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tilewright.build import special
from tilewright.build.complexes import joined
from tilewright.build.reductions import extreme, working_type
from tilewright.build.values import Val
from tilewright.ir.types import F64, I1, ComplexType, FloatType, IntegerType, Type, bit_width
from tilewright.passes.stablehlo import complexes
from tilewright.passes.stablehlo.complexes import parts

Function = Callable[..., Val]


def converted(x: Val, to: Type, from_unsigned: bool = False, to_unsigned: bool = False) -> Val:
    if x.type == to:
        return x
    if isinstance(x.type, ComplexType):
        re, im = parts(x)
        if isinstance(to, ComplexType):
            return joined(re.to(to.element), im.to(to.element))
        return re.ne(0) | im.ne(0) if to == I1 else converted(re, to, False, to_unsigned)
    if isinstance(to, ComplexType):
        return joined(x.to(to.element, from_unsigned), x.e.const(0, to.element))
    return x.ne(0) if to == I1 else x.to(to, to_unsigned if x.is_float else from_unsigned)


def bits_of(x: Val) -> Val:
    return x.bitcast(IntegerType(bit_width(x.type))) if x.is_float else x


def ordered(bits: Val) -> Val:
    """Integers that rise as floats do in their total order, from -NaN to NaN. Its own inverse."""
    return bits ^ (bits.e.apply("arith.shrsi", bits, bit_width(bits.type) - 1) >> 1)


def compare(direction: str, is_unsigned: bool, is_total: bool, a: Val, b: Val) -> Val:
    """Complex numbers are ordered by their real parts, and then by the others."""
    if isinstance(a.type, ComplexType):
        (x, y), (u, v), test = parts(a), parts(b), partial(compare, direction, False, is_total)
        return a.e.select(compare("EQ", False, is_total, x, u), test(y, v), test(x, u))
    if is_total and a.is_float:
        a, b = ordered(bits_of(a)), ordered(bits_of(b))
    if direction in ("EQ", "NE"):
        return a.eq(b) if direction == "EQ" else a.ne(b)
    return a.compare(("o" if a.is_float else "u" if is_unsigned else "s") + direction.lower(), b)


def next_after(x: Val, to: Val) -> Val:
    e, bits = x.e, bits_of(x)
    grows = (x < to).eq(x > 0.0)
    stepped = (bits + e.select(grows, e.const(1, bits.type), -1)).bitcast(x.type)
    least = e.const(1, bits.type).bitcast(x.type).math("copysign", to)
    found = e.select(x.eq(to), to, e.select(x.eq(0.0), least, stepped))
    return e.select(x.compare("uno", to), x + to, found)


def reduced_precision(exponent_bits: int, mantissa_bits: int, x: Val) -> Val:
    """Rounds to the nearest even. What would be subnormal becomes zero."""
    e, type, bits = x.e, x.type, bits_of(x)
    assert isinstance(type, FloatType)
    if (dropped := type.fraction_bits - mantissa_bits) > 0:
        bits = (bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)) & -(2**dropped)
    found = bits.bitcast(type)
    if exponent_bits < type.exponent_bits:
        most = 2 ** (exponent_bits - 1) - 1
        exponent = (bits >> type.fraction_bits) & (2**type.exponent_bits - 1)
        size = e.select(exponent > type.bias + most, math.inf, found)
        found = e.select(exponent <= type.bias - most, 0.0, size).math("copysign", x)
    return e.select(x.is_nan(), x, found)


def _op(name: str) -> Function:
    return lambda x, *rest: x.e.apply(name, x, *rest)


def _in(wide: Callable[[Type], Type], function: Function) -> Function:
    """Computed in a wider type, and rounded once."""
    return lambda *x: function(*(each.to(wide(each.type)) for each in x)).to(x[0].type)


def _short_erfinv(x: Val) -> Val:
    return special.short_erfinv(x.to(F64)).to(x.type)


def _polygamma(n: Val, x: Val) -> Val:
    e = n.e
    sign = e.select(e.apply("arith.remf", n, 2.0).eq(0.0), e.const(-1.0, F64), 1.0)
    found = sign * special.lgamma(n + 1.0).math("exp") * special.zeta(n + 1.0, x)
    found = e.select(n.eq(0.0), special.digamma(x), found)
    return e.select((n < 0.0) | n.ne(n.math("floor")), math.nan, found)


def _digamma(x: Val) -> Val:
    return x.e.select(x.eq(0.0), math.nan, special.digamma(x))


def _zeta(s: Val, q: Val) -> Val:
    """At a pole, the two sides agree only for an even power."""
    is_pole = (q <= 0.0) & q.eq(q.math("floor"))
    is_odd = s.e.apply("arith.remf", s, 2.0).ne(0.0)
    return s.e.select(is_pole & is_odd & s.ne(1.0), math.nan, special.zeta(s, q))


def _divide(name: str, a: Val, b: Val) -> Val:
    """A division by zero gives all ones, and its remainder is the dividend."""
    e = a.e
    found = e.apply(name, a, e.select(b.eq(0), 1, b))
    return e.select(b.eq(0), a if "rem" in name else e.const(-1, a.type), found)


def _unsigned_power(base: Val, n: Val) -> Val:
    """Half of `n` is never negative, so it cannot fault."""
    return (base * base).math("ipowi", n >> 1) * base.e.select((n & 1).eq(0), 1, base)


def _signed_power(base: Val, n: Val) -> Val:
    return base.e.select((n < 0) & abs(base).ne(1), 0, _unsigned_power(base, n))


def _high_half(name: str, a: Val, b: Val) -> Val:
    return a.e.val(a.e.op(name, [a.value, b.value], [a.type] * 2).results[1])


def _extreme(largest: bool, is_unsigned: bool, a: Val, b: Val) -> Val:
    if isinstance(a.type, ComplexType):
        return a.e.select(compare("GT" if largest else "LT", False, False, a, b), a, b)
    return extreme(a.type, largest, is_unsigned).combine(a, b)


_MATH = "acos acosh asin asinh atan atan2 atanh cbrt ceil cosh erf erfc floor log rsqrt sinh sqrt"
_RENAMED = {
    "cosine": "cos",
    "sine": "sin",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    **{name: name for name in ("tan", "tanh", "log", "sqrt", "rsqrt", "atan2")},
}
_IN_F64: dict[str, Function] = {
    "bessel_i1e": partial(special.scaled_bessel_i, 1),
    "digamma": _digamma,
    "lgamma": special.lgamma,
    "polygamma": _polygamma,
    "zeta": _zeta,
}
_NUMBERS: dict[str, Function] = {
    "add": Val.__add__,
    "subtract": Val.__sub__,
    "multiply": Val.__mul__,
    "square": lambda x: x * x,
    "maximum": partial(_extreme, True, False),
    "minimum": partial(_extreme, False, False),
}
_FLOATS: dict[str, Function] = {
    **_NUMBERS,
    **{name: _op(f"math.{name}") for name in _MATH.split()},
    **{name: _op(f"math.{ours}") for name, ours in _RENAMED.items()},
    **{name: _in(lambda _: F64, function) for name, function in _IN_F64.items()},
    "erf_inv": lambda x: special.erfinv(x) if x.type == F64 else _short_erfinv(x),
    "abs": abs,
    "negate": Val.__neg__,
    "divide": Val.__truediv__,
    "remainder": _op("arith.remf"),
    "power": _op("math.powf"),
    "round_nearest_afz": _op("math.round"),
    "round_nearest_even": _op("math.roundeven"),
    "sign": lambda x: x.e.select(x.compare("one", 0.0), x.e.apply("math.copysign", 1.0, x), x),
    "logistic": _in(working_type, lambda x: 1.0 / ((-x).math("exp") + 1.0)),
    "next_after": next_after,
    "is_finite": lambda x: abs(x.to(working_type(x.type))) < math.inf,
    "is_inf": lambda x: abs(x.to(working_type(x.type))).eq(math.inf),
    "is_pos_inf": lambda x: x.to(working_type(x.type)).eq(math.inf),
    "is_neg_inf": lambda x: x.to(working_type(x.type)).eq(-math.inf),
    "complex": joined,
    "real": Val.frozen,
    "conj": Val.frozen,
    "imag": lambda x: x.e.const(0, x.type),
}
_COMPLEX: dict[str, Function] = {
    **_NUMBERS,
    **{name: _op(f"complex.{ours}") for name, ours in _RENAMED.items()},
    **{name: _op(f"complex.{name}") for name in ("sign", "conj")},
    **complexes.FUNCTIONS,
    "negate": _op("complex.neg"),
    "divide": Val.__truediv__,
    "power": _op("complex.pow"),
    "abs": lambda z: z.e.apply("complex.abs", z, to=parts(z)[0].type),
    "real": lambda z: parts(z)[0],
    "imag": lambda z: parts(z)[1],
}
_SIGNED: dict[str, Function] = {
    **_NUMBERS,
    "abs": abs,
    "negate": Val.__neg__,
    "sign": lambda x: x.e.apply("arith.maxsi", x.e.apply("arith.minsi", x, 1), -1),
    "divide": partial(_divide, "arith.divsi"),
    "remainder": partial(_divide, "arith.remsi"),
    "power": _signed_power,
    "mulhi": partial(_high_half, "arith.mulsi_extended"),
    "and": Val.__and__,
    "or": Val.__or__,
    "xor": Val.__xor__,
    "not": Val.__invert__,
    "shift_left": Val.__lshift__,
    "shift_right_logical": Val.__rshift__,
    "shift_right_arithmetic": _op("arith.shrsi"),
    "count_leading_zeros": _op("math.ctlz"),
    "popcnt": _op("math.ctpop"),
}
_UNSIGNED: dict[str, Function] = {
    **_SIGNED,
    "divide": partial(_divide, "arith.divui"),
    "remainder": partial(_divide, "arith.remui"),
    "power": _unsigned_power,
    "mulhi": partial(_high_half, "arith.mului_extended"),
    "maximum": partial(_extreme, True, True),
    "minimum": partial(_extreme, False, True),
}
_BOOLEANS: dict[str, Function] = {
    **_UNSIGNED,
    **dict.fromkeys(("add", "maximum"), Val.__or__),
    **dict.fromkeys(("multiply", "minimum"), Val.__and__),
}

FUNCTIONS = {"f": _FLOATS, "c": _COMPLEX, "s": _SIGNED, "u": _UNSIGNED, "b": _BOOLEANS}
"""By the kind of the operands, and the op's name without its dialect."""
