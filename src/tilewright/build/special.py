"""Special functions of one number, from those of the math dialect. All take and give f64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from statistics import NormalDist

import numpy as np

from tilewright.build.values import Val
from tilewright.ir.types import F32, F64, INDEX

_FAR = 10  # from here on the asymptotic series in Bernoulli's numbers are exact to f64
_INF, _NAN = math.inf, math.nan


def _even_bernoulli(count: int) -> list[float]:
    """B2, B4 and so on."""
    numbers = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        numbers.append(
            -sum((math.comb(n + 1, k) * b for k, b in enumerate(numbers)), Fraction()) / (n + 1)
        )
    return [float(number) for number in numbers[2::2]]


_BERNOULLI = _even_bernoulli(8)


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """The constant term comes first."""
    total = x.e.const(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _is_pole(x: Val) -> Val:
    return (x <= 0.0) & x.eq(x.math("floor"))


def _half_turns(x: Val) -> Val:
    """`pi * x`, less the nearest multiple of pi."""
    return (x - x.math("roundeven")) * math.pi


def lgamma(x: Val) -> Val:
    """Stirling's series, after the recurrence has moved the argument far from 0."""
    e = x.e
    y = e.select(x < 0.0, 1.0 - x, abs(x))
    is_near = y < _FAR
    rising = math.prod((y + float(k) for k in range(1, _FAR)), start=y)
    z = e.select(is_near, y + float(_FAR), y)
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    far = (z - 0.5) * (z.math("log") - 1.0) + (math.log(2 * math.pi) - 1) / 2
    far += _polynomial(1.0 / (z * z), terms) / z
    positive = far - e.select(is_near, rising, 1.0).math("log")
    positive = e.select(y.eq(1.0) | y.eq(2.0), 0.0, positive)
    reflected = math.log(math.pi) - abs(_half_turns(x).math("sin")).math("log") - positive
    return e.select(abs(x).eq(_INF), _INF, e.select(x < 0.0, reflected, positive))


def digamma(x: Val) -> Val:
    e = x.e
    y = e.select(x < 0.0, 1.0 - x, x)
    z = y + float(_FAR)
    inverse_square = 1.0 / (z * z)
    series = _polynomial(inverse_square, [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)])
    positive = z.math("log") - 0.5 / z - series * inverse_square - 1.0 / y
    for k in range(1, _FAR):
        positive -= 1.0 / (y + float(k))
    reflected = e.select(_is_pole(x), _NAN, positive - math.pi / _half_turns(x).math("tan"))
    return e.select(x < 0.0, reflected, positive)


def zeta(s: Val, q: Val) -> Val:
    """Hurwitz's, by the formula of Euler and Maclaurin."""
    e = s.e
    count = e.select(_is_pole(q), 0.0, e.apply("arith.maxnumf", -q, 0.0) + float(_FAR))
    total, base = e.var(e.const(0.0, s.type)), e.var(q)
    with e.loop(0, count.to(INDEX), carry=[total, base]):
        total.set(total + base.math("powf", -s))
        base.set(base + 1.0)
    power = base.math("powf", -s)
    result = total + base.math("powf", 1.0 - s) / (s - 1.0) + power * 0.5
    factor = power * s / base
    for n, b in enumerate(_BERNOULLI, 1):
        result += factor * (b / math.factorial(2 * n))
        factor *= (s + float(2 * n - 1)) * (s + float(2 * n)) / (base * base)
    result = e.select((q <= 0.0) & s.ne(s.math("floor")), _NAN, result)
    result = e.select(_is_pole(q), _INF, result)
    return e.select(s.eq(1.0), _INF, e.select(s < 1.0, _NAN, result))


def trigamma(x: Val) -> Val:
    e = x.e
    positive = zeta(e.const(2.0, x.type), e.select(x < 0.5, 1.0 - x, x))
    sine = _half_turns(x).math("sin")
    return e.select(
        x < 0.5, math.pi**2 / (sine * sine) - positive, e.select(x.eq(_INF), 0.0, positive)
    )


def erfcx(x: Val) -> Val:
    """`exp(x * x) * erfc(x)`. Before either leaves the range of f64, a series takes over."""
    terms = [(-1) ** n * math.prod(range(1, 2 * n, 2)) for n in range(8)]
    far = _polynomial(0.5 / (x * x), [float(term) for term in terms]) / (x * math.sqrt(math.pi))
    return x.e.select(x > 25.0, far, (x * x).math("exp") * x.math("erfc"))


def _inverse_error(y: Val, rest: Val) -> Val:
    """The x with `erf(x) = y`, for y from 0 to 1. `rest` is `1 - y`, which may be more exact.

    Winitzki's formula is within 0.2%, and each of Halley's steps triples the digits.
    """
    e, a = y.e, 0.147
    is_small = y < 0.5
    log = e.select(is_small, (-y * y).math("log1p"), (rest * (1.0 + y)).math("log"))
    half = 2 / (math.pi * a) + log * 0.5
    x = ((half * half - log / a).math("sqrt") - half).math("sqrt")
    for _ in range(3):
        miss = e.select(is_small, x.math("erf") - y, rest - x.math("erfc"))
        step = miss * (math.sqrt(math.pi) / 2) / (-x * x).math("exp")
        x -= step / (1.0 + x * step)
    return e.select(rest.eq(0.0), _INF, x)


def erfinv(y: Val) -> Val:
    return _inverse_error(abs(y), 1.0 - abs(y)).math("copysign", y)


@cache
def _erfinv_ratio() -> list[float]:
    """Of `erfinv(y) / y`, as a polynomial in `sqrt(1 - log(1 - y * y)) - 2.5`, for every f32."""

    def ratio(t: float) -> float:
        y = math.sqrt(-math.expm1(1 - (t + 2.5) ** 2))
        return -NormalDist().inv_cdf((1 - y) / 2) / math.sqrt(2) / y

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(ratio), 18, (-1.5, 1.65))
    return [float(x) for x in series.convert(kind=np.polynomial.Polynomial).coef]


def short_erfinv(y: Val) -> Val:
    """As exact as an f32, which `y` must be too. Unlike `erfinv`, it runs on whole vectors."""
    log = (1.0 - y * y).to(F32).math("log").to(F64)
    found = y * _polynomial((1.0 - log).math("sqrt") - 2.5, _erfinv_ratio())
    return y.e.select(abs(y).eq(1.0), y * _INF, found)


def normal_quantile(p: Val) -> Val:
    tail = 2.0 * p.e.apply("arith.minimumf", p, 1.0 - p)
    return (_inverse_error(1.0 - tail, tail) * math.sqrt(2)).math("copysign", p - 0.5)


def scaled_bessel_i(order: int, x: Val) -> Val:
    """`exp(-|x|)` times the modified Bessel function of order 0 or 1."""
    y, near = abs(x), [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    far = [1.0]
    for k in range(1, 20):
        far.append(far[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    series = _polynomial(y * y * 0.25, near) * (-y).math("exp") * (y * 0.5 if order else 1)
    result = x.e.select(y < 20.0, series, _polynomial(1.0 / y, far) / (y * math.tau).math("sqrt"))
    return result.math("copysign", x) if order else result


def incomplete_gammas(a: Val, x: Val) -> tuple[Val, Val]:
    """The regularised lower and upper functions: a series up to `a + 1`, and a fraction beyond."""
    e = a.e
    front = (a * x.math("log") - x - lgamma(a)).math("exp")
    is_finite = (abs(a) < _INF) & (abs(x) < _INF)
    needed = e.select(is_finite & (front > 0.0), abs(a).math("sqrt") * 9.0 + 100.0, 0.0)
    count = needed.to(INDEX)
    series, fraction = e.var(e.const(1.0, a.type)), e.var(e.const(0.0, a.type))
    with e.loop(0, count, carry=[series, fraction]) as step:  # both from their innermost terms
        n = (count - step).to(a.type)
        series.set(1.0 + series * x / (a + n))
        fraction.set(n * (a - n) / (x - a + 2.0 * n + 1.0 + fraction))
    lower, upper = front * series / a, front / (x - a + 1.0 + fraction)
    is_low = x < a + 1.0
    lower, upper = e.select(is_low, lower, 1.0 - upper), e.select(is_low, 1.0 - lower, upper)
    is_none, is_all = x.eq(0.0) | a.eq(_INF), a.eq(0.0) | x.eq(_INF)
    is_undefined = ~((a >= 0.0) & (x >= 0.0)) | (a.eq(x) & is_none & is_all)

    def with_edges(inner: Val, none: float) -> Val:
        return e.select(
            is_undefined, _NAN, e.select(is_none, none, e.select(is_all, 1 - none, inner))
        )

    return with_edges(lower, 0.0), with_edges(upper, 1.0)
