"""Which ways could run a contraction, and the rules that choose among them at run time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tilewright.backends.cpu.candidates.tiles import SHORT_ROWS, Tiling, dots_pay, may_drift
from tilewright.backends.cpu.kernels import microkernel
from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.kernels.packing import Matrix
from tilewright.backends.cpu.plans import ways
from tilewright.backends.cpu.plans.contraction import Way
from tilewright.backends.cpu.plans.encoded import Streaming
from tilewright.backends.cpu.plans.ways import Dots, Extents, FewRows
from tilewright.build.values import (
    Condition,
    either,
    equal,
    every,
    known,
    negated,
    product,
)
from tilewright.ir.dtypes import byte_size
from tilewright.kernels.plans import ALWAYS, NEVER, Rule, assumed
from tilewright.kernels.threads import Grain

_STREAM_WORK = 1 << 15  # elements of the wide factor for a thread
_SHALLOW = 32  # with less depth, storing the result is most of it, and that likes wide blocks
_ROWS_PER_COLUMN = 6  # with fewer, turning a thin b costs more than its dot products save
_SEVERAL = 16  # rows, whose sums stay in L1 while b streams by
_PAGE_BYTES = 4096
_WIDE_ROW = 16  # vectors; the sums of fewer would wait for each other
_STREAMS = 4  # rows of b that one row reads side by side

_Special = Dots | FewRows | Streaming
Ways = tuple[tuple[Way, Rule[Extents]], ...]


class WaysToRun:
    """The ways that a problem's layout allows, with the rules for dynamic sizes."""

    def __init__(self, tiling: Tiling):
        self.tiling, self.p, self.tile, self.chip = tiling, tiling.p, tiling.tile, tiling.chip
        self.x, self.width = self.p.extents, byte_size(self.tile.element)
        self.encoded, b = tiling.encoded, self.p.b
        is_flat = len(b.rows.loops) == 1 and not self.encoded
        self.can_stream = is_flat and microkernel.reads_in_place(b) and known(b.column_stride, 1)

    def each(self) -> Iterator[Ways]:
        x = self.x
        if groups := self.tiling.groups:  # a tile must not straddle two of them
            tiles = self.tiling.way(NEVER, self._rules()[1])
            if tiles.pieces and groups.columns % self.tile.columns == 0:
                yield ((tiles, ALWAYS),)
        elif all(isinstance(size, int) for size in (x.m, x.n, x.k)):
            yield from (((way, ALWAYS),) for way in self._for_static_sizes())
        else:
            yield self._by_rules([*self._special(), (self.tiling.way(*self._rules()), ALWAYS)])

    def _for_static_sizes(self) -> Iterator[Way]:
        x = self.x
        is_usual = (self.tile.rows, self.tile.vectors) == (self.p.tile.rows, self.p.tile.vectors)
        special = [way for way, rule in self._special() if self._is_possible(way, rule)]
        several = [way for way in special if isinstance(way, FewRows) and way.rows > 1]
        if several:  # the cost model knows nothing of what makes tiles slow there
            yield from several if is_usual else ()
            return
        special = special if is_usual else []
        if special and isinstance(special[0], Streaming):
            yield special.pop()  # tiles tie with it on paper, but cannot reach memory's limit
        # The rule is left to run time, so that kernels on either side of it can share their code.
        short = self._rules()[1]
        yield self.tiling.way(NEVER, short)
        if not self.tiling.is_direct:
            yield self.tiling.way(NEVER, NEVER if short.holds(x) else ALWAYS)
        if self.can_stream and x.m <= 4 * ways.STREAMED_ROWS:
            yield self.tiling.way(ALWAYS, NEVER)
        yield from special

    def _by_rules(self, offered: list[tuple[Way, Rule[Extents]]]) -> Ways:
        settled = [(way, rule.settled(self.x)) for way, rule in offered]
        last = next(n for n, (_, rule) in enumerate(settled) if rule is ALWAYS)
        return tuple((way, rule) for way, rule in settled[: last + 1] if rule is not NEVER)

    def _is_possible(self, way: _Special, rule: Rule[Extents]) -> bool:
        if isinstance(way, Streaming):
            return rule.holds(self.x) is True
        if isinstance(way, Dots):
            few, many = (self.x.m, self.x.n) if way.has_few_rows else (self.x.n, self.x.m)
            return bool(few < 2 * self.tile.lanes and few <= max(assumed(many), self.tile.lanes))
        return known(self.x.m, 1) if way.rows == 1 else self.x.m != 1 and rule.holds(self.x) is True

    def _special(self) -> Iterator[tuple[_Special, Rule[Extents]]]:
        if width := self.encoded.first.width if self.encoded else own_panel(self.p):
            yield from () if self.p.a.window else [self._streaming(width)]
            return
        p, x, tile, half = self.p, self.x, self.tile, self.chip.core.l1_bytes // 2
        depths = () if p.b.others else (p.a.columns, p.b.rows)  # scales cut the depth into groups
        is_flat = all(len(walk.loops) == 1 for walk in (*depths, p.b.columns))
        is_plain = is_flat and not p.a.window and not p.b.window and known(p.b.column_stride, 1)
        if is_plain:
            grain = Grain.of(_STREAM_WORK, x.batch * x.n * x.k)
            way = FewRows(1, _STREAMS, tile.lanes, half, may_drift(p, ways.MOST_ADDITIONS), grain)
            least = _WIDE_ROW * tile.lanes
            words = f"one row, and at least {least} columns"
            yield way, Rule(words, lambda x: every(equal(x.m, 1), x.n >= least))
            if not tile.dot:
                yield self._several_rows(way, least)
        if p.a.window or p.b.window:
            return
        drifts = may_drift(p, half // self.width // (2 * tile.lanes))
        if unit := _unit_of_depth(p.b.transposed, tile.lanes):
            dots = Dots(True, half, drifts, Grain.of(_STREAM_WORK, x.batch * x.n * x.k), unit)
            words = "very few rows, and a second factor that lies along the depth"
            yield dots, Rule(words, lambda x: every(dots_pay(tile, x.m, x.k), x.m <= x.n))
        if unit := _unit_of_depth(p.a, tile.lanes):
            dots = Dots(False, half, drifts, Grain.of(_STREAM_WORK, x.batch * x.m * x.k), unit)
            words = "very few columns, and a first factor that lies along the depth"
            pays: Rule[Extents] = Rule(
                words,
                lambda x: every(
                    dots_pay(tile, x.n, x.k),
                    4 * x.n <= 3 * tile.lanes,
                    either(2 * x.n <= tile.lanes, x.m >= _ROWS_PER_COLUMN * x.n),
                ),
            )
            yield dots, pays

    def _streaming(self, width: int) -> tuple[Streaming, Rule[Extents]]:
        """Where tiles can read the panels, they are as good for any more than one row."""
        p, x, core = self.p, self.x, self.chip.core
        fitting = self.chip.isa.registers // 2 // (width // self.tile.lanes)
        most = 1 if self.tiling.is_direct else fitting
        heights = {min(1 << n, most) for n in range(most.bit_length() + 1)}
        way = Streaming(
            heights=(x.m,) if isinstance(x.m, int) else tuple(sorted(heights, reverse=True)),
            width=width,
            sums=min(math.ceil(core.latency * core.multiply_adds), self.chip.isa.registers // 4),
            packs_a=not (microkernel.reads_in_place(p.a) and known(p.a.column_stride, 1)),
            has_whole_panels=known(x.n % width, 0),
            may_drift=may_drift(p, ways.CHAIN),
            grain=Grain.of(_STREAM_WORK, x.batch * x.n * x.k),
        )
        return way, Rule("one row" if most == 1 else f"at most {most} rows", lambda x: x.m <= most)

    def _several_rows(self, one: FewRows, least: int) -> tuple[FewRows, Rule[Extents]]:
        """Tiles read more rows of b side by side than memory, or a set of L1, can take."""
        columns, far = self.chip.isa.registers // 8 * self.tile.lanes, 2 * self.chip.l3_bytes

        def holds(x: Extents) -> Condition:
            collides = equal(x.n * self.width % (_PAGE_BYTES // 2), 0)
            is_far = every(x.k * x.n * self.width > far, x.m <= ways.STREAMED_ROWS)
            return every(x.m <= _SEVERAL, x.n >= least, either(collides, is_far))

        words = f"at most {_SEVERAL} rows, and a second factor that is far or whose rows collide"
        return replace(one, rows=2, columns=columns), Rule(words, holds)

    def _rules(self) -> tuple[Rule[Extents], Rule[Extents]]:
        """When b is streamed, and when it is fetched ahead in small blocks."""
        if self.tiling.is_direct:
            return NEVER, ALWAYS
        most = ways.STREAMED_ROWS
        few: Rule[Extents] = Rule(f"at most {most} rows", lambda x: x.m <= most)
        streams = few.settled(self.x) if self.can_stream else NEVER
        is_static = all(isinstance(size, int) for size in (self.x.m, self.x.n, self.x.k))

        def is_short(x: Extents) -> Condition:
            is_packed = is_static or negated(streams.holds(x))
            return every(x.m <= SHORT_ROWS, x.m <= x.n, x.k >= _SHALLOW, is_packed)

        return streams, Rule(
            f"at most {SHORT_ROWS} rows, as many columns and a depth of {_SHALLOW}", is_short
        )


def own_panel(p: Problem) -> int | None:
    """The columns, if each batch of a b in groups is a panel of a few vectors."""
    b, lanes, inner = p.b, p.tile.lanes, p.b.rows.inner
    sizes = (p.n, inner.size)
    if not b.others or len(b.rows.loops) == 1 or not all(isinstance(x, int) for x in sizes):
        return None
    is_dense = len(b.columns.loops) == 1 and known(b.column_stride, 1)
    is_grouped = all(known(x.row_stride, 0) for x in b.others)
    is_narrow = p.n in range(lanes, p.tile.columns + 1, lanes)
    return assumed(p.n) if is_dense and is_grouped and is_narrow else None


def _unit_of_depth(matrix: Matrix, lanes: int) -> int | None:
    """If its rows lie along the depth, in one run or one for each group: the steps of a group."""
    _, *inner = matrix.columns.loops
    unit = product(loop.size for loop in inner)
    if not known(matrix.column_stride, 1) or not isinstance(unit, int):
        return None
    is_long = 2 * assumed(matrix.columns.inner.size) >= lanes
    fits = matrix.others and is_long and unit <= 2 * ways.MOST_ADDITIONS * lanes
    return unit if fits or not inner else None
