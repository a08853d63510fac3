"""Grids over the same ranks: fitting them to a job, and dividing their axes into finer ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import mul

from tilewright.dialects import shard
from tilewright.dialects.shard.layout import MAX_LISTED, Grid, Sharding, Split, split_at
from tilewright.errors import ArgumentError, UnsupportedError
from tilewright.ir import Builder, Operation, symbols
from tilewright.ir.attributes import DYNAMIC, DenseArray
from tilewright.ir.types import Shape


def declared_grids(module: Operation) -> list[Operation]:
    return [op for op in module.children() if op.name == "shard.grid"]


def grid_from(declaration: Operation) -> Grid:
    return Grid(declaration.attributes["sym_name"], shard.grid_shape(declaration))


def declare(module: Operation, name: str, shape: Shape) -> Grid:
    """A grid of the module that has this shape. A new one gets a name like `name`."""
    grids = list(map(grid_from, declared_grids(module)))
    if found := next(
        (g for g in (Grid(name, shape), *grids) if g in grids and g.shape == shape), None
    ):
        return found
    taken = symbols.symbol_table(module)
    name = f"{name}_{shard.shape_text(shape).replace('?', 'n')}" if name in taken else name
    while name in taken:
        name += "_"
    sizes = DenseArray(tuple(DYNAMIC if size is None else size for size in shape))
    b = Builder(module.body, module.body.first, module.location)
    b.op("shard.grid", attributes={"sym_name": name, "shape": sizes})
    return Grid(name, shape)


def require_ranks(grid: Operation) -> None:
    """MLIR lets a grid have a size of 0, but nothing can be split over it."""
    if 0 in shard.grid_shape(grid):
        raise grid.error("has no ranks: each size must be at least 1, or ?")


def fit_grids(module: Operation, ranks: int | None) -> None:
    for grid in declared_grids(module):
        require_ranks(grid)
        if ranks:
            grid.attributes["shape"] = DenseArray(_fitted_shape(grid, ranks))


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def _fitted_shape(grid: Operation, ranks: int) -> tuple[int, ...]:
    """Dynamic axes share what is left of the ranks as evenly as they can, the larger first."""
    shape, name = shard.grid_shape(grid), grid.attributes["sym_name"]
    known, open_axes = math.prod(n for n in shape if n is not None), shape.count(None)
    if ranks % known if open_axes else ranks != known:
        needs = f"a multiple of {known}" if open_axes else known
        raise ArgumentError(
            f"grid @{name} of shape {shard.shape_text(shape)} needs {needs} ranks, but the job has "
            f"{ranks}; start {needs} (as with --ranks {known}), or change the grid: "
            "in a `shard.grid`, a size of ? takes as many ranks as there are",
            grid.location.place,
        )
    rest, sizes = ranks // known, []
    for remaining in range(open_axes, 0, -1):
        sizes.append(next(n for n in divisors(rest) if n**remaining >= rest))
        rest //= sizes[-1]
    return tuple(sizes.pop(0) if size is None else size for size in shape)


def _totals(grid: Grid) -> list[int]:
    """How many ranks the first axis has, the first two together, and so on."""
    return list(itertools.accumulate(grid.sizes, mul))


def _shape_of(totals: Iterable[int]) -> tuple[int, ...] | None:
    """None unless each of the totals divides the next."""
    pairs = list(itertools.pairwise(sorted({1, *totals})))
    return None if any(b % a for a, b in pairs) else tuple(b // a for a, b in pairs) or (1,)


def common_grid(users: Sequence[Operation]) -> Grid:
    """The coarsest grid whose axes make up those of all the grids that some ops name."""
    first, *others = (grids := {Grid.of(op): op for op in users})
    if all(grid.shape == first.shape for grid in others):
        return first
    totals, shape = set[int](), None
    for grid, op in grids.items():
        pair = f"@{first.name} and @{grid.name}"
        if grid.count() is None:
            raise op.error("names one of several grids, which needs the number of ranks")
        if grid.count() != first.count():
            raise op.error(f"names a second grid, but {pair} have different numbers of ranks")
        totals.update(_totals(grid))
        if (shape := _shape_of(totals)) is None:
            raise op.error(
                f"names a second grid, but the axes of {pair} do not nest: each must be made of "
                "whole axes of one finer grid, as those of 8, 2x4 and 4x2 are of 2x2x2",
                UnsupportedError,
            )
    module = shard.grid_of(users[0]).parent
    assert module is not None and shape is not None
    return declare(module, first.name, shape)


def finer_shapes(grid: Grid, factors: Iterable[int]) -> Iterator[tuple[int, ...]]:
    """Each has one axis cut in two, of which the outer has the size of one of the factors."""
    for factor, (axis, size) in itertools.product(factors, enumerate(grid.sizes)):
        if 1 < factor < size and size % factor == 0:
            yield (*grid.sizes[:axis], factor, size // factor, *grid.sizes[axis + 1 :])


@dataclass(frozen=True)
class Refinement:
    """Says on the `fine` grid what was said on the `coarse` one."""

    coarse: Grid
    fine: Grid

    def axes(self, axes: Iterable[int]) -> tuple[int, ...]:
        if self.coarse.shape == self.fine.shape:
            return tuple(axes)
        outer, inner = [1, *_totals(self.coarse)], _totals(self.fine)
        parts = [n for n, size in enumerate(self.fine.sizes) if size > 1]
        return tuple(n for a in axes for n in parts if outer[a] < inner[n] <= outer[a + 1])

    def is_exact(self, split: Split, size: int | None) -> bool:
        """Whether each rank keeps its elements. Two axes cut an uneven size otherwise than one."""
        count = self.coarse.count(split.axes) or 0
        if len(self.axes(split.axes)) <= len(split.axes) or split.offsets:
            return True
        return size is not None and (
            not size % count or (count <= MAX_LISTED and split == split.bare)
        )

    def split(self, split: Split, size: int | None) -> Split:
        axes, count = self.axes(split.axes), self.fine.count(self.axes(split.axes))
        if not axes:
            return Split()
        if size is None or not count or count > MAX_LISTED or any(split.halo):
            return replace(split, axes=axes)
        return split_at(axes, split.edges(size, self.coarse), self.fine)

    def sharding(self, sharding: Sharding, shape: Shape) -> Sharding:
        return Sharding(tuple(map(self.split, sharding.dims, shape)))
