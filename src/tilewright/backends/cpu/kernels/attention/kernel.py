"""The blocks of the attention kernel, and the tasks that run them.

Queries lie in the vector lanes, so the running maximum and sum need no shuffles, and keys and
values are read where they are. Both products run on the contraction's register tile:

    for each batch, block of queries and share of the keys, in parallel:
      pack scale * Q^T into panels one tile wide
      for each block of keys, and each panel:
        S   = K Q^T, then the region and the mask      # keys x queries, stays in L1
        P   = exp(S - maximum)
        O^T = O^T * exp(old maximum - maximum) + V^T P
      write O / sum, after merging the shares if there are several
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from tilewright.backends.cpu.kernels import microkernel, packing
from tilewright.backends.cpu.kernels.attention import few_queries, softmax
from tilewright.backends.cpu.kernels.attention.operands import Operands
from tilewright.backends.cpu.kernels.attention.softmax import Panel
from tilewright.backends.cpu.kernels.launch import CACHE_LINE, Scratch, in_parallel
from tilewright.backends.cpu.kernels.microkernel import Rows
from tilewright.backends.cpu.kernels.packing import Block, Matrix, Plane
from tilewright.backends.cpu.plans.attention import AttentionPlan
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.values import (
    Condition,
    Index,
    Val,
    ceil_div,
    choose,
    either,
    equal,
    every,
    known,
    maximum,
    minimum,
    negated,
    round_up,
    times,
)
from tilewright.dialects.linalg_ext import attention
from tilewright.dialects.structured import Structured
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import MemRefType, VectorType
from tilewright.kernels.nest import UNIT, Nest
from tilewright.kernels.scores import Scoring, loop_ranges
from tilewright.kernels.threads import available_threads
from tilewright.kernels.visibility import hides_all, shows_all


class AttentionKernel:
    def __init__(self, e: Emitter, view: Structured, plan: AttentionPlan):
        self.e, self.plan, self.tile, self.block_keys = e, plan, plan.tile, plan.block_keys
        self.op, self.nest = attention(view.op), Nest.of(e, view)
        self.given = Operands.of(self.op, self.nest)
        self.batch, self.queries, self.keys, self.head, self.values = self.given.walks
        self.scoring = Scoring(e, self.op)
        self.exp = softmax.exp if self.scoring.is_natural else softmax.exp2
        self.vector_type = VectorType((plan.tile.lanes,), plan.tile.element)
        self.extents = x = self.given.extents
        self.is_distant, self.has_few = plan.is_distant.holds(x), plan.has_few.holds(x)

    def emit(self) -> None:
        for _ in self.e.when(every(self.batch.size > 0, self.queries.size > 0)):
            cuts = self.plan.cuts(self.extents, available_threads(self.e))
            self.block, self.blocks = cuts.block, cuts.blocks
            self._launch(self.batch.size * cuts.blocks, cuts.shares, cuts.threads)

    def _launch(self, jobs: Index, shares: Index, threads: Index) -> None:
        e, tile, block, matrices = self.e, self.tile, self.block, self.given.matrices
        state = Scratch(tile.element)
        self.state_parts = {
            "output": state.reserve(block * self.values.size),
            "max": state.reserve(block),
            "sum": state.reserve(block),
        }
        self.state_size = state.size
        few, stretch = self.plan.few, self.plan.stretch_keys
        is_short = stretch is None or self.keys.size <= stretch
        scratch, scores = Scratch(tile.element), self.block_keys * tile.columns
        parts = {
            "state": scratch.reserve(state.size),
            "earlier": scratch.reserve(choose(is_short, 0, state.size)),
            "query": scratch.reserve(block * self.head.size),
            "scores": scratch.reserve(scores),
            "mask": scratch.reserve(scores if "mask" in matrices else 0),
            "decay": scratch.reserve(tile.columns),
            "query rows": scratch.reserve(few * self.head.size),
            "output rows": scratch.reserve(few * round_up(self.values.size, tile.lanes)),
        }
        for role, width in (("key", self.head), ("value", self.values)):
            if not microkernel.reads_in_place(matrices[role]):
                parts[role] = scratch.reserve(self.block_keys * width.size)

        is_alone = equal(shares, 1)
        kept = scratch.size * threads  # where the state of each share outlives its task
        size = kept + choose(is_alone, 0, jobs * shares * state.size)
        self.buffer = e.allocate(MemRefType((None,), tile.element), [size])
        length = round_up(ceil_div(self.keys.size, shares), self.block_keys)
        with in_parallel(e, jobs * shares, threads) as (task, thread):
            self.at: dict[str, Index] = {
                role: thread * scratch.size + start for role, start in parts.items()
            }
            self.at["state"] = choose(is_alone, self.at["state"], kept + task * state.size)
            first, count = self._enter(task // shares, matrices)
            start = 0 if known(shares, 1) else task % shares * length
            self._task(first, count, start, minimum(start + length, self.keys.size))
            for _ in e.when(is_alone):
                for panel in self._panels(first, count):
                    self._finish(panel)
        for _ in e.when(negated(is_alone)):
            with e.loop(0, jobs) as job:
                self.at = {"query": 0, "state": kept + job * shares * state.size}
                for panel in self._panels(*self._enter(job, matrices)):
                    with e.loop(1, shares) as other:
                        softmax.merge(
                            self.exp, panel, other * state.size, self.values.size, tile.lanes
                        )
                    self._finish(panel)
        e.op("memref.dealloc", [self.buffer.value])

    def _enter(self, job: Index, matrices: Mapping[str, Matrix]) -> tuple[Index, Index]:
        """Turns to one batch, and gives the first of the job's queries and their number."""
        self.batch_position = job // self.blocks
        self.counters = self.batch.counters(self.batch_position)
        self.matrix = {role: m.within(self.batch, self.counters) for role, m in matrices.items()}
        # The last queries go first: under a causal rule they have the most to do.
        first = (self.blocks - 1 - job % self.blocks) * self.block
        return first, minimum(self.block, self.queries.size - first)

    def _panels(self, first: Index, count: Index) -> Iterator[Panel]:
        e, width = self.e, self.tile.columns
        at = {role: self.at["state"] + start for role, start in self.state_parts.items()}
        with e.loop(0, count, width) as start:
            yield Panel(
                first + start,
                minimum(width, count - start),
                Plane(self.buffer, self.at["query"] + start * self.head.size, width),
                Plane(self.buffer, at["output"] + start * self.values.size, width),
                at["max"] + start,
                at["sum"] + start,
            )

    def _task(self, first: Index, count: Index, start: Index, stop: Index) -> None:
        """The state of each stretch of keys joins that of those before, so that no sum drifts."""
        e, buffer, lanes = self.e, self.buffer, self.tile.lanes
        if (length := self.plan.stretch_keys) is None:
            self._stretch(first, count, start, stop)
            return
        distance = self.at["earlier"] - self.at["state"]
        with e.loop(start, maximum(stop, start + 1), length) as key:
            self._stretch(first, count, key, minimum(key + length, stop))
            for _ in e.when(key > start):
                with e.region("tilewright.outline"):
                    for panel in self._panels(first, count):
                        softmax.merge(self.exp, panel, distance, self.values.size, lanes)
            for _ in e.when(key + length < stop):
                with e.loop(self.at["state"], self.at["state"] + self.state_size, lanes) as at:
                    e.store(e.load(buffer, at, lanes), buffer, at + distance)

    def _stretch(self, first: Index, count: Index, start: Index, stop: Index) -> None:
        e = self.e
        for panel in self._panels(first, count):
            self._start(panel, equal(start, 0))
        with e.loop(start, stop, self.block_keys) as key:
            keys = minimum(self.block_keys, stop - key)
            for _ in e.when(negated(self._rule(hides_all, first, count, key, keys))):
                k = self._rows("key", Block(key, keys, 0, self.head.size))
                v = self._rows("value", Block(0, self.values.size, key, keys))
                for panel in self._panels(first, count):
                    hidden = self._rule(hides_all, panel.first, panel.count, key, keys)
                    for _ in e.when(negated(hidden)):
                        seen = self._mask(panel, key, keys)
                        for _ in e.when(seen > 0 if "mask" in self.matrix else True):
                            for has_few in e.branches(self.has_few):
                                (self._few_step if has_few else self._step)(panel, k, v, key, seen)
        for _ in e.when(self.has_few):
            for panel in self._panels(first, count):
                self._turn_output(self._output_rows.transposed, panel.output, panel)

    def _step(self, panel: Panel, k: Rows, v: Rows, key: Index, keys: Index) -> None:
        """One panel meets one block of keys."""
        e, tile = self.e, self.tile
        for vectors in e.at_most(ceil_div(panel.count, tile.lanes), self.plan.widths):
            with e.region("tilewright.outline"):
                self._scores(panel, vectors, k, key, keys)
            self._weights(panel, vectors, key, keys)
            with e.region("tilewright.outline"):
                self._accumulate(panel, vectors, v, keys)

    def _few_step(self, panel: Panel, k: Rows, v: Rows, key: Index, keys: Index) -> None:
        e, tile, buffer, plane = self.e, self.tile, self.buffer, self._plane("scores")
        together, is_single = self.plan.keys_together, equal(panel.count, 1)
        with e.region("tilewright.outline"), e.loop(0, keys, together) as first:
            for _ in e.when(self.is_distant):
                for alone in e.branches(is_single):
                    with e.loop(key + first, key + first + together) as each:
                        self._prefetch(each, alone)
            rows, queries = microkernel.clamped(first, keys - first, together), self._query_rows
            few_queries.scores(e, tile, k, rows, queries, panel.count, self.head.size, plane)
        self._weights(panel, 1, key, keys)
        with e.region("tilewright.outline"), e.loop(0, panel.count) as query:
            weights, output = plane.moved(0, query), self._output_rows.moved(query)
            decay = e.load(buffer, self.at["decay"] + query)
            prefetches = every(self.is_distant, is_single)
            few_queries.accumulate(
                e, self.plan, v, weights, keys, decay, output, self.values.size, prefetches
            )

    def _prefetch(self, key: Index, alone: bool = False) -> None:
        """A later key, and this key's value. Asking for both side by side keeps memory busy.

        A query that is `alone` reads each value once, and so asks for those as it reads them.
        """
        e, keys, values = self.e, self.matrix["key"], self.matrix["value"].transposed
        for matrix, ahead in [(keys, self.plan.keys_ahead), *([] if alone else [(values, 0)])]:
            if len(matrix.columns.loops) == 1 and known(matrix.column_stride, 1):
                start = matrix.row_offset(key) + times(matrix.row_stride, ahead)
                line = CACHE_LINE // byte_size(matrix.buffer.element)
                with e.loop(0, matrix.columns.size, line) as at:
                    e.prefetch(matrix.buffer, start + at, distant=not alone)

    @property
    def _query_rows(self) -> Plane:
        return Plane(self.buffer, self.at["query rows"], self.head.size)

    @property
    def _output_rows(self) -> Plane:
        """Where few queries keep their outputs while the keys go by."""
        return Plane(
            self.buffer, self.at["output rows"], round_up(self.values.size, self.tile.lanes)
        )

    def _turn_output(self, source: Plane, target: Plane, panel: Panel) -> None:
        e = self.e
        with e.loop(0, panel.count) as query, e.loop(0, self.values.size) as row:
            e.store(e.load(self.buffer, source.at(row, query)), self.buffer, target.at(row, query))

    def _rows(self, role: str, block: Block) -> Rows:
        matrix = self.matrix[role]
        if role not in self.at:
            return microkernel.rows_in_place(matrix, block)
        return microkernel.rows_packed(
            self.e, matrix, block, self.buffer, self.at[role], self.tile.lanes
        )

    def _state(self, panel: Panel) -> Iterator[tuple[str, Plane, Block]]:
        """The parts of a panel's state that are also operands."""
        yield "output", panel.output, Block(0, self.values.size, panel.first, panel.count)
        for role, start in (("max", panel.peak), ("sum", panel.total)) if self.op.is_online else ():
            yield role, Plane(self.buffer, start, 0), Block(0, 1, panel.first, panel.count)

    def _start(self, panel: Panel, is_first_share: Condition) -> None:
        e, tile, width = self.e, self.tile, self.tile.columns
        is_wide = negated(self.has_few)  # few queries and their outputs are kept as rows
        outputs = choose(either(is_wide, self.op.is_online), self.values.size * width, 0)
        for start, count, value in (
            (panel.output.offset, outputs, 0.0),
            (panel.peak, width, -math.inf),
            (panel.total, width, 0.0),
        ):
            packing.clear(e, e.const(value, self.vector_type), self.buffer, start, count)
        for _ in e.when(panel.count < width):  # spare lanes compute on zeros, not on leftovers
            zeros = e.const(0.0, self.vector_type)
            size = choose(is_wide, self.head.size * width, 0)
            packing.clear(e, zeros, self.buffer, panel.query.offset, size)
            if "mask" in self.matrix:
                packing.clear(e, zeros, self.buffer, self.at["mask"], self.block_keys * width)
        scale = self.scoring.scale()
        query = replace(self.matrix["query"], convert=lambda x: x.to(tile.element) * scale)
        for has_few in e.branches(self.has_few):
            target = self._query_rows.transposed if has_few else panel.query
            block = Block(0, self.head.size, panel.first, panel.count)
            packing.pack(e, query, block, target, tile.lanes)
        for role, plane, block in self._state(panel) if self.op.is_online else ():
            for _ in e.when(is_first_share):
                packing.pack(e, self.matrix[role], block, plane, tile.lanes)
        for _ in e.when(self.has_few):
            rows = self._output_rows
            zeros = e.const(0.0, self.vector_type)
            packing.clear(e, zeros, self.buffer, rows.offset, panel.count * rows.row_stride)
            if self.op.is_online:
                self._turn_output(panel.output, rows.transposed, panel)

    def _indices(self, queries: Index, keys: Index) -> list[Index]:
        """The value of each of the op's loops, from positions in the queries and in the keys."""
        indices: list[Index] = [0] * len(self.nest.loops)
        positions = (self.counters, self.queries.counters(queries), self.keys.counters(keys))
        for walk, counters in zip((self.batch, self.queries, self.keys), positions):
            for loop, counter in zip(walk.loops, counters):
                if loop.number != UNIT:
                    indices[loop.number] = counter
        return indices

    def _rule(
        self, holds: Callable[..., Condition], query: Index, queries: Index, key: Index, keys: Index
    ) -> Condition:
        """What the region's index rule is known to do to all these queries and keys."""
        if not bodies.uses_indices(self.op.op.body):
            return False
        position = self.batch_position
        stretches = (
            (self.batch, position, position),
            (self.queries, query, query + queries - 1),
            (self.keys, key, key + keys - 1),
        )
        return holds(self.e, self.op.op.body, loop_ranges(self.e, len(self.nest.loops), stretches))

    def _mask(self, panel: Panel, key: Index, keys: Index) -> Index:
        """Packs the mask, as what it adds to the scores. Counts the keys to the last it leaves."""
        if "mask" not in self.matrix:
            return keys
        e, tile, plane = self.e, self.tile, self._plane("mask")
        mask = replace(self.matrix["mask"], convert=self.scoring.bias)
        packing.pack(e, mask, Block(key, keys, panel.first, panel.count), plane, tile.lanes)
        seen = e.var(0)
        with e.loop(0, keys, 1, [seen]) as later:
            for _ in e.when(seen.eq(0), [seen]):
                with e.loop(0, panel.count, tile.lanes, [seen]) as column:
                    at = plane.at(keys - 1 - later, column)
                    is_open = e.load(self.buffer, at, tile.lanes).ne(-math.inf)
                    is_open &= e.first_lanes(panel.count - column, tile.lanes)
                    seen.set(e.select(e.reduce("or", is_open), keys - later, seen))
        return seen.frozen()

    def _plane(self, role: str) -> Plane:
        return Plane(self.buffer, self.at[role], self.tile.columns)

    def _scores(self, panel: Panel, vectors: int, k: Rows, key: Index, keys: Index) -> None:
        e, tile, plane = self.e, self.tile, self._plane("scores")
        with e.loop(0, keys, tile.rows) as first:
            for _ in e.when(every(self.is_distant, equal(panel.query.offset, self.at["query"]))):
                with e.loop(key + first, key + first + tile.rows) as each:
                    self._prefetch(each)
            for rows in self._strips(first, keys - first, self.plan.key_heights, vectors):
                starts = [k.start(i) for i in rows]
                sums = microkernel.multiply(
                    e, tile, k, starts, panel.query, self.head.size, vectors
                )
                for i, row in zip(rows, sums):
                    for v, score in enumerate(row):
                        e.store(score, self.buffer, plane.at(i, v * tile.lanes))

    def _strips(
        self, first: Index, count: Index, heights: Sequence[int], vectors: int
    ) -> Iterator[list[Index]]:
        """Shorter tiles pay only where there are enough vectors to keep the chip busy."""
        if vectors < self.tile.vectors:
            return iter([microkernel.clamped(first, count, self.tile.rows)])
        return microkernel.strip(self.e, heights, first, count)

    def _value_strips(self, first: Index, count: Index, vectors: int) -> Iterator[list[Index]]:
        """The rows of a whole tile are neighbours, and so need only one register for addresses."""
        rows, heights = self.tile.rows, self.plan.value_heights
        is_even = known(self.values.size % rows, 0)
        for is_whole in self.e.branches(
            is_even or (vectors == self.tile.vectors and count >= rows)
        ):
            if is_whole:
                yield [first + i for i in range(rows)]
            else:
                yield from self._strips(first, count, heights, vectors)

    def _weights(self, panel: Panel, vectors: int, key: Index, keys: Index) -> None:
        e, lanes, body = self.e, self.tile.lanes, self.op.op.body
        scores, columns = self._plane("scores"), range(0, vectors * lanes, lanes)

        def masked(score: Val, row: Index, column: Index) -> Val:
            if "mask" not in self.matrix:
                return score
            return score + e.load(self.buffer, self._plane("mask").at(row, column), lanes)

        def adjusted(score: Val, row: Index, column: Index) -> Val:
            return masked(self._region(score, panel, column, key + row), row, column)

        is_idle = body.first is body.last and body.terminator.operands[0] is body.arguments[0]
        is_idle = is_idle and body.arguments[0].type == self.tile.element
        plain = masked if "mask" in self.matrix else None
        for skips in e.branches(
            is_idle or self._rule(shows_all, panel.first, panel.count, key, keys)
        ):
            with e.region("tilewright.outline"):
                adjust = plain if skips else adjusted
                softmax.find_peaks(e, scores, keys, columns, self.at["decay"], adjust)
        with e.region("tilewright.outline"):
            softmax.weigh(self.exp, panel, scores, keys, columns, self.at["decay"])

    def _region(self, score: Val, panel: Panel, column: Index, key: Index) -> Val:
        e, body, indices = self.e, self.op.op.body, []
        if bodies.uses_indices(body):
            lanes = minimum(e.iota(self.tile.lanes) + column, panel.count - 1)
            indices = self._indices(panel.first + lanes, key)
        return e.splat(self.scoring.through_region(score, indices), self.tile.lanes)

    def _accumulate(self, panel: Panel, vectors: int, v: Rows, keys: Index) -> None:
        e, tile, buffer, count = self.e, self.tile, self.buffer, self.values.size
        with e.loop(0, count, tile.rows) as first:
            for rows in self._value_strips(first, count - first, vectors):
                starts = [v.start(i) for i in rows]
                sums = microkernel.multiply(
                    e, tile, v, starts, self._plane("scores"), keys, vectors
                )
                for vector, column in enumerate(range(0, vectors * tile.lanes, tile.lanes)):
                    decay = e.load(buffer, self.at["decay"] + column, tile.lanes)
                    places = [panel.output.at(i, column) for i in rows]
                    before = [e.load(buffer, at, tile.lanes) for at in places]
                    for old, row, at in zip(before, sums, places):
                        e.store(e.fma(old, decay, row[vector]), buffer, at)

    def _finish(self, panel: Panel) -> None:
        e, tile, buffer = self.e, self.tile, self.buffer
        with e.loop(0, panel.count, tile.lanes) as column:
            total = e.load(buffer, panel.total + column, tile.lanes)
            if self.op.is_online:
                peak = e.load(buffer, panel.peak + column, tile.lanes)
                met_nan = total.ne(total) & peak.ne(math.inf)
                e.store(e.select(met_nan, total, peak), buffer, panel.peak + column)
            else:
                inverse = 1.0 / total  # which is at least 1, unless it is 0
                with e.loop(0, self.values.size) as row:
                    at = panel.output.at(row, column)
                    quotient = e.load(buffer, at, tile.lanes) * inverse
                    e.store(self.scoring.result(quotient, total, self.keys.size), buffer, at)
        for role, plane, block in self._state(panel):
            packing.unpack(e, plane, self.matrix[role], block, tile.lanes)
