"""The math functions in one program, arguments that try them, and their exact values."""

import math

import mpmath
import numpy as np
from support.lanes import combinations, program

UNARY = """exp exp2 expm1 log log2 log10 log1p cbrt sinh cosh tanh asinh acosh atanh erf erfc
    sin cos tan asin acos atan"""
OPS = {
    **{name: f"math.{name} %x" for name in UNARY.split()},
    "atan2": "math.atan2 %x, %y",
    "powf": "math.powf %x, %z",
    "remf": "arith.remf %x, %y",
}
FLOATS = {"f32": np.float32, "f64": np.float64}
_IN_NUMPY = {"powf": "power", "remf": "fmod"}


def every_function(type, names=OPS, scalar=False):
    """`@f` takes the three arrays of `with_partners`."""
    return program(dict.fromkeys("xyz", type), {f"{OPS[n]} : {type}": type for n in names}, scalar)


def around(numbers, dtype):
    """The float nearest to each number and to its negative, with their neighbours."""
    integer = f"i{np.dtype(dtype).itemsize}"
    near = (dtype(numbers).view(integer)[:, None] + np.arange(-2, 3, dtype=integer)).view(dtype)
    return np.concatenate([near, -near], axis=None)


def edges(dtype):
    limits = np.finfo(dtype)
    whole = 2.0**limits.nmant
    numbers = [0, 0.5, 1, 2, 3, whole, 2 * whole, 2.0**70, limits.tiny, limits.max, np.inf, np.nan]
    return around(numbers, dtype)


def scattered(random, count, dtype):
    """Any bit patterns, numbers near 1, and ranges up to where each function gives out."""
    parts = [
        np.frombuffer(random.bytes(2 * count * np.dtype(dtype).itemsize), dtype),
        1 + random.uniform(-1, 1, count) ** 5,
        *(random.uniform(-limit, limit, count) for limit in (0.5, 1.5, 4, 12, 30, 160, 1100, 2e7)),
    ]
    return np.concatenate(parts, dtype=dtype)


def with_partners(random, x):
    """Adds divisors of all sizes, and exponents that spread the powers over the whole format."""
    limits = np.finfo(x.dtype)
    y = x * random.standard_normal(x.size) ** 9
    lowest = limits.minexp - limits.nmant
    z = random.uniform(lowest - 5, limits.maxexp + 2, x.size) / np.log2(abs(x))
    y[::5], z[::5], z[::7] = random.permutation(x)[::5], z[::5].round(), random.integers(-9, 10)
    a, b = combinations(*[edges(x.dtype.type)] * 2)
    return [np.concatenate(pair, dtype=x.dtype) for pair in ((x, a), (y, b), (z, b))]


def exact(name, x, y, z):
    """In float64 for f32, and in `long double` for f64. NumPy has no error functions."""
    wide = np.float64 if x.dtype == np.float32 else np.longdouble
    if name not in ("erf", "erfc"):
        operands = [x, *{"atan2": [y], "remf": [y], "powf": [z]}.get(name, [])]
        return getattr(np, _IN_NUMPY.get(name, name))(*map(wide, operands))

    def precise(number):
        if not 0 < abs(number) < 28:
            return getattr(math, name)(number)
        return wide(mpmath.nstr(getattr(mpmath, name)(number), 22))

    with mpmath.workprec(80):
        function = getattr(math, name) if wide is np.float64 else precise
        return np.array([function(number) for number in x.tolist()], wide)
