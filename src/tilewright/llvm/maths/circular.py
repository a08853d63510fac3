"""The sine, the cosine and the tangent."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir.types import F32, F64
from tilewright.llvm.expansions import bits_of
from tilewright.llvm.maths.floats import PI, nearest, polynomial, split
from tilewright.llvm.maths.polynomials import COS, SIN, WAVE
from tilewright.llvm.maths.table import approximates, unless_rare

_REDUCIBLE = 2.0**23  # below it, a count of quarter-turns times 30 bits of pi is exact


def _negated_if_odd(x: Val, n: Val) -> Val:
    return (bits_of(x) ^ n << 63).bitcast(F64)


def _wave(e: Emitter, x: Val, phase: float = 0.0) -> Val:
    """`sin(x + phase * pi)` of an f32. f64 has the bits that reducing it by pi cancels."""
    x, (high, low) = x.to(F64), split(PI, 29)
    n, parity = nearest(e, x + phase * math.pi if phase else x, 1 / math.pi)
    n = n - phase if phase else n
    r = e.fma(n, -low, e.fma(n, -high, x))
    return _negated_if_odd(r * polynomial(e, r * r, WAVE[F32]), parity)


def _in_quadrant(e: Emitter, x: Val) -> tuple[Val, Val, Val]:
    """For an f64 that is `n * pi / 2 + r`: `n` in an integer's low bits, `sin(r)` and `cos(r)`."""
    n, quadrant = nearest(e, x, 2 / math.pi)
    first, *middle, last = split(PI / 2, 30, 30, 30)
    r, lost = e.fma(n, -first, x), n * -last
    for part in middle:
        before, r = r, e.fma(n, -part, r)
        lost = e.fma(n, -part, before - r) + lost
    square = r * r
    lead = e.fma(square, -0.5, 1.0)
    sine = r + e.fma(square * r, polynomial(e, square, SIN[F64]), lost * lead)
    small = e.fma(-r, lost, e.fma(square, -0.5, 1.0 - lead))
    return quadrant, sine, lead + e.fma(square * square, polynomial(e, square, COS[F64]), small)


def _turned(e: Emitter, quadrant: Val, sine: Val, cosine: Val) -> Val:
    """The sine of an angle that is larger by so many quarter-turns."""
    return _negated_if_odd(e.select(quadrant << 63 < 0, cosine, sine), quadrant >> 1)


def _sin(e: Emitter, x: Val) -> Val:
    if x.element == F32:
        return _wave(e, x)
    return e.select(x.eq(0.0), x, _turned(e, *_in_quadrant(e, x)))


def _cos(e: Emitter, x: Val) -> Val:
    if x.element == F32:
        return _wave(e, x, 0.5)
    quadrant, sine, cosine = _in_quadrant(e, x)
    return _turned(e, quadrant + 1, sine, cosine)


def _tan(e: Emitter, x: Val) -> Val:
    if x.element == F32:
        return _wave(e, x) / _wave(e, x, 0.5)
    quadrant, sine, cosine = _in_quadrant(e, x)
    is_odd = quadrant << 63 < 0
    return e.select(x.eq(0.0), x, e.select(is_odd, -cosine, sine) / e.select(is_odd, sine, cosine))


def _unless_huge(name: str, function: Callable[[Emitter, Val], Val], e: Emitter, x: Val) -> Val:
    """Only the C library has enough digits of pi for the largest arguments."""
    return unless_rare(e, function(e, x), abs(x) >= _REDUCIBLE, name, x)


for _name, _function in (("math.sin", _sin), ("math.cos", _cos), ("math.tan", _tan)):
    approximates(_name)(partial(_unless_huge, _name, _function))
