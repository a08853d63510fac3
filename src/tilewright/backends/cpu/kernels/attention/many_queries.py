"""The two products of attention on the contraction's register tile.

A block of keys is packed transposed, so that keys lie in the lanes, and its values as they are.
Queries and weights are broadcast.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.backends.cpu.kernels import microkernel, packing
from tilewright.backends.cpu.kernels.attention.operands import Batch, Span
from tilewright.backends.cpu.kernels.attention.products import Products, Turn
from tilewright.backends.cpu.kernels.attention.softmax import State
from tilewright.backends.cpu.kernels.microkernel import Rows
from tilewright.backends.cpu.kernels.packing import Block, Plane
from tilewright.backends.cpu.kernels.prefetching import prefetch_run
from tilewright.backends.cpu.plans.attention import Extents, ManyQueries, Way
from tilewright.build.values import Index, Val, ceil_div, choose, known, minimum, round_up
from tilewright.ir.types import INDEX

NOTHING = -1
"""What the part "held" says before its thread has packed a block."""


@dataclass(frozen=True)
class Packed(Products):
    way: ManyQueries

    @classmethod
    def parts(cls, way: Way, x: Extents, queries: Index) -> dict[str, Index]:
        assert isinstance(way, ManyQueries)
        tile, keys = way.tile, minimum(way.block_keys, round_up(x.keys, way.tile.columns))
        values = round_up(x.values, way.value_widths[0] * tile.lanes)
        return {
            **super().parts(way, x, queries),
            "held": tile.lanes,
            "key": keys * ceil_div(x.head, tile.group),
            "value": keys // tile.group * values,
        }

    @staticmethod
    def held(buffer: Val, at: Index) -> Val:
        """One number: which block a thread has packed. Its next task may well need the same."""
        return buffer.e.retyped(buffer.e.advanced(buffer, at), INDEX)

    @property
    def _depth(self) -> Index:
        return ceil_div(self.batch.given.head.size, self.way.tile.group)

    @property
    def _width(self) -> int:
        """Of a panel of values."""
        return self.way.value_widths[0] * self.way.tile.lanes

    def _key_panel(self, first: Index) -> Plane:
        return Plane(self.buffer, self.at["key"] + first * self._depth, self.way.tile.columns)

    def _value_panel(self, block: Span, column: Index) -> Plane:
        rows = ceil_div(block.count, self.way.tile.group)
        return Plane(self.buffer, self.at["value"] + column * rows, self._width)

    @property
    def _weights(self) -> Plane:
        return self.scores

    def _pack(self, block: Span) -> None:
        """Spare lanes get zeros, since what was there might be slow to compute on."""
        e, tile, given = self.buffer.e, self.way.tile, self.batch.given
        with e.loop(0, block.count, tile.columns) as first:
            panel, count = self._key_panel(first), minimum(tile.columns, block.count - first)
            for _ in e.when(count < tile.columns):
                self._clear(panel.offset, self._depth * tile.columns)
            self._pack_keys(Block(block.first + first, count, 0, given.head.size), panel)
        with e.loop(0, given.values.size, self._width) as column:
            panel = self._value_panel(block, column)
            count = minimum(self._width, given.values.size - column)
            for _ in e.when(count < self._width):
                self._clear(panel.offset, ceil_div(block.count, tile.group) * self._width)
            self._pack_values(Block(block.first, block.count, column, count), panel)

    def _pack_keys(self, block: Block, panel: Plane) -> None:
        packing.pack(self.buffer.e, self.batch["key"], block, panel.transposed, self.way.tile.lanes)

    def _pack_values(self, block: Block, panel: Plane) -> None:
        packing.pack(self.buffer.e, self.batch["value"], block, panel, self.way.tile.lanes)

    def _scaled(self, products: Val) -> Val:
        return products

    def _multiply(self, a: Plane, b: Plane, depth: Index, vectors: int) -> list[list[Val]]:
        tile = self.way.tile
        starts = [a.at(row) for row in range(tile.rows)]
        rows = Rows(self.buffer, a.at, 1)
        return microkernel.multiply(self.buffer.e, tile, rows, starts, b, depth, vectors)

    def _prefetch(self, turn: Turn, key: Index) -> None:
        """Each tile of scores asks for a little of the block that is packed next."""
        tile, block = self.way.tile, turn.next_block
        tiles = turn.row // tile.rows * ceil_div(turn.block.count, tile.columns)
        first = (tiles + key // tile.columns) * self.way.keys_fetched
        is_new = self._number(turn.next_batch, block).ne(self._number(self.batch, turn.block))
        stop = choose(is_new, minimum(first + self.way.keys_fetched, block.count), 0)
        with self.buffer.e.loop(first, stop) as row:
            for matrix in (turn.next_batch["key"], turn.next_batch["value"]):
                if matrix.is_plane and known(matrix.column_stride, 1):
                    prefetch_run(matrix.row(block.first + row), matrix.columns.size, distant=True)

    def _number(self, batch: Batch, block: Span) -> Val:
        return self.buffer.e.like(batch.position * batch.given.keys.size + block.first)

    def score(self, turn: Turn) -> None:
        e, tile, held = self.buffer.e, self.way.tile, self.held(self.buffer, self.at["held"])
        wanted = self._number(self.batch, turn.block)
        for _ in e.when(e.load(held, 0).ne(wanted)):
            e.store(wanted, held, 0)
            with e.region("tilewright.outline"):
                self._pack(turn.block)
        with e.region("tilewright.outline"), e.loop(0, turn.seen, tile.columns) as first:
            self._prefetch(turn, first)
            for vectors in e.at_most(ceil_div(turn.seen - first, tile.lanes), self.way.key_widths):
                queries, panel = self.queries.moved(turn.row), self._key_panel(first)
                for row, sums in enumerate(self._multiply(queries, panel, self._depth, vectors)):
                    for n, products in enumerate(sums):
                        at = self.scores.at(row, first + n * tile.lanes)
                        e.store(self._scaled(products), self.buffer, at)

    def accumulate(self, turn: Turn, state: State, decays: Index) -> None:
        e, tile, size = self.buffer.e, self.way.tile, self.batch.given.values.size
        with e.region("tilewright.outline"), e.loop(0, size, self._width) as column:
            for vectors in e.at_most(ceil_div(size - column, tile.lanes), self.way.value_widths):
                panel, depth = (
                    self._value_panel(turn.block, column),
                    ceil_div(turn.seen, tile.group),
                )
                state.add(self._multiply(self._weights, panel, depth, vectors), column, decays)
