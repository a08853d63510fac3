"""Sharing a contraction's depth among several blocks, where its tiles are too few to fill a chip.

Each block leaves the sums of its range in scratch memory. A second kernel adds those in a fixed
order and applies the epilogue, so the same sizes and chip give the same bits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.backends.cuda.kernels.epilogue import Epilogue
from tilewright.backends.cuda.kernels.launch import Kernels
from tilewright.backends.cuda.kernels.operands import Array, Axis
from tilewright.backends.cuda.plans.contraction import JOINED_AT_ONCE
from tilewright.build.strided import Strided
from tilewright.build.values import Index, Val, ceil_div, known, minimum, product
from tilewright.ir.types import MemRefType, Type
from tilewright.kernels.nest import UNIT, Loop, Walk
from tilewright.kernels.sums import by_halves


@dataclass(frozen=True)
class DepthRanges:
    """`partial` takes each range's sums, unless there is known to be only one range."""

    loop: Loop
    partial: Epilogue | None

    @staticmethod
    def one() -> DepthRanges:
        return DepthRanges(Loop(UNIT, 1, ()), None)

    @property
    def count(self) -> Index:
        return self.loop.size

    def span(self, part: Index, depth: Index, step: int) -> tuple[Index, Index]:
        """The start and the end of a range. It has whole steps, but for the last of all."""
        if self.partial is None:
            return 0, depth
        steps = ceil_div(depth, step)
        start, stop = (steps * n // self.count * step for n in (part, part + 1))
        return start, minimum(stop, depth)


@contextmanager
def depth_ranges(
    kernels: Kernels, batch: Axis, epilogue: Epilogue, sums: Type, count: Index
) -> Iterator[DepthRanges]:
    """The caller launches the blocks. Their sums are joined afterwards."""
    if known(count, 1):
        yield DepthRanges.one()
        return
    e, loop = kernels.e, Loop(UNIT, count, ())
    results = [*batch.loops, *epilogue.rows.loops, *epilogue.columns.loops]
    sizes = [each.size for each in (loop, *results)]
    buffer = e.allocate(MemRefType((None,), sums), [e.select(count > 1, product(sizes), 0)])
    scratch = Array(buffer, 0, dict(zip((loop, *results), Strided.row_major(sizes))))
    yield DepthRanges(loop, Epilogue.of_output(epilogue.rows, epilogue.columns, scratch))
    for _ in e.when(count > 1):
        _join(kernels, scratch, loop, results, epilogue)
    e.op("memref.dealloc", [buffer.value])


def _join(
    kernels: Kernels, scratch: Array, ranges: Loop, loops: Sequence[Loop], epilogue: Epilogue
) -> None:
    e, results, count = kernels.e, Axis.of(kernels.e, Walk(loops)), ranges.size
    at_once = min(count, JOINED_AT_ONCE) if isinstance(count, int) else JOINED_AT_ONCE

    def term(part: Val, number: Val) -> Val:
        at = minimum(part, count - 1) * scratch.strides[ranges] + number
        return e.select(part < count, scratch.load(at), 0)

    for number in kernels.each("join", "joins the ranges of the depth", results.size):
        point, total = results.point(number), e.var(e.const(0, scratch.buffer.element))
        read = [array.load(array.at(point)) for array in epilogue.sources]
        with e.loop(0, count, at_once, [total]) as first:
            terms = [term(first + n, number) for n in range(at_once)]
            total.set(total + by_halves(Val.__add__, terms))
        for result, array in zip(epilogue.compute(total, read), epilogue.targets):
            array.store(result, array.at(point))
