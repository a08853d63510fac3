"""Where a contraction's tasks put their sums, when several may share the depth.

The first share adds to the output. Each other has a dense copy of its own, and those are added in
order at the end, so the result does not depend on which thread finishes first. A long depth gets
more shares than there are threads, so that no sum in memory takes so many additions that it drifts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.kernels.packing import Block, Matrix
from tilewright.backends.cpu.plans.ways import Shares
from tilewright.build.emitter import Emitter
from tilewright.build.values import (
    Condition,
    Index,
    Val,
    either,
    equal,
    every,
    known,
    minimum,
    negated,
)
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import MemRefType
from tilewright.kernels.sums import LongSums

MASKED_BYTES = 64  # of the only vectors whose masked stores are fast on every chip that has them


@dataclass(frozen=True)
class Share:
    """One stretch of the depth, for one batch."""

    problem: Problem
    counters: Sequence[Index]  # of the batch
    start: Index
    stop: Index
    buffer: Val
    initial: Val  # what the sums start from, where `replaces` holds
    replaces: Condition  # whether the buffer's contents are to be ignored
    is_alone: Condition
    _out: Matrix
    _is_first: Condition
    _copy: Index

    def row_offset(self, row: Index) -> Index:
        p = self.problem
        if self._is_first is True:
            return self._out.row_offset(row)
        return p.e.select(self._is_first, self._out.row_offset(row), self._copy + row * p.n)

    def finish(self, block: Block, is_last: Condition = True) -> None:
        """The epilogue, if the sums of this block are complete."""
        p = self.problem
        if p.epilogue:
            for _ in p.e.when(every(self.is_alone, is_last)):
                p.epilogue.emit(p.batch, self.counters, block, p.tile.lanes)


class Sums:
    def __init__(self, p: Problem, shares: Shares):
        self.p, self.shares, self.length = p, shares.count, shares.length
        self.size = p.batch.size * p.m * p.n
        self.copies = p.out.buffer

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Goes around the tasks."""
        p, e = self.p, self.p.e
        if known(self.shares, 1):
            yield
            return
        self.copies = e.allocate(
            MemRefType((None,), p.tile.element), [(self.shares - 1) * self.size]
        )
        yield
        for _ in e.when(self.shares > 1):
            with e.loop(0, p.batch.size) as batch:
                self._add_copies(batch)
        e.op("memref.dealloc", [self.copies.value])

    def _add_copies(self, batch: Index) -> None:
        p, e, lanes = self.p, self.p.e, self.p.tile.lanes
        counters = p.batch.counters(batch)
        out = p.out.within(p.batch, counters)
        with e.loop(0, p.m) as row, e.loop(0, p.n, lanes) as column:
            mask, at = e.first_lanes(p.n - column, lanes), out.row_offset(row) + column
            total = e.var(e.load(out.buffer, at, lanes, mask))
            sums = LongSums(e, [total], self.shares)
            with sums.loop(0, self.shares - 1, 1, [total]) as copy:
                start = copy * self.size + (batch * p.m + row) * p.n + column
                total.set(total + e.load(self.copies, start, lanes, mask))
            sums.finish()
            e.store(total, out.buffer, at, mask)
        if p.epilogue:
            p.epilogue.emit(p.batch, counters, Block(0, p.m, 0, p.n), lanes)

    def share(self, number: Index, batch: Index) -> Share:
        p, e = self.p, self.p.e
        number = 0 if known(self.shares, 1) else number
        counters, is_first = p.batch.counters(batch), equal(number, 0)
        zero = e.const(-0.0, p.tile.element)
        replaces = either(p.initial is not None, negated(is_first))
        start = number * self.length if isinstance(number, Val) else 0
        return Share(
            p,
            counters,
            start,
            p.k if known(self.shares, 1) else minimum(start + self.length, p.k),
            e.select(is_first, p.out.buffer, self.copies),
            zero if p.initial is None else e.select(is_first, p.initial, zero),
            replaces,
            equal(self.shares, 1),
            p.out.within(p.batch, counters),
            is_first,
            (number - 1) * self.size + batch * p.m * p.n,
        )


def add_to_memory(
    e: Emitter,
    totals: Sequence[Val],
    buffer: Val,
    places: Sequence[tuple[Index, Val | None]],
    is_fresh: Condition,
    initial: Val,
) -> None:
    """Each place has its mask. Where `is_fresh` holds, `initial` stands for what is there."""
    lanes = totals[0].lanes
    for replaces in e.branches(is_fresh):
        # All are read before any is written, since the last rows of an edge tile may be one.
        start = e.splat(initial, lanes) if replaces else initial
        before = [start if replaces else e.load(buffer, at, lanes, mask) for at, mask in places]
        partial = []
        for total, old, (at, mask) in zip(totals, before, places):
            if mask is None or (lanes or 1) * byte_size(total.element) == MASKED_BYTES:
                e.store(total + old, buffer, at, mask)
            else:
                partial.append((total + old, at, mask))
        if partial:
            _store_first(buffer, partial)


def _store_first(buffer: Val, stores: Sequence[tuple[Val, Index, Val]]) -> None:
    """The lanes of one mask, by halves, quarters and so on."""
    e, mask = buffer.e, stores[0][2].value.made_by("vector.create_mask")
    assert mask is not None
    lanes = stores[0][0].lanes or 1
    count = e.like(minimum(e.val(mask.operands[0]), lanes))
    values, done = [e.var(value) for value, _, _ in stores], e.var(0)
    for size in (lanes >> n for n in range(lanes.bit_length())):
        for _ in e.when((count & size).ne(0), [*values, done]):
            for value, (_, at, _) in zip(values, stores):
                e.store(e.shuffle(value, value, range(size)), buffer, at + done)
                value.set(e.shuffle(value, value, [(n + size) % lanes for n in range(lanes)]))
            done.set(done + size)
