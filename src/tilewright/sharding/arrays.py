"""Between a whole array and the ranks' shards of it, at the edge of a function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewright.dialects.shard.layout import Grid, Sharding
from tilewright.ir.dtypes import Array
from tilewright.ir.types import TensorType
from tilewright.runtime.arguments import Parameter


@dataclass(frozen=True)
class Layout:
    """Of one argument or result. `sharding` is None if every rank has all of it."""

    parameter: Parameter
    grid: Grid
    sharding: Sharding | None

    @staticmethod
    def of(parameter: Parameter, grid: Grid, sharding: Sharding | None) -> Layout:
        return Layout(parameter, grid, sharding if sharding and sharding.axes else None)

    def owned(self, shape: Sequence[int], rank: int) -> list[range]:
        assert self.sharding is not None
        return self.sharding.box(shape, self.grid, rank)

    def local_parameter(self, rank: int) -> Parameter:
        """With the very sizes that this rank's shard must have, where they are static."""
        whole = self.parameter
        if self.sharding is None or not isinstance(whole.type, TensorType):
            return whole
        ranges = self.owned([size or 0 for size in whole.shape], rank)
        shape = tuple(
            None if size is None and not split.offsets else len(owned) + sum(split.halo)
            for size, split, owned in zip(whole.shape, self.sharding.dims, ranges)
        )
        label = f"rank {rank}'s shard of {whole.label}"
        return replace(whole, label=label, type=whole.type.with_shape(shape), shape=shape)

    def shard(self, array: Array, rank: int) -> Array:
        """Reads no other elements, so that of a mapped file only this part is loaded."""
        if self.sharding is None:
            return array
        sources, margins = [], []
        for dim, (split, owned) in enumerate(
            zip(self.sharding.dims, self.owned(array.shape, rank))
        ):
            if split.offsets and split.offsets[-1] != array.shape[dim]:
                raise self.parameter.error(
                    f"has size {array.shape[dim]} in dimension {dim}, "
                    f"but its offsets end at {split.offsets[-1]}"
                )
            start, stop = owned.start - split.halo[0], owned.stop + split.halo[1]
            sources.append(slice(max(start, 0), stop))
            margins.append((max(-start, 0), max(stop - array.shape[dim], 0)))
        part = np.ascontiguousarray(array[tuple(sources)])
        return np.pad(part, margins) if any(map(any, margins)) else part

    def core(self, shard: Array) -> Array:
        """A shard without its halos."""
        assert self.sharding is not None
        halos = (split.halo for split in self.sharding.dims)
        return shard[tuple(slice(low, n - high) for (low, high), n in zip(halos, shard.shape))]

    def whole_shape(self, core_shapes: Sequence[Sequence[int]]) -> list[int]:
        """From the shape of each rank's core."""
        assert self.sharding is not None
        return [
            sum(core_shapes[rank][dim] for rank in self.grid.group(0, split.axes))
            for dim, split in enumerate(self.sharding.dims)
        ]

    def joined(self, shards: Sequence[Array]) -> Array:
        """The whole array, from every rank's shard."""
        if self.sharding is None:
            return shards[0]
        cores = list(map(self.core, shards))
        whole = np.empty(self.whole_shape([core.shape for core in cores]), cores[0].dtype)
        for rank in self.grid.group(0, self.sharding.axes):
            whole[tuple(slice(r.start, r.stop) for r in self.owned(whole.shape, rank))] = cores[
                rank
            ]
        return whole
