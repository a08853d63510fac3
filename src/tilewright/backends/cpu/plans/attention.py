"""The plan for attention: blocks of keys against panels of queries, on the register tile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.values import Index, ceil_div, maximum, minimum, round_up
from tilewright.ir.types import Shape
from tilewright.kernels.plans import (
    ALWAYS,
    NEVER,
    Plan,
    Rule,
    Variant,
    first_that_holds,
    sizes_at,
    static_only,
)
from tilewright.kernels.threads import Grain

KEYS_PER_SHARE = 256
_MAX_QUERIES = 256  # in one task; all of them use each block of keys while it is in the cache
_TASKS_PER_HELPER = 16


@dataclass(frozen=True)
class Extents:
    batch: Index
    queries: Index
    keys: Index
    head: Index
    values: Index

    def work(self, lanes: int) -> Index:
        """Multiply-adds, with those of the lanes that few queries leave idle."""
        padding = ceil_div(lanes, maximum(self.queries, 1))
        return self.batch * self.queries * self.keys * (self.head + self.values) * padding


@dataclass(frozen=True)
class Cuts:
    """A task is one batch, block of queries and share of the keys."""

    threads: Index
    block: Index  # of queries
    blocks: Index
    shares: Index


@dataclass(frozen=True)
class AttentionPlan(Plan):
    instructions: str  # the name of their set
    tile: RegisterTile
    loops: tuple[tuple[int, ...], ...]  # behind each of the extents
    block_keys: int
    stretch_keys: int | None  # that are added to one running sum, if there may be more
    few: int  # the most queries for which the head takes the lanes
    has_few: Rule[Extents]
    is_distant: Rule[Extents]  # whether keys and values are prefetched
    shares_keys: bool  # whether threads may, where there are too few blocks of queries
    widths: tuple[int, ...]  # in vectors, of the panels that there is code for, falling
    key_heights: tuple[int, ...]  # and of the tiles, in each of the two products
    value_heights: tuple[int, ...]
    grain: Grain
    keys_ahead: int = 16
    keys_together: int = 4  # whose products with few queries have their lanes added up at once
    chains: int = 4  # vectors of one of few queries' outputs that are summed side by side

    def __str__(self) -> str:
        lanes = "the head" if self.has_few is ALWAYS else "queries"
        return (
            f"{self.instructions} {self.tile}: {lanes} in lanes, {self.block_keys} keys at a time"
        )

    def cuts(self, x: Extents, available: Index) -> Cuts:
        threads = self.grain.threads(available, x.work(self.tile.lanes))
        wanted = (threads - 1) * _TASKS_PER_HELPER + 1
        blocks = maximum(ceil_div(x.queries, _MAX_QUERIES), ceil_div(wanted, x.batch))
        block = round_up(ceil_div(x.queries, blocks), self.tile.columns)
        blocks = ceil_div(x.queries, block)
        shares = minimum(ceil_div(wanted - 1, 2 * x.batch * blocks), x.keys // KEYS_PER_SHARE)
        return Cuts(threads, block, blocks, maximum(shares, 1) if self.shares_keys else 1)

    def variants(self, bounds: Shape, threads: int | None) -> Mapping[str, Sequence[Variant]]:
        if self.has_few in (ALWAYS, NEVER):
            return {}
        ways = ("the head", self.has_few), ("the queries", ALWAYS)
        return {
            "What takes the lanes?": first_that_holds(ways, sizes_at(bounds, self.loops, Extents))
        }

    def blocking(self, bounds: Shape, threads: int | None) -> Mapping[str, int]:
        if (sizes := sizes_at(bounds, self.loops, Extents)) is None or threads is None:
            return {}
        cuts = self.cuts(sizes, threads)
        named = {"queries of a task": cuts.block, "shares of the keys": cuts.shares}
        return static_only(named)
