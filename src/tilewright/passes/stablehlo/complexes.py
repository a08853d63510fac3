"""The functions of a complex number that MLIR's complex dialect lacks, computed in f64.

The inverse functions are Kahan's, from products of square roots, which keeps their branch cuts.
"""

from __future__ import annotations

from collections.abc import Callable

from tilewright.build.complexes import joined
from tilewright.build.values import Val
from tilewright.dialects.complex import part_of
from tilewright.ir.types import F64, ComplexType

Pair = tuple[Val, Val]


def parts(z: Val) -> Pair:
    re, im = (z.e.make(f"complex.{name}", [z], part_of(z.type)) for name in ("re", "im"))
    return re, im


def conjugate(x: Val) -> Val:
    return x.e.apply("complex.conj", x) if isinstance(x.type, ComplexType) else x


def _call(name: str, re: Val, im: Val) -> Pair:
    return parts(re.e.apply(f"complex.{name}", joined(re, im)))


def _asin(x: Val, y: Val) -> Pair:
    (a, b), (c, d) = _call("sqrt", 1.0 - x, -y), _call("sqrt", 1.0 + x, y)
    return x.math("atan2", a * c - b * d), (a * d - b * c).math("asinh")


def _acos(x: Val, y: Val) -> Pair:
    (a, b), (c, d) = _call("sqrt", 1.0 - x, -y), _call("sqrt", 1.0 + x, y)
    return a.math("atan2", c) * 2.0, (b * c - a * d).math("asinh")


def _acosh(x: Val, y: Val) -> Pair:
    re, im = _acos(x, y)
    return abs(im), re.math("copysign", y)


def _atanh(x: Val, y: Val) -> Pair:
    below, above = 1.0 - abs(x), 1.0 + abs(x)
    re = (abs(x) * 4.0 / (below * below + y * y)).math("log1p") * 0.25
    return re.math("copysign", x), (y * 2.0).math("atan2", below * above - y * y) * 0.5


def _turned(function: Callable[[Val, Val], Pair]) -> Callable[[Val, Val], Pair]:
    """`function(i z) / i`."""

    def turned(x: Val, y: Val) -> Pair:
        re, im = function(-y, x)
        return im, -re

    return turned


def _logistic(x: Val, y: Val) -> Pair:
    re, im = _call("exp", -x, -y)
    return parts(1.0 / joined(re + 1.0, im))


def _cbrt(x: Val, y: Val) -> Pair:
    return _call("exp", *(part / 3.0 for part in _call("log", x, y)))


def _in_f64(function: Callable[[Val, Val], Pair]) -> Callable[[Val], Val]:
    def wide(z: Val) -> Val:
        found = function(*(part.to(F64) for part in parts(z)))
        return joined(*(part.to(part_of(z.type)) for part in found))

    return wide


_ON_PARTS: dict[str, Callable[[Val, Val], Pair]] = {
    "asin": _asin,
    "acos": _acos,
    "atan": _turned(_atanh),
    "asinh": _turned(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
    "sinh": _turned(lambda x, y: _call("sin", x, y)),
    "cosh": lambda x, y: _call("cos", -y, x),
    "logistic": _logistic,
    "cbrt": _cbrt,
}
FUNCTIONS = {name: _in_f64(function) for name, function in _ON_PARTS.items()}
