"""The collectives that turn one sharding into another, where they move no more than is needed."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.dialects.shard.layout import Sharding
from tilewright.sharding.choose import shared_axes


@dataclass(frozen=True)
class Step:
    name: str
    axes: tuple[int, ...]
    dims: dict[str, int]
    gives: Sharding


def steps_between(source: Sharding, target: Sharding) -> list[Step] | None:
    """Slices first, which shrink the tensor; then at most one all_to_all; gathers last."""
    steps, now = [], source

    def surplus(a: Sharding, b: Sharding, dim: int) -> tuple[int, ...] | None:
        """The axes that `a` splits a dimension over beyond all those of `b`."""
        fine, coarse = a.dims[dim], b.dims[dim]
        if coarse.offsets or shared_axes(fine, coarse) != coarse.axes:
            return None
        return None if fine.offsets and coarse.axes else fine.axes[len(coarse.axes) :]

    def take(name: str, axes: tuple[int, ...], **dims: int) -> None:
        nonlocal now
        for dim in dims.values():
            now = now.with_split(dim, target.dims[dim])
        steps.append(Step(name, axes, dims, now))

    dims = range(len(source.dims))
    added = {d: axes for d in dims if (axes := surplus(target, source, d))}
    added = {d: axes for d, axes in added.items() if not target.dims[d].offsets}
    lost = {d: axes for d in dims if (axes := surplus(source, target, d))}
    for dim, axes in added.items():
        if not set(axes) & set(source.axes):
            take("all_slice", axes, slice_axis=dim)
    moves = [(a, b) for a in lost for b in added if lost[a] == added[b]]
    for old, new in moves[:1]:
        take("all_to_all", lost[old], split_axis=new, concat_axis=old)
    for dim, axes in lost.items():
        if not set(axes) & set(target.axes):
            take("all_gather", axes, gather_axis=dim)
    return steps if now == target else None
