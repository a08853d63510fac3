"""What every attention kernel needs to know about scores: their units, masks and indices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.values import Condition, Index, Val, equal, every
from tilewright.dialects.linalg_ext import Attention, Zeroed
from tilewright.kernels.nest import UNIT, Walk
from tilewright.kernels.visibility import Interval

LOG2_E = math.log2(math.e)


class Scoring:
    """Takes the products of queries and keys to scores, in the units that a kernel works in.

    Base-2 units save a multiplication for each score. A float mask needs natural units, since
    log2(e) times a large one overflows. Only the maximum of an online op can rule those out.
    """

    def __init__(self, e: Emitter, op: Attention):
        self.e, self.op, self.type = e, op, op.compute_type
        self.is_natural = op.is_natural or (op.has_float_mask and not op.is_online)

    def scale(self) -> Val:
        """The factor that makes a score of a product."""
        scale = self.e.val(self.op.operands["scale"]).to(self.type)
        return scale if self.is_natural else scale * LOG2_E

    def in_base_two(self, score: Val) -> Val:
        return score * LOG2_E if self.is_natural else score

    def through_region(self, score: Val, indices: Sequence[Index]) -> Val:
        region, converts = self.op.op.body, self.is_natural != self.op.is_natural
        argument = (score * LOG2_E if converts else score).to(region.arguments[0].type)
        result = bodies.evaluate(self.e, region, [argument], indices)[0].to(self.type)
        return result * (1 / LOG2_E) if converts else result

    def result(self, quotient: Val, total: Val, keys: Index) -> Val:
        """An element of the output, given the sum of its row's weights, which has divided it."""
        match self.op.zeroed:
            case Zeroed.HIDDEN:
                return self.e.select(total.eq(0.0), 0.0, quotient)
            case Zeroed.UNDEFINED:  # one weight of a row is NaN only if all are
                return self.e.select(total > 0.0, quotient, 0.0)
            case Zeroed.EMPTY:
                return self.e.select(equal(keys, 0), 0.0, quotient)
        return quotient

    def bias(self, mask: Val) -> Val:
        """What an element of the mask adds to its score."""
        e = self.e
        if not mask.is_float:
            return e.select(mask.ne(0), e.const(0.0, self.type), -math.inf)
        mask = mask.to(self.type)
        if self.is_natural:
            return mask
        # Beyond the largest power of 2 the slope is 1/2, so that masks stay finite and in order.
        knee, size = 2.0**self.type.bias, e.apply("math.absf", mask)
        squeezed = e.apply("math.copysign", (size - knee) * 0.5 + knee * LOG2_E, mask)
        return e.select(size > knee, squeezed, mask * LOG2_E)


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
