"""How long collectives take: a latency for each step, and a bandwidth, along each grid axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dialects.shard.layout import Grid
from tilewright.sharding.estimates import Estimates
from tilewright.sharding.grids import Refinement

_IRREGULAR = 2  # times the latency, where ranks must first tell each other what they have
_WAIT = 0.2  # for the slowest rank, as a share of a rank's time for an average product


@dataclass(frozen=True)
class Links:
    grid: Grid
    rates: tuple[tuple[float, float], ...]  # the latency and the bandwidth of each axis
    wait: float  # seconds, in each collective

    @staticmethod
    def of(estimates: Estimates, described: Grid, grid: Grid) -> Links:
        """The cluster's figures are for the axes of `described`, of which `grid`'s are parts."""
        given = estimates.cluster.links(len(described.shape))
        rates = [given[0]] * len(grid.shape)
        for axis, rate in enumerate(given):
            for part in Refinement(described, grid).axes([axis]):
                rates[part] = rate
        return Links(grid, tuple(rates), _WAIT * estimates.product_seconds / (grid.count() or 1))

    def seen_from(self, grid: Grid) -> Links:
        """On another grid of the same ranks, each axis is taken to be as slow as the slowest."""
        if grid.shape == self.grid.shape:
            return self
        latencies, bandwidths = zip(*self.rates)
        return Links(grid, ((max(latencies), min(bandwidths)),) * len(grid.shape), self.wait)

    def seconds(self, axes: Sequence[int], received: float, is_irregular: bool = False) -> float:
        """The slowest of the axes sets the pace."""
        axes = [axis for axis in axes if self.grid.shape[axis] != 1]
        if not axes:
            return 0.0
        latencies, bandwidths = zip(*(self.rates[axis] for axis in axes))
        steps = math.ceil(math.log2(self.grid.count(axes) or 2)) * (
            _IRREGULAR if is_irregular else 1
        )
        return float(self.wait + steps * max(latencies) + received / min(bandwidths))
