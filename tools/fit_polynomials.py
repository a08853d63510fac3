"""Fits the polynomials of the vector maths, and prints the module that holds them. Needs mpmath.

    python tools/fit_polynomials.py > src/tilewright/llvm/maths/polynomials.py

Each fit is minimax, by Lawson's reweighted least squares on Chebyshev nodes. That runs in f64, on
what is left of the exact function by the fit so far. Coefficients are rounded one at a time from
the lowest power up, and the rest are fitted again after each.
"""

import mpmath
import numpy as np
from mpmath import mp

mp.prec = 160
SINGLE, DOUBLE = np.float32, np.float64
NODES = np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)


def exactly(name):
    return np.frompyfunc(getattr(mpmath, name), 1, 1)


NAMES = "mpf asin atan atanh cbrt cos erf erfc exp expm1 log log1p sin"
mpf, asin, atan, atanh, cbrt, cos, erf, erfc, exp, expm1, log, log1p, sin = map(
    exactly, NAMES.split()
)


def nodes(low, high):
    return mpf((low + high) / 2 + (high - low) / 2 * NODES)


def minimax(columns, target, rounds):
    emphasis, scale = np.ones(len(target)), np.linalg.norm(columns, axis=0)
    for _ in range(rounds):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(columns / scale * root[:, None], target * root)[0] / scale
        emphasis *= abs(columns @ solution - target) + 1e-300
        emphasis /= emphasis.max()
    return solution


def chebyshev(x, count):
    """The first polynomials for the range of `x`: their values there, and their coefficients."""
    slope, shift = 2 / (max(x) - min(x)), (max(x) + min(x)) / (min(x) - max(x))
    rows = mpf(np.eye(count))
    for n in range(1, count):
        product = rows[n - 1] * shift + np.roll(rows[n - 1], 1) * slope
        rows[n] = product if n == 1 else 2 * product - rows[n - 2]
    return np.polynomial.chebyshev.chebvander((x * slope + shift).astype(float), count - 1), rows


def fit(x, y, weight, count, dtype):
    """`weight` turns an error of the polynomial into a relative error of the final result."""
    (values, rows), found = chebyshev(x, count), mpf(np.zeros(count))

    def error():
        return ((y - np.polyval(found[::-1], x)) * weight).astype(float)

    def improve(power, rounds):
        free = count - power
        columns = values[:, :free] * (weight * x**power).astype(float)[:, None]
        found[power:] += mpf(minimax(columns, error(), rounds)) @ rows[:free, :free]

    improve(0, rounds=1)  # until the error is small, f64 is too coarse to reweight by it
    for power in range(count):
        improve(power, rounds=300)
        found[power] = mpf(float(dtype(float(found[power]))))
    return [dtype(float(number)) for number in found], abs(error()).max()


def table(name, meaning, single=None, double=None):
    """`single` and `double` are the fits for results of f32 and of f64."""
    print(f"\n# {meaning}\n{name} = {{")
    for type, (numbers, error) in ((t, f) for t, f in (("F32", single), ("F64", double)) if f):
        print(f"    {type}: (  # error {error:.1e}")
        print("".join(f"        {number!s},\n" for number in numbers) + "    ),")
    print("}")


def exponentials():
    r = nodes(-0.3467, 0.3467)
    y = expm1(r)
    care = np.where(r < -0.25, 4, 1)  # there, tanh and erf have their largest rounding errors
    curve = r, (y - r) / r**2, care * r**2 / abs(y)
    meaning = "exp(r) = 1 + r + r**2 * P(r), for |r| <= log(2) / 2"
    table("EXP", meaning, fit(*curve, 5, SINGLE), fit(*curve, 10, DOUBLE))

    r = nodes(-0.5, 0.5)
    curve = r, (2**r - 1) / r, abs(r) / 2**r
    meaning = "2**r = 1 + r * P(r), for |r| <= 1/2"
    table("EXP2", meaning, fit(*curve, 6, SINGLE), fit(*curve, 11, DOUBLE))


def logarithms():
    f = nodes(0.5**0.5 - 1, 2**0.5 - 1)
    y = log1p(f)
    meaning = "log(1 + f) = f + f**2 * P(f), for sqrt(1/2) <= 1 + f <= sqrt(2)"
    table("LOG", meaning, fit(f, (y - f) / f**2, f**2 / abs(y), 9, SINGLE))

    y = cbrt(1 + f)
    meaning = "cbrt(1 + f) is near P(f), for the same f"
    table("CBRT", meaning, fit(f, y, 1 / y, 3, SINGLE), fit(f, y, 1 / y, 5, DOUBLE))

    s = nodes(0, 3 - 8**0.5)
    y = 2 * atanh(s)
    curve = s**2, (y - 2 * s) / s**3, s**3 / y
    meaning = "log((1 + s) / (1 - s)) = 2 * s + s**3 * P(s**2), for |s| <= 3 - sqrt(8)"
    table("LOG_RATIO", meaning, fit(*curve, 4, DOUBLE), fit(*curve, 7, DOUBLE))

    curve = s**2, (y - 2 * s - 2 * s**3 / 3) / s**5, s**5 / y
    meaning = "The same is 2 * s + 2 * s**3 / 3 + s**5 * P(s**2)"
    table("LOG_RATIO_TAIL", meaning, double=fit(*curve, 8, DOUBLE))


def error_functions():
    x = nodes(0, 4)
    single = fit(x, -log(erfc(x)) / x - 1, x * erfc(x) / erf(x), 9, SINGLE)
    table("ERF", "-log(erfc(x)) = x + x * P(x), for 0 <= x <= 4", single)

    w = nodes(0, 6 / 10)
    x, slope = 4 * w / (1 - w), mpf(float(2 / mp.sqrt(mp.pi) - 1))
    curve = w, (-log(erfc(x)) / x - 1 - slope) / x, x**2 * erfc(x) / erf(x)
    meaning = "The same is 2 * x / sqrt(pi) + x**2 * P(x / (x + 4)), for 0 <= x <= 6"
    table("ERF_CURVE", meaning, double=fit(*curve, 17, DOUBLE))

    x = nodes(0, 10.5)
    y = erfc(x) * exp(x**2)
    meaning = "erfc(x) = exp(-x**2) * P(1 / (x + 3)), for 0 <= x <= 10.5"
    table("ERFC", meaning, fit(1 / (x + 3), y, 1 / y, 11, DOUBLE))

    w = nodes(0, 27.5 / 31.5)
    x = 4 * w / (1 - w)
    y = erfc(x) * exp(x**2) * (1 + 2 * x)
    meaning = "It is exp(-x**2) * (1 + w * P(w - 1/2)) / (1 + 2 * x), with w = x / (x + 4), to 27.5"
    table("ERFC_CURVE", meaning, double=fit(w - 0.5, (y - 1) / w, w / y, 21, DOUBLE))


def circular():
    r = nodes(0, np.pi / 2)
    y = sin(r)
    table("WAVE", "sin(r) = r * P(r**2), for |r| <= pi / 2", fit(r**2, y / r, r / y, 5, DOUBLE))

    r = nodes(0, 0.7854)
    meaning = "sin(r) = r + r**3 * P(r**2), for |r| <= pi / 4"
    table("SIN", meaning, double=fit(r**2, (sin(r) - r) / r**3, r**3 / sin(r), 6, DOUBLE))
    curve = r**2, (cos(r) - 1 + r**2 / 2) / r**4, r**4 / cos(r)
    meaning = "cos(r) = 1 - r**2 / 2 + r**4 * P(r**2), for |r| <= pi / 4"
    table("COS", meaning, double=fit(*curve, 6, DOUBLE))

    t = nodes(0, 1)
    curve = t**2, (atan(t) - t) / t**3, t**3 / atan(t)
    meaning = "atan(t) = t + t**3 * P(t**2), for |t| <= 1"
    table("ATAN", meaning, fit(*curve, 8, SINGLE), fit(*curve, 20, DOUBLE))

    s = nodes(0, 0.5)
    curve = s**2, (asin(s) - s) / s**3, s**3 / asin(s)
    meaning = "asin(s) = s + s**3 * P(s**2), for |s| <= 1/2"
    table("ASIN", meaning, fit(*curve, 5, SINGLE), fit(*curve, 12, DOUBLE))


if __name__ == "__main__":
    print('"""Coefficients, lowest power first, by the type of the final result.\n')
    print('Written by tools/fit_polynomials.py.\n"""\n')
    print("from tilewright.ir.types import F32, F64")
    for family in (exponentials, logarithms, error_functions, circular):
        family()
