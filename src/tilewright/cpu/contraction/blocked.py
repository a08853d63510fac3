"""The general contraction kernel: cache blocks around the register tile.

for each batch, block of columns, chunk of rows and share of the depth, in parallel:
  for each block of depth:
    pack that block of b into panels one tile wide      # stays in L2
    for each strip of rows:                             # stays in L1; in place if it can be
      for each panel: one register tile, which prefetches a little of the next block of b
      the epilogue, after the last block
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.codegen import decisions
from tilewright.codegen.threads import threads_for
from tilewright.cpu import microkernel
from tilewright.cpu.contraction import panels, thin
from tilewright.cpu.contraction.problem import Problem
from tilewright.cpu.contraction.sums import Share, Sums
from tilewright.cpu.contraction.words import Words
from tilewright.cpu.launch import CACHE_LINE, Scratch, Task, tasks
from tilewright.cpu.microkernel import STRETCH, Rows
from tilewright.cpu.packing import Block, Matrix, Plane
from tilewright.ir.dtypes import byte_size
from tilewright.transforms.emitter import (
    Condition,
    Index,
    Val,
    ceil_div,
    either,
    equal,
    every,
    known,
    negated,
    round_up,
)

_STRIP_BYTES = 24 * 1024  # of L1, for the rows of a; b streams through the rest
_MIN_COLUMNS = 128  # in a block of b, for each strip to be worth fetching
_WORK_PER_THREAD = 1 << 17  # multiply-adds
_TASKS_PER_THREAD = 4  # so that a slow thread holds up the end by little
_SHORT_ROWS = 256  # with no more than these, fetching b is a good part of the work
_ROWS_PER_PACKING = 512  # enough to make the packing of b a few percent of the work
_STREAMED_ROWS = 12  # with no more than these, b is read in place
_STREAMED_BYTES = 32 * 1024  # of b at a time, if its rows are short
_STREAMED_DEPTH = 16  # rows of b that are read side by side, where it is read in place
_DISTANT_DEPTH = 4  # the same where b comes from main memory, and the next rows are prefetched
_CACHED_L2S = 16  # what the shared cache is taken to hold, in caches of one core
_PAGE_BYTES = 4096
_DEEP = 8  # times the rows and the columns; from there on threads share the depth
_LINES_PER_STRETCH = 8


@dataclass(frozen=True)
class _Panels:
    """A block of b. The panel that starts at column `c` lies `c * spacing` further on."""

    first: Plane
    spacing: Index

    def at(self, panel_column: Index, inside: Index = 0) -> Plane:
        return self.first.moved(0, panel_column * self.spacing + inside)


@dataclass(frozen=True)
class _Upcoming:
    """Memory that is needed next: `count` runs of `length` elements."""

    plane: Plane
    count: Index
    length: Index


@dataclass(frozen=True)
class _Line:
    """One strip of rows, against one block of b."""

    share: Share
    left: Rows
    row: Index
    rows: Index
    panels: _Panels
    block: Block  # of b
    is_first: Condition  # whether no earlier block has been added to the sums


class Kernel:
    def __init__(self, p: Problem):
        self.p, self.e, self.tile = p, p.e, p.tile
        self.words = Words(p.e, p.op) if p.tile.dot else None
        self.width = byte_size(p.tile.element)
        self.room = p.op.chip.l2_bytes // 2  # for a block of b
        steps = min(_STRIP_BYTES // p.tile.rows, self.room // _MIN_COLUMNS)
        self.max_depth = steps // self.width * p.tile.group
        self.a_in_place = microkernel.reads_in_place(p.a) and known(p.a.column_stride, 1)
        # With so few rows, packing b would cost more than multiplying it.
        can_stream = microkernel.reads_in_place(p.b) and known(p.b.column_stride, 1)
        is_flat = len(p.b.rows.loops) == 1 and not p.is_packed
        self.streams: Condition = every(can_stream and is_flat, p.m <= _STREAMED_ROWS)
        rule = f"at most {2 * p.tile.rows} rows, and a plain row-major factor"
        ways = "in place", "from packed panels"
        decisions.fork(p.e, self.streams, "How is the second factor read?", *ways, rule)
        # A few columns beyond the last whole vector are dot products.
        spare = p.n % p.tile.lanes
        is_static = isinstance(p.n, int) and self.streams is False and not p.tile.dot
        self.dotted = spare if is_static and thin.pays(p.tile, spare * 2, p.k) is True else 0

    def _panel_rows(self, depth: Index) -> Index:
        return self.words.panel_rows(depth) if self.words else depth

    def launch(self) -> None:
        p, e, tile = self.p, self.e, self.tile
        m, n, batches = p.m, p.n, p.batch.size
        work = batches * round_up(m, tile.rows) * n * p.k // tile.group
        threads = threads_for(e, work, _WORK_PER_THREAD)
        wanted = (threads - 1) * _TASKS_PER_THREAD * 2 + 1
        # A last panel that is less than half full goes with the one before.
        self.count = count = e.max((n + tile.columns // 2) // tile.columns, 1)

        is_deep = either(self.streams, every(m <= _SHORT_ROWS, p.k >= _DEEP * e.max(m, n)))
        narrow = e.choose(self.streams, self._streamed_columns, 2 * tile.columns)
        shares_depth = every(is_deep, batches * ceil_div(n, narrow) < 2 * threads)
        sums = Sums(p, e.choose(shares_depth, threads, 1))
        some = e.max(sums.length, 1)
        depth = round_up(ceil_div(some, ceil_div(some, self.max_depth)), tile.group)
        is_large = p.k * n * self.width > _CACHED_L2S * p.op.chip.l2_bytes
        self.is_distant = every(
            self.streams, is_large, n * self.width >= _PAGE_BYTES, m <= tile.rows
        )
        cached = e.max(_STREAMED_BYTES // self.width // n, _STREAMED_DEPTH)
        streamed = e.min(e.choose(self.is_distant, _DISTANT_DEPTH, cached), depth)
        self.depth = e.choose(self.streams, streamed, depth)

        # Small blocks of b leave room in L2 for the next one to arrive meanwhile.
        self.is_short = every(m <= _SHORT_ROWS, m <= n, negated(self.streams))
        blocks = ceil_div(count, e.max(self._widest(depth) // tile.columns, 1))

        def is_level(blocks: Index) -> Condition:
            return either(equal(blocks, 1), count >= wanted, equal(n % (blocks * tile.columns), 0))

        evenly = round_up(blocks, threads)
        evenly = e.choose(either(m < n, every(m < 2 * n, is_level(evenly))), evenly, blocks)
        more = e.choose(self.is_short, e.max(blocks, ceil_div(wanted - 1, batches)), evenly)
        is_scarce = every(batches * blocks < wanted, equal(sums.shares, 1))
        self.blocks = blocks = e.max(e.min(e.choose(is_scarce, more, blocks), count), 1)

        others = batches * blocks * sums.shares
        is_even = either(others >= wanted, every(equal(others % threads, 0), is_level(blocks)))
        chunks = e.min(ceil_div(wanted - 1, others), m // _ROWS_PER_PACKING)
        chunks = round_up(e.max(chunks, 1), e.choose(is_even, 1, threads))
        chunk_rows = round_up(ceil_div(m, chunks), tile.rows)
        chunks = ceil_div(m, chunk_rows)
        cuts = {"depth of a block": self.depth, "blocks of columns": blocks}
        decisions.blocked(
            e, cuts | {"rows of a task": chunk_rows, "shares of the depth": sums.shares}
        )
        self.turn = ceil_div(threads, chunks)  # blocks from one of a thread's tasks to its next

        scratch, steps = Scratch(tile.element), self._panel_rows(self.depth)
        packed = e.choose(self.streams, 0, (ceil_div(count, blocks) + 1) * tile.columns * steps)
        self.panels = scratch.reserve(0 if p.is_packed else packed)
        self.stage = scratch.reserve(steps * (tile.columns if self.words else self.dotted))
        self.strip_stride = round_up(steps, tile.lanes) + tile.lanes
        self.strip = scratch.reserve(self.strip_stride * tile.rows)
        with sums.gathered(), tasks(e, others * chunks, threads, scratch) as task:
            row, rest = task.number % chunks * chunk_rows, task.number // chunks
            number, rest = rest % blocks, rest // blocks
            share = sums.share(rest % sums.shares, rest // sums.shares)
            self._task(task, share, row, e.min(chunk_rows, m - row), number)

    def _widest(self, depth: Index) -> Index:
        """The most columns in a block."""
        e = self.e
        small = self.room // (4 if self.a_in_place else 2)
        room = e.choose(self.is_short, small, self.room)
        packed = room // (ceil_div(depth, self.tile.group) * self.width)
        return e.choose(self.streams, self._streamed_columns, packed)

    @property
    def _streamed_columns(self) -> Index:
        return self.p.op.chip.l2_bytes // 4 // self.width // self.e.min(self.p.m, _STREAMED_ROWS)

    def _columns(self, block: Index) -> tuple[Index, Index]:
        """Where a block starts, and its width. Blocks differ by at most one panel."""
        start, stop = (
            x * self.count // self.blocks * self.tile.columns for x in (block, block + 1)
        )
        return start, self.e.choose(block + 1 < self.blocks, stop, self.p.n) - start

    def _task(self, task: Task, share: Share, first: Index, rows: Index, number: Index) -> None:
        p, e, tile = self.p, self.e, self.tile
        a, b = (matrix.within(p.batch, share.counters) for matrix in (p.a, p.b))
        stop = e.max(share.stop, share.start + 1)  # an empty sum is stored too
        with e.loop(share.start, stop, self.depth) as start:
            block = Block(start, e.min(self.depth, share.stop - start), *self._columns(number))
            packed, is_last = self._panels(task, b, block), start + self.depth >= share.stop
            upcoming = self._next_block(b, share, block, number, is_last)
            with e.loop(first, first + rows, tile.rows) as row:
                count = e.min(tile.rows, first + rows - row)
                left = self._strip(task, a, Block(row, count, start, block.rows))
                line = _Line(share, left, row, count, packed, block, equal(start, share.start))
                next_strip = self._next_strip(a, row, block)
                self._whole_tiles(line, (row - first) // tile.rows, upcoming, next_strip)
                self._last_tile(line, next_strip)
                self._dots(line, Plane(task.buffer, task.start + self.stage, block.rows))
                share.finish(Block(row, count, block.column, block.columns), is_last)

    def _panels(self, task: Task, b: Matrix, block: Block) -> _Panels:
        """Where the tiles find this block of b: packed, or where it lies."""
        p, e, tile = self.p, self.e, self.tile
        target = Plane(task.buffer, task.start + self.panels, tile.columns)
        found = _Panels(target, self._panel_rows(block.rows))
        if p.is_packed:
            whole = Plane(b.buffer, block.column * p.k, tile.columns)
            found = _Panels(whole.moved(block.row), p.k)
        elif self.words:
            self.words.pack_panels(b, block, target, task.start + self.stage)
        else:
            for _ in e.when(every(negated(self.streams), block.rows > 0)):
                panels.pack_panels(e, tile, b, block, target)
        for _ in e.when(self._has_dots(block)):
            column = block.columns - self.dotted
            source = found.at(column - column % tile.columns, column % tile.columns)
            with e.loop(0, self.dotted) as j, e.loop(0, block.rows) as k:
                at = task.start + self.stage + j * block.rows + k
                e.store(e.load(source.buffer, source.at(k, j)), task.buffer, at)
        if self.streams is False:
            return found
        plane = Plane(
            e.select(self.streams, b.buffer, task.buffer),
            e.choose(self.streams, b.row_offset(block.row) + block.column, target.offset),
            e.choose(self.streams, b.row_stride, tile.columns),
        )
        return _Panels(plane, e.choose(self.streams, 1, block.rows))

    def _has_dots(self, block: Block) -> Condition:
        return not known(self.dotted, 0) and equal(block.column + block.columns, self.p.n)

    def _strip(self, task: Task, a: Matrix, block: Block) -> Rows:
        if self.a_in_place:
            return microkernel.rows_in_place(a, block)
        plane = Plane(task.buffer, task.start + self.strip, self.strip_stride)
        for _ in self.e.when(block.columns > 0):
            if self.words:
                self.words.pack_strip(a, block, plane)
            else:
                panels.pack_strip(self.e, a, block, plane, self.tile.lanes)
        return Rows(task.buffer, plane.at, 1)

    def _next_strip(self, a: Matrix, row: Index, block: Block) -> _Upcoming | None:
        if len(a.columns.loops) > 1 or not known(a.column_stride, 1) or a.window:
            return None
        plane = Plane(a.buffer, a.row_offset(row + self.tile.rows) + block.row, a.row_stride)
        return _Upcoming(plane, self.e.choose(self.streams, 0, self.tile.rows), block.rows)

    def _next_block(
        self, b: Matrix, share: Share, block: Block, number: Index, is_last: Condition
    ) -> _Upcoming | None:
        """After a task's last block comes, most likely, the first of this thread's next task."""
        p, e, width = self.p, self.e, self.tile.columns
        if b.window or len(b.rows.loops) > 1 or len(b.columns.loops) > 1 or self.is_short is False:
            return None
        following = e.choose(is_last, number + self.turn, number)
        column, columns = self._columns(following)
        start = e.choose(is_last, share.start, block.row + self.depth)
        depth = e.min(self.depth, share.stop - start)
        plane = Plane(b.buffer, b.offset, b.row_stride, b.column_stride).moved(start, column)
        if p.is_packed:
            plane = Plane(b.buffer, column * p.k + start * width, p.k * width)
            depth, columns = ceil_div(columns, width), depth * width
        elif not known(b.column_stride, 1):
            if not known(b.row_stride, 1):
                return None
            plane, depth, columns = plane.transposed, columns, depth
        exists = every(self.is_short, following < self.blocks)
        return _Upcoming(plane, e.choose(exists, depth, 0), e.max(columns, 1))

    def _prefetch(self, upcoming: _Upcoming, piece: Index, lines: int, distant: bool) -> None:
        """The runs are cut into pieces of this many cache lines, which are numbered through."""
        e, buffer = self.e, upcoming.plane.buffer
        step = CACHE_LINE // byte_size(buffer.element)
        pieces = ceil_div(e.max(upcoming.length, 1), lines * step)
        for _ in e.when(piece < upcoming.count * pieces):
            at = upcoming.plane.at(piece // pieces, piece % pieces * (lines * step))
            for line in range(lines):
                e.prefetch(buffer, at + line * step, distant)

    def _prefetch_row(self, row: Plane, distant: bool) -> None:
        """One tile's width, to its last element, since it need not start on a cache line."""
        line = CACHE_LINE // byte_size(row.buffer.element)
        for column in range((self.tile.columns - 1) % line, self.tile.columns, line):
            self.e.prefetch(row.buffer, row.at(0, column), distant)

    def _whole_tiles(
        self, line: _Line, strip: Index, upcoming: _Upcoming | None, next_strip: _Upcoming | None
    ) -> None:
        e, tile, block = self.e, self.tile, line.block
        if isinstance(self.p.n, int) and self.p.n < tile.columns:
            return
        count = block.columns // tile.columns
        stretches = ceil_div(block.rows // tile.group, STRETCH)
        for rows in microkernel.strip(e, tile, 0, line.rows, self.p.m):
            starts, targets = self._places(line, rows)
            needed = [(line.share.buffer, target) for target in targets]
            if self.p.epilogue:
                for i in rows:
                    needed += self.p.epilogue.streams(
                        self.p.batch, line.share.counters, line.row + i, block.column
                    )
            with e.region("tilewright.outline"), e.loop(0, count) as number:
                column = number * tile.columns

                def meanwhile(stretch: Index, number: Index = number) -> None:
                    if next_strip:
                        piece = number * stretches + stretch
                        self._prefetch(next_strip, piece, _LINES_PER_STRETCH // 2, False)
                    if upcoming:
                        piece = (strip * count + number) * stretches + stretch
                        self._prefetch(upcoming, piece, _LINES_PER_STRETCH, True)

                for _ in e.when(every(self.is_distant, equal(strip, 0))):
                    with e.loop(block.rows, 2 * block.rows) as k:
                        self._prefetch_row(line.panels.at(column).moved(k), distant=True)
                for buffer, at in needed:
                    self._prefetch_row(Plane(buffer, at + column, 0), distant=False)
                self._tile(line, starts, targets, column, tile.vectors, None, meanwhile)

    def _last_tile(self, line: _Line, next_strip: _Upcoming | None) -> None:
        """Fewer vectors than a whole tile's, the last of them under a mask."""
        e, tile, block = self.e, self.tile, line.block
        column = block.columns // tile.columns * tile.columns
        rest = block.columns - column - e.choose(self._has_dots(block), self.dotted, 0)
        static = self.p.n % tile.columns - self.dotted
        if known(static, 0):
            return

        def fetch(stretch: Index) -> None:
            assert next_strip is not None
            self._prefetch(next_strip, stretch, 2 * _LINES_PER_STRETCH, True)

        for _ in e.when(rest > 0):
            rest = static if isinstance(static, int) else rest
            for is_low in e.branches(every(self.streams, line.rows <= 2)):
                rows = microkernel.clamped(e, 0, line.rows, 2 if is_low else tile.rows)
                starts, targets = self._places(line, rows)
                may_be_only = not isinstance(self.p.n, int) or self.p.n < tile.columns
                meanwhile = fetch if next_strip and may_be_only and not is_low else None
                for vectors in e.at_most(ceil_div(rest, tile.lanes), range(tile.vectors, 0, -1)):
                    with e.region("tilewright.outline"):
                        last = rest - (vectors - 1) * tile.lanes
                        mask = None if known(last, tile.lanes) else e.first_lanes(last, tile.lanes)
                        self._tile(line, starts, targets, column, vectors, mask, meanwhile)

    def _dots(self, line: _Line, columns: Plane) -> None:
        e, tile = self.e, self.tile
        for _ in e.when(self._has_dots(line.block)):
            starts, targets = self._places(line, microkernel.clamped(e, 0, line.rows, tile.rows))
            depth, first = line.block.rows, line.block.columns - self.dotted
            with e.region("tilewright.outline"):
                for found in thin.dots(
                    e, tile, line.left.buffer, starts, columns, self.dotted, depth
                ):
                    places = [targets[i] + first + j for i, j, _ in found]
                    thin.add(line.share, [x for *_, x in found], places, line.is_first)

    def _places(self, line: _Line, rows: Sequence[Index]) -> tuple[list[Index], list[Index]]:
        """Where each row starts in a, and in the sums."""
        targets = [line.share.row_offset(line.row + i) + line.block.column for i in rows]
        return [line.left.start(i) for i in rows], targets

    def _tile(
        self,
        line: _Line,
        starts: Sequence[Index],
        targets: Sequence[Index],
        column: Index,
        vectors: int,
        mask: Val | None,
        meanwhile: Callable[[Index], None] | None,
    ) -> None:
        e, tile, share, panel = self.e, self.tile, line.share, line.panels.at(column)
        depth = ceil_div(line.block.rows, tile.group)
        sums = microkernel.multiply(
            e, tile, line.left, starts, panel, depth, vectors, mask, meanwhile
        )
        if self.words and self.words.is_shifted:
            below = (panel.at(depth, v * tile.lanes) for v in range(vectors))
            excess = [e.load(panel.buffer, place, tile.lanes) for place in below]
            sums = [[total - x for total, x in zip(row, excess)] for row in sums]
        totals = [total for row in sums for total in row]
        places = [
            (target + column + v * tile.lanes, mask if v == vectors - 1 else None)
            for target in targets
            for v in range(vectors)
        ]
        for is_fresh in e.branches(every(share.replaces, line.is_first)):
            # All are read before any is written, since the last rows of an edge tile may be one.
            before = [
                share.initial if is_fresh else e.load(share.buffer, at, tile.lanes, edge)
                for at, edge in places
            ]
            for total, old, (at, edge) in zip(totals, before, places):
                e.store(total + old, share.buffer, at, edge)
