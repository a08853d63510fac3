"""A function that is split among ranks, and calling it on whole arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.runtime.communicator import Communicator
from tilewright.runtime.executable import Destinations, Executable, Profile, Runner
from tilewright.sharding.arrays import Layout

if TYPE_CHECKING:
    from tilewright.sharding.shares import Share


@dataclass(frozen=True)
class SplitFunction:
    name: str
    share: Share | None  # only for a backend that makes no code
    inputs: list[Layout]
    results: list[Layout]
    comm: Communicator | None  # None where the ranks are simulated

    def on_whole_arrays(self, local: Executable) -> Executable:
        """Each rank takes its shards of the arguments, and all get the whole results."""
        assert self.comm is not None
        if not any(layout.sharding for layout in (*self.inputs, *self.results)):
            return local
        return Runner(partial(_run, local, self.comm, self.inputs, self.results))


def _run(
    local: Executable,
    comm: Communicator,
    inputs: Sequence[Layout],
    results: Sequence[Layout],
    arguments: Sequence[Array],
    destinations: Destinations,
    profile: Profile,
) -> list[Array]:
    shards = [layout.shard(array, comm.rank) for layout, array in zip(inputs, arguments)]
    offered = [None if r.sharding else d for r, d in zip(results, destinations or ())]
    parts = local.run(shards, offered or None, profile)
    return [_gathered(comm, layout, part) for layout, part in zip(results, parts)]


def _gathered(comm: Communicator, layout: Layout, shard: Array) -> Array:
    if layout.sharding is None:
        return shard
    core, shape = layout.core(shard), [n for n in layout.parameter.shape if n is not None]
    if len(shape) < core.ndim:
        shape = layout.whole_shape(comm.all_gather(core.shape))
    whole = np.empty(shape, core.dtype)
    splits = [(dim, split) for dim, split in enumerate(layout.sharding.dims) if split.axes]
    if len(splits) == 1:
        ((dim, split),) = splits
        is_uneven = bool(split.offsets or shape[dim] % (layout.grid.count(split.axes) or 1))
        numbers = [dim, int(is_uneven)]
        comm.communicate("all_gather", layout.grid.sizes, split.axes, [whole, core], numbers)
        return whole
    starts = [owned.start for owned in layout.owned(shape, comm.rank)] + [0] * core.ndim
    axes = sorted(layout.sharding.axes)
    comm.communicate("exchange", layout.grid.sizes, axes, [whole, core], starts)
    return whole
