"""The error function and its complement."""

from __future__ import annotations

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir.types import F32, F64
from tilewright.llvm.maths.exponentials import exp_of_sum, exp_parts, wide_exp
from tilewright.llvm.maths.floats import (
    at_most,
    by_type,
    format_of,
    leading,
    polynomial,
    times_power_of_two,
    with_sign,
)
from tilewright.llvm.maths.polynomials import ERF, ERF_CURVE, ERFC, ERFC_CURVE
from tilewright.llvm.maths.table import approximates

_SLOPE = 0.1283791670955126  # 2 / sqrt(pi) - 1


@approximates("math.erf")
def _erf(e: Emitter, x: Val) -> Val:
    """`1 - exp(-y)`, where one polynomial gives `y` for the whole range."""
    a = at_most(e, abs(x), by_type(x, 4.0, 6.0))
    if x.element == F32:
        excess = polynomial(e, a, ERF[F32])
    else:
        excess = e.fma(a, polynomial(e, a / (a + 4.0), ERF_CURVE[F64]), _SLOPE)
    s, p = exp_parts(e, e.fma(a, excess, a), format_of(x), -1.0)
    return with_sign(e.fma(s, p, 1.0 - s), x)


@approximates("math.erfc", F32)
def _erfc_f32(e: Emitter, x: Val) -> Val:
    a = at_most(e, abs(x), 10.5).to(F64)
    gaussian, factor = wide_exp(e, -a * a), polynomial(e, 1.0 / (a + 3.0), ERFC[F32])
    return e.select(x < 0.0, e.fma(-gaussian, factor, 2.0).to(F32), (gaussian * factor).to(F32))


@approximates("math.erfc", F64)
def _erfc_f64(e: Emitter, x: Val) -> Val:
    """The square is taken in two parts, since `exp` would magnify its rounding error."""
    a = at_most(e, abs(x), 27.35)
    short = leading(a, 26)
    gaussian, exponents = exp_of_sum(e, -short * short, (short - a) * (short + a))
    w = a / (a + 4.0)
    curve = w * polynomial(e, w - 0.5, ERFC_CURVE[F64])
    scaled = e.fma(gaussian, curve, gaussian) / e.fma(a, 2.0, 1.0)
    tail = times_power_of_two(scaled, exponents)
    return e.select(x < 0.0, 2.0 - tail, tail)
