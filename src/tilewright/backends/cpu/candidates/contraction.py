"""The candidates that run a contraction on a register tile.

They differ in which factor is first, in the tile's shape, in how the factors are read and in the
cache blocks. Where the sizes that would decide are dynamic, one plan has a variant for each way.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tilewright.affine import AffineMap
from tilewright.backends.cpu.candidates import contraction_steps, demands
from tilewright.backends.cpu.candidates.instructions import dot_product
from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels import microkernel
from tilewright.backends.cpu.kernels.contraction import segments, words
from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.kernels.launch import CACHE_LINE
from tilewright.backends.cpu.kernels.packing import Matrix
from tilewright.backends.cpu.plans import ways
from tilewright.backends.cpu.plans.contraction import ContractionPlan, Way
from tilewright.backends.cpu.plans.ways import Dots, Extents, FewRows, Groups, Pieces, Tiles
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.values import (
    Condition,
    Index,
    either,
    equal,
    every,
    known,
    maximum,
    negated,
    round_up,
)
from tilewright.dialects.encodings import Panels
from tilewright.dialects.structured import Structured
from tilewright.ir import Value
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import F32, F64, I8, I16, I32, I64, FloatType, MemRefType
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Nest
from tilewright.kernels.placements import Placement, memory_order, placements
from tilewright.kernels.plans import ALWAYS, NEVER, Candidate, Rule, assumed
from tilewright.kernels.regrouping import Changes
from tilewright.kernels.threads import Grain

_TILE_WORK = 1 << 19  # multiply-adds for a thread, which take about as long as handing them over
_STREAM_WORK = 1 << 15  # elements of the wide factor for a thread
_MIN_COLUMNS = 128  # in a block of b, for each strip to be worth fetching
_SHORT_ROWS = 256  # with no more than these, fetching b is a good part of the work
_SHALLOW = 32  # with less depth, storing the result is most of it, and that likes wide blocks
_DEEP = 8  # times the rows and the columns; from there on threads share the depth
_CHAIN = 512  # steps that an f32 register takes before it is added to memory
_SHORT_PIECE = 8  # steps, up to which a piece of a window is not worth a loop
_FINISHED_DEPTH = 256  # with more, a pass over the stored sums costs too little to matter
_FINISHED_WORK = 1 << 21  # multiply-adds; with fewer, it saves too little to be worth compiling
_FINISHED_OPS = 12  # each is emitted once for every register of a tile
_IDLE_ROWS = 0.015  # the share of all rows that may be computed twice, to save the code of an edge
_FETCHED_BYTES = 512  # of each row of a block of b, for memory to deliver it well
_ROWS_PER_COLUMN = 6  # with fewer, turning a thin b costs more than its dot products save
_SEVERAL = 16  # rows, whose sums stay in L1 while b streams by
_PAGE_BYTES = 4096
_FOLD_COST = 5  # of adding up a vector's lanes, in steps along the depth
_WIDE_ROW = 16  # vectors; the sums of fewer would wait for each other
_STREAMS = 4  # rows or panels of b that one row reads side by side
_LARGE = 16  # of a matrix's side, from which on the code is the same for any size
_WINDOW = 8  # trips of a loop in a sum of loops, up to which its size is built into the code

Ways = tuple[tuple[Way, Rule[Extents]], ...]


def is_mostly_dynamic(group: Group) -> bool:
    """Whether a side of the result that tiles reuse a factor along is dynamic."""
    bounds, found = group.first.view.bounds(), next(placements(group.first.view))
    return any(bounds[loop] is None for loop in (*found.rows, *found.columns)) and any(
        bounds[loop] != 1 for loop in found.rows
    )


def candidates(group: Group, chip: Chip, constants: Collection[int] = ()) -> Iterator[Candidate]:
    """Those of `constants` may be encoded. An operand that is encoded already must be read so."""
    view = group.first.view
    if view.elements[-1] not in (F32, F64, I8, I16, I32, I64) or 0 in view.bounds():
        return
    placed = [x for x in placements(view) if any(view.bounds()[loop] != 1 for loop in x.columns)]
    offers = [_Offer.of(group, chip, placement, ()) for placement in placed]
    if None in view.bounds():  # a further kernel may cost anything, so it is a last resort
        direct = [offer for offer in offers if not offer.changes.turned]
        offers = direct if direct and not group.encodings else offers
    elif group.paddings:
        offers += [_Offer.of(group, chip, x, tuple(group.paddings)) for x in placed]
    offers += filter(None, (offer.in_groups() for offer in list(offers)))
    for offer in offers:
        yield from offer.candidates(constants)


@dataclass(frozen=True)
class _Offer:
    """One placement, with the group as the plan's changes would leave it."""

    group: Group
    chip: Chip
    placement: Placement
    changes: Changes
    view: Structured
    groups: Groups | None = None

    @staticmethod
    def of(group: Group, chip: Chip, placement: Placement, copied: tuple[int, ...]) -> _Offer:
        view, changes = group.first.view if copied else group.unpadded, Changes(copied)
        nest, output, columns = Nest.sketch(view), len(view.inputs), placement.columns
        b = placement.factors(view)[1].operand
        # Tiles store whole vectors, so the columns must be one dense run of the result.
        dense = nest.walk(columns, True, [output]).inner
        long = (loop for loop in columns if not known(nest.loops[loop].size, 1))
        outer = tuple(loop for loop in long if loop not in dense.numbers)
        if known(dense.strides[output], 1) and not (outer and b in group.encodings):
            inner = tuple(loop for loop in columns if loop not in outer)
            placement = replace(placement, batch=(*placement.batch, *outer), columns=inner)
            return _Offer(group, chip, placement, changes, view)
        order = memory_order(view, b)
        if encoding := group.encodings.get(b):
            order = [(view.maps[b].positions or ())[axis] for axis in encoding.columns]
        columns = tuple(loop for loop in order if loop in columns)
        turned, bounds = (*placement.batch, *placement.rows, *columns), view.bounds()
        sums = Value(MemRefType(tuple(bounds[loop] for loop in turned), view.elements[-1]), None, 0)
        maps = (*view.maps[:-1], AffineMap.of_dims(view.num_loops, turned))
        view, changes = view._replace(outputs=(sums,), maps=maps), replace(changes, turned=turned)
        return _Offer(group, chip, replace(placement, columns=columns), changes, view)

    def in_groups(self) -> _Offer | None:
        """With the last batch loop among the columns, so that all groups share a strip's table."""
        placed, bounds, nest = self.placement, self.view.bounds(), Nest.sketch(self.view)
        if self.changes.turned or self.changes.copied or not placed.batch:
            return None
        loop, output = placed.batch[-1], len(self.view.inputs)
        count, columns = bounds[loop], nest.walk(placed.columns).size
        stride = nest.loops[loop].strides[placed.factors(self.view)[0].operand]
        if not (isinstance(count, int) and isinstance(columns, int) and isinstance(stride, int)):
            return None
        wider = replace(placed, batch=placed.batch[:-1], columns=(loop, *placed.columns))
        is_padded = any(
            low is not None and loop in index.dims
            for operand, padding in self.group.paddings.items()
            for low, index in zip(padding.low, self.view.maps[operand].results)
        )
        if is_padded or stride < 0 or len(nest.walk(wider.columns, True, [output]).loops) > 1:
            return None
        return replace(self, placement=wider, groups=Groups(count, columns, stride))

    def candidates(self, constants: Collection[int]) -> Iterator[Candidate]:
        chip, view, group = self.chip, self.view, self.group
        b = self.placement.factors(view)[1]
        paddings = {} if self.changes.copied else group.paddings
        p = Problem.sketch(view, self.placement, paddings, chip.isa.tile(view.elements[-1]))
        fused: tuple[str, ...] = ("padding",) if paddings else ()
        fused += ("epilogue",) if group.epilogue and not self.changes.turned else ()
        loops, kept = self._open(p), group.first.view.maps[-1].positions or ()
        opened = loops, tuple(axis for axis, loop in enumerate(kept) if loop in loops)
        can_finish = "epilogue" in fused and self._can_finish()
        for tile in self._tiles(p):
            encoding = self._encoding(p, tile)
            given = group.encodings
            if given and given != {b.operand: encoding}:
                continue
            may_encode = encoding and (given or b.operand in constants)
            encoding = encoding if may_encode else None
            is_whole = known(p.n % tile.lanes, 0)
            offered = _Ways(p, tile, chip, encoding is not None, can_finish)
            for found in offered.in_groups(self.groups) if self.groups else offered.each():
                plan = ContractionPlan(
                    chip.isa.name, tile, self.placement, found, is_whole, encoding, fused
                )
                plan = replace(plan, changes=self.changes, open_loops=opened)
                yield Candidate(plan, contraction_steps.steps(plan, p, group, chip))

    def _can_finish(self) -> bool:
        """Whether the epilogue is light, and its arrays run along the columns or stand still."""
        group, view = self.group, self.group.epilogue
        assert view is not None
        if group.keeps_sums or group.first.initial[0] is None or len(view.outputs) > 1:
            return False
        nest = Nest.sketch(self.view).with_epilogue(Nest.sketch(view))
        operands = range(len(self.view.operands), len(nest.arrays))
        *outer, inner = nest.walk(self.placement.columns, True, operands).loops
        is_dense = all(known(inner.strides[n], 0) or known(inner.strides[n], 1) for n in operands)
        return not outer and is_dense and demands.operation_count(view) <= _FINISHED_OPS

    def _tiles(self, p: Problem) -> list[RegisterTile]:
        """Another shape is for sizes that the usual one fits badly, so those must be static."""
        usual = p.tile
        if dot := dot_product(self.chip, usual.element, *self.placement.factors(self.view)):
            return [replace(usual, dot=dot)]
        others = (replace(usual, rows=r, vectors=v) for r, v in self.chip.isa.other_shapes)
        if self.groups:
            return [usual, *others]
        if not isinstance(p.m, int) or not isinstance(p.n, int):
            return [usual]
        return [usual, *(tile for tile in others if _fits_better(tile, usual, p.m, p.n))]

    def _encoding(self, p: Problem, tile: RegisterTile) -> Panels | None:
        """What would let tiles read b with no packing, if any encoding would."""
        loops, placed = self.view.maps[p.b.operand].positions, self.placement
        if loops is None or p.b.convert or p.b.window or self.changes.copied:
            return None
        if sorted(loops) != sorted((*placed.depth, *placed.columns)) or assumed(p.n) < tile.columns:
            return None
        depth, columns = (tuple(map(loops.index, x)) for x in (placed.depth, placed.columns))
        return Panels.of(tile.columns, depth, columns)

    def _open(self, p: Problem) -> tuple[int, ...]:
        """The loops of each large side, but for those of a window, or of a short run in memory."""
        bounds, sides = self.view.bounds(), zip(self.placement.axes, (p.batch.size, p.m, p.n, p.k))
        large = [loop for loops, size in sides if _is_large(size) for loop in loops]
        sums = (x.dims for map in self.view.maps for x in map.results if len(x.dims) > 1)
        windows = {d for d in itertools.chain(*sums) if d in self.placement.depth}
        small = {d for d in windows if assumed(bounds[d]) <= _WINDOW}
        return tuple(loop for loop in large if loop not in small and bounds[loop] != 1)


def _is_large(size: Index) -> bool:
    return assumed(size) >= _LARGE


def _fits_better(tile: RegisterTile, usual: RegisterTile, m: int, n: int) -> bool:
    """Whether its whole tiles cover more of the result, and so leave less to the slower edges."""

    def covered(x: RegisterTile) -> int:
        return (m + 1) // x.rows * x.rows * ((n + x.lanes - 1) // x.columns * x.columns)

    return covered(tile) > 1.05 * covered(usual)


class _Ways:
    """The ways that a problem's layout allows, with the rules for dynamic sizes."""

    def __init__(
        self, p: Problem, tile: RegisterTile, chip: Chip, is_encoded: bool, can_finish: bool
    ):
        self.p, self.tile, self.chip, self.is_encoded = p, tile, chip, is_encoded
        self.x, self.width = p.extents, byte_size(tile.element)
        x = self.x
        is_short = isinstance(x.k, int) and x.k <= _FINISHED_DEPTH and isinstance(x.n, int)
        is_long = math.prod(map(assumed, (x.batch, x.m, x.n, x.k))) >= _FINISHED_WORK
        self.can_finish = can_finish and is_short and is_long
        is_flat = len(p.b.rows.loops) == 1 and not is_encoded
        self.can_stream = (
            is_flat and microkernel.reads_in_place(p.b) and known(p.b.column_stride, 1)
        )

    def each(self) -> Iterator[Ways]:
        x, special = self.x, list(self._special())
        if not all(isinstance(size, int) for size in (x.m, x.n, x.k)):
            yield self._by_rules([*special, (self._tiles(*self._rules()), ALWAYS)])
            return
        is_usual = (self.tile.rows, self.tile.vectors) == (self.p.tile.rows, self.p.tile.vectors)
        possible = [way for way, _ in special if is_usual and self._is_possible(way)]
        if any(
            isinstance(way, FewRows) and way.rows > 1 and rule.holds(x)
            for way, rule in special
            if way in possible
        ):
            yield ((next(way for way in possible if isinstance(way, FewRows)), ALWAYS),)
            return
        possible = [way for way in possible if not isinstance(way, FewRows) or way.rows == 1]
        if self.is_encoded and possible and x.n >= _WIDE_ROW * self.tile.lanes:
            # Tiles tie with it where memory is the limit, but one stream cannot reach that limit.
            yield ((possible.pop(), ALWAYS),)
        # The rule is left to run time, so that kernels on either side of it can share their code.
        short = self._rules()[1]
        others = () if self.is_encoded else (NEVER if short.holds(x) else ALWAYS,)
        for looks_ahead in (short, *others):
            yield ((self._tiles(NEVER, looks_ahead), ALWAYS),)
        if self.can_stream and x.m <= 4 * ways.STREAMED_ROWS:
            yield ((self._tiles(ALWAYS, NEVER), ALWAYS),)
        yield from (((way, ALWAYS),) for way in possible)

    def in_groups(self, groups: Groups) -> Iterator[Ways]:
        """A tile must not straddle two of them."""
        way = self._tiles(NEVER, self._rules()[1], groups)
        if way.pieces and groups.columns % self.tile.columns == 0:
            yield ((way, ALWAYS),)

    def _by_rules(self, offered: list[tuple[Way, Rule[Extents]]]) -> Ways:
        settled = [(way, rule.settled(self.x)) for way, rule in offered]
        last = next(n for n, (_, rule) in enumerate(settled) if rule is ALWAYS)
        return tuple((way, rule) for way, rule in settled[: last + 1] if rule is not NEVER)

    def _is_possible(self, way: Dots | FewRows) -> bool:
        if isinstance(way, Dots):
            few, many = (self.x.m, self.x.n) if way.has_few_rows else (self.x.n, self.x.m)
            return bool(few < 2 * self.tile.lanes and few <= max(assumed(many), self.tile.lanes))
        return known(self.x.m, 1) if way.rows == 1 else 1 < assumed(self.x.m) <= _SEVERAL

    def _may_drift(self, step: int) -> bool:
        """Whether a sum in memory could take too many additions, at one for each `step`."""
        is_short = isinstance(self.x.k, int) and self.x.k <= step * ways.MOST_ADDITIONS
        return isinstance(self.tile.element, FloatType) and not is_short

    def _special(self) -> Iterator[tuple[Dots | FewRows, Rule[Extents]]]:
        p, x, tile, half = self.p, self.x, self.tile, self.chip.core.l1_bytes // 2
        is_flat = all(len(walk.loops) == 1 for walk in (p.a.columns, p.b.rows, p.b.columns))
        is_plain = is_flat and not p.a.window and not p.b.window and known(p.b.column_stride, 1)
        if microkernel.reads_in_place(p.a) if self.is_encoded else is_plain:
            columns = _STREAMS * tile.columns if self.is_encoded else tile.lanes
            grain = Grain.of(_STREAM_WORK, x.batch * x.n * x.k)
            way = FewRows(1, _STREAMS, columns, half, self._may_drift(ways.MOST_ADDITIONS), grain)
            least = _WIDE_ROW * tile.lanes
            words = f"one row, and at least {least} columns"
            yield way, Rule(words, lambda x: every(equal(x.m, 1), x.n >= least))
            if not self.is_encoded and not tile.dot:
                yield self._several_rows(way, least)
        if self.is_encoded or p.a.window or p.b.window:
            return
        may_drift = self._may_drift(half // self.width // (2 * tile.lanes))
        if _lies_along_the_depth(p.b.transposed):
            dots = Dots(True, half, may_drift, Grain.of(_STREAM_WORK, x.batch * x.n * x.k))
            words = "very few rows, and a second factor that lies along the depth"
            yield dots, Rule(words, lambda x: every(_dots_pay(tile, x.m, x.k), x.m <= x.n))
        if _lies_along_the_depth(p.a):
            dots = Dots(False, half, may_drift, Grain.of(_STREAM_WORK, x.batch * x.m * x.k))
            words = "very few columns, and a first factor that lies along the depth"
            pays: Rule[Extents] = Rule(
                words,
                lambda x: every(
                    _dots_pay(tile, x.n, x.k),
                    either(2 * x.n <= tile.lanes, x.m >= _ROWS_PER_COLUMN * x.n),
                ),
            )
            yield dots, pays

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
        most = ways.STREAMED_ROWS
        few: Rule[Extents] = Rule(f"at most {most} rows", lambda x: x.m <= most)
        if self.is_encoded:
            return NEVER, ALWAYS
        streams = few.settled(self.x) if self.can_stream else NEVER
        is_static = all(isinstance(size, int) for size in (self.x.m, self.x.n, self.x.k))

        def is_short(x: Extents) -> Condition:
            is_packed = is_static or negated(streams.holds(x))
            return every(x.m <= _SHORT_ROWS, x.m <= x.n, x.k >= _SHALLOW, is_packed)

        return streams, Rule(
            f"at most {_SHORT_ROWS} rows, as many columns and a depth of {_SHALLOW}", is_short
        )

    def _tiles(
        self, streams: Rule[Extents], looks_ahead: Rule[Extents], groups: Groups | None = None
    ) -> Tiles:
        p, x, tile, chip, width = self.p, self.x, self.tile, self.chip, self.width

        def is_deep(x: Extents) -> Condition:
            is_small = x.m * x.n <= _SHORT_ROWS**2
            return either(streams.holds(x), every(is_small, x.k >= _DEEP * maximum(x.m, x.n)))

        def has_dots(x: Extents) -> Condition:
            spare = x.n % tile.lanes
            pays = every(spare > 0, _dots_pay(tile, 2 * spare, x.k))
            return every(negated(streams.holds(x)), pays)

        strip = min(chip.core.l1_bytes * 3 // 4 // tile.rows, chip.l2_bytes // 2 // _MIN_COLUMNS)
        deepest, chain = strip // width * tile.group, _CHAIN * tile.group
        is_in_place = microkernel.reads_in_place(p.a) and known(p.a.column_stride, 1)
        is_in_place = words.are_in_place(p, tile) if tile.dot else is_in_place
        is_in_place = is_in_place and not groups
        pieces = None if is_in_place or streams is not NEVER else self._pieces(deepest, groups)
        deepest = min(deepest, chain) if pieces else deepest
        finishes = self.can_finish and streams is NEVER and assumed(x.k) <= deepest
        spare = x.n % tile.columns
        widths = () if known(spare, 0) else tuple(range(tile.vectors, 0, -1))
        if isinstance(spare, int) and (finishes or not _is_large(x.n)):
            widths = tuple(n for n in widths if (n - 1) * tile.lanes < spare)
        ahead = deepest
        if (
            p.b.is_plane
            and known(p.b.column_stride, 1)
            and not (self.is_encoded or finishes or pieces)
        ):
            ahead = min(deepest, chip.l2_bytes // 4 // _FETCHED_BYTES * tile.group)
        step = min(ahead // 2, chain) if streams is NEVER else ways.STREAMED_DEPTH
        grain = Grain.of(_TILE_WORK, x.batch * round_up(x.m, tile.rows) * x.n * x.k // tile.group)
        deep = Rule("a long depth, or a streamed factor", is_deep).settled(x)
        is_whole = finishes or (pieces is not None and pieces.length is not None)
        may_dot = widths and not (tile.dot or pieces or finishes)
        return Tiles(
            not is_in_place and pieces is None,
            pieces,
            is_in_place and len(p.a.rows.loops) == len(p.out.rows.loops) == 1,
            self.is_encoded,
            finishes,
            streams,
            looks_ahead,
            self._fetched_lines() if looks_ahead is not NEVER else 0,
            NEVER if grain.work is None or is_whole else deep,
            Rule("a few spare columns", has_dots) if may_dot else NEVER,
            deepest,
            ahead,
            chip.l2_bytes,
            _heights(tile, x.m, is_shared=not finishes),
            widths,
            not isinstance(x.n, int) or x.n >= tile.columns,
            None if tile.element != F32 or deepest <= chain or finishes else _CHAIN,
            self._may_drift(step),
            grain,
        )

    def _fetched_lines(self) -> int:
        """A block is fetched in the time of four strips, or of two if there are no more."""
        if not (self.is_encoded or self.p.b.is_plane):
            return 0
        lines = -(-self.tile.columns * self.width // CACHE_LINE)
        return 2 * lines if assumed(self.x.m) <= 3 * self.tile.rows else lines

    def _pieces(self, deepest: int, groups: Groups | None) -> Pieces | None:
        walk, depth = segments.pieces_of(self.p.a), self.x.k
        if walk is None or self.tile.dot or not isinstance(depth, int):
            return None
        length, is_cut = assumed(walk.inner.size), bool(segments.cutting(self.p.a))
        if is_cut and groups:
            return None
        if length <= _SHORT_PIECE and depth <= min(_FINISHED_DEPTH, deepest):
            return Pieces(length, groups)
        return None if is_cut else Pieces(None, groups)


def _heights(tile: RegisterTile, rows: Index, is_shared: bool) -> tuple[int, ...]:
    """Of the tiles that so many rows need, falling. One that is too high repeats a row."""
    usual = {tile.rows, tile.rows - 1}
    if not isinstance(rows, int):
        return tuple(sorted({*usual, *range(tile.rows, 0, -2)}, reverse=True))
    strips = -(-rows // tile.rows)
    high, low = -(-rows // strips), rows // strips
    if is_shared and _is_large(rows):
        return tuple(sorted({*usual, high, low}, reverse=True))
    return (high,) if high * strips - rows <= _IDLE_ROWS * rows else (high, low)


def _lies_along_the_depth(matrix: Matrix) -> bool:
    return len(matrix.columns.loops) == 1 and known(matrix.column_stride, 1)


def _dots_pay(tile: RegisterTile, count: Index, depth: Index) -> Condition:
    """Whether `count` dot products cost less than one vector of columns."""
    cost = count * (depth + _FOLD_COST * tile.lanes)
    return every(count < tile.lanes, cost <= depth * tile.lanes)
