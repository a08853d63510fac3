"""Attention as one blocked kernel that never stores the score matrix.

Queries lie in the vector lanes, so the running maximum and sum need no shuffles, and keys and
values are read where they are. Both products run on the contraction's register tile:

    for each batch and block of queries, in parallel:
      pack scale * log2(e) * Q^T into panels one tile wide
      for each block of keys, and each panel:
        S   = K Q^T, then the region and the mask      # keys x queries, stays in L1
        P   = exp2(S - maximum)
        O^T = O^T * exp2(old maximum - maximum) + V^T P
      write O / sum
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tilewright.codegen import bodies
from tilewright.codegen.nest import UNIT, Nest, Walk
from tilewright.codegen.visibility import Interval, hides_all
from tilewright.cpu import few_queries, microkernel, packing
from tilewright.cpu.chips import Chip
from tilewright.cpu.launch import Scratch, tasks, threads_for
from tilewright.cpu.microkernel import Rows
from tilewright.cpu.packing import Block, Matrix, Plane
from tilewright.dialects.linalg_ext import Attention
from tilewright.errors import UnsupportedError
from tilewright.ir.dtypes import byte_size, dtype_of
from tilewright.ir.types import F32, I32, VectorType
from tilewright.transforms.emitter import (
    Condition,
    Emitter,
    Index,
    Val,
    ceil_div,
    equal,
    every,
    negated,
    round_up,
)

_LOG2_E = math.log2(math.e)
_SCORE_BYTES = 6 * 1024  # of L1, for one block of scores
_MIN_KEY_TILES = 8
_MAX_QUERIES = 128  # in one task; all of them use each block of keys while it is in the cache
_TASKS_PER_THREAD = 8
_WORK_PER_THREAD = 1 << 17  # multiply-adds

# Over (query, key, head or value): the broadcast operand, the panel and the result of each half.
_SCORES = ([[0, 1, 0], [0, 0, 1]], [[0, 0, 1], [1, 0, 0]], [[0, 1, 0], [1, 0, 0]])
_OUTPUTS = ([[0, 0, 1], [0, 1, 0]], [[0, 1, 0], [1, 0, 0]], [[0, 0, 1], [1, 0, 0]])


@dataclass(frozen=True)
class _Panel:
    """One tile's width of queries, and its state in scratch space."""

    first: Index
    count: Index
    query: Plane  # head x queries
    output: Plane  # values x queries
    peak: Index
    total: Index


class AttentionKernel:
    def __init__(self, e: Emitter, op: Attention, nest: Nest, chip: Chip):
        if not bodies.is_lanewise(op.op.body):
            raise op.op.error(
                "has a score region with more than elementwise ops, indices and reads",
                UnsupportedError,
            )
        self.e, self.op, self.nest, self.isa = e, op, nest, chip.isa
        self.tile = tile = chip.isa.tile(op.compute_type)
        self.vector_type = VectorType((tile.lanes,), tile.element)
        merge = not bodies.uses_indices(op.op.body)
        self.batch, self.queries, self.keys = (
            nest.walk(c, merge) for c in (op.batch, op.queries, op.keys)
        )
        self.head, self.values = nest.walk(op.head), nest.walk(op.values)
        key_tiles = _SCORE_BYTES // (tile.rows * tile.columns * byte_size(tile.element))
        self.block_keys = max(key_tiles, _MIN_KEY_TILES) * tile.rows

    @property
    def work(self) -> Index:
        scores = self.batch.size * self.queries.size * self.keys.size
        return 2 * scores * (self.head.size + self.values.size)

    @property
    def plan(self) -> str:
        return f"{self.isa.name} {self.tile}: queries in lanes, {self.block_keys} keys at a time"

    def _matrices(self) -> dict[str, Matrix]:
        """Each operand as the scheduler wants it: a tile's rows or depth down, its lanes across."""
        axes: dict[str, tuple[Walk, Walk]] = {}
        halves = (
            (_SCORES, self.head, ("key", "query", "mask")),
            (_OUTPUTS, self.values, ("value", "scores", "output")),
        )
        for accesses, third, roles in halves:
            placed = self.tile.place([None] * 3, accesses)
            assert placed is not None
            walks = (self.queries, self.keys, third)
            row, lane, depth = walks[placed.row], walks[placed.lane], walks[placed.depth]
            axes.update(zip(roles, ((row, depth), (depth, lane), (row, lane))))
        axes["max"] = axes["sum"] = (Walk([self.nest.unit_loop()]), self.queries)
        return {
            role: Matrix.of(self.nest, operand, *axes[role], self.tile.element)
            for operand, role in enumerate(self.op.operands)
            if role != "scale"
        }

    def emit(self) -> None:
        e, tile = self.e, self.tile
        batches, queries = self.batch.size, self.queries.size
        for _ in e.when(every(batches > 0, queries > 0)):
            padding = ceil_div(tile.lanes, queries)
            threads = threads_for(e, self.work // 2 * padding, _WORK_PER_THREAD)
            wanted = ceil_div((threads - 1) * 2 * _TASKS_PER_THREAD + 1, batches)
            blocks = e.max(ceil_div(queries, _MAX_QUERIES), wanted)
            block = round_up(ceil_div(queries, blocks), tile.columns)
            blocks = ceil_div(queries, block)

            scratch, matrices = Scratch(tile.element), self._matrices()
            self.at = {
                "query": scratch.reserve(block * self.head.size),
                "output": scratch.reserve(block * self.values.size),
                "max": scratch.reserve(block),
                "sum": scratch.reserve(block),
                "scores": scratch.reserve(self.block_keys * tile.columns),
                "decay": scratch.reserve(tile.columns),
            }
            few = few_queries.limit(tile, matrices["key"], matrices["value"])
            self.has_few = few > 0 and queries <= few
            self.at["query rows"] = scratch.reserve(few * self.head.size)
            for role, width in (("key", self.head), ("value", self.values)):
                if not microkernel.reads_in_place(matrices[role]):
                    self.at[role] = scratch.reserve(self.block_keys * width.size)
            with tasks(e, batches * blocks, threads, scratch) as task:
                self.at = {role: task.start + start for role, start in self.at.items()}
                self.buffer = task.buffer
                self.counters = self.batch.counters(task.number // blocks)
                self.matrix = {r: m.within(self.batch, self.counters) for r, m in matrices.items()}
                # The last queries go first: under a causal rule they have the most to do.
                first = (blocks - 1 - task.number % blocks) * block
                self._task(first, e.min(block, queries - first))

    def _panels(self, first: Index, count: Index) -> Iterator[_Panel]:
        e, width, at = self.e, self.tile.columns, self.at
        with e.loop(0, count, width) as start:
            yield _Panel(
                first + start,
                e.min(width, count - start),
                Plane(self.buffer, at["query"] + start * self.head.size, width),
                Plane(self.buffer, at["output"] + start * self.values.size, width),
                at["max"] + start,
                at["sum"] + start,
            )

    def _task(self, first: Index, count: Index) -> None:
        e = self.e
        for panel in self._panels(first, count):
            self._start(panel)
        with e.loop(0, self.keys.size, self.block_keys) as key:
            keys = e.min(self.block_keys, self.keys.size - key)
            for _ in e.when(negated(self._hidden(first, count, key, keys))):
                k = self._rows("key", Block(key, keys, 0, self.head.size))
                v = self._rows("value", Block(0, self.values.size, key, keys))
                for panel in self._panels(first, count):
                    for _ in e.when(negated(self._hidden(panel.first, panel.count, key, keys))):
                        self._mask(panel, key, keys)
                        for has_few in e.branches(self.has_few):
                            (self._few_step if has_few else self._step)(panel, k, v, key, keys)
        for panel in self._panels(first, count):
            self._finish(panel)

    def _step(self, panel: _Panel, k: Rows, v: Rows, key: Index, keys: Index) -> None:
        """One panel meets one block of keys."""
        e, tile = self.e, self.tile
        for vectors in e.at_most(ceil_div(panel.count, tile.lanes), [tile.vectors, 1]):
            with e.region("tilewright.outline"):
                self._scores(panel, vectors, k, key, keys)
            with e.region("tilewright.outline"):
                self._weights(panel, vectors, keys)
            with e.region("tilewright.outline"):
                self._accumulate(panel, vectors, v, keys)

    def _few_step(self, panel: _Panel, k: Rows, v: Rows, key: Index, keys: Index) -> None:
        e, tile, buffer, plane = self.e, self.tile, self.buffer, self._score_plane
        with e.region("tilewright.outline"), e.loop(0, keys) as i:
            raw = few_queries.scores(e, tile, k, i, self._query_rows, panel.count, self.head.size)
            e.store(self._adjusted(raw, panel, 0, key, i), buffer, plane.at(i))
        with e.region("tilewright.outline"):
            self._weights(panel, 1, keys)
        with e.region("tilewright.outline"):
            decay = e.load(buffer, self.at["decay"], tile.lanes)
            with e.loop(0, self.values.size) as row:
                at = panel.output.at(row)
                e.store(e.load(buffer, at, tile.lanes) * decay, buffer, at)
            with e.loop(0, panel.count) as query:
                weights, output = plane.moved(0, query), panel.output.moved(0, query)
                few_queries.accumulate(e, tile, v, weights, keys, output, self.values.size)

    @property
    def _query_rows(self) -> Plane:
        return Plane(self.buffer, self.at["query rows"], self.head.size)

    def _rows(self, role: str, block: Block) -> Rows:
        matrix = self.matrix[role]
        if role not in self.at:
            return microkernel.rows_in_place(matrix, block)
        return microkernel.rows_packed(
            self.e, matrix, block, self.buffer, self.at[role], self.tile.lanes
        )

    def _state(self, panel: _Panel) -> Iterator[tuple[str, Plane, Block]]:
        """The parts of a panel's state that are also operands."""
        yield "output", panel.output, Block(0, self.values.size, panel.first, panel.count)
        for role, start in (("max", panel.peak), ("sum", panel.total)) if self.op.is_online else ():
            yield role, Plane(self.buffer, start, 0), Block(0, 1, panel.first, panel.count)

    def _start(self, panel: _Panel) -> None:
        e, tile, width = self.e, self.tile, self.tile.columns
        for start, count, value in (
            (panel.output.offset, self.values.size * width, 0.0),
            (panel.peak, width, -math.inf),
            (panel.total, width, 0.0),
        ):
            packing.clear(e, e.const(value, self.vector_type), self.buffer, start, count)
        for _ in e.when(panel.count < width):  # spare lanes compute on zeros, not on leftovers
            zeros = e.const(0.0, self.vector_type)
            packing.clear(e, zeros, self.buffer, panel.query.offset, self.head.size * width)
            packing.clear(e, zeros, self.buffer, self.at["scores"], self.block_keys * width)
        scale = e.val(self.op.operands["scale"]).to(tile.element) * _LOG2_E
        query = replace(self.matrix["query"], convert=lambda x: x.to(tile.element) * scale)
        for has_few in e.branches(self.has_few):
            target = self._query_rows.transposed if has_few else panel.query
            block = Block(0, self.head.size, panel.first, panel.count)
            packing.pack(e, query, block, target, tile.lanes)
        for role, plane, block in self._state(panel) if self.op.is_online else ():
            packing.pack(e, self.matrix[role], block, plane, tile.lanes)

    def _indices(self, queries: Index, keys: Index) -> list[Index]:
        """The value of each of the op's loops, from positions in the queries and in the keys."""
        indices: list[Index] = [0] * len(self.nest.loops)
        positions = (self.counters, self.queries.counters(queries), self.keys.counters(keys))
        for walk, counters in zip((self.batch, self.queries, self.keys), positions):
            for loop, counter in zip(walk.loops, counters):
                if loop.number != UNIT:
                    indices[loop.number] = counter
        return indices

    def _hidden(self, query: Index, queries: Index, key: Index, keys: Index) -> Condition:
        """Whether the region's rule gives minus infinity for all these queries and keys."""
        if not bodies.uses_indices(self.op.op.body):
            return False
        e, ranges = self.e, [Interval(0, 0)] * len(self.nest.loops)
        for loop, counter in zip(self.batch.loops, self.counters):
            if loop.number != UNIT:
                ranges[loop.number] = Interval(counter, counter)
        for walk, first, count in ((self.queries, query, queries), (self.keys, key, keys)):
            unbroken: Condition = True  # whether the loops further out stand still
            for loop, low, high in zip(
                walk.loops, walk.counters(first), walk.counters(first + count - 1)
            ):
                if loop.number != UNIT:
                    ranges[loop.number] = Interval(
                        e.select(unbroken, low, 0), e.select(unbroken, high, loop.size - 1)
                    )
                unbroken = every(unbroken, equal(low, high))
        return hides_all(e, self.op.op.body, ranges)

    def _mask(self, panel: _Panel, key: Index, keys: Index) -> None:
        """Lays the mask, as what it adds in base-2 units, where the scores are about to go."""
        if "mask" not in self.matrix:
            return
        e, element = self.e, self.tile.element

        def bias(x: Val) -> Val:
            if x.is_float:  # padding is often the lowest finite number, which must stay finite
                x, lowest = x.to(element), float(np.finfo(dtype_of(element)).min)
                scaled = x * _LOG2_E
                return e.select(scaled.eq(-math.inf) & x.ne(-math.inf), lowest, scaled)
            return e.select(x.ne(0), e.const(0.0, element), -math.inf)

        block, scores = Block(key, keys, panel.first, panel.count), self._score_plane
        packing.pack(e, replace(self.matrix["mask"], convert=bias), block, scores, self.tile.lanes)

    @property
    def _score_plane(self) -> Plane:
        return Plane(self.buffer, self.at["scores"], self.tile.columns)

    def _scores(self, panel: _Panel, vectors: int, k: Rows, key: Index, keys: Index) -> None:
        e, tile, plane = self.e, self.tile, self._score_plane
        with e.loop(0, keys, tile.rows) as first:
            for rows in microkernel.strip(e, tile, first, keys - first):
                starts = [k.start(i) for i in rows]
                sums = microkernel.multiply(
                    e, tile, k, starts, panel.query, self.head.size, vectors
                )
                finished = [
                    (self._adjusted(score, panel, v, key, i), plane.at(i, v * tile.lanes))
                    for i, row in zip(rows, sums)
                    for v, score in enumerate(row)
                ]
                for score, at in finished:  # after all loads: an edge tile's last rows may be one
                    e.store(score, self.buffer, at)

    def _adjusted(self, score: Val, panel: _Panel, vector: int, key: Index, row: Index) -> Val:
        """A vector of scores after the region and the mask. `key` is the first of its block."""
        score, lanes = self._region(score, panel, vector, key + row), self.tile.lanes
        if "mask" in self.matrix:
            score += self.e.load(self.buffer, self._score_plane.at(row, vector * lanes), lanes)
        return score

    def _region(self, score: Val, panel: _Panel, vector: int, key: Index) -> Val:
        e, body, indices = self.e, self.op.op.body, []
        if bodies.uses_indices(body):
            lanes = e.min(e.iota(self.tile.lanes) + vector * self.tile.lanes, panel.count - 1)
            indices = self._indices(panel.first + lanes, key)
        (result,) = bodies.evaluate(e, body, [score.to(body.arguments[0].type)], indices)
        return e.splat(result.to(self.tile.element), self.tile.lanes)

    def _weights(self, panel: _Panel, vectors: int, keys: Index) -> None:
        """Turns the scores into weights, and brings the maximum and the sum up to date.

        The maximum ignores NaN, which reaches the result through its own weight. While every key
        so far is masked the maximum is minus infinity, and 0 stands in for it.
        """
        e, buffer, lanes, plane = self.e, self.buffer, self.tile.lanes, self._score_plane
        columns = [v * lanes for v in range(vectors)]
        old = [e.load(buffer, panel.peak + c, lanes) for c in columns]
        peaks = [[e.var(peak) for peak in old] for _ in range(2)]  # two chains for each vector
        with e.loop(0, keys, 2, [*peaks[0], *peaks[1]]) as key:
            for row, chain in zip((key, e.min(key + 1, keys - 1)), peaks):
                for column, peak in zip(columns, chain):
                    peak.set(_larger(e, e.load(buffer, plane.at(row, column), lanes), peak))
        new = [_larger(e, a, b) for a, b in zip(*peaks)]
        shifts = [e.select(peak.eq(-math.inf), 0.0, peak) for peak in new]
        totals = [e.var(e.const(0.0, self.vector_type)) for _ in columns]
        with e.loop(0, keys, 1, totals) as key:
            for column, shift, total in zip(columns, shifts, totals):
                weight = _exp2(e, e.load(buffer, plane.at(key, column), lanes) - shift)
                e.store(weight, buffer, plane.at(key, column))
                total.set(total + weight)
        for column, before, after, shift, total in zip(columns, old, new, shifts, totals):
            decay, at = _exp2(e, before - shift), panel.total + column
            e.store(decay, buffer, self.at["decay"] + column)
            e.store(e.fma(e.load(buffer, at, lanes), decay, total), buffer, at)
            e.store(after, buffer, panel.peak + column)

    def _accumulate(self, panel: _Panel, vectors: int, v: Rows, keys: Index) -> None:
        e, tile, buffer, count = self.e, self.tile, self.buffer, self.values.size
        with e.loop(0, count, tile.rows) as first:
            for rows in microkernel.strip(e, tile, first, count - first):
                starts = [v.start(i) for i in rows]
                sums = microkernel.multiply(e, tile, v, starts, self._score_plane, keys, vectors)
                for vector, column in enumerate(range(0, vectors * tile.lanes, tile.lanes)):
                    decay = e.load(buffer, self.at["decay"] + column, tile.lanes)
                    places = [panel.output.at(i, column) for i in rows]
                    before = [e.load(buffer, at, tile.lanes) for at in places]
                    for old, row, at in zip(before, sums, places):
                        e.store(e.fma(old, decay, row[vector]), buffer, at)

    def _finish(self, panel: _Panel) -> None:
        e, tile, buffer = self.e, self.tile, self.buffer
        with e.loop(0, panel.count, tile.lanes) as column:
            total = e.load(buffer, panel.total + column, tile.lanes)
            if self.op.is_online:
                peak = e.load(buffer, panel.peak + column, tile.lanes)
                met_nan = total.ne(total) & peak.ne(math.inf)
                e.store(e.select(met_nan, total, peak), buffer, panel.peak + column)
            else:
                with e.loop(0, self.values.size) as row:
                    at = panel.output.at(row, column)
                    e.store(
                        e.select(total.eq(0.0), 0.0, e.load(buffer, at, tile.lanes) / total),
                        buffer,
                        at,
                    )
        for role, plane, block in self._state(panel):
            packing.unpack(e, plane, self.matrix[role], block, tile.lanes)


def _larger(e: Emitter, candidate: Val, peak: Val) -> Val:
    """One instruction on x86, where a true maximum takes several."""
    return e.select(candidate > peak, candidate, peak)


# (2**r - 1) / r on [-1/2, 1/2], highest power first; 2**r is then good to 2e-7.
_EXP2 = (1.3266971e-03, 9.6754600e-03, 5.5507425e-02, 2.4022122e-01, 6.9314694e-01)
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves round(x) + 127 in the low bits


def _exp2(e: Emitter, x: Val) -> Val:
    """For x <= 0. Exact at 0 and at minus infinity; NaN stays NaN; below 2**-126 it gives 0."""
    if x.element != F32:
        return e.apply("math.exp2", x)
    x = e.select(x < -127.0, -127.0, x)
    shifted = x + _ROUNDER
    rest = x - (shifted - _ROUNDER)
    power = functools.reduce(
        lambda p, c: e.fma(p, rest, c), (*_EXP2[1:], 1.0), e.like(_EXP2[0], x.type)
    )
    return power * (shifted.bitcast(I32) << 23).bitcast(F32)
