"""A strip whose whole depth is in one block, so that its epilogue can run on the registers."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.cpu.kernels import microkernel
from tilewright.backends.cpu.kernels.contraction.strips import Line, Multiplier
from tilewright.backends.cpu.kernels.contraction.sums import Share
from tilewright.backends.cpu.kernels.packing import Block
from tilewright.backends.cpu.kernels.prefetching import Fetcher, Runs
from tilewright.backends.cpu.plans.ways import Tiles
from tilewright.build.values import Index, Val, every


def emit_strip(
    way: Tiles,
    multiplier: Multiplier,
    share: Share,
    line: Line,
    part: Block,
    ahead: Runs,
    is_masked: bool,
) -> None:
    p, e, tile = share.problem, share.problem.e, multiplier.tile
    epilogue, heights = p.epilogue, microkernel.clamped(part.row, part.rows, tile.rows)
    assert epilogue is not None and p.initial is not None
    rows = [epilogue.starts(p.batch, share.counters, row) for row in heights]
    whole = part.columns // tile.columns * tile.columns

    def one(
        height: int, column: Index, vectors: int, mask: Val | None, fetchers: Sequence[Fetcher]
    ) -> None:
        epilogue.prefetch(rows[:height], part.column + column, vectors * tile.lanes)
        own = line.of_height(height)
        sums = multiplier.sums(own, column, vectors, mask, fetchers, initial=p.initial)
        epilogue.finish(sums, rows, part.column + column, mask)

    for height in e.at_most(part.rows, way.heights) if way.has_whole_tiles else ():
        fetchers = multiplier.fetchers(ahead)
        with e.loop(0, whole, tile.columns, microkernel.carried(fetchers)) as column:
            one(height, column, tile.vectors, None, fetchers)
    for _ in e.when(every(bool(way.widths), whole < part.columns)):
        live = part.columns - whole - (way.widths[0] - 1) * tile.lanes
        mask = e.first_lanes(live, tile.lanes) if is_masked else None
        one(way.heights[0], whole, way.widths[0], mask, ())
