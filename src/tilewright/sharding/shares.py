"""From one function of a program to the function that each rank of a job runs."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass

from tilewright.dialects import func
from tilewright.dialects.shard.layout import Grid
from tilewright.errors import ArgumentError
from tilewright.ir import Operation, symbols, verify
from tilewright.ir.collector import collector_paused
from tilewright.passes.extract import extract_function
from tilewright.passes.lower_globals import lower_globals
from tilewright.passes.lowering import import_shardings
from tilewright.passes.symbol_dce import unused_symbols
from tilewright.quantities import bytes_text
from tilewright.sharding import costs
from tilewright.sharding.cluster import Request
from tilewright.sharding.idle import idle_ranks
from tilewright.sharding.partition import Partitioned, Signature, partition
from tilewright.sharding.planning import Planned, plan_module
from tilewright.sharding.search.grid_search import NothingFits
from tilewright.sharding.variables import partners

_ATTEMPTS = 4  # to find a plan whose code, with its copies, also fits in memory


@dataclass(frozen=True)
class Share:
    """A module whose first function is one rank's share of the function that was asked for."""

    module: Operation
    grid: Grid
    signature: Signature
    partitioned: Partitioned
    digest: int = 0  # a checksum of the plan
    needs_same_arguments: bool = False  # it is split, though the program does not say so

    @property
    def function(self) -> Operation:
        return next(iter(func.functions(self.module).values()))

    def part_of(self, name: str, rank: int) -> list[range] | None:
        """The elements of a global that a rank holds, unless it holds all."""
        found = self.partitioned.variables.get(name)
        return found[0].box(found[1], self.grid, rank) if found else None


def extracted(module: Operation, name: str) -> Operation:
    """A copy of a function and of what it uses. Those that share its globals come too, since they
    must agree on how the globals are split."""
    lower_globals(module)
    return extract_function(module, name, partners(module, name))


def fitted(module: Operation, name: str) -> Operation:
    """The same, with any shardings of StableHLO as annotations."""
    import_shardings(module := extracted(module, name))
    return module


@collector_paused()
def share_of(
    module: Operation, request: Request, inspect: Callable[[Planned], None] = lambda planned: None
) -> Share:
    """Partitions a module that `fitted` gave. `inspect` sees each plan before that."""
    limit = allowed = request.cluster.memory_per_rank
    spare, needs = module.clone({}) if limit else module, list[float]()
    for _ in range(_ATTEMPTS):
        try:
            planned = plan_module(module, request, allowed)
        except NothingFits as fault:
            needs = needs or [fault.least]
            break
        if planned is None:
            return _undivided(module)
        inspect(planned)
        share = _partitioned(module, planned)
        if limit is None or allowed is None:
            return share
        e = share.partitioned.emitters[share.function]
        needs.append(costs.held(e, share.function, request.cluster.dynamic_size).peak)
        if needs[-1] <= limit:
            return share
        if not planned.is_searched:
            break
        allowed = min(allowed, planned.peak) - (needs[-1] - limit)
        _restore(module, spare)
    assert limit is not None
    raise ArgumentError(
        f"no plan fits in {bytes_text(limit)} on each rank: the leanest that was found needs "
        f"{bytes_text(min(needs))}, which is {bytes_text(min(needs) - limit)} more",
        next(iter(func.functions(spare).values())).location.place,
    )


def _undivided(module: Operation) -> Share:
    type = func.function_type(next(iter(func.functions(module).values())))
    whole = Signature((None,) * len(type.inputs), (None,) * len(type.results))
    return Share(module, Grid("", ()), whole, Partitioned())


def _partitioned(module: Operation, planned: Planned) -> Share:
    plan, (entry, *others) = planned.plan, planned.plan.functions
    for partner in filter(symbols.is_public, others):
        partner.erase()
    for op in unused_symbols(module):
        if op.name != "shard.grid":
            op.erase()
    plan.functions = [function for function in plan.functions if function.block]
    idle = list(idle_ranks(plan)) if planned.is_searched else []
    is_split = any(split.axes for splits in plan.splits.values() for split in splits)
    decisions = (
        plan.grid.shape,
        [*plan.splits.values()],
        [*plan.held.values(), *plan.carried.values()],
    )
    digest = zlib.crc32(repr(decisions).encode())
    partitioned = partition(plan)
    partitioned.warnings += idle
    verify(module)
    signature = partitioned.signatures[entry]
    return Share(
        module, plan.grid, signature, partitioned, digest, is_split and not planned.is_annotated
    )


def _restore(module: Operation, spare: Operation) -> None:
    for op in module.children():
        op.erase()
    for op in spare.children():
        module.body.insert(op.clone({}))
