"""One strip of rows against one block of b: the microkernels, which all contractions call.

They are told every size and address when they run, so one copy serves a whole model. Only a tile
that also runs an epilogue on its registers is emitted in its kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.backends.cpu.kernels import microkernel
from tilewright.backends.cpu.kernels.contraction import thin
from tilewright.backends.cpu.kernels.contraction.segments import Table
from tilewright.backends.cpu.kernels.contraction.sums import add_to_memory
from tilewright.backends.cpu.kernels.microkernel import Accumulators
from tilewright.backends.cpu.kernels.packing import Plane
from tilewright.backends.cpu.kernels.prefetching import Fetcher, Runs, prefetch_row
from tilewright.backends.cpu.plans.ways import Pieces
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, ceil_div, equal, every, maximum, minimum
from tilewright.kernels.routines import Routine


class Strip(NamedTuple):
    """The operands. The rows' starts in `a`, and then in `sums`, follow as further arguments."""

    a: Val  # or the entries of its `Table`
    pieces: Val  # in that
    column: Val  # of the result, at which the block starts
    b: Val
    b_offset: Val
    b_stride: Val  # from one step to the next, where b may be streamed
    spacing: Val  # the panel that starts at column `c` lies `c * spacing` further on
    depth: Val
    sums: Val
    is_fresh: Val  # whether the sums start from `initial`, and not from what is in memory
    initial: Val


@dataclass(frozen=True)
class Line:
    strip: Strip
    starts: Sequence[Val]
    targets: Sequence[Val]

    @property
    def arguments(self) -> list[Val]:
        return [*self.strip, *self.starts, *self.targets]

    def of_height(self, rows: int) -> Line:
        return Line(self.strip, self.starts[:rows], self.targets[:rows])


@dataclass(frozen=True)
class Multiplier:
    """How a tile reads its factors."""

    tile: RegisterTile
    may_stream: bool
    chain: int | None  # steps that a register takes before it is added to memory
    is_shifted: bool  # see `Words`
    pieces: Pieces | None

    def unpacked(self, arguments: Sequence[Val]) -> tuple[Line, Sequence[Val]]:
        count, rows = len(Strip._fields), self.tile.rows
        starts, targets = (arguments[count + n * rows : count + (n + 1) * rows] for n in (0, 1))
        return Line(Strip(*arguments[:count]), starts, targets), arguments[count + 2 * rows :]

    def panel(self, s: Strip, column: Index) -> Plane:
        stride = s.b_stride if self.may_stream else self.tile.columns
        return Plane(s.b, s.b_offset + column * s.spacing, stride)

    def sums(
        self,
        line: Line,
        column: Index,
        vectors: int,
        mask: Val | None,
        fetchers: Sequence[Fetcher],
        chain: tuple[Index, Index] | None = None,
        initial: Val | None = None,
    ) -> list[list[Val]]:
        """Of one tile, over the whole depth or over the first and the count of some steps."""
        tile, s, e, height = self.tile, line.strip, line.strip.a.e, len(line.starts)
        panel, depth = self.panel(s, column), ceil_div(s.depth, tile.group)
        columns = range(0, vectors * tile.lanes, tile.lanes)
        found = Accumulators(e, tile, height, columns, mask, initial)
        if self.pieces is None:
            first, count = chain or (0, depth)
            rows = [Plane(s.a, start + first, 0) for start in line.starts]
            found.steps(rows, panel.moved(first), count, fetchers)
        else:
            done, groups = e.var(0), self.pieces.groups
            shift = (s.column + column) // groups.columns * groups.stride if groups else 0
            carry = [done, *found.variables, *microkernel.carried(fetchers)]
            for buffers, length in Table(s.a, s.pieces).each(e, tile.element, height, carry):
                rows = [Plane(buffer, shift, 0) for buffer in buffers]
                if self.pieces.length is None:
                    found.steps(rows, panel.moved(done), length, fetchers)
                for k in range(self.pieces.length or 0):
                    found.step(rows, panel.moved(done), k)
                done.set(done + (self.pieces.length or length))
        if not self.is_shifted:
            return found.sums
        excess = [e.load(panel.buffer, panel.at(depth, x), tile.lanes) for x in columns]
        return [[total - x for total, x in zip(row, excess)] for row in found.sums]

    def add_to_memory(
        self, line: Line, column: Index, vectors: int, mask: Val | None, fetchers: Sequence[Fetcher]
    ) -> None:
        tile, s, e = self.tile, line.strip, line.strip.a.e
        for chain in self._chains(e, ceil_div(s.depth, tile.group), fetchers):
            sums = self.sums(line, column, vectors, mask, fetchers, chain)
            places = [
                (target + column + v * tile.lanes, mask if v == vectors - 1 else None)
                for target in line.targets
                for v in range(vectors)
            ]
            totals, is_fresh = (
                [x for row in sums for x in row],
                every(s.is_fresh, equal(chain[0], 0)),
            )
            add_to_memory(e, totals, s.sums, places, is_fresh, s.initial)

    def _chains(
        self, e: Emitter, depth: Index, fetchers: Sequence[Fetcher]
    ) -> Iterator[tuple[Index, Index]]:
        """Emits the caller's loop body for each run of steps that the registers sum at once."""
        if self.chain is None:
            yield 0, depth
            return
        with e.loop(0, maximum(depth, 1), self.chain, microkernel.carried(fetchers)) as first:
            yield first, minimum(depth - first, self.chain)


def _fetchers(arguments: Sequence[Val]) -> list[Fetcher]:
    size = len(Runs._fields)
    return [Fetcher(Runs(*arguments[:size]), False), Fetcher(Runs(*arguments[size:]), True)]


@dataclass(frozen=True)
class WholeTiles(Routine):
    """Also takes their count, whether to fetch the next rows of a streamed b, a plane of the
    epilogue's with its number of rows, and `Runs`: the next strip, and the next block of b."""

    multiplier: Multiplier
    height: int

    def emit(self, e: Emitter, arguments: Sequence[Val]) -> None:
        whole, (count, is_distant, *rest) = self.multiplier.unpacked(arguments)
        beside, rows, fetchers = Plane(rest[0], rest[1], rest[2]), rest[3], _fetchers(rest[4:])
        tile, line, s = self.multiplier.tile, whole.of_height(self.height), whole.strip
        with e.loop(0, count * tile.columns, tile.columns, microkernel.carried(fetchers)) as column:
            for _ in e.when(every(self.multiplier.may_stream, is_distant)):
                with e.loop(s.depth, 2 * s.depth) as k:
                    at = self.multiplier.panel(s, column).at(k)
                    prefetch_row(s.b, at, tile.columns, distant=True)
            for target in line.targets:
                prefetch_row(s.sums, target + column, tile.columns, to_write=True)
            with e.loop(0, rows) as row:
                prefetch_row(beside.buffer, beside.at(row, column), tile.columns)
            self.multiplier.add_to_memory(line, column, tile.vectors, None, fetchers)


@dataclass(frozen=True)
class LastTile(Routine):
    """Also takes its column, its columns, too few for a whole tile, and the two `Runs`."""

    multiplier: Multiplier
    height: int
    vectors: int
    is_masked: bool

    def emit(self, e: Emitter, arguments: Sequence[Val]) -> None:
        line, (column, columns, *runs) = self.multiplier.unpacked(arguments)
        lanes, line = self.multiplier.tile.lanes, line.of_height(self.height)
        mask = (
            e.first_lanes(columns - (self.vectors - 1) * lanes, lanes) if self.is_masked else None
        )
        self.multiplier.add_to_memory(line, column, self.vectors, mask, _fetchers(runs))


@dataclass(frozen=True)
class SpareColumns(Routine):
    """As dot products, with each column a row of b. Also takes the first, and their number."""

    multiplier: Multiplier

    def emit(self, e: Emitter, arguments: Sequence[Val]) -> None:
        line, (first, count) = self.multiplier.unpacked(arguments)
        s = line.strip
        rows, columns = [Plane(s.a, at, 0) for at in line.starts], Plane(s.b, s.b_offset, s.depth)
        for found in thin.dots(e, self.multiplier.tile, rows, columns, count, s.depth):
            places = [(line.targets[i] + first + j, None) for i, j, _ in found]
            add_to_memory(e, [x for *_, x in found], s.sums, places, s.is_fresh, s.initial)
