"""From one function of a program to the function that each rank of a job runs."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from tilewright.dialects import func
from tilewright.dialects.parameters import Box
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
from tilewright.sharding.plan import Plan
from tilewright.sharding.planning import Planned, plan_module
from tilewright.sharding.variables import partners

_ATTEMPTS = 4  # to find a fast plan whose code fits in memory, before the leanest is taken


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

    def part_of(self, name: str, rank: int) -> Box | None:
        """The elements of a global that a rank holds, unless it holds all."""
        if (found := self.partitioned.variables.get(name)) is None:
            return None
        return tuple((each.start, len(each)) for each in found[0].box(found[1], self.grid, rank))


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
    limit, guess = request.cluster.memory_per_rank, request.cluster.dynamic_size
    spare = module.clone({}) if limit else module
    allowed: float | None = None
    for attempt in itertools.count(1):
        if (planned := plan_module(module, request, allowed)) is None:
            return _undivided(module)
        inspect(planned)
        share, needs = _partitioned(module, planned, guess if limit else None)
        if limit is None or needs <= limit:
            return share
        if not planned.is_searched or (allowed is not None and planned.peak > allowed):
            break
        # The search's estimate of a peak may be off, so scale it by what was counted.
        allowed = planned.peak * limit / needs if attempt < _ATTEMPTS else 1
        _restore(module, spare)
    assert limit is not None
    raise ArgumentError(
        f"no plan fits in {bytes_text(limit)} on each rank: the leanest that was found needs "
        f"{needs} bytes, which is {bytes_text(needs - limit)} more",
        next(iter(func.functions(spare).values())).location.place,
    )


def _undivided(module: Operation) -> Share:
    type = func.function_type(next(iter(func.functions(module).values())))
    whole = Signature((None,) * len(type.inputs), (None,) * len(type.results))
    return Share(module, Grid("", ()), whole, Partitioned())


def _partitioned(module: Operation, planned: Planned, guess: int | None) -> tuple[Share, int]:
    """With a `guess` for dynamic sizes, also the most memory that any public function needs.

    All count, so that those which share globals end on one plan, whichever was asked for.
    """
    plan, entry = planned.plan, planned.plan.functions[0]
    idle = list(idle_ranks(plan)) if planned.is_searched else []
    is_split = any(split.axes for splits in plan.splits.values() for split in splits)
    decisions = (
        plan.grid.shape,
        [*plan.splits.values(), *plan.held.values(), *plan.carried.values()],
    )
    digest = zlib.crc32(repr(decisions).encode())
    if not guess:
        _drop_partners(module, plan)
    done = partition(plan)
    public = filter(symbols.is_public, plan.functions)
    needs = max(costs.held(done.emitters[f], f, guess).peak for f in public) if guess else 0
    _drop_partners(module, plan)
    done.emitters = {function: done.emitters[function] for function in plan.functions}
    done.warnings += idle
    verify(module)
    is_unasked = is_split and not planned.is_annotated
    return Share(module, plan.grid, done.signatures[entry], done, digest, is_unasked), needs


def _drop_partners(module: Operation, plan: Plan) -> None:
    for partner in filter(symbols.is_public, plan.functions[1:]):
        partner.erase()
    for op in unused_symbols(module):
        if op.name != "shard.grid":
            op.erase()
    plan.functions = [function for function in plan.functions if function.block]


def _restore(module: Operation, spare: Operation) -> None:
    for op in module.children():
        op.erase()
    for op in spare.children():
        module.body.insert(op.clone({}))
