"""Fetches memory that is needed soon, a few lines at a time among a strip's arithmetic.

A burst would fill the core's queue of misses, and the loads of the tile would wait behind it.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.kernels.launch import CACHE_LINE
from tilewright.backends.cpu.kernels.packing import Plane
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, Var, ceil_div, maximum, minimum, times
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import I8


class Runs(NamedTuple):
    """Runs of `length` cache lines, `stride` bytes apart. Their lines are numbered through."""

    buffer: Val
    offset: Val  # in bytes
    stride: Val
    length: Val
    first: Val  # of the lines to fetch
    lines: Val
    rate: Val  # lines at a time

    @staticmethod
    def of(e: Emitter, plane: Plane, runs: Index, length: Index, turns: Index) -> Runs:
        """Rows of a plane, to be fetched in so many turns."""
        width = byte_size(plane.buffer.element)
        lines = maximum(ceil_div(times(length, width), CACHE_LINE), 1)
        count = times(runs, lines)
        offset, stride = times(plane.offset, width), times(plane.row_stride, width)
        numbers = offset, stride, lines, 0, count, ceil_div(count, maximum(turns, 1))
        return Runs(e.retyped(plane.buffer, I8), *map(e.like, numbers))

    def part(self, first: Index, lines: Index) -> Runs:
        e = self.buffer.e
        return self._replace(first=e.like(first), lines=e.like(minimum(self.lines - first, lines)))

    def after(self, turns: Index) -> Runs:
        """What is left."""
        done = self.rate * turns
        return self._replace(first=self.first + done, lines=self.lines - done)


class Fetcher:
    """Loops that call `turn` must carry its `variables`."""

    def __init__(self, runs: Runs):
        e = self.e = runs.buffer.e
        self.runs = runs
        self.at, self.line, self.left = e.var(runs.offset), e.var(0), e.var(runs.lines)
        for _ in e.when(runs.first > 0, self.variables):
            self.at.set(runs.offset + runs.first // runs.length * runs.stride)
            self.line.set(runs.first % runs.length)

    @property
    def variables(self) -> list[Var]:
        return [self.at, self.line, self.left]

    def turn(self) -> None:
        e, runs = self.e, self.runs
        for _ in e.when(self.left > 0, self.variables):
            with e.loop(0, minimum(runs.rate, self.left), 1, [self.at, self.line]):
                e.prefetch(runs.buffer, self.at + self.line * CACHE_LINE, distant=True)
                ends = (self.line + 1).eq(runs.length)
                self.at.set(e.select(ends, self.at + runs.stride, self.at))
                self.line.set(e.select(ends, 0, self.line + 1))
            self.left.set(self.left - runs.rate)


def prefetch_row(
    buffer: Val, at: Index, count: int, distant: bool = False, to_write: bool = False
) -> None:
    """Some elements, to their last byte, since they need not start on a cache line."""
    width = byte_size(buffer.element)
    for byte in range((count * width - 1) % CACHE_LINE, count * width, CACHE_LINE):
        buffer.e.prefetch(buffer, at + byte // width, distant, to_write)
