"""The running softmax of attention, on scores in registers, whichever instruction made them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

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
from tilewright.ir.types import I32, INDEX
from tilewright.kernels.nest import Nest
from tilewright.kernels.scores import Scoring, loop_ranges
from tilewright.kernels.visibility import Interval, hides_all, shows_all
from tilewright.layout import f2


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

    batch: Index
    origin: tuple[Index, Index]  # the first query and the first value
    part: Index
    parts: Index
    block_keys: int  # how many it takes at a time


class Softmax:
    """The state of one block's queries: the maximum and the sum of each row, and the output.

    The lanes that share a row agree on its maximum, but each keeps its own part of the sum.
    """

    def __init__(self, k: Kernel, problem: Problem, share: Share, output: Fragment):
        self.k, self.e, self.problem, self.output, self.share = k, k.e, problem, output, share
        self.batch, self.origin, self.block_keys = share.batch, share.origin, share.block_keys
        e, self.region, self.type = k.e, problem.op.op.body, problem.op.compute_type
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

    # Blocks of keys

    def _ranges(self, block: Index) -> list[Interval]:
        p, key, query = self.problem, block * self.block_keys, self.origin[0]
        stretches = (
            (p.batch.divisors, self.batch, self.batch),
            (p.queries.divisors, query, p.queries.clamped(query + self.output.layout.shape[0] - 1)),
            (p.keys.divisors, key, p.keys.clamped(key + (self.block_keys - 1))),
        )
        return loop_ranges(self.e, p.op.view.num_loops, stretches)

    def is_hidden(self, block: Index) -> Condition:
        has_rule = bodies.uses_indices(self.region)
        return has_rule and hides_all(self.e, self.region, self._ranges(block))

    def blocks(self) -> tuple[Index, Index]:
        """The start and the end of this block's range."""
        (first, end), part, parts = self._visible_blocks(), self.share.part, self.share.parts
        count = maximum(end - first, 0)
        return first + times(count, part) // parts, first + count * (part + 1) // parts

    def _visible_blocks(self) -> tuple[Index, Index]:
        """From the first that the region's rule does not hide to after the last.

        Each lane looks at its share of the blocks.
        """
        e, count = self.e, ceil_div(self.problem.keys.size, self.block_keys)
        if self.is_hidden(self.k.block) is False:
            return 0, count
        first, end = e.var(e.like(count).to(I32)), e.var(e.const(0, I32))
        warp = self.k.warp
        with e.loop((self.k.thread % warp).to(INDEX), count, warp, [first, end]) as block:
            is_hidden = self.is_hidden(block)
            first.set(e.select(is_hidden, first, minimum(first, block.to(I32))))
            end.set(e.select(is_hidden, end, block.to(I32) + 1))
        low, high = (
            ptx.across_lanes(x, f2.units(f2.log2(warp)), functools.partial(e.apply, name)).to(INDEX)
            for x, name in ((first, "arith.minsi"), (end, "arith.maxsi"))
        )
        return low, high

    def unless_hidden(self, block: Index) -> Iterator[None]:
        return self.e.when(negated(self.is_hidden(block)), carry=self.variables)

    def weigh(self, scores: Fragment, block: Index) -> None:
        """Turns products into weights, and rescales the state to the new maximum.

        The maximum ignores NaN, which reaches the result through its own weight.
        """
        larger = functools.partial(self.e.apply, "arith.maxnumf")
        for score in scores.variables:
            score.set(score * self.scale)
        self._adjust(scores, block)
        for row, peak in self.peaks.items():
            weights, total = scores.row(row), self.totals[row]
            own = _tree(larger, [peak, *weights])
            new = ptx.across_lanes(own, scores.row_sharers, larger)
            shift = shift_of(new)
            decay = weight_of(self.scoring, peak - shift)
            peak.set(new)
            for weight in weights:
                weight.set(weight_of(self.scoring, ptx.difference(weight, shift)))
            total.set(_tree(Val.__add__, [total * decay, *weights]))
            for value in self.output.row(row):
                value.set(value * decay)

    def _adjust(self, scores: Fragment, block: Index) -> None:
        """The region, the mask and the end of the keys. Most blocks need none of the three."""
        e, p, region = self.e, self.problem, self.region
        first = block * self.block_keys
        own = first + thread_place(scores.layout, self.k.thread)[1]
        is_exact = region.arguments[0].type == self.type
        is_plain = is_exact and shows_all(e, region, self._ranges(block))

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
        for _ in e.when(every(first + self.block_keys > p.keys.size), carry=scores.variables):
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


def _tree(combine: Callable[[Val, Val], Val], values: Sequence[Val]) -> Val:
    """Half by half, so that no long chain of instructions waits on itself."""
    half = len(values) // 2
    return (
        combine(_tree(combine, values[:half]), _tree(combine, values[half:])) if half else values[0]
    )
