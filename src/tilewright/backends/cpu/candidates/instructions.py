"""Which dot-product instruction, if any, can take a contraction's factors."""

from __future__ import annotations

import math

from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.templates import DotProduct
from tilewright.build.contractions import Factor, stored_as
from tilewright.build.ranges import value_range
from tilewright.dialects.structured import Structured
from tilewright.ir.types import I8, I32, FloatType, Type, bit_width
from tilewright.kernels.placements import placements
from tilewright.kernels.plans import assumed

_WORTH_A_KERNEL = 1 << 22  # multiply-adds


def dot_product(
    chip: Chip, sums: Type, a: Factor, b: Factor, assuming_limits: bool = False
) -> DotProduct | None:
    """The chip lists its best first."""
    usable = (dot for dot in chip.dot_products if dot.wide == sums and _takes(dot, a, b))
    return next((dot for dot in usable if assuming_limits or _is_within_limit(dot, b)), None)


def weight_limit(chip: Chip, view: Structured) -> tuple[int, int] | None:
    """A second factor that a better instruction could take, if it kept to that one's limit."""
    if view.elements[-1] != I32 or math.prod(map(assumed, view.bounds())) < _WORTH_A_KERNEL:
        return None
    for placed in placements(view):
        a, b = placed.factors(view)
        dot, bounds = dot_product(chip, I32, a, b, assuming_limits=True), view.bounds()
        has_rows = math.prod(assumed(bounds[loop]) for loop in placed.rows) >= chip.isa.rows
        is_signed = value_range(b.value)[0] < 0 and stored_as(b) == I8
        if dot and dot.limit and has_rows and is_signed and not _is_within_limit(dot, b):
            return b.operand, dot.limit
    return None


def _is_within_limit(dot: DotProduct, b: Factor) -> bool:
    return dot.limit is None or max(map(abs, value_range(b.value))) <= dot.limit


def _takes(dot: DotProduct, a: Factor, b: Factor) -> bool:
    """Whether every value of both factors is one of the instruction's narrow numbers."""
    if isinstance(dot.narrow, FloatType):
        casts = (factor.value.made_by("arith.extf") for factor in (a, b))
        return all(cast and cast.operands[0].type == dot.narrow for cast in casts)
    limit = 1 << (bit_width(dot.narrow) - 1)

    def fits(factor: Factor, low: int) -> bool:
        least, greatest = value_range(factor.value)
        return low <= least and greatest < low + 2 * limit

    return fits(b, -limit) and (fits(a, -limit) or (dot.first_is_unsigned and fits(a, 0)))
