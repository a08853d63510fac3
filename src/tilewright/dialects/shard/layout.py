"""What the shard dialect's attributes mean: which part of a tensor each rank of a grid holds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.dialects import shard
from tilewright.dialects.common import constant_integer
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.ir.types import Shape, ShapedType
from tilewright.text.format import mixed


def block(
    size: Any, places: Iterable[tuple[Any, Any]], maximum: Callable[[Any, Any], Any] = max
) -> tuple[Any, Any]:
    """The start and the length of one rank's part of `size` elements.

    `places` has the rank's index and the number of ranks for each grid axis. Each axis divides
    what the one before it left, and the last ranks take the remainder: 7 over 2 is 3 and 4.
    So gathering or slicing along the last axis turns such blocks into such blocks.
    The numbers may be of any kind that has arithmetic and a `maximum`.
    """
    start = 0
    for index, count in places:
        size, extra = size // count, size % count
        start = start + index * size
        if not isinstance(extra, int) or extra:
            past = index - (count - extra)
            before = maximum(past, 0)
            start, size = start + before, size + (maximum(past + 1, 0) - before)
    return start, size


@dataclass(frozen=True)
class Grid:
    """Ranks are numbered in row-major order. A size of None is not known yet."""

    name: str
    shape: Shape

    @staticmethod
    def of(user: Operation) -> Grid:
        return Grid(user.attributes["grid"].name, shard.grid_shape(shard.grid_of(user)))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of a grid that ranks are running on."""
        assert None not in self.shape
        return tuple(size or 0 for size in self.shape)

    def count(self, axes: Iterable[int] | None = None) -> int | None:
        sizes = self.shape if axes is None else [self.shape[axis] for axis in axes]
        return None if None in sizes else math.prod(size or 0 for size in sizes)

    def coordinates(self, rank: int) -> list[int]:
        return [rank // math.prod(self.sizes[a + 1 :]) % n for a, n in enumerate(self.sizes)]

    def position(self, coordinates: Sequence[int], axes: Iterable[int] | None = None) -> int:
        """A rank's number within its group along `axes`, or within the whole grid."""
        position = 0
        for axis in range(len(self.shape)) if axes is None else axes:
            position = position * self.sizes[axis] + coordinates[axis]
        return position

    def group(self, rank: int, axes: Sequence[int]) -> list[int]:
        """The ranks that differ from `rank` only along `axes`, in the order of their positions."""
        coordinates, members = self.coordinates(rank), []
        for indices in itertools.product(*(range(self.sizes[axis]) for axis in axes)):
            for axis, index in zip(axes, indices):
                coordinates[axis] = index
            members.append(self.position(coordinates))
        return members


@dataclass(frozen=True)
class Split:
    """How one dimension of a tensor, or one loop, is divided."""

    axes: tuple[int, ...] = ()
    offsets: tuple[int, ...] | None = None  # where each part starts, then where the last ends
    halo: tuple[int, int] = (0, 0)  # copies of the elements before and after each part

    @property
    def bare(self) -> Split:
        return replace(self, halo=(0, 0))

    def owned(self, size: int, grid: Grid, coordinates: Sequence[int]) -> range:
        """One rank's part, without its halo."""
        if self.offsets:
            position = grid.position(coordinates, self.axes)
            return range(*self.offsets[position : position + 2])
        start, length = block(size, ((coordinates[a], grid.sizes[a]) for a in self.axes))
        return range(start, start + length)

    def edges(self, size: int, grid: Grid) -> list[int]:
        """Where each part starts, then where the last ends."""
        places = map(grid.coordinates, grid.group(0, self.axes))
        return [0, *(self.owned(size, grid, place).stop for place in places)]

    def longest(self, size: int, grid: Grid) -> int:
        """The size of the largest part, without its halo."""
        if self.offsets:
            return max(b - a for a, b in itertools.pairwise(self.offsets))
        return -(-size // (grid.count(self.axes) or 1))

    def local_size(self, size: int | None, grid: Grid) -> int | None:
        """The size of a part with its halo, if that is static and the same on every rank."""
        if self.offsets:
            lengths = {b - a for a, b in itertools.pairwise(self.offsets)}
            return lengths.pop() if len(lengths) == 1 else None
        count = grid.count(self.axes)
        if size is None or not count or size % count:
            return None
        return size // count + sum(self.halo)


WHOLE = Split()

MAX_LISTED = 4096  # parts of a dimension whose offsets are worked out


def split_at(axes: tuple[int, ...], offsets: Sequence[int], grid: Grid) -> Split:
    """Without its offsets, where those are the usual ones."""
    is_usual = list(offsets) == Split(axes).edges(offsets[-1], grid)
    return Split(axes, None if is_usual else tuple(offsets))


@dataclass(frozen=True)
class Sharding:
    """A Split for each dimension of a tensor."""

    dims: tuple[Split, ...]

    @staticmethod
    def replicated(rank: int) -> Sharding:
        return Sharding((WHOLE,) * rank)

    @staticmethod
    def of(op: Operation, rank: int, number: Callable[[Value], int] | None = None) -> Sharding:
        """What a `shard.sharding` says of a tensor. `number` reads its dynamic entries."""

        def read(item: Value | int) -> int:
            if number and isinstance(item, Value):
                return number(item)
            if (known := constant_integer(item)) is None:
                raise op.error("needs constant halo sizes and offsets here", UnsupportedError)
            return known

        lists, dims = shard.split_axes(op), []
        if any(lists[rank:]):
            raise op.error(f"splits dimension {len(lists) - 1} of a tensor of rank {rank}")
        halos, offsets = (
            [read(item) for item in mixed(op, f"dynamic_{name}", f"static_{name}")]
            for name in ("halo_sizes", "sharded_dims_offsets")
        )
        if min(halos, default=0) < 0:
            raise op.error("halo sizes must not be negative")
        for axes in [*lists, *[()] * rank][:rank]:
            split = Split(axes)
            if axes and halos:
                split = Split(axes, halo=(halos.pop(0), halos.pop(0)))
            elif axes and offsets:
                count = (shard.group_size(op, axes) or 0) + 1
                split, offsets = Split(axes, tuple(offsets[:count])), offsets[count:]
            dims.append(split)
        return Sharding(tuple(dims))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for split in self.dims for axis in split.axes)

    @property
    def bare(self) -> Sharding:
        return Sharding(tuple(split.bare for split in self.dims))

    @property
    def written_axes(self) -> list[list[int]]:
        """As in `split_axes`: up to the last dimension that is split, and at least one list."""
        last = max((d for d, split in enumerate(self.dims) if split.axes), default=0)
        return [list(split.axes) for split in self.dims[: last + 1]]

    def with_split(self, dim: int, split: Split) -> Sharding:
        return Sharding((*self.dims[:dim], split, *self.dims[dim + 1 :]))

    def longest(self, shape: Sequence[int], grid: Grid) -> list[int]:
        return [split.longest(size, grid) for split, size in zip(self.dims, shape)]

    def box(self, shape: Sequence[int], grid: Grid, rank: int) -> list[range]:
        """What a rank owns of each dimension."""
        place = grid.coordinates(rank)
        return [split.owned(size, grid, place) for split, size in zip(self.dims, shape)]

    def local_type(self, type: ShapedType, grid: Grid) -> ShapedType:
        return type.with_shape([s.local_size(n, grid) for s, n in zip(self.dims, type.shape)])

    def __str__(self) -> str:
        if not self.axes:
            return "replicated"
        splits = [split for split in self.dims if split.axes]
        halos = [size for split in splits for size in split.halo]
        offsets = [offset for split in splits for offset in split.offsets or ()]
        more = f" halos {halos}" if any(halos) else f" offsets {offsets}" if offsets else ""
        return f"{self.written_axes}{more}"
