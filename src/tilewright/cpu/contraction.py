"""The kernel for `out += f(a) * g(b)` over any linear maps: matmuls and convolutions alike.

The scheduler picks the loops of the register tile. The others join them in four walks: batch,
rows, columns and depth. Around the tile come the cache blocks:

    for each batch, block of columns and chunk of rows, in parallel:
      for each block of depth:
        pack that block of b into panels one tile wide      # stays in L2
        for each strip of rows:                             # stays in L1; in place if it can be
          for each panel: one register tile
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.codegen import bodies
from tilewright.codegen.nest import Nest, Walk
from tilewright.cpu import microkernel, packing
from tilewright.cpu.chips import Chip
from tilewright.cpu.launch import CACHE_LINE, Scratch, Task, tasks, threads_for
from tilewright.cpu.microkernel import Rows
from tilewright.cpu.packing import Block, Matrix, Plane
from tilewright.cpu.templates import Placement, RegisterTile
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Trait, Value
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import F32, F64, I8, I16, I32, I64
from tilewright.transforms.emitter import (
    Condition,
    Emitter,
    Index,
    Val,
    ceil_div,
    equal,
    every,
    known,
    negated,
    round_up,
)

_PRODUCTS = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}
_STRIP_BYTES = 12 * 1024  # of L1, for the rows of a; b streams through the rest
_WORK_PER_THREAD = 1 << 17  # multiply-adds
_TASKS_PER_THREAD = 4  # so that a slow thread holds up the end by little
_ROWS_PER_PACKING = 256  # enough to make the packing of b a few percent of the work
_ROWS_AHEAD = 6  # of b, while packing: the hardware does not prefetch across pages
_STREAMED_DEPTH = 8  # rows of b that are read side by side, where it is read in place


@dataclass(frozen=True)
class Factor:
    """One side of the product: a value of the body that depends on just one array operand."""

    operand: int
    value: Value


@dataclass(frozen=True)
class Contraction:
    """A structured op that the scheduler has put on a register tile."""

    view: Structured
    a: Factor
    b: Factor
    tile: RegisterTile
    placement: Placement
    chip: Chip

    @property
    def plan(self) -> str:
        p, count = self.placement, self.view.num_loops
        row = f"d{p.row}" if p.row < count else "one"
        return f"{self.chip.isa.name} {self.tile}: rows {row}, lanes d{p.lane}, depth d{p.depth}"

    def emit(self, e: Emitter, nest: Nest, initial: Sequence[Val | None]) -> None:
        _Kernel(e, self, nest, initial[0]).emit()


def match(view: Structured, chip: Chip) -> Contraction | None:
    factors = _factors(view)
    if factors is None or (element := view.elements[-1]) not in (F32, F64, I8, I16, I32, I64):
        return None
    tile = chip.isa.tile(element)
    for a, b in (factors, factors[::-1]):
        if placement := _place(view, tile, (a.operand, b.operand, -1)):
            return Contraction(view, a, b, tile, placement, chip)
    return None


def _factors(view: Structured) -> tuple[Factor, Factor] | None:
    update = bodies.update_of(view, 0) if len(view.outputs) == 1 else None
    product = update and update.term.made_by(_PRODUCTS.get(update.op.name, ""))
    is_plain = all(
        op.has(Trait.ELEMENTWISE | Trait.CONSTANT) for op in view.body.without_terminator()
    )
    if not product or not is_plain or not bodies.is_lanewise(view.body):
        return None
    factors = []
    for value in product.operands:
        arguments = bodies.dependencies(value, view.body)[1]
        arrays = [
            argument.index for argument in arguments if is_array(view.operands[argument.index])
        ]
        if len(arrays) != 1:
            return None
        factors.append(Factor(arrays[0], value))
    return factors[0], factors[1]


def _place(view: Structured, tile: RegisterTile, operands: Sequence[int]) -> Placement | None:
    """Inner loops are offered first, and last a unit loop for the rows of an op that has none."""
    maps = [view.maps[operand].linear() for operand in operands]
    if None in maps or view.maps[-1].positions is None or 0 in view.bounds():
        return None
    layout = getattr(view.outputs[0].type, "strided", None)
    if layout is None or layout.strides[-1:] != (1,):  # tiles store whole vectors
        return None
    bounds = view.bounds()
    order = [d for d in reversed(range(view.num_loops)) if bounds[d] != 1]
    unit_axis = [[0] * len(order) + [1]]
    accesses = []
    for rows, has_unit in zip(maps, (True, False, True)):
        matrix = [[row.coefficients[d] for d in order] + [0] for row in rows or ()]
        accesses.append(unit_axis * has_unit + [row for row in matrix if any(row)])
    if not all(accesses):
        return None
    order.append(view.num_loops)
    found = tile.place([(*bounds, 1)[d] for d in order], accesses)
    if found is None or order[found.lane] != view.maps[-1].positions[-1]:
        return None
    return Placement(order[found.row], order[found.lane], order[found.depth])


class _Kernel:
    def __init__(self, e: Emitter, op: Contraction, nest: Nest, initial: Val | None):
        self.e, self.tile, self.initial = e, op.tile, initial
        self.batch, rows, columns, depth = _walks(op, nest)
        self.m, self.n, self.k = rows.size, columns.size, depth.size
        self.a = self._factor(nest, op.a, rows, depth)
        self.b = self._factor(nest, op.b, depth, columns)
        self.out = Matrix.of(nest, len(nest.arrays) - 1, rows, columns, op.tile.element)
        width = byte_size(op.tile.element)
        self.max_depth = _STRIP_BYTES // (op.tile.rows * width)
        panels = op.chip.l2_bytes // 2 // (self.max_depth * op.tile.columns * width)
        self.max_columns = max(panels, 1) * op.tile.columns

    def _factor(self, nest: Nest, factor: Factor, rows: Walk, columns: Walk) -> Matrix:
        view, matrix = nest.view, Matrix.of(nest, factor.operand, rows, columns, self.tile.element)

        def convert(element: Val) -> Val:
            scalars = [None if is_array(value) else self.e.val(value) for value in view.operands]
            scalars[factor.operand] = element
            return bodies.evaluate(self.e, view.body, scalars, only=factor.value)[0]

        return replace(matrix, convert=None if factor.value.op is None else convert)

    def emit(self) -> None:
        e = self.e
        for _ in e.when(every(self.batch.size > 0, self.m > 0, self.n > 0)):
            self._launch()

    def _launch(self) -> None:
        e, tile, m, n, k = self.e, self.tile, self.m, self.n, self.k
        batches = self.batch.size
        threads = threads_for(e, batches * round_up(m, tile.rows) * n * k, _WORK_PER_THREAD)

        # With one strip of rows, each element of b is used once, and packing cannot pay.
        can_stream = microkernel.reads_in_place(self.b) and known(self.b.column_stride, 1)
        self.streams: Condition = every(can_stream and len(self.b.rows.loops) == 1, m <= tile.rows)
        widest = e.select(self.streams, self.max_depth * tile.rows, self.max_columns)
        blocks = ceil_div(n, widest)
        blocks = e.select(batches * blocks < 4 * threads, round_up(blocks, threads), blocks)
        self.block_columns = round_up(ceil_div(n, blocks), tile.columns)
        blocks = ceil_div(n, self.block_columns)
        some = e.max(k, 1)
        packed_depth = ceil_div(some, ceil_div(some, self.max_depth))
        self.block_depth = e.select(self.streams, _STREAMED_DEPTH, packed_depth)

        others = batches * blocks
        needed = ceil_div(threads, others)
        welcome = ceil_div((threads - 1) * 2 * _TASKS_PER_THREAD, others)
        chunks = e.max(needed, e.min(welcome, m // _ROWS_PER_PACKING))
        chunk_rows = round_up(ceil_div(m, chunks), tile.rows)
        chunks = ceil_div(m, chunk_rows)

        scratch = Scratch(tile.element)
        self.panels = scratch.reserve(self.block_depth * self.block_columns)
        self.strip = scratch.reserve(self.block_depth * tile.rows)
        with tasks(e, others * chunks, threads, scratch) as task:
            block, chunk = task.number % blocks, task.number // blocks % chunks
            row, column = chunk * chunk_rows, block * self.block_columns
            part = Block(
                row, e.min(chunk_rows, m - row), column, e.min(self.block_columns, n - column)
            )
            self._task(task, self.batch.counters(task.number // blocks // chunks), part)

    def _task(self, task: Task, batch: list[Index], part: Block) -> None:
        e, tile = self.e, self.tile
        a, b, out = (matrix.within(self.batch, batch) for matrix in (self.a, self.b, self.out))
        with e.loop(0, e.max(self.k, 1), self.block_depth) as start:  # an empty sum is stored too
            depth = e.min(self.block_depth, self.k - start)
            panels = self._panels(task, b, Block(start, depth, part.column, part.columns))
            with e.loop(part.row, part.row + part.rows, tile.rows) as row:
                count = e.min(tile.rows, part.row + part.rows - row)
                left = self._strip(task, a, Block(row, count, start, depth))
                for rows in microkernel.strip(e, tile, 0, count):
                    starts = [left.start(i) for i in rows]
                    targets = [out.row_offset(row + i) + part.column for i in rows]
                    with e.region("tilewright.outline"):
                        line = _Line(left, starts, panels, depth, targets, equal(start, 0))
                        self._line(line, part.columns, self._next_strip(a, row, start))

    def _panels(self, task: Task, b: Matrix, block: Block) -> _Panels:
        """Where the tiles find this block of b: packed, or where it lies."""
        e, tile, start = self.e, self.tile, task.start + self.panels
        for _ in e.when(every(negated(self.streams), block.rows > 0)):
            _pack_panels(e, tile, b, block, task.buffer, start)
        if self.streams is False:
            return _Panels(Plane(task.buffer, start, tile.columns), block.rows)
        in_place = b.row_offset(block.row) + block.column
        plane = Plane(
            e.select(self.streams, b.buffer, task.buffer),
            e.select(self.streams, in_place, start),
            e.select(self.streams, b.row_stride, tile.columns),
        )
        return _Panels(plane, e.select(self.streams, 1, block.rows))

    def _strip(self, task: Task, a: Matrix, block: Block) -> Rows:
        if microkernel.reads_in_place(a) and known(a.column_stride, 1):
            return microkernel.rows_in_place(a, block)
        plane = Plane(task.buffer, task.start + self.strip, self.block_depth)
        packing.pack(self.e, a, block, plane, self.tile.lanes)
        return Rows(task.buffer, plane.at, 1)

    def _next_strip(self, a: Matrix, row: Index, start: Index) -> list[Index]:
        """Where the rows after these lie in a, if each is one stretch of memory."""
        if len(a.columns.loops) > 1 or not known(a.column_stride, 1):
            return []
        return [a.row_offset(row + self.tile.rows + i) + start for i in range(self.tile.rows)]

    def _prefetch_share(self, starts: Sequence[Index], number: Index) -> None:
        """Each tile of a strip asks for its share of the next, which is then there in time."""
        share = self.max_depth * self.tile.columns // self.max_columns
        for start in starts:
            for step in range(0, share, CACHE_LINE // byte_size(self.a.buffer.element)):
                self.e.prefetch(self.a.buffer, start + number * share + step)

    def _line(self, line: _Line, columns: Index, upcoming: Sequence[Index]) -> None:
        """The tiles of one strip: whole ones, then single vectors under a mask."""
        e, tile = self.e, self.tile
        whole = columns // tile.columns * tile.columns
        with e.loop(0, whole, tile.columns) as column:
            for _ in e.when(negated(self.streams)):
                self._prefetch_share(upcoming, column // tile.columns)
            for target in line.targets:
                e.prefetch(self.out.buffer, target + column + (tile.columns - 1))
            self._tile(line, line.panels.at(column, 0), column, tile.vectors, None)
        if not known(columns - whole, 0):
            with e.loop(whole, columns, tile.lanes) as column:
                mask = e.first_lanes(columns - column, tile.lanes)
                self._tile(line, line.panels.at(whole, column - whole), column, 1, mask)

    def _tile(
        self, line: _Line, panel: Plane, column: Index, vectors: int, mask: Val | None
    ) -> None:
        e, tile, buffer = self.e, self.tile, self.out.buffer
        sums = microkernel.multiply(
            e, tile, line.left, line.starts, panel, line.depth, vectors, mask
        )
        totals = [total for row in sums for total in row]
        places = [t + column + v * tile.lanes for t in line.targets for v in range(vectors)]
        for is_fresh in e.branches(self.initial is not None and line.is_first):
            # All are read before any is written, since the last rows of an edge tile may be one.
            before = [
                self.initial if is_fresh else e.load(buffer, at, tile.lanes, mask) for at in places
            ]
            for total, old, at in zip(totals, before, places):
                assert old is not None
                e.store(total + old, buffer, at, mask)


@dataclass(frozen=True)
class _Panels:
    """A block of b. The panel that starts at column `c` lies `c * spacing` further on."""

    first: Plane
    spacing: Index

    def at(self, panel_column: Index, inside: Index) -> Plane:
        return self.first.moved(0, panel_column * self.spacing + inside)


@dataclass(frozen=True)
class _Line:
    """One strip of rows, against one block of b."""

    left: Rows
    starts: Sequence[Index]
    panels: _Panels
    depth: Index
    targets: Sequence[Index]  # where each row of the output starts
    is_first: Condition  # whether no earlier block has been added to the output


def _walks(op: Contraction, nest: Nest) -> tuple[Walk, Walk, Walk, Walk]:
    """The batch, the rows, the columns and the depth. Each ends with its loop of the tile."""
    view, placed = op.view, op.placement
    a, b, out = (view.maps[operand].dims for operand in (op.a.operand, op.b.operand, -1))
    loops = set(range(view.num_loops))

    def ending_with(last: int, members: set[int] | frozenset[int]) -> list[int]:
        return sorted(members - {last}) + [last] * (last in loops)

    depth = nest.walk(ending_with(placed.depth, loops - out))
    rows = nest.walk(ending_with(placed.row, out - b))
    *more, columns = nest.walk(ending_with(placed.lane, (out & b) - a)).loops
    return Walk([*nest.walk(sorted(out & a & b)).loops, *more]), rows, Walk([columns]), depth


def _pack_panels(
    e: Emitter, tile: RegisterTile, b: Matrix, block: Block, buffer: Val, start: Index
) -> None:
    """Panel after panel, each `block.rows` rows of `tile.columns`. Spare lanes are left unset."""
    width = tile.columns
    done: Index = 0
    if known(b.column_stride, 1):  # whole rows at a time, which is how the cache fetches them
        done = block.columns // width * width
        with e.region("tilewright.outline"):
            for plane, piece in b.planes(e, replace(block, columns=done)):
                with e.loop(0, piece.rows) as k, e.loop(0, done, width) as column:
                    for lane in range(0, width, tile.lanes):
                        if lane * byte_size(plane.buffer.element) % CACHE_LINE == 0:
                            e.prefetch(plane.buffer, plane.at(k + _ROWS_AHEAD, column + lane))
                        value = e.load(plane.buffer, plane.at(k, column + lane), tile.lanes)
                        at = start + column * block.rows + (piece.row + k) * width + lane
                        e.store(b.convert(value) if b.convert else value, buffer, at)
    with e.loop(done, block.columns, width) as column:
        part = replace(
            block, column=block.column + column, columns=e.min(width, block.columns - column)
        )
        packing.pack(e, b, part, Plane(buffer, start + column * block.rows, width), tile.lanes)
