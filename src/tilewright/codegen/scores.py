"""What every attention kernel needs to know about scores: their units, masks and indices."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from tilewright.codegen.nest import UNIT, Walk
from tilewright.codegen.visibility import Interval
from tilewright.ir.dtypes import dtype_of
from tilewright.ir.types import Type
from tilewright.transforms.emitter import Condition, Emitter, Index, Val, equal, every

LOG2_E = math.log2(math.e)


def mask_bias(e: Emitter, x: Val, element: Type) -> Val:
    """What an element of the mask adds to its score, in base-2 units."""
    if x.is_float:  # padding is often the lowest finite number, which must stay finite
        x, lowest = x.to(element), float(np.finfo(dtype_of(element)).min)
        scaled = x * LOG2_E
        return e.select(scaled.eq(-math.inf) & x.ne(-math.inf), lowest, scaled)
    return e.select(x.ne(0), e.const(0.0, element), -math.inf)


def loop_ranges(
    e: Emitter, loops: int, stretches: Iterable[tuple[Walk, Index, Index]]
) -> list[Interval]:
    """What each of an op's loops runs through, given the first and last position in some walks."""
    ranges = [Interval(0, 0)] * loops
    for walk, first, last in stretches:
        unbroken: Condition = True  # whether the loops further out stand still
        for loop, low, high in zip(walk.loops, walk.counters(first), walk.counters(last)):
            if loop.number != UNIT:
                ranges[loop.number] = Interval(
                    e.select(unbroken, low, 0), e.select(unbroken, high, loop.size - 1)
                )
            unbroken = every(unbroken, equal(low, high))
    return ranges
