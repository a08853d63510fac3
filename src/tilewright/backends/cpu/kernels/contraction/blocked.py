"""The general contraction kernel: cache blocks around the register tile.

for each batch, block of columns, chunk of strips and share of the depth, in parallel:
  for each block of depth:
    pack that block of b into panels one tile wide      # stays in L2; unless it is encoded
    for each strip of rows:                             # in place if it can be
      for each panel: one register tile, which prefetches a little of the next block of b
      the epilogue, after the last block, or on each tile's registers
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.backends.cpu.kernels import microkernel
from tilewright.backends.cpu.kernels.contraction import panels, segments
from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.kernels.contraction.strips import (
    LastTile,
    Line,
    Multiplier,
    SpareColumns,
    Strip,
    WholeTiles,
)
from tilewright.backends.cpu.kernels.contraction.sums import Share, Sums
from tilewright.backends.cpu.kernels.contraction.words import Words
from tilewright.backends.cpu.kernels.launch import Scratch, Task, tasks
from tilewright.backends.cpu.kernels.packing import Block, Matrix, Plane
from tilewright.backends.cpu.kernels.prefetching import Fetcher, Runs
from tilewright.backends.cpu.plans.contraction import ContractionPlan
from tilewright.backends.cpu.plans.ways import Tiles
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
)
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import I1, INDEX
from tilewright.kernels.threads import available_threads


@dataclass(frozen=True)
class _Panels:
    """A block of b. The panel that starts at column `c` lies `c * spacing` further on."""

    first: Plane
    spacing: Index


@dataclass(frozen=True)
class _Chunk:
    """A task's strips, and its block of columns."""

    number: Index
    first: Index
    stop: Index
    block: Index


class TileKernel:
    def __init__(self, p: Problem, plan: ContractionPlan, way: Tiles):
        e, tile, x = p.e, p.tile, p.extents
        self.p, self.e, self.tile, self.way = p, e, tile, way
        self.is_encoded, self.is_masked = way.is_encoded, not plan.has_whole_vectors
        self.words = Words(e, tile, p.factor) if tile.dot else None
        self.cuts = cuts = way.cuts(tile, x, available_threads(e))
        self.streams, self.is_distant = way.streams.holds(x), way.is_distant.holds(x)
        self.looks_ahead = way.looks_ahead.holds(x)
        self.dotted = choose(way.has_dots.holds(x), p.n % tile.lanes, 0)
        is_shifted = self.words is not None and self.words.is_shifted
        may_stream = self.streams is not False
        self.multiplier = Multiplier(tile, may_stream, way.chain, is_shifted, way.pieces)

        self.scratch, steps = Scratch(tile.element), self._panel_rows(cuts.depth)
        packed = (ceil_div(cuts.panels, cuts.blocks) + 1) * tile.columns * steps
        self.panels = self.scratch.reserve(choose(either(self.is_encoded, self.streams), 0, packed))
        self.stage = self.scratch.reserve(steps * (tile.columns if self.words else self.dotted))
        self.strip_stride = round_up(steps, tile.lanes) + tile.lanes
        self.strip = self.scratch.reserve(self.strip_stride * tile.rows if way.packs_a else 0)
        if way.pieces:
            groups = way.pieces.groups
            self.filled = steps + (groups.count * groups.stride if groups and p.a.window else 0)
            self.fill = self.scratch.reserve(self.filled + segments.room_for_copies(p.a, steps))
            self.table = self.scratch.reserve(segments.room(p.a, steps, tile.element))

    def _columns(self, block: Index) -> tuple[Index, Index]:
        """Where a block starts, and its width. Blocks differ by at most one panel."""
        cuts, width = self.cuts, self.tile.columns
        start, stop = (x * cuts.panels // cuts.blocks * width for x in (block, block + 1))
        return start, choose(block + 1 < cuts.blocks, stop, self.p.n) - start

    def _panel_rows(self, depth: Index) -> Index:
        return self.words.panel_rows(depth) if self.words else depth

    def emit(self) -> None:
        p, cuts, sums = self.p, self.cuts, Sums(self.p, self.cuts.shares)
        with sums.gathered(), tasks(p.e, cuts.tasks, cuts.threads, self.scratch) as task:
            count = cuts.blocks * cuts.chunks
            own, rest = task.number % count, task.number // count
            inner = choose(cuts.is_tall, cuts.blocks, cuts.chunks)
            slow, fast = own // inner, own % inner
            number, block = choose(cuts.is_tall, slow, fast), choose(cuts.is_tall, fast, slow)
            first, stop = (x * cuts.strips // cuts.chunks for x in (number, number + 1))
            share = sums.share(rest % sums.shares, rest // sums.shares)
            self._task(task, share, _Chunk(number, first, stop, block))

    def _task(self, task: Task, share: Share, chunk: _Chunk) -> None:
        p, e, tile, depth = self.p, self.e, self.tile, self.cuts.depth
        a, b = (matrix.within(p.batch, share.counters) for matrix in (p.a, p.b))
        low, taller = p.m // self.cuts.strips, p.m % self.cuts.strips
        if self.way.pieces:
            segments.clear_fill(a, task.buffer, task.start + self.fill, self.filled, tile.lanes)
        stop = maximum(share.stop, share.start + 1)  # an empty sum is stored too
        with e.loop(share.start, stop, depth) as start:
            block = Block(start, minimum(depth, share.stop - start), *self._columns(chunk.block))
            packed, is_last = self._panels(task, b, block), start + depth >= share.stop
            turns = ceil_div(block.columns, tile.columns) * self._stretches(block)
            next_block, origin, quota = self._next_block(b, share, block, chunk, is_last, turns)
            next_strip = self._next_strip(a, block, turns)
            is_fresh = e.like(every(share.replaces, equal(start, share.start)), I1)
            of_b = packed.first.offset, packed.first.row_stride, packed.spacing, block.rows
            offset, stride, spacing, steps = map(e.like, of_b)
            sums = e.retyped(share.buffer, tile.element)
            with e.loop(chunk.first, chunk.stop) as number:
                row = number * low + minimum(number, taller)
                count = e.like(low + choose(number < taller, 1, 0))
                heights = microkernel.clamped(0, count, tile.rows)
                rows = Block(row, count, start, block.rows)
                left, pieces, starts = self._strip(task, a, rows, heights)
                targets = [e.like(share.row_offset(row + i) + block.column) for i in heights]
                of_sums = sums, is_fresh, share.initial
                strip = Strip(
                    left,
                    pieces,
                    e.like(block.column),
                    packed.first.buffer,
                    offset,
                    stride,
                    spacing,
                    steps,
                    *of_sums,
                )
                line, part = (
                    Line(strip, starts, targets),
                    Block(row, count, block.column, block.columns),
                )
                ahead = next_block.part(number - origin, quota)
                if self.way.finishes:
                    self._finished_tiles(share, line, part, ahead)
                else:
                    below = (a.row_offset(row + count) + start) * byte_size(a.buffer.element)
                    runs = [*next_strip._replace(offset=e.like(below)), *ahead]
                    if self.way.has_whole_tiles:
                        self._whole_tiles(share, line, part, equal(number, chunk.first), runs)
                    self._last_tile(task, line, part, runs)
                    share.finish(part, is_last)

    def _stretches(self, block: Block) -> Index:
        """The fewest turns that a tile gives to prefetching."""
        if self.way.finishes:
            return 1
        return maximum(block.rows // (self.tile.group * self.tile.stretch), 1)

    def _finished_tiles(self, share: Share, line: Line, part: Block, ahead: Runs) -> None:
        """The whole depth is in one block, and no sum is stored before its epilogue."""
        p, e, tile, epilogue = self.p, self.e, self.tile, self.p.epilogue
        assert epilogue is not None and p.initial is not None
        heights = microkernel.clamped(part.row, part.rows, tile.rows)
        rows = [epilogue.starts(p.batch, share.counters, row) for row in heights]
        fetchers = [] if self._fetches_nothing(p.b) else [Fetcher(ahead, True)]

        def one(height: int, column: Index, vectors: int, mask: Val | None) -> None:
            epilogue.prefetch(rows[:height], part.column + column, vectors * tile.lanes)
            for fetcher in fetchers:
                fetcher.turn()
            own = line.of_height(height)
            sums = self.multiplier.sums(own, column, vectors, mask, (), None, p.initial)
            epilogue.finish(sums, rows, part.column + column, mask)

        whole = part.columns // tile.columns * tile.columns
        rest, carry = part.columns - whole, microkernel.carried(fetchers)
        for _ in e.when(every(bool(self.way.widths), rest > 0), carry):
            for vectors in self.way.widths[:1]:
                live = rest - (vectors - 1) * tile.lanes
                mask = e.first_lanes(live, tile.lanes) if self.is_masked else None
                one(self.way.heights[0], whole, vectors, mask)
        left = [variable.value for variable in carry]
        for height in e.at_most(part.rows, self.way.heights) if self.way.has_whole_tiles else ():
            for variable, value in zip(carry, left):
                variable.value = value
            with e.loop(0, whole, tile.columns, carry) as column:
                one(height, column, tile.vectors, None)

    def _whole_tiles(
        self, share: Share, line: Line, part: Block, is_first: Condition, runs: Sequence[Val]
    ) -> None:
        p, e = self.p, self.e
        plane = p.epilogue and p.epilogue.stream(p.batch, share.counters, part.row, part.column)
        beside, rows = (plane, part.rows) if plane else (Plane(p.out.buffer, 0, 0), 0)
        more = [
            e.like(part.columns // self.tile.columns),
            e.like(every(self.is_distant, is_first), I1),
            e.retyped(beside.buffer, self.tile.element),
            *map(e.like, (beside.offset, beside.row_stride, rows)),
        ]
        for height in e.at_most(part.rows, self.way.heights):
            WholeTiles(self.multiplier, height).call(e, [*line.arguments, *more, *runs])

    def _last_tile(self, task: Task, line: Line, part: Block, runs: Sequence[Val]) -> None:
        """Fewer vectors than a whole tile's, and then any columns that are dot products."""
        e, tile, high, low = self.e, self.tile, self.way.heights[0], self.way.heights[-1]
        column = part.columns // tile.columns * tile.columns
        dotted = choose(self._has_dots(part), self.dotted, 0)
        rest = part.columns - column - dotted
        for _ in e.when(every(bool(self.way.widths), rest > 0)):
            arguments = [*line.arguments, e.like(column), e.like(rest)]
            for each in (Runs(*runs[: len(runs) // 2]), Runs(*runs[len(runs) // 2 :])):
                done = column // tile.columns * self._stretches(Block(0, line.strip.depth, 0, 0))
                arguments += each.after(done)
            for is_low in e.branches(every(low < high, self.streams, part.rows <= low)):
                for vectors in e.at_most(ceil_div(rest, tile.lanes), self.way.widths):
                    height = low if is_low else high
                    LastTile(self.multiplier, height, vectors, self.is_masked).call(e, arguments)
        for _ in e.when(self._has_dots(part)):
            staged = line.strip._replace(b=task.buffer, b_offset=e.like(task.start + self.stage))
            more = e.like(part.columns - dotted), e.like(dotted)
            SpareColumns(self.multiplier).call(e, [*replace(line, strip=staged).arguments, *more])

    def _panels(self, task: Task, b: Matrix, block: Block) -> _Panels:
        """Where the tiles find this block of b: packed, or where it lies."""
        e, tile = self.e, self.tile
        target = Plane(task.buffer, task.start + self.panels, tile.columns)
        found = _Panels(target, self._panel_rows(block.rows))
        if self.is_encoded:
            found = self._encoded(b, block.row, block.column)
        elif self.words:
            self.words.pack_panels(b, block, target, task.start + self.stage)
        else:
            for _ in e.when(every(negated(self.streams), block.rows > 0)):
                panels.pack_panels(e, tile, b, block, target)
        for _ in e.when(self._has_dots(block)):
            inside = (column := block.columns - self.dotted) % tile.columns
            source = found.first.moved(0, (column - inside) * found.spacing + inside)
            with e.region("tilewright.outline"), e.loop(0, self.dotted) as j:
                with e.loop(0, block.rows) as k:
                    at = task.start + self.stage + j * block.rows + k
                    e.store(e.load(source.buffer, source.at(k, j)), task.buffer, at)
        if self.streams is False:
            return found
        plane = Plane(
            e.select(self.streams, e.retyped(b.buffer, tile.element), task.buffer),
            choose(self.streams, b.row_offset(block.row) + block.column, target.offset),
            choose(self.streams, b.row_stride, tile.columns),
        )
        return _Panels(plane, choose(self.streams, 1, block.rows))

    def _encoded(self, b: Matrix, row: Index, column: Index) -> _Panels:
        tile = self.tile
        whole = Plane(self.e.retyped(b.buffer, tile.element), column * self.p.k, tile.columns)
        return _Panels(whole.moved(row), self.p.k)

    def _has_dots(self, block: Block) -> Condition:
        if known(self.dotted, 0):
            return False
        return every(self.dotted > 0, equal(block.column + block.columns, self.p.n))

    def _strip(
        self, task: Task, a: Matrix, block: Block, rows: Sequence[Index]
    ) -> tuple[Val, Val, list[Val]]:
        """The buffer that has these rows of a, its number of pieces, and where each row starts."""
        e, one = self.e, self.e.const(1)
        if self.way.pieces:
            entries = e.memory_at(e.address(task.buffer, task.start + self.table), INDEX)
            fill = e.address(task.buffer, task.start + self.fill)
            return *segments.Table.of(a, block, rows, entries, fill), [one] * len(rows)
        if not self.way.packs_a:
            places = (a.row_offset(block.row + i) + block.column for i in rows)
            starts = [e.like(place // self.tile.group) for place in places]
            return e.retyped(a.buffer, self.tile.element), one, starts
        plane = Plane(task.buffer, task.start + self.strip, self.strip_stride)
        for _ in e.when(block.columns > 0):
            if self.words:
                self.words.pack_strip(a, block, plane)
            else:
                panels.pack_strip(e, a, block, plane, self.tile.lanes)
        return task.buffer, one, [e.like(plane.at(i)) for i in rows]

    def _nothing(self) -> Runs:
        return Runs.of(self.e, Plane(self.p.out.buffer, 0, 0), 0, 1, 1)

    def _next_strip(self, a: Matrix, block: Block, turns: Index) -> Runs:
        """Without its offset. Rows that an earlier block has left in L2 need no help."""
        if not _has_dense_rows(a) or self.is_encoded:
            return self._nothing()
        size = self.p.m * self.p.k * byte_size(a.buffer.element)
        rows = choose(either(self.streams, 2 * size <= self.way.l2_bytes), 0, self.tile.rows)
        return Runs.of(self.e, Plane(a.buffer, 0, a.row_stride), rows, block.rows, turns)

    def _fetches_nothing(self, b: Matrix) -> bool:
        return not self.is_encoded and (self.looks_ahead is False or not b.is_plane)

    def _next_block(
        self, b: Matrix, share: Share, block: Block, chunk: _Chunk, is_last: Condition, turns: Index
    ) -> tuple[Runs, Index, Index]:
        """The block that this thread most likely needs next, the strip that starts to fetch it,
        and the lines that each strip fetches."""
        cuts, width = self.cuts, self.tile.columns
        if self._fetches_nothing(b):
            return self._nothing(), 0, 0
        is_one_layer = every(is_last, equal(block.row, share.start))
        # The tasks of a block follow each other, and so can all help to fetch the next.
        is_shared = every(self.is_encoded, negated(cuts.is_tall), is_one_layer)
        goes_on = either(cuts.is_tall, is_shared, chunk.number + 1 >= cuts.chunks)
        following = choose(every(is_last, goes_on), chunk.block + 1, chunk.block)
        following = choose(every(cuts.is_tall, equal(following, cuts.blocks)), 0, following)
        column, columns = self._columns(following)
        start = choose(is_last, share.start, block.row + cuts.depth)
        depth = minimum(cuts.depth, share.stop - start)
        plane = Plane(b.buffer, b.offset, b.row_stride, b.column_stride).moved(start, column)
        if self.is_encoded:
            found = self._encoded(b, start, column)
            plane = replace(found.first, row_stride=found.spacing * width)
            depth, columns = ceil_div(columns, width), self._panel_rows(depth) * width
        elif not known(b.column_stride, 1):
            plane, depth, columns = plane.transposed, columns, depth
        is_new = negated(every(is_one_layer, equal(following, chunk.block)))
        exists = every(either(self.is_encoded, self.looks_ahead), following < cuts.blocks, is_new)
        strips = choose(is_shared, cuts.strips, chunk.stop - chunk.first)
        runs = Runs.of(self.e, plane, choose(exists, depth, 0), columns, strips * turns)
        return runs, choose(is_shared, 0, chunk.first), ceil_div(runs.lines, strips)


def _has_dense_rows(a: Matrix) -> bool:
    return len(a.columns.loops) == 1 and known(a.column_stride, 1) and not a.window
