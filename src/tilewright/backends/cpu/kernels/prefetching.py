"""Fetches memory that is needed soon, at an even pace among a tile's arithmetic.

A burst would fill the core's queue of misses, and the loads of the tile would wait behind it.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.kernels.launch import CACHE_LINE
from tilewright.backends.cpu.kernels.packing import Plane
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, maximum, times
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import I8

_POINT = 32  # fraction bits of a position
_UNROLLED_LINES = 8


class Runs(NamedTuple):
    """Runs of `length` bytes, `stride` apart. A position counts runs, in fixed point."""

    buffer: Val
    stride: Val
    length: Val
    position: Val
    pace: Val  # what a turn adds to the position

    @staticmethod
    def of(e: Emitter, plane: Plane, runs: Index, length: Index, turns: Index) -> Runs:
        """Rows of a plane, to be fetched in so many turns."""
        width = byte_size(plane.buffer.element)
        start = e.retyped(e.advanced(plane.buffer, plane.offset), I8)
        stride, length = times(plane.row_stride, width), times(length, width)
        pace = times(runs, 1 << _POINT) // maximum(turns, 1)
        return Runs(start, e.like(stride), e.like(length), e.const(0), e.like(pace))

    def after(self, turns: Index) -> Runs:
        return self._replace(position=self.position + self.pace * turns)


class Fetcher:
    """A turn asks for so many `lines`, most of them again. Loops must carry its `position`."""

    def __init__(self, runs: Runs, lines: int):
        self.runs, self.lines, self.position = runs, lines, runs.buffer.e.var(runs.position)

    def turn(self) -> None:
        runs, position = self.runs, self.position
        inside = (position & ((1 << _POINT) - 1)) * runs.length >> _POINT
        at = (position >> _POINT) * runs.stride + inside
        for line in range(self.lines):
            at.e.prefetch(runs.buffer, at + line * CACHE_LINE, distant=True)
        position.set(position + runs.pace)


def prefetch_row(
    buffer: Val, at: Index, count: int, distant: bool = False, to_write: bool = False
) -> None:
    """Some elements, to their last byte, since they need not start on a cache line."""
    width = byte_size(buffer.element)
    for byte in range((count * width - 1) % CACHE_LINE, count * width, CACHE_LINE):
        buffer.e.prefetch(buffer, at + byte // width, distant, to_write)


def prefetch_run(row: Plane, count: Index, distant: bool = False) -> None:
    """A plane's first row, of which the next run may have the last line."""
    e, line = row.buffer.e, CACHE_LINE // byte_size(row.buffer.element)
    if isinstance(count, int) and count <= _UNROLLED_LINES * line:
        for at in range(0, count, line):
            e.prefetch(row.buffer, row.offset + at, distant)
    else:
        with e.loop(0, count, line) as column:
            e.prefetch(row.buffer, row.offset + column, distant)
