"""The steps that a contraction's plan takes, and what each asks of one core."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.backends.cpu.candidates import demands, loops
from tilewright.backends.cpu.candidates.demands import (
    TILE_CYCLES,
    Demands,
    fetching,
    scaled,
    together,
    waiting,
)
from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels.contraction import segments
from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.plans.contraction import ContractionPlan
from tilewright.backends.cpu.plans.encoded import Streaming
from tilewright.backends.cpu.plans.ways import Dots, Extents, FewRows, Tiles
from tilewright.build import bodies
from tilewright.build.values import known
from tilewright.ir.dtypes import byte_size
from tilewright.kernels.groups import Group
from tilewright.kernels.plans import assumed
from tilewright.schedule.throughput import CYCLES, Step

_STRIP_CYCLES = 120  # to find a strip's rows, and call the code for its tiles
_TASK_CYCLES = 500
_PIECE_CYCLES = 12  # to enter a piece of a window, or to work out its addresses
_TAP_CYCLES = 12  # to work out the mask of one vector of a window


def steps(plan: ContractionPlan, p: Problem, group: Group, chip: Chip) -> list[Step]:
    sizes = (demands.size_of(walk) for walk in (p.batch, p.out.rows, p.out.columns, p.a.columns))
    model = _Model(plan, p, chip, *sizes)
    way = plan.way(model.extents)
    if isinstance(way, Tiles):
        own = model.tiles(way)
    elif isinstance(way, Streaming):
        own = model.streaming(way)
    else:
        own = model.few_rows(way) if isinstance(way, FewRows) else model.dots(way)
    threads = way.cuts(plan.tile, model.extents, demands.THREADS).threads
    found = demands.shared((Step(x.name, scaled(x.demands, model.batch)) for x in own), threads)
    found += [waiting("starting", chip.core.launch)]
    found += loops.padding_steps(group, chip, plan.changes.copied, demands.THREADS)
    results, lanes = model.batch * model.m * model.n, plan.tile.lanes
    if plan.changes.turned:
        size = results * byte_size(plan.tile.element)
        is_square = min(model.m, model.n) >= 2 * lanes
        moves = loops.transposing(results, lanes) if is_square else {"instructions": 9 * results}
        found += [Step("turning the result", together(moves, demands.handing_over(size)))]
        found += [waiting("turning the result", 4 * chip.core.launch)]
        found += loops.steps_alone(group.epilogue, chip) if group.epilogue else []
    elif group.epilogue:
        vectors = model.batch * model.m * (math.ceil(model.n / lanes) + 2)
        each = demands.operation_count(group.epilogue) + 2 * len(group.epilogue.operands)
        if isinstance(way, Tiles) and way.finishes:
            each = demands.operation_count(group.epilogue) // 2
        found += demands.shared([Step("epilogue", {"instructions": 2.5 * vectors * each})], threads)
    return found


def _packing(name: str, copying: Demands, moved: Demands) -> Iterator[Step]:
    """A copy has too little arithmetic to hide all of its waits for the caches."""
    yield Step(name, together(copying, moved))
    yield Step(name, {CYCLES: 0, **scaled(moved, 0.4)})


@dataclass(frozen=True)
class _Model:
    """Its steps are for one batch."""

    plan: ContractionPlan
    p: Problem
    chip: Chip
    batch: int
    m: int
    n: int
    k: int

    @property
    def extents(self) -> Extents:
        return Extents(self.batch, self.m, self.n, self.k)

    def _first_read(self, *operands: int) -> Demands:
        """Arrays come from the memory that holds them all, as they would from an earlier call."""
        view = self.p.nest.view
        whole = demands.bytes_of(view, range(len(view.operands)))
        return fetching(self.chip, demands.bytes_of(view, operands) / self.batch, whole)

    @property
    def _a(self) -> Demands:
        return self._first_read(*(each.operand for each in self.p.a.arrays))

    @property
    def _b(self) -> Demands:
        return self._first_read(*(each.operand for each in self.p.b.arrays))

    @property
    def _out(self) -> Demands:
        return self._first_read(self.p.out.operand)

    def tiles(self, way: Tiles) -> Iterator[Step]:
        chip, tile, x, m, n, k = self.chip, self.plan.tile, self.extents, self.m, self.n, self.k
        cuts, width = way.cuts(tile, x, 1), byte_size(tile.element)
        depth, blocks = assumed(cuts.depth), assumed(cuts.blocks)
        layers, strips = math.ceil(k / depth), math.ceil(m / tile.rows)
        streams, dotted = way.streams.holds(x), n % tile.lanes if way.has_dots.holds(x) else 0

        last, shapes = way.heights[0], Counter[tuple[int, int]]()
        for rows, count in ((m // strips + 1, m % strips), (m // strips, strips - m % strips)):
            height = min((h for h in way.heights if h >= rows), default=last)
            shapes[height, tile.vectors] += count * (n // tile.columns)
        if vectors := math.ceil((n % tile.columns - dotted) / tile.lanes):
            shapes[last, vectors] += strips
            if (last + 1) * vectors + 2 > chip.isa.registers:  # with the broadcast and the mask
                yield Step("spilling registers", {"stores": strips * k * last * vectors / 2})
        a_bytes, b_bytes = m * k * width / tile.group, k * n * width / tile.group
        again = fetching(chip, b_bytes * (strips - 1), depth * n / blocks * width / tile.group)
        if not way.packs_a:
            again = together(again, self._a, fetching(chip, a_bytes * (blocks - 1), a_bytes))
        is_hidden = streams or self.plan.encoded or (self.p.b.is_plane and way.looks_ahead.holds(x))
        again = together(again, self._b if is_hidden else {}, self._out)
        total = max(sum(shapes.values()), 1)
        for (rows, vectors), count in shapes.items():
            each = scaled(demands.tile_step(chip, tile, rows, vectors), math.ceil(k / tile.group))
            yield Step(
                "register tiles", together(scaled(each, count), scaled(again, count / total))
            )
            yield waiting("storing sums", count * layers * (TILE_CYCLES + 1.5 * rows * vectors))
        yield waiting("starting", (_STRIP_CYCLES * strips * layers + _TASK_CYCLES) * blocks)
        yield Step("storing sums", {CYCLES: 0, **scaled(self._out, 0.5)})
        sums = m * n * width
        yield Step(
            "storing sums", {CYCLES: 0, **fetching(chip, sums * (layers - 1), sums / blocks)}
        )
        if dotted:
            yield from self._dot_products(m, dotted, layers)
        if way.pieces:
            walk = segments.pieces_of(self.p.a)
            pieces = k / assumed(walk.inner.size) if walk else way.pieces.taps * layers
            entering = _PIECE_CYCLES / (4 if way.pieces.length else 1)
            yield waiting(
                "finding windows", pieces * (entering * total + _PIECE_CYCLES * strips * blocks)
            )
        if way.packs_a:
            once = self._packing_a()
            moved = together(self._a, fetching(chip, a_bytes * (blocks - 1), a_bytes))
            yield from _packing("packing the first factor", scaled(once, blocks), moved)
        if not streams and not way.is_encoded:
            moved = together(
                fetching(chip, b_bytes, b_bytes / layers / blocks), {} if is_hidden else self._b
            )
            yield from _packing("packing the second factor", self._packing_b(), moved)

    def _packing_a(self) -> Demands:
        a, tile = self.p.a, self.plan.tile
        if a.window is None:
            return demands.copying(a, tile.lanes, tile.rows)
        run = assumed(a.window.columns.inner.size)
        runs = self.m * self.k / run
        load = demands.strided_load(a.window.columns.inner.strides[a.operand], tile.lanes, True)
        each = together(load, {"stores": 1, "instructions": 30})
        return together(
            scaled(each, runs * math.ceil(run / tile.lanes)), {"instructions": 35 * runs}
        )

    def _packing_b(self) -> Demands:
        b, tile = self.p.b, self.plan.tile
        is_flat = len(b.columns.loops) == 1 and known(b.column_stride, 1)
        vectors = self.k * math.ceil(self.n / tile.lanes)
        words = {"instructions": 4 * vectors, "loads": vectors} if tile.dot else {}
        if self.plan.encoded:
            return together(scaled({**self._unpacking, "stores": 1}, vectors), words)
        if not b.window and (is_flat or known(b.row_stride, 1)):
            return together(demands.copying(b, tile.lanes), words)
        # A vector of columns is packed in a pass for each run that it meets, and for each tap.
        run = assumed(b.columns.inner.size)
        passes = vectors * (1 + (tile.lanes - math.gcd(run, tile.lanes)) / run)
        channels = assumed((b.window.rows if b.window else b.rows).loops[0].size)
        load = scaled(demands.strided_load(b.column_stride, tile.lanes, True), len(b.arrays))
        taps = 6 * _TAP_CYCLES * (2 if b.window else 1) / channels
        each = together(load, {"loads": 1, "stores": 2, "instructions": 12 + taps})
        return together(scaled(each, passes), {"instructions": 200 * passes / self.k}, words)

    def _dot_products(
        self, many: int, few: int, layers: int, moved: Demands | None = None
    ) -> Iterator[Step]:
        tile = self.plan.tile
        width = min(few, tile.vectors)
        strips, steps = math.ceil(many / tile.rows), math.ceil(self.k / tile.lanes)
        count = strips * math.ceil(few / width)
        each = demands.tile_step(self.chip, tile, tile.rows, width)
        each = together(each, {"instructions": 2 * tile.rows, "loads": tile.rows if moved else 0})
        yield Step("dot products", together(scaled(each, count * steps), moved or {}))
        yield waiting("adding lanes", count * layers * (TILE_CYCLES + 4 * tile.rows * width))

    def dots(self, way: Dots) -> Iterator[Step]:
        many, few = (self.n, self.m) if way.has_few_rows else (self.m, self.n)
        wide, narrow = (self._b, self._a) if way.has_few_rows else (self._a, self._b)
        layers = math.ceil(self.k / assumed(way.cuts(self.plan.tile, self.extents, 1).depth))
        yield from self._dot_products(many, few, layers, together(wide, self._out, {CYCLES: 0}))
        thin = self.p.a if way.has_few_rows else self.p.b.transposed
        yield Step(
            "packing the thin factor", together(demands.copying(thin, self.plan.tile.lanes), narrow)
        )
        yield waiting("starting", _TASK_CYCLES)

    @property
    def _unpacking(self) -> Demands:
        """For one vector of an encoded b."""
        ops = bodies.dependencies(self.p.second.value, self.p.nest.view.body)[0]
        return {"loads": 1, "instructions": 1 + len(ops)}

    def streaming(self, way: Streaming) -> Iterator[Step]:
        vectors = self.k * math.ceil(self.n / way.width) * way.width / self.plan.tile.lanes
        loads = self.m * self.plan.tile.lanes / way.width
        each = {"multiply-adds": self.m, "loads": loads, "instructions": self.m + loads}
        yield Step("streaming", together(scaled(together(each, self._unpacking), vectors), self._b))
        yield waiting("starting", _TASK_CYCLES)

    def few_rows(self, way: FewRows) -> Iterator[Step]:
        tile = self.plan.tile
        vectors = self.k * math.ceil(self.n / way.columns) * way.columns / tile.lanes
        each: Demands = {"multiply-adds": 1, "loads": len(self.p.b.arrays), "instructions": 1.5}
        if way.rows > 1:
            rows = self.m + self.m % way.rows
            loads = rows * (1 / way.streams + tile.lanes / way.columns) + 1
            each = {"multiply-adds": 1.3 * rows, "loads": loads, "instructions": 1.5 * rows + loads}
        else:
            memory = {"loads": 1, "stores": 1, "instructions": 4}
            each = together(each, scaled(memory, 1 / way.streams))
            yield waiting("starting", self.k / way.streams * 2 * self.chip.core.latency)
        yield Step("streaming", together(scaled(each, vectors), self._b))
        yield waiting("starting", _TASK_CYCLES)
