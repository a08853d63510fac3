"""How register tiles would run a contraction: how they read its factors, and in what blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels import microkernel
from tilewright.backends.cpu.kernels.contraction import segments, words
from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.kernels.contraction.unpacking import TRIP
from tilewright.backends.cpu.kernels.launch import CACHE_LINE
from tilewright.backends.cpu.plans import ways
from tilewright.backends.cpu.plans.encoded import Encoded
from tilewright.backends.cpu.plans.ways import CHAIN, Extents, Groups, Pieces, Tiles
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.values import (
    Condition,
    Index,
    either,
    every,
    known,
    maximum,
    negated,
    round_up,
)
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import F32, FloatType
from tilewright.kernels.plans import NEVER, Rule, assumed
from tilewright.kernels.threads import Grain

_TILE_WORK = 1 << 19  # multiply-adds for a thread, which take about as long as handing them over
_MIN_COLUMNS = 128  # in a block of b, for each strip to be worth fetching
_DEEP = 8  # times the rows and the columns; from there on threads share the depth
_SHORT_PIECE = 8  # steps, up to which a piece of a window is not worth a loop
_FINISHED_DEPTH = 256  # with more, a pass over the stored sums costs too little to matter
_FINISHED_WORK = 1 << 21  # multiply-adds; with fewer, it saves too little to be worth compiling
_IDLE_ROWS = 0.015  # the share of all rows that may be computed twice, to save the code of an edge
_FETCHED_BYTES = 512  # of each row of a block of b, for memory to deliver it well
_FOLD_COST = 5  # of adding up a vector's lanes, in steps along the depth
SHORT_ROWS = 256  # with no more than these, fetching b is a good part of the work
_LARGE = 16  # of a matrix's side, from which on the code is the same for any size


def is_large(size: Index) -> bool:
    return assumed(size) >= _LARGE


def may_drift(p: Problem, step: int) -> bool:
    """Whether a sum in memory could take too many additions, at one for each `step`."""
    is_short = isinstance(p.k, int) and p.k <= step * ways.MOST_ADDITIONS
    return isinstance(p.tile.element, FloatType) and not is_short


def dots_pay(tile: RegisterTile, count: Index, depth: Index) -> Condition:
    """Whether `count` dot products cost less than one vector of columns."""
    cost = count * (depth + _FOLD_COST * tile.lanes)
    return every(count < tile.lanes, cost <= depth * tile.lanes)


@dataclass(frozen=True)
class Tiling:
    p: Problem
    tile: RegisterTile
    chip: Chip
    encoded: Encoded | None
    has_light_epilogue: bool
    groups: Groups | None

    @property
    def is_direct(self) -> bool:
        return self.encoded is not None and self.encoded.is_direct

    def way(self, streams: Rule[Extents], looks_ahead: Rule[Extents]) -> Tiles:
        p, x, tile, chip = self.p, self.p.extents, self.tile, self.chip

        def is_deep(x: Extents) -> Condition:
            is_small = x.m * x.n <= SHORT_ROWS**2
            return either(streams.holds(x), every(is_small, x.k >= _DEEP * maximum(x.m, x.n)))

        def has_dots(x: Extents) -> Condition:
            spare = x.n % tile.lanes
            pays = every(spare > 0, dots_pay(tile, 2 * spare, x.k))
            return every(negated(streams.holds(x)), pays)

        strip = min(chip.core.l1_bytes * 3 // 4 // tile.rows, chip.l2_bytes // 2 // _MIN_COLUMNS)
        deepest, chain = strip // byte_size(tile.element) * tile.group, CHAIN * tile.group
        is_in_place = self._reads_in_place()
        pieces = None if is_in_place or streams is not NEVER else self._pieces(deepest)
        deepest = min(deepest, chain) if pieces else deepest
        if pieces and pieces.take_turns:  # a block has whole windows, and whole trips of a piece
            deepest -= deepest % (pieces.taps * tile.unrolled)
        finishes = streams is NEVER and self._finishes(deepest)
        ahead = deepest
        if (
            p.b.is_plane
            and known(p.b.column_stride, 1)
            and not (self.encoded or finishes or pieces)
        ):
            ahead = min(deepest, chip.l2_bytes // 4 // _FETCHED_BYTES * tile.group)
        grain = Grain.of(_TILE_WORK, x.batch * round_up(x.m, tile.rows) * x.n * x.k // tile.group)
        is_one_share = finishes or (pieces is not None and (pieces.length or pieces.take_turns))
        deep = Rule("a long depth, or a streamed factor", is_deep).settled(x)
        widths = _widths(tile, x.n, is_shared=not finishes)
        may_dot = widths and not (tile.dot or pieces or finishes)
        step = tile.group * tile.unrolled * (pieces.taps if pieces else 1)
        return Tiles(
            packs_a=not is_in_place and pieces is None,
            pieces=pieces,
            is_flat=is_in_place and len(p.a.rows.loops) == len(p.out.rows.loops) == 1,
            is_encoded=self.is_direct,
            depth_step=math.lcm(step, TRIP if self.encoded and not self.is_direct else 1),
            finishes=finishes,
            streams=streams,
            looks_ahead=looks_ahead,
            fetched_lines=0 if looks_ahead is NEVER else self._fetched_lines(),
            is_deep=NEVER if grain.work is None or is_one_share else deep,
            has_dots=Rule("a few spare columns", has_dots) if may_dot else NEVER,
            deepest=deepest,
            deepest_ahead=ahead,
            l2_bytes=chip.l2_bytes,
            heights=_heights(tile, x.m, is_shared=not finishes),
            widths=widths,
            has_whole_tiles=not isinstance(x.n, int) or x.n >= tile.columns,
            chain=None if tile.element != F32 or deepest <= chain or finishes else CHAIN,
            may_drift=may_drift(
                p, min(ahead // 2, chain) if streams is NEVER else ways.STREAMED_DEPTH
            ),
            grain=grain,
        )

    def _reads_in_place(self) -> bool:
        if self.tile.dot:
            return words.are_in_place(self.p, self.tile) and not self.groups
        a = self.p.a
        return microkernel.reads_in_place(a) and known(a.column_stride, 1) and not self.groups

    def _finishes(self, deepest: int) -> bool:
        x = self.p.extents
        if not (self.has_light_epilogue and isinstance(x.k, int) and isinstance(x.n, int)):
            return False
        work = math.prod(map(assumed, (x.batch, x.m, x.n, x.k)))
        return x.k <= min(_FINISHED_DEPTH, deepest) and work >= _FINISHED_WORK

    def _fetched_lines(self) -> int:
        """A block is fetched in the time of four strips, or of two if there are no more."""
        if not (self.encoded or self.p.b.is_plane):
            return 0
        lines = -(-self.tile.columns * byte_size(self.tile.element) // CACHE_LINE)
        if self.encoded and not self.is_direct:  # there are at most half as many bytes
            lines = -(-lines // 2)
        return 2 * lines if assumed(self.p.m) <= 3 * self.tile.rows else lines

    def _pieces(self, deepest: int) -> Pieces | None:
        walk, depth = segments.pieces_of(self.p.a), self.p.k
        if self.tile.dot or not isinstance(depth, int):
            return None
        if walk is None:
            return self._in_turns(min(deepest, CHAIN))
        length, is_cut = assumed(walk.inner.size), bool(segments.cutting(self.p.a))
        if is_cut and self.groups:
            return None
        if length <= _SHORT_PIECE and depth <= min(_FINISHED_DEPTH, deepest):
            return Pieces(length, self.groups)
        return None if is_cut else Pieces(None, self.groups)

    def _in_turns(self, deepest: int) -> Pieces | None:
        """Shares of the depth would cut windows, so no sum may be long enough to need them."""
        taps = segments.taps_of(self.p.a)
        if taps is None or self.groups or may_drift(self.p, deepest // 4):
            return None
        count = assumed(taps.size)
        return Pieces(None, None, count) if count * _SHORT_PIECE <= deepest else None


def _heights(tile: RegisterTile, rows: Index, is_shared: bool) -> tuple[int, ...]:
    """Of the tiles that so many rows need, falling. One that is too high repeats a row."""
    usual = {tile.rows, tile.rows - 1}
    if not isinstance(rows, int):
        return tuple(sorted({*usual, *range(tile.rows, 0, -2)}, reverse=True))
    strips = -(-rows // tile.rows)
    high, low = -(-rows // strips), rows // strips
    if is_shared and is_large(rows):
        return tuple(sorted({*usual, high, low}, reverse=True))
    return (high,) if high * strips - rows <= _IDLE_ROWS * rows else (high, low)


def _widths(tile: RegisterTile, columns: Index, is_shared: bool) -> tuple[int, ...]:
    """In vectors, of the last tile of a strip, falling."""
    spare, every_width = columns % tile.columns, range(tile.vectors, 0, -1)
    if not isinstance(spare, int) or (spare and is_shared and is_large(columns)):
        return tuple(every_width)
    return tuple(n for n in every_width if (n - 1) * tile.lanes < spare)
