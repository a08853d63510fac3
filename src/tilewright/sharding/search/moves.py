"""What it costs to give an op its operand, from the way in which the ranks hold it.

This foresees what the converter will emit, without emitting it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from tilewright.dialects.shard.layout import MAX_LISTED, Grid, Sharding, Split
from tilewright.ir.dtypes import Array
from tilewright.ir.types import Shape
from tilewright.sharding.estimates import Sizes
from tilewright.sharding.links import Links
from tilewright.sharding.rules import Follows
from tilewright.sharding.steps import steps_between

Cost = tuple[float, float]
"""Seconds, and the bytes that a rank receives."""

_FREE, _IMPOSSIBLE = (0.0, 0.0), (math.inf, math.inf)


@dataclass(frozen=True)
class Form:
    """How the ranks hold a tensor, or how an op takes it."""

    sharding: Sharding
    unsummed: tuple[int, ...] = ()  # the axes along which ranks hold terms of it

    # An op that needs other ranges than a sharding's fetches them, from wherever they are.
    fetched: float = 0  # if so, the share of its part that it needs
    shifted: tuple[tuple[int, float], ...] = ()  # dimensions, with the share that others may hold


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    guess: Sizes
    width: int  # bytes of an element


class Moves:
    def __init__(self, links: Links):
        self._links, self._grid = links, links.grid
        self._steps = cache(steps_between)
        self._distinct = cache(self._table)

    def table(self, tensor: Tensor, held: Sequence[Form], taken: Sequence[Form]) -> Array:
        """A cost for each pair."""
        rows, columns = ({f: n for n, f in enumerate(dict.fromkeys(x))} for x in (held, taken))
        table = self._distinct(tensor, tuple(rows), tuple(columns))
        return table[np.ix_([rows[form] for form in held], [columns[form] for form in taken])]

    def _table(self, tensor: Tensor, held: Sequence[Form], taken: Sequence[Form]) -> Array:
        return np.array([[self.cost(tensor, a, b) for b in taken] for a in held])

    def size(self, tensor: Tensor, sharding: Sharding) -> int:
        return math.prod(sharding.longest(tensor.guess, self._grid)) * tensor.width

    def all_reduce(self, axes: Sequence[int], size: float) -> Cost:
        return self._collective(axes, 2 * size * (1 - 1 / self._count(axes)))

    def exchange(self, axes: Sequence[int], received: float) -> Cost:
        return self._collective(axes, received, is_irregular=True)

    def _count(self, axes: Sequence[int]) -> int:
        return self._grid.count(axes) or 1

    def _collective(self, axes: Sequence[int], received: float, is_irregular: bool = False) -> Cost:
        if self._count(axes) == 1:
            return _FREE
        return self._links.seconds(axes, received, is_irregular), received

    def cost(self, tensor: Tensor, held: Form, taken: Form) -> Cost:
        if not {*taken.unsummed} <= {*held.unsummed} or {*taken.unsummed} & {*taken.sharding.axes}:
            return _IMPOSSIBLE
        now, target = held.sharding, taken.sharding
        summed = [axis for axis in held.unsummed if axis not in taken.unsummed]
        if now == target and not taken.shifted:
            return self.all_reduce(summed, self.size(tensor, now))
        now = now.bare
        steps, costs = None if taken.fetched else self._steps(now, target.bare), list[Cost]()
        for step in steps or ():
            size, count = self.size(tensor, step.gives), self._count(step.axes)
            if step.name == "all_slice" and {*step.axes} <= {*summed}:
                costs.append(self._collective(step.axes, size * (count - 1)))
                summed = [axis for axis in summed if axis not in step.axes]
            elif step.name != "all_slice" or {*step.axes} & {*summed}:
                costs.append(self.all_reduce(summed, self.size(tensor, now)))
                summed = []
            if step.name != "all_slice":
                dim = step.dims.get("gather_axis", step.dims.get("concat_axis", 0))
                is_uneven = now.dims[dim].local_size(tensor.shape[dim], self._grid) is None
                costs.append(self._collective(step.axes, size * (1 - 1 / count), is_uneven))
            now = step.gives
        costs.append(self.all_reduce(summed, self.size(tensor, now)))
        if steps is None:
            costs.append(self._fetch(tensor, now, taken))
        if target != target.bare:
            costs.append(self.exchange(target.axes, 0))
        seconds, received = map(sum, zip(*costs))
        return seconds, received

    def _fetch(self, tensor: Tensor, now: Sharding, taken: Form) -> Cost:
        shifted, axes, share = dict(taken.shifted), list[int](), 0.0
        for dim, (have, want) in enumerate(zip(now.dims, taken.sharding.bare.dims)):
            is_inside = (
                not (have.offsets or want.offsets) and want.axes[: len(have.axes)] == have.axes
            )
            if have.axes and (dim in shifted or not (have == want or is_inside)):
                axes += have.axes
                share += shifted.get(dim, 1) if have.axes == want.axes else 1
        received = self.size(tensor, taken.sharding) * min(share, taken.fetched or 1)
        return self.exchange(axes, received)


def foreign_share(
    dim: Follows, held: tuple[Split, int | None], walked: tuple[Split, int | None], grid: Grid
) -> float:
    """Of a rank's part of a shifted dimension, the most that any needs from others.

    `held` is the split and the size of the dimension, and `walked` those of its loop.
    """
    (own, size), (split, steps) = held, walked
    if not own.axes or size is None or steps is None or dim.offset is None:
        return 1
    count = grid.count(own.axes) or 1
    if count > MAX_LISTED:
        return min(max(abs(size - dim.stride * steps), 1) * count / (size or 1), 1)
    lacking = 0
    for (first, last), (start, stop) in zip(
        pairwise(own.edges(size, grid)), pairwise(split.edges(steps, grid))
    ):
        low = max(dim.offset + dim.stride * start, 0)
        high = min(dim.offset + dim.stride * (stop - 1) + dim.reach, size)
        if start < stop:
            lacking = max(lacking, high - low - max(min(high, last) - max(low, first), 0))
    return min(lacking / (own.longest(size, grid) or 1), 1)
