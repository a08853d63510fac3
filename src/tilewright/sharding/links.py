"""How long collectives take: a latency for each step, and a bandwidth, along each grid axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dialects.shard.layout import Grid
from tilewright.sharding.cluster import Cluster
from tilewright.sharding.grids import Refinement

_IRREGULAR = 3  # times the latency, where ranks must first tell each other what they have


@dataclass(frozen=True)
class Links:
    grid: Grid
    rates: tuple[tuple[float, float], ...]  # the latency and the bandwidth of each axis

    @staticmethod
    def of(cluster: Cluster, described: Grid, grid: Grid) -> Links:
        """The cluster's figures are for the axes of `described`, of which `grid`'s are parts."""
        given = cluster.links(len(described.shape))
        rates = [given[0]] * len(grid.shape)
        for axis, rate in enumerate(given):
            for part in Refinement(described, grid).axes([axis]):
                rates[part] = rate
        return Links(grid, tuple(rates))

    def seen_from(self, grid: Grid) -> Links:
        """On another grid of the same ranks, each axis is taken to be as slow as the slowest."""
        if grid.shape == self.grid.shape:
            return self
        latencies, bandwidths = zip(*self.rates)
        return Links(grid, ((max(latencies), min(bandwidths)),) * len(grid.shape))

    def seconds(self, axes: Sequence[int], received: float, is_irregular: bool = False) -> float:
        """The slowest of the axes sets the pace."""
        axes = [axis for axis in axes if self.grid.shape[axis] != 1]
        if not axes:
            return 0.0
        latencies, bandwidths = zip(*(self.rates[axis] for axis in axes))
        steps = math.ceil(math.log2(self.grid.count(axes) or 2)) * (
            _IRREGULAR if is_irregular else 1
        )
        return float(steps * max(latencies) + received / min(bandwidths))
