"""The exponentials of a softmax, which need no case for arguments above 0."""

from __future__ import annotations

import functools

from tilewright.build.values import Val
from tilewright.ir.types import F32, I32
from tilewright.kernels.scores import LOG2_E

# (2**r - 1) / r on [-1/2, 1/2], highest power first; 2**r is then good to 2e-7.
_EXP2 = (1.3266971e-03, 9.6754600e-03, 5.5507425e-02, 2.4022122e-01, 6.9314694e-01)
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves round(x) + 127 in the low bits


def exp2(x: Val) -> Val:
    """For x <= 0. Exact at 0 and at minus infinity; NaN stays NaN; below 2**-126 it gives 0."""
    if x.element != F32:
        return x.e.apply("math.exp2", x)
    x = x.e.select(x < -127.0, -127.0, x)
    shifted = x + _ROUNDER
    return _power_of_two(shifted, x - (shifted - _ROUNDER))


def exp(x: Val) -> Val:
    """As `exp2`, and in as many instructions where the chip has fused multiply-adds."""
    e = x.e
    if x.element != F32:
        return e.apply("math.exp", x)
    x = e.select(x < -127 / LOG2_E, -127 / LOG2_E, x)
    shifted = e.fma(x, LOG2_E, _ROUNDER)
    return _power_of_two(shifted, e.fma(x, LOG2_E, _ROUNDER - shifted))


def _power_of_two(shifted: Val, rest: Val) -> Val:
    """The exponent is a whole number, to which _ROUNDER has been added, and a rest."""
    e = rest.e
    power = functools.reduce(
        lambda p, c: e.fma(p, rest, c), (*_EXP2[1:], 1.0), e.like(_EXP2[0], rest.type)
    )
    return power * (shifted.bitcast(I32) << 23).bitcast(F32)
