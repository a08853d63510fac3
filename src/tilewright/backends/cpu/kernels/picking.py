"""Reductions that pick elements, such as argmax, with vectors along the reduced loop.

A row is taken in chunks that stay in the first-level cache. One pass finds a chunk's extreme, and
only if that can change the result does a second find where it is. The op's own body then runs on
that element. It runs on every element of a chunk where a NaN is involved.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tilewright.backends.cpu.kernels.partials import Chains, FloatExtreme
from tilewright.backends.cpu.plans.loops import Vectors
from tilewright.build.reductions import extreme
from tilewright.build.values import Condition, Index, Val, Var, either, every, minimum
from tilewright.dialects.structured import Structured
from tilewright.ir import Value
from tilewright.ir.types import INDEX, IntegerType, bit_width
from tilewright.kernels.selections import Search, Selection, search_of, selection_of

Steps = Iterator[tuple[list[Val], Val | None]]


@dataclass(frozen=True)
class Row:
    """The trips of the reduced loop for one result."""

    start: Index
    stop: Index
    vectors: Callable[[Value, Index, Index, int, Sequence[Var]], Steps]
    """Emits loops from a start to a stop, for so many chains, that carry some variables. Each
    step gives vectors of one of the body's values, and their mask."""

    value_at: Callable[[Value, Index], Val]
    run_body: Callable[[Index], None]


def pick(view: Structured, row: Row, held: Sequence[Var], plan: Vectors) -> None:
    assert plan.loop is not None
    e, length = held[0].e, plan.chunk * plan.lanes
    how = search_of(view, plan.loop) or selection_of(view, plan.loop)
    assert how is not None
    with e.loop(row.start, row.stop, length, held) as start:
        chunk = _Chunk(row, held, plan, start, minimum(start + length, row.stop))
        if isinstance(how, Search):
            chunk.search(how)
        else:
            chunk.select(how)


@dataclass(frozen=True)
class _Chunk:
    row: Row
    held: Sequence[Var]
    plan: Vectors
    start: Val
    stop: Index

    def search(self, how: Search) -> None:
        could_be_less = self.row.value_at(how.place, self.start) < self.held[0]
        for _ in self.start.e.when(could_be_less, self.held):
            self._run_where(how.is_found, Val.frozen, is_last=False)

    def select(self, how: Selection) -> None:
        e, best = self.start.e, self.held[how.best]
        found, has_nan = self._float_extreme(how) if best.is_float else self._integer_extreme(how)

        def is_extreme(key: Val) -> Val:
            return key.to(found.element).eq(found)

        for is_unordered in e.branches(has_nan, self.held):
            if is_unordered:
                with e.loop(self.start, self.stop, 1, self.held) as at:
                    self.row.run_body(at)
                continue
            kind = "o" if best.is_float else "u" if how.is_unsigned else "s"
            wide = max(found.element, best.element, key=bit_width)
            new, old = found.to(wide), best.to(wide)
            wins = new.compare(kind + ("gt" if how.largest else "lt"), old)
            for _ in e.when(either(wins, every(new.eq(old), self._tie_counts(how))), self.held):
                if how.needs_first:
                    self._run_where(how.key, is_extreme, is_last=False)
                for _ in e.when(how.needs_last or (how.needs_last_zero and found.eq(0)), self.held):
                    self._run_where(how.key, is_extreme, is_last=True)
                if how.joins:
                    best.set(e.apply(how.joins, best, found.to(best.element)))

    def _tie_counts(self, how: Selection) -> Condition:
        """Whether a key in this chunk that equals the best so far might change an output."""
        if how.needs_last:
            return True
        counts: list[Condition] = []
        if how.joins or how.needs_last_zero:
            counts.append(self.held[how.best].eq(0))
        if how.counter is not None:
            place = self.row.value_at(how.offers[how.counter], self.start)
            counts += [place.compare(kind, self.held[how.counter]) for kind in ("sle", "ule")]
        return either(*counts)

    def _float_extreme(self, how: Selection) -> tuple[Val, Condition]:
        """And whether a key or the best so far is NaN."""
        plan = self.plan
        keys = FloatExtreme(self.start.e, how.key.type, plan.lanes, plan.chains, how.largest)
        keys.note_any("uno")
        if how.joins:
            keys.note_zeros(despite_nans=False)
        for step in self.row.vectors(how.key, self.start, self.stop, plan.chains, keys.variables):
            keys.take(*step)
        return keys.number(), either(keys.has_any(), self.held[how.best].is_nan())

    def _integer_extreme(self, how: Selection) -> tuple[Val, Condition]:
        plan, type = self.plan, how.key.type
        combiner = extreme(type, how.largest, how.is_unsigned)
        start = self.start.e.const(combiner.neutral, type)
        keys = Chains(start, plan.lanes, plan.chains, combiner.combine)
        for step in self.row.vectors(how.key, self.start, self.stop, plan.chains, keys.variables):
            keys.take(*step)
        return keys.folded(), False

    def _run_where(self, value: Value, test: Callable[[Val], Val], is_last: bool) -> None:
        """Runs the body on the first or the last element that passes a test, if there is one.

        Each lane keeps the least distance of such an element from that end. No branch depends on
        where it is, which could not be predicted.
        """
        e, plan = self.start.e, self.plan
        type, size = IntegerType(plan.place_bits), self.stop - self.start
        ramp = e.iota(plan.lanes).to(type)
        distance = e.var(e.like(size - 1).to(type) - ramp if is_last else ramp)
        least = Chains(e.const(-1, type), plan.lanes, 2, functools.partial(e.apply, "arith.minui"))
        carry = [distance, *least.variables]
        for values, mask in self.row.vectors(value, self.start, self.stop, plan.chains, carry):
            distances = []
            for each in values:
                distances.append(distance | e.apply("arith.extsi", ~test(each), to=type))
                distance.set(distance + (-plan.lanes if is_last else plan.lanes))
            least.take(distances, mask)
        found = least.folded().to(INDEX)
        for _ in e.when(found >= 0, self.held):
            self.row.run_body(self.stop - 1 - found if is_last else self.start + found)
