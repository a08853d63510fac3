"""From one function of a program to the function that each rank of a job runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tilewright.dialects import func, shard
from tilewright.dialects.shard.layout import Grid
from tilewright.errors import ArgumentError
from tilewright.ir import Operation, verify
from tilewright.ir.attributes import DenseArray
from tilewright.passes.accumulators import widen_accumulators
from tilewright.passes.extract import extract_function
from tilewright.passes.inline import inline
from tilewright.passes.lowering import import_shardings, lower_stablehlo
from tilewright.sharding.partition import Partitioned, Signature, partition, require_ranks
from tilewright.sharding.plan import Plan, propagate


@dataclass(frozen=True)
class Share:
    """A module whose first function is one rank's share of the function that was asked for."""

    module: Operation
    grid: Grid
    signature: Signature
    partitioned: Partitioned

    @property
    def function(self) -> Operation:
        return next(iter(func.functions(self.module).values()))


def fitted(module: Operation, name: str, ranks: int | None) -> Operation:
    """A copy of a function and of what it uses, on grids of just `ranks` ranks if that is given."""
    import_shardings(module := extract_function(module, name))
    _fit_grids(module, ranks)
    lower_stablehlo(module)
    return module


def partition_among(module: Operation, ranks: int) -> None:
    """The `partition` pass: a module of one function becomes the share of each rank."""
    _fit_grids(module, ranks)
    share_of(module)


def _fit_grids(module: Operation, ranks: int | None) -> None:
    for grid in (op for op in module.children() if op.name == "shard.grid"):
        require_ranks(grid)
        if ranks:
            grid.attributes["shape"] = DenseArray(_fitted_shape(grid, ranks))


def _fitted_shape(grid: Operation, ranks: int) -> tuple[int, ...]:
    """Dynamic axes share what is left of the ranks as evenly as they can, the larger first."""
    shape, name = shard.grid_shape(grid), grid.attributes["sym_name"]
    known, open_axes = math.prod(n for n in shape if n is not None), shape.count(None)
    if ranks % known if open_axes else ranks != known:
        needs = f"a multiple of {known}" if open_axes else known
        raise ArgumentError(
            f"grid @{name} of shape {shard.shape_text(shape)} needs {needs} ranks, but the job has "
            f"{ranks}; start {needs} (as with --ranks {known}), or change the grid: "
            "a size of ? takes as many ranks as there are",
            grid.location.place,
        )
    rest, sizes = ranks // known, []
    for remaining in range(open_axes, 0, -1):
        small = [n for n in range(1, math.isqrt(rest) + 1) if rest % n == 0]
        size = min(n for factor in small for n in (factor, rest // factor) if n**remaining >= rest)
        sizes.append(size)
        rest //= size
    return tuple(sizes.pop(0) if size is None else size for size in shape)


def share_of(module: Operation, inspect: Callable[[Plan], None] = lambda plan: None) -> Share:
    """Partitions a module that `fitted` gave. `inspect` sees the plan before that."""
    inline(module)  # so that each call is split in its own way
    functions = [f for f in func.functions(module).values() if not func.is_declaration(f)]
    entry = functions[0]
    if any(op.name == "shard.shard" for op in module.walk()):
        widen_accumulators(module)  # so that partial sums travel in f32, and round once
    if (plan := propagate(functions, refine=True)) is None:
        type = func.function_type(entry)
        whole = Signature((None,) * len(type.inputs), (None,) * len(type.results))
        grids = (op for op in module.children() if op.name == "shard.grid")
        grid = next((Grid(op.attributes["sym_name"], shard.grid_shape(op)) for op in grids), None)
        return Share(module, grid or Grid("", ()), whole, Partitioned())
    inspect(plan)
    partitioned = partition(plan)
    verify(module)
    return Share(module, plan.grid, partitioned.signatures[entry], partitioned)
