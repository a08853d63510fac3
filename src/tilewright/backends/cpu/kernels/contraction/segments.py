"""Lets tiles read an `a` whose rows lie in several pieces, as a convolution's windows do.

A table has, for each piece, its length and its address in each row of the strip. A piece that lies
in the padding has the address of a row of the fill. Only a piece that an edge cuts is copied.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.backends.cpu.kernels import packing
from tilewright.backends.cpu.kernels.packing import Block, Limit, Matrix
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, Var, every, known
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import INDEX, Type
from tilewright.kernels.nest import Walk

_ROWS = 8  # that an entry has room for
_ENTRY = _ROWS + 1


def pieces_of(a: Matrix) -> Walk | None:
    """The walk along the depth, if the trips of its inner loop lie side by side."""
    walk = a.window.columns if a.window else a.columns
    steps = (loop.strides[limit.operand] for limit in cutting(a) for loop in walk.loops)
    is_forward = all(isinstance(step, int) and step >= 0 for step in steps)
    is_dense = known(walk.inner.strides[a.operand], 1)
    return walk if a.convert is None and is_dense and is_forward else None


def cutting(a: Matrix) -> list[Limit]:
    """The padded axes whose edges may run through a piece. Such a piece must be short."""
    if a.window is None:
        return []
    return [x for x in a.window.limits if not known(a.window.columns.inner.strides[x.operand], 0)]


def room(a: Matrix, depth: Index, element: Type) -> Index:
    """Elements of scratch space for the table of a strip."""
    walk = pieces_of(a)
    assert walk is not None
    return (depth // walk.inner.size + 2) * (_ENTRY * byte_size(INDEX) // byte_size(element))


def room_for_copies(a: Matrix, depth: Index) -> Index:
    """Of the pieces that an edge cuts. They come after a row of the fill."""
    return depth * _ROWS if cutting(a) else 0


def clear_fill(a: Matrix, buffer: Val, start: Index, depth: Index, lanes: int) -> None:
    if a.window:
        packing.clear(buffer.e, buffer.e.splat(a.window.fill, lanes), buffer, start, depth)


def _copy_cut_pieces(
    a: Matrix, block: Block, cut: Sequence[tuple[Limit, Val]], entries: Val, fill: Val
) -> None:
    """Each limit comes with its index at the start of each row. The block has the whole depth."""
    e, walk, element = entries.e, pieces_of(a), a.buffer.element
    assert walk is not None and a.window is not None
    ends = [loop.size - 1 for loop in walk.loops]
    tests = ((x < 0) | (x + walk.offset(ends, limit.operand) >= limit.size) for limit, x in cut)
    is_cut, length, value = functools.reduce(operator.or_, tests), walk.inner.size, a.window.fill
    for _ in e.when(e.reduce("or", is_cut)):
        with e.region("tilewright.outline"), e.loop(0, _ROWS) as row:
            for _ in e.when(e.lane(is_cut, row)):
                with e.loop(0, block.columns // length) as piece:
                    place, outer = piece * _ENTRY + row, walk.counters(piece * length)[:-1]
                    source = e.memory_at(e.load(entries, place), element)
                    copy = e.advanced(
                        e.memory_at(fill, element), (row + 1) * block.columns + piece * length
                    )
                    with e.loop(0, length) as k:
                        steps = (
                            (limit, x, walk.offset([*outer, k], limit.operand)) for limit, x in cut
                        )
                        inside = [
                            (e.lane(x, row) + n).compare("ult", limit.size) for limit, x, n in steps
                        ]
                        for holds in e.branches(every(*inside)):
                            e.store(e.load(source, k) if holds else value, copy, k)
                    e.store(e.address(copy), entries, place)


class Table(NamedTuple):
    entries: Val
    pieces: Val

    @staticmethod
    def of(a: Matrix, block: Block, rows: Sequence[Index], entries: Val, fill: Val) -> Table:
        """For these rows of a block. `fill` is an address."""
        e, walk, width = entries.e, pieces_of(a), byte_size(a.buffer.element)
        assert walk is not None and len(rows) <= _ROWS
        down, limits = (a.window.rows, a.window.limits) if a.window else (a.rows, ())
        counters = [down.counters(block.row + row) for row in rows]

        def for_each_row(operand: int, offset: Index) -> Val:
            found = [e.like(offset + down.offset(each, operand)) for each in counters]
            return e.vector(found + found[-1:] * (_ROWS - len(found)))

        starts = for_each_row(a.operand, a.offset) * width + e.address(a.buffer)
        indices = [for_each_row(limit.operand, limit.offset) for limit in limits]
        cut = [(x, index) for x, index in zip(limits, indices) if x in cutting(a)]
        first = block.column // walk.inner.size
        for run in walk.runs(e, block.column, block.columns):
            places = starts + walk.offset(run.counters, a.operand) * width
            for limit, index in zip(limits, indices):
                moved = index + walk.offset(run.counters, limit.operand)
                if limit not in cutting(a):
                    places = e.select((moved >= 0) & (moved < limit.size), places, fill)
            at = (run.number - first) * _ENTRY
            e.store(places, entries, at)
            e.store(e.like(run.length), entries, at + _ROWS)
        if cut:
            _copy_cut_pieces(a, block, cut, entries, fill)
        last = (block.column + block.columns - 1) // walk.inner.size
        return Table(entries, e.like(last + 1 - first))

    def each(
        self, e: Emitter, element: Type, height: int, carry: Sequence[Var]
    ) -> Iterator[tuple[list[Val], Val]]:
        """Emits the caller's loop body for each piece, with its rows and its length."""
        with e.loop(0, self.pieces * _ENTRY, _ENTRY, carry) as at:
            rows = [e.memory_at(e.load(self.entries, at + i), element) for i in range(height)]
            yield rows, e.load(self.entries, at + _ROWS)
