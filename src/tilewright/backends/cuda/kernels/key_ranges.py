"""Sharing the keys of attention among several blocks, where the queries are too few to fill a chip.

Each block leaves the state of an online softmax for its range, and a second kernel joins those.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.backends.cuda.kernels.launch import Kernels
from tilewright.backends.cuda.kernels.operands import Array, Axis, Point
from tilewright.backends.cuda.kernels.softmax import (
    Problem,
    divided,
    reported_peak,
    shift_of,
    weight_of,
)
from tilewright.build.strided import Strided
from tilewright.build.values import Index, Val, known, product
from tilewright.ir.types import MemRefType
from tilewright.kernels.nest import UNIT, Loop, Walk
from tilewright.kernels.scores import Scoring


@dataclass(frozen=True)
class KeyRanges:
    """`arrays` hold each range's output, maximum and sum, unless there is only one range."""

    loop: Loop
    arrays: Mapping[str, Array]

    @property
    def count(self) -> Index:
        return self.loop.size


@contextmanager
def key_ranges(kernels: Kernels, p: Problem, count: Index) -> Iterator[KeyRanges]:
    """The caller launches the blocks. Their states are joined afterwards."""
    e, loop = kernels.e, Loop(UNIT, count, ())
    if known(count, 1):
        yield KeyRanges(loop, {})
        return
    rows = [loop, *p.batch.loops, *p.queries.loops]

    def scratch(loops: list[Loop]) -> Array:
        sizes = [each.size for each in loops]
        type = MemRefType((None,), p.op.compute_type)
        buffer = e.allocate(type, [e.select(loop.size > 1, product(sizes), 0)])
        return Array(buffer, 0, dict(zip(loops, Strided.row_major(sizes))))

    shapes = {"output": [*rows, *p.values.loops], "max": rows, "sum": rows}
    ranges = KeyRanges(loop, {role: scratch(loops) for role, loops in shapes.items()})
    yield ranges
    for _ in e.when(loop.size > 1):
        _join(kernels, p, ranges)
    for array in ranges.arrays.values():
        e.op("memref.dealloc", [array.buffer.value])


def _join(kernels: Kernels, p: Problem, ranges: KeyRanges) -> None:
    e, type, parts = kernels.e, p.op.compute_type, ranges.arrays
    rows = Axis.of(e, Walk([*p.batch.loops, *p.queries.loops]))
    values = Axis.of(e, p.values.walk)
    for number in kernels.each("join", "joins the ranges of keys", rows.size * values.size):
        row, value = rows.point(number // values.size), number % values.size
        points = {"output": row | values.point(value), "max": row, "sum": row}

        def read(role: str, part: Index, points: Mapping[str, Point] = points) -> Val:
            return parts[role].load(parts[role].at(points[role] | {ranges.loop: part}))

        peak, total, output = (e.var(e.const(x, type)) for x in (-math.inf, 0.0, 0.0))
        with e.loop(0, ranges.count, carry=[peak]) as part:
            peak.set(e.apply("arith.maxnumf", peak, read("max", part)))
        with e.loop(0, ranges.count, carry=[total, output]) as part:
            weight = weight_of(Scoring(e, p.op), read("max", part) - shift_of(peak))
            total.set(total + weight * read("sum", part))
            output.set(output + weight * read("output", part))
        results: dict[str, Val] = {
            "output": output if p.op.is_online else divided(p, output, total)
        }
        if p.op.is_online:
            results |= {"max": reported_peak(peak, total), "sum": total}
        for role, result in results.items():
            array = p.arrays[role]
            for _ in e.when(role == "output" or value.eq(0)):
                array.store(result.to(array.buffer.element), array.at(points[role]))
