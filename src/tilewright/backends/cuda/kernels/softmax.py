"""The running softmax of attention, on scores in registers, whichever instruction made them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.launch import Kernel
from tilewright.backends.cuda.kernels.operands import Array, Axis, indices_at
from tilewright.backends.cuda.kernels.tiles import Fragment, thread_place
from tilewright.backends.cuda.plans.attention import Extents
from tilewright.build import bodies
from tilewright.build.values import (
    Condition,
    Index,
    Val,
    Var,
    ceil_div,
    equal,
    every,
    maximum,
    minimum,
    negated,
    times,
)
from tilewright.dialects.linalg_ext import Attention
from tilewright.ir.types import I32, INDEX, bit_width
from tilewright.kernels.nest import Nest
from tilewright.kernels.scores import Scoring, loop_ranges
from tilewright.kernels.sums import by_halves
from tilewright.kernels.visibility import Interval, hides_all, shows_all
from tilewright.layout import f2

_MODERATE = 256.0  # a score whose rounding error is far below that of a 16-bit weight


@dataclass(frozen=True)
class Problem:
    """An attention op with its loops as five axes."""

    op: Attention
    batch: Axis
    queries: Axis
    keys: Axis
    head: Axis
    values: Axis
    arrays: Mapping[str, Array]

    @staticmethod
    def of(op: Attention, nest: Nest, multiple: int) -> Problem:
        """Each run of the head and of the values starts at a multiple of `multiple`."""
        e, merge = nest.buffer(0).e, not bodies.uses_indices(op.op.body)
        axes = [Axis.of(e, nest.walk(loops, merge)) for loops in (op.batch, op.queries, op.keys)]
        axes += [Axis.of(e, nest.walk(loops), multiple) for loops in (op.head, op.values)]
        loops = [loop for axis in axes for loop in axis.loops]
        arrays = {r: Array.of(nest, n, loops) for n, r in enumerate(op.operands) if r != "scale"}
        batch, queries, keys, head, values = axes
        return Problem(op, batch, queries, keys, head, values, arrays)

    @property
    def extents(self) -> Extents:
        axes = self.batch, self.queries, self.keys, self.head, self.values
        return Extents(*(axis.size for axis in axes))


@dataclass(frozen=True)
class Share:
    """What one block computes: a tile of the output, over one of some equal ranges of the keys."""

    problem: Problem
    batch: Index
    origin: tuple[Index, Index]  # the first query and the first value
    queries: int
    keys: int  # of one block of them
    part: Index
    parts: Index

    def ranges(self, block: Index) -> list[Interval]:
        """What the op's loops run through in a block of keys."""
        p, key, query = self.problem, block * self.keys, self.origin[0]
        stretches = (
            (p.batch.divisors, self.batch, self.batch),
            (p.queries.divisors, query, p.queries.clamped(query + self.queries - 1)),
            (p.keys.divisors, key, p.keys.clamped(key + (self.keys - 1))),
        )
        return loop_ranges(p.keys.e, p.op.view.num_loops, stretches)

    def hides(self, block: Index) -> Condition:
        e, region = self.problem.keys.e, self.problem.op.op.body
        return bodies.uses_indices(region) and hides_all(e, region, self.ranges(block))

    def blocks(self, k: Kernel) -> tuple[Index, Index]:
        """The start and the end of its range. The whole warp must take part."""
        first, end = self._visible_blocks(k)
        count, part, parts = maximum(end - first, 0), self.part, self.parts
        return first + times(count, part) // parts, first + count * (part + 1) // parts

    def _visible_blocks(self, k: Kernel) -> tuple[Index, Index]:
        """From the first that the region's rule does not hide to after the last.

        Each lane looks at its share of the blocks.
        """
        e, count = k.e, ceil_div(self.problem.keys.size, self.keys)
        if self.hides(k.block) is False:
            return 0, count
        first, end = e.var(e.like(count).to(I32)), e.var(e.const(0, I32))
        with e.loop((k.thread % k.warp).to(INDEX), count, k.warp, [first, end]) as block:
            is_hidden = self.hides(block)
            first.set(e.select(is_hidden, first, minimum(first, block.to(I32))))
            end.set(e.select(is_hidden, end, block.to(I32) + 1))
        distances = f2.units(f2.log2(k.warp))
        low, high = (
            ptx.uniform(ptx.across_lanes(x, distances, functools.partial(e.apply, name))).to(INDEX)
            for x, name in ((first, "arith.minsi"), (end, "arith.maxsi"))
        )
        return low, high


class Softmax:
    """The state of some queries: the maximum and the sum of each row, and the output.

    The lanes that share a row agree on its maximum, but each keeps its own part of the sum.
    """

    def __init__(self, k: Kernel, share: Share, output: Fragment, skipped: Index = 0):
        """The output starts after `skipped` of the share's queries."""
        e, problem = k.e, share.problem
        self.k, self.e, self.problem, self.output, self.share = k, e, problem, output, share
        self.batch, self.origin = share.batch, (share.origin[0] + skipped, share.origin[1])
        self.region, self.type = problem.op.op.body, problem.op.compute_type
        self.arrays = {
            r: a.within(problem.batch.point(self.batch)) for r, a in problem.arrays.items()
        }
        self.scoring = Scoring(e, problem.op)
        self.scale = self.scoring.scale()
        self.own = thread_place(output.layout, k.thread)
        self.queries = {row: self.origin[0] + self.own[0] + row for row in output.along(0)}
        self.peaks = {row: e.var(e.const(-math.inf, self.type)) for row in self.queries}
        self.totals = {row: e.var(e.const(0.0, self.type)) for row in self.queries}
        if problem.op.is_online:
            self._resume()

    @property
    def variables(self) -> list[Var]:
        return [*self.peaks.values(), *self.totals.values(), *self.output.variables]

    def _resume(self) -> None:
        e, p = self.e, self.problem

        def read(role: str, variable: Var, holds: Condition, *at: Index) -> None:
            array = self.arrays[role]
            for _ in e.when(holds, carry=[variable]):
                offset = sum(map(array.along, (p.queries, p.values), at))
                variable.set(array.load(array.offset + offset).to(self.type))

        for row, query in self.queries.items():
            exists = every(query < p.queries.size, equal(self.share.part, 0))
            read("max", self.peaks[row], exists, query)
            read("sum", self.totals[row], every(exists, self.own[1].eq(0)), query)
            for column in self.output.along(1):
                value = self.origin[1] + self.own[1] + column
                is_inside = every(exists, p.values.has(value))
                read("output", self.output.values[row, column], is_inside, query, value)

    def unless_hidden(self, block: Index) -> Iterator[None]:
        return self.e.when(negated(self.share.hides(block)), carry=self.variables)

    def weigh(self, scores: Fragment, block: Index) -> dict[int, Val]:
        """Turns products into weights, and gives the factors for `rescale`.

        The maximum ignores NaN, which reaches the result through its own weight.
        """
        decays, (factor, tops) = {}, self._scale(scores, block)
        for row, peak in self.peaks.items():
            weights, total = scores.row(row), self.totals[row]
            new = _larger(peak, ptx.across_lanes(tops[row], scores.row_sharers, _larger))
            shift = shift_of(new)
            decays[row] = weight_of(self.scoring, peak - shift)
            peak.set(new)
            for weight in weights:
                weight.set(weight_of(self.scoring, ptx.fused(weight, factor, -shift)))
            total.set(by_halves(Val.__add__, [total * decays[row], *weights]))
        return decays

    def rescale(self, decays: Mapping[int, Val]) -> None:
        """Brings the output to the new maximum."""
        for row, decay in decays.items():
            for value in self.output.row(row):
                value.set(value * decay)

    def _scale(self, scores: Fragment, block: Index) -> tuple[Val, Mapping[int, Val]]:
        """The factor that the scores still lack, and this thread's largest score in each row.

        Most blocks need no region, no mask and no end of the keys, and leave the scale to the
        instruction that subtracts the maximum. That takes the product unrounded, so the largest
        weight is not quite 1. It does no harm where weights are rounded to 16 bits anyway, unless
        the scores are huge.
        """
        e, p, first = self.e, self.problem, block * self.share.keys
        own = replace(self.share, origin=self.origin, queries=self.output.layout.shape[0])
        is_exact = self.region.arguments[0].type == self.type
        is_plain = is_exact and shows_all(e, self.region, own.ranges(block))
        tops = {row: e.var(by_halves(_larger, scores.row(row)) * self.scale) for row in self.peaks}
        is_deferred = every(
            bit_width(p.arrays["value"].buffer.element) <= 16 and "mask" not in p.arrays,
            is_plain,
            first + self.share.keys <= p.keys.size,
            self.scale > 0.0,
            *(e.apply("math.absf", top) <= _MODERATE for top in tops.values()),
        )
        factor = e.var(self.scale)
        is_needed = ptx.in_any_lane(~is_deferred) if isinstance(is_deferred, Val) else True
        for _ in e.when(is_needed, carry=[factor, *tops.values(), *scores.variables]):
            for score in scores.variables:
                score.set(score * self.scale)
            self._adjust(scores, first, is_plain)
            factor.set(1.0)
            for row, top in tops.items():
                top.set(by_halves(_larger, scores.row(row)))
        return factor, tops

    def _adjust(self, scores: Fragment, first: Index, is_plain: Condition) -> None:
        """The region, the mask and the end of the keys, for the block from key `first` on."""
        e, p = self.e, self.problem
        own = first + thread_place(scores.layout, self.k.thread)[1]

        def points(column: int) -> Iterator[tuple[Var, Index, Index]]:
            key = p.keys.clamped(own + column)
            for row, query in self.queries.items():
                yield scores.values[row, column], p.queries.clamped(query), key

        for _ in e.when(negated(is_plain), carry=scores.variables):
            for score, query, key in (x for column in scores.along(1) for x in points(column)):
                point = p.batch.point(self.batch) | p.queries.point(query) | p.keys.point(key)
                indices = indices_at(point, p.op.view.num_loops)
                score.set(self.scoring.through_region(score, indices))
        if mask := self.arrays.get("mask"):
            for score, query, key in (x for column in scores.along(1) for x in points(column)):
                at = mask.offset + mask.along(p.queries, query) + mask.along(p.keys, key)
                score.set(score + self.scoring.bias(mask.load(at)))
        for _ in e.when(every(first + self.share.keys > p.keys.size), carry=scores.variables):
            left = e.like(p.keys.size - own).to(I32)
            for (_, column), score in scores.values.items():
                score.set(e.select(left > column, score, -math.inf))

    def _total(self, row: int) -> Val:
        return ptx.across_lanes(self.totals[row], self.output.row_sharers, Val.__add__)

    def divide(self) -> None:
        for row in self.queries:
            total = self._total(row)
            for value in self.output.row(row):
                value.set(divided(self.problem, value, total))

    def hand_back(self, arrays: Mapping[str, Array], when: Condition) -> None:
        """Writes the maximum and the sum of each row to these arrays of the block's batch."""
        queries = self.problem.queries
        ptx.warp_barrier(self.e)  # with no keys to see, nothing else follows the reads of `_resume`
        for row, query in self.queries.items():
            total = self._total(row)
            for _ in self.e.when(every(when, query < queries.size, self.own[1].eq(0))):
                for role, x in (("max", reported_peak(self.peaks[row], total)), ("sum", total)):
                    array = arrays[role]
                    at = array.offset + array.along(queries, query)
                    array.store(x.to(array.buffer.element), at)


def weight_of(scoring: Scoring, difference: Val) -> Val:
    """Of a score that is so much more than the maximum."""
    return ptx.exp2(scoring.e, scoring.in_base_two(difference))


def shift_of(peak: Val) -> Val:
    """While every key so far is masked the maximum is minus infinity, and 0 stands in for it."""
    return peak.e.select(peak.eq(-math.inf), 0.0, peak)


def reported_peak(peak: Val, total: Val) -> Val:
    """NaN if a score was."""
    return peak.e.select(total.ne(total) & peak.ne(math.inf), total, peak)


def divided(p: Problem, output: Val, total: Val) -> Val:
    """The elements of a row share the one division."""
    return Scoring(output.e, p.op).result(output * (1.0 / total), total, p.keys.size)


def _larger(a: Val, b: Val) -> Val:
    return a.e.apply("arith.maxnumf", a, b)
