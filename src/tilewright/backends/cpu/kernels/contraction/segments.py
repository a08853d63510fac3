"""Lets tiles read an `a` whose rows lie in several pieces, as a convolution's windows do.

A table has, for each piece, its length and its address in each row of the strip. A piece that lies
in the padding has the address of a row of the fill. So nothing of the image is copied.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.backends.cpu.kernels import packing
from tilewright.backends.cpu.kernels.packing import Block, Matrix
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, Var, known
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import INDEX, Type
from tilewright.kernels.nest import Walk

_ROWS = 8  # that an entry has room for
_ENTRY = _ROWS + 1


def pieces_of(a: Matrix) -> Walk | None:
    """The walk along the depth, if the trips of its inner loop can be read in place."""
    walk, limits = (a.window.columns, a.window.limits) if a.window else (a.columns, ())
    is_whole = all(known(walk.inner.strides[limit.operand], 0) for limit in limits)
    is_dense = known(walk.inner.strides[a.operand], 1)
    return walk if a.convert is None and is_whole and is_dense else None


def room(a: Matrix, depth: Index, element: Type) -> Index:
    """Elements of scratch space for the table of a strip."""
    walk = pieces_of(a)
    assert walk is not None
    return (depth // walk.inner.size + 2) * (_ENTRY * byte_size(INDEX) // byte_size(element))


def clear_fill(a: Matrix, buffer: Val, start: Index, depth: Index, lanes: int) -> None:
    if a.window:
        packing.clear(buffer.e, buffer.e.splat(a.window.fill, lanes), buffer, start, depth)


class Table(NamedTuple):
    entries: Val
    count: Val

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
        first = block.column // walk.inner.size
        for run in walk.runs(e, block.column, block.columns):
            places = starts + walk.offset(run.counters, a.operand) * width
            for limit, index in zip(limits, indices):
                moved = index + walk.offset(run.counters, limit.operand)
                places = e.select(moved.compare("ult", limit.size), places, fill)
            at = (run.number - first) * _ENTRY
            e.store(places, entries, at)
            e.store(e.like(run.length), entries, at + _ROWS)
        last = (block.column + block.columns - 1) // walk.inner.size
        return Table(entries, e.like(last + 1 - first))

    def each(
        self, e: Emitter, element: Type, height: int, carry: Sequence[Var]
    ) -> Iterator[tuple[list[Val], Val]]:
        """Emits the caller's loop body for each piece, with its rows and its length."""
        with e.loop(0, self.count * _ENTRY, _ENTRY, carry) as at:
            rows = [e.memory_at(e.load(self.entries, at + i), element) for i in range(height)]
            yield rows, e.load(self.entries, at + _ROWS)
