"""Copying blocks between an operand, however it lies in memory, and a kernel's scratch space."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright.codegen.nest import Nest, Walk
from tilewright.ir.types import Type
from tilewright.transforms.emitter import Elementwise, Emitter, Index, Val, every, known, times

_TRANSPOSE_LANES = 8  # wider blocks leave too much to the scalar edges


@dataclass(frozen=True)
class Plane:
    """Element `(i, j)` is `buffer[offset + i * row_stride + j * column_stride]`."""

    buffer: Val
    offset: Index
    row_stride: Index
    column_stride: Index = 1

    def at(self, row: Index, column: Index = 0) -> Index:
        return self.offset + times(row, self.row_stride) + times(column, self.column_stride)

    def moved(self, row: Index, column: Index = 0) -> Plane:
        return replace(self, offset=self.at(row, column))

    @property
    def transposed(self) -> Plane:
        return Plane(self.buffer, self.offset, self.column_stride, self.row_stride)


@dataclass(frozen=True)
class Block:
    """A rectangle of a matrix."""

    row: Index
    rows: Index
    column: Index
    columns: Index


@dataclass(frozen=True)
class Matrix:
    """An operand seen as a matrix, whose rows and columns are each any number of loops.

    `convert` gives the number that the kernel computes with; None means the element itself.
    """

    buffer: Val
    offset: Index
    operand: int
    rows: Walk
    columns: Walk
    convert: Elementwise | None = None

    @staticmethod
    def of(nest: Nest, operand: int, rows: Walk, columns: Walk, element: Type) -> Matrix:
        buffer = nest.buffer(operand)
        convert = None if buffer.element == element else lambda x: x.to(element)
        return Matrix(buffer, nest.offsets[operand], operand, rows, columns, convert)

    def within(self, batch: Walk, counters: list[Index]) -> Matrix:
        """The matrix at one position of the loops around it."""
        return replace(self, offset=self.offset + batch.offset(counters, self.operand))

    @property
    def row_stride(self) -> Index:
        return self.rows.inner.strides[self.operand]

    @property
    def column_stride(self) -> Index:
        return self.columns.inner.strides[self.operand]

    def row_offset(self, row: Index) -> Index:
        return self.offset + self.rows.offset(self.rows.counters(row), self.operand)

    def planes(self, e: Emitter, block: Block) -> Iterator[tuple[Plane, Block]]:
        """Each evenly strided piece of `block`, with its place inside `block`."""
        for down in self.rows.runs(e, block.row, block.rows):
            start = self.offset + self.rows.offset(down.counters, self.operand)
            for across in self.columns.runs(e, block.column, block.columns):
                offset = start + self.columns.offset(across.counters, self.operand)
                plane = Plane(self.buffer, offset, self.row_stride, self.column_stride)
                yield plane, Block(down.skipped, down.length, across.skipped, across.length)


def pack(e: Emitter, source: Matrix, block: Block, target: Plane, lanes: int) -> None:
    """Copy a block to `target`."""
    for plane, piece in _outlined_planes(e, source, block):
        place = target.moved(piece.row, piece.column)
        copy(e, plane, place, piece.rows, piece.columns, lanes, source.convert)


def unpack(e: Emitter, source: Plane, target: Matrix, block: Block, lanes: int) -> None:
    """Copy `source` to a block, rounding to the operand's type."""

    def rounded(value: Val) -> Val:
        return value.to(target.buffer.element)

    for plane, piece in _outlined_planes(e, target, block):
        place = source.moved(piece.row, piece.column)
        copy(e, place, plane, piece.rows, piece.columns, lanes, rounded)


def _outlined_planes(e: Emitter, matrix: Matrix, block: Block) -> Iterator[tuple[Plane, Block]]:
    for _ in e.when(every(block.rows > 0, block.columns > 0)):
        with e.region("tilewright.outline"):
            yield from matrix.planes(e, block)


def clear(e: Emitter, value: Val, buffer: Val, start: Index, count: Index) -> None:
    """Set a whole number of vectors."""
    with e.loop(start, start + count, value.lanes or 1) as at:
        e.store(value, buffer, at)


def copy(
    e: Emitter,
    source: Plane,
    target: Plane,
    rows: Index,
    columns: Index,
    lanes: int,
    convert: Elementwise | None = None,
) -> None:
    """By whole vectors where both run the same way, and by transposing where they cross."""
    if not known(target.column_stride, 1) and known(target.row_stride, 1):
        source, target, rows, columns = source.transposed, target.transposed, columns, rows
    mover = _Mover(e, source, target, convert or (lambda x: x))
    if not known(target.column_stride, 1):
        mover.elements(0, rows, 0, columns)
    elif known(source.column_stride, 1) or known(source.column_stride, 0):
        mover.vectors(rows, columns, lanes)
    elif known(source.row_stride, 1):
        mover.transposing(rows, columns, min(lanes, _TRANSPOSE_LANES))
    else:
        mover.elements(0, rows, 0, columns)


@dataclass(frozen=True)
class _Mover:
    e: Emitter
    source: Plane
    target: Plane
    convert: Elementwise

    def move(self, i: Index, j: Index, lanes: int | None = None) -> None:
        e, repeats = self.e, known(self.source.column_stride, 0)
        value = e.load(self.source.buffer, self.source.at(i, j), None if repeats else lanes)
        e.store(e.splat(self.convert(value), lanes), self.target.buffer, self.target.at(i, j))

    def elements(self, top: Index, bottom: Index, left: Index, right: Index) -> None:
        with self.e.loop(top, bottom) as i, self.e.loop(left, right) as j:
            self.move(i, j)

    def vectors(self, rows: Index, columns: Index, lanes: int) -> None:
        """The last vector of a row overlaps the one before, so no mask is needed."""
        e = self.e
        for is_wide in e.branches(columns >= lanes):
            if not is_wide:
                self.elements(0, rows, 0, columns)
                continue
            with e.loop(0, rows) as i:
                with e.loop(0, columns - lanes, lanes) as j:
                    self.move(i, j, lanes)
                self.move(i, columns - lanes, lanes)

    def transposing(self, rows: Index, columns: Index, lanes: int) -> None:
        """In square blocks; the last of each row and column overlaps the one before."""
        e = self.e
        for is_large in e.branches(e.min(rows, columns) >= lanes):
            if not is_large:
                self.elements(0, rows, 0, columns)
                continue
            with e.loop(0, columns, lanes) as across, e.loop(0, rows, lanes) as down:
                i, j = e.min(down, rows - lanes), e.min(across, columns - lanes)
                read = (
                    e.load(self.source.buffer, self.source.at(i, j + n), lanes)
                    for n in range(lanes)
                )
                for n, vector in enumerate(transpose(e, [self.convert(v) for v in read])):
                    e.store(vector, self.target.buffer, self.target.at(i + n, j))


def transpose(e: Emitter, vectors: list[Val]) -> list[Val]:
    """Swaps the corners of ever smaller squares, each step one shuffle for each vector."""
    lanes, half = len(vectors), len(vectors) // 2
    vectors = list(vectors)
    while half:
        low = [lanes + j - half if j & half else j for j in range(lanes)]
        high = [lanes + j if j & half else j + half for j in range(lanes)]
        for i in (i for i in range(lanes) if not i & half):
            a, b = vectors[i], vectors[i + half]
            vectors[i], vectors[i + half] = e.shuffle(a, b, low), e.shuffle(a, b, high)
        half //= 2
    return vectors
