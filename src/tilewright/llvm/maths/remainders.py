"""The remainder of floats, which is exact."""

from __future__ import annotations

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir.types import F64
from tilewright.llvm.maths.floats import leading, nearest, with_sign
from tilewright.llvm.maths.table import approximates, unless_rare

_SHORT = 2.0**23  # below it, a quotient times half of the divisor's bits can be subtracted exactly
_LARGEST = 2.0**1022  # beyond it, those products may overflow


@approximates("arith.remf")
def _remainder(e: Emitter, x: Val, y: Val) -> Val:
    """Subtracts the nearest multiple, and gives one back if that was too much."""
    a, b = abs(x).to(F64), abs(y).to(F64)
    quotient, short = a / b, leading(b, 26)
    n, _ = nearest(e, quotient, 1)
    rest = e.fma(-n, b - short, e.fma(-n, short, a))
    size = e.select(rest < 0.0, rest + b, rest).to(x.element)
    is_rare = (quotient >= _SHORT) | (a + b >= _LARGEST)
    return unless_rare(e, with_sign(size, x), is_rare, "arith.remf", x, y)
