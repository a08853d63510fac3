"""From a module of one function, and of those that share its globals, to a plan for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dialects import func, shard
from tilewright.dialects.linalg_ext.indexed import GATHER
from tilewright.dialects.shard.collectives import COMMUNICATE, EXCHANGE
from tilewright.dialects.shard.layout import Grid
from tilewright.dialects.shard.manual import MANUAL
from tilewright.errors import ArgumentError
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import DenseArray
from tilewright.passes.accumulators import widen_accumulators
from tilewright.passes.decompose.linalg_ext import indexed  # noqa: F401
from tilewright.passes.decompose.table import DECOMPOSITIONS
from tilewright.passes.inline import inline
from tilewright.passes.lowering import lift_branches
from tilewright.sharding.cluster import Request
from tilewright.sharding.estimates import Estimates
from tilewright.sharding.fused_products import cut_fused_products
from tilewright.sharding.graph import Use, nodes_of, ops_of
from tilewright.sharding.grids import declare, declared_grids, fit_grids, grid_from
from tilewright.sharding.links import Links
from tilewright.sharding.patterns import annotate_parameters
from tilewright.sharding.plan import Plan, is_blank, plain_annotation
from tilewright.sharding.propagate import propagate
from tilewright.sharding.rules import is_tensor, tensors
from tilewright.sharding.search.grid_search import GridSearch
from tilewright.sharding.variables import raise_variables, variable_nodes

_GRID = "ranks"  # the name of one that the program lacks


@dataclass(frozen=True)
class Planned:
    plan: Plan
    links: Links
    estimates: Estimates
    peak: float  # the bytes that the search expects a rank to hold
    is_searched: bool  # else it is just what follows from the annotations
    is_annotated: bool  # the first function is, so its arguments and results may be split


def plan_module(module: Operation, request: Request, limit: float | None) -> Planned | None:
    """None if there is neither a grid nor a number of ranks. `limit` is in bytes on a rank."""
    grid, is_open = grid_for(module, request)
    if grid is None:
        return None
    lift_branches(module)
    inline(module)  # so that each call is split in its own way
    defined = [f for f in func.functions(module).values() if not func.is_declaration(f)]
    functions = sorted(defined, key=lambda f: f.attributes["sym_name"])  # whichever was asked for
    annotated = _annotated(functions)
    may_search = grid.count() not in (None, 1) and not _is_written_for_ranks(module)
    widen_accumulators(module)  # so that partial sums travel in f32, and round once
    variables = []
    if may_search:
        _prepare(module, functions)
        annotate_parameters(functions, request.patterns, grid)
        variables = variable_nodes(module, functions)
    base = propagate(functions, refine=True, variables=variables)
    base = base or Plan(grid, functions, [*nodes_of(functions), *variables])
    estimates = Estimates(functions, base.nodes, request.cluster)
    plan, links, peak = base, Links.of(estimates, base.grid, base.grid), 0.0
    if may_search:
        for function in filter(symbols.is_public, functions):
            if function not in annotated:
                _keep_whole(base, function)
        search = GridSearch(base, estimates, is_open, _open_results(base))
        best = search.best(limit, bool(annotated))
        (plan, links), peak = search.plan(best, module), best.peak
    plan.functions = defined
    return Planned(plan, links, estimates, peak, may_search, defined[0] in annotated)


def grid_for(module: Operation, request: Request) -> tuple[Grid | None, bool]:
    """The program's first grid, or a new one. Also whether its shape is the planner's to choose."""
    given, ranks = request.cluster.grid, request.ranks
    text = shard.shape_text(tuple(given or ()))
    if given and ranks not in (None, math.prod(given)):
        raise ArgumentError(
            f"the grid {text} has {math.prod(given)} ranks, but the job has {ranks}"
        )
    if grids := declared_grids(module):
        if given:
            _give_shape(grids[0], tuple(given))
        fit_grids(module, math.prod(given) if given else ranks)
        return grid_from(grids[0]), False
    if not (shape := tuple(given or ([ranks] if ranks else ()))):
        return None, False
    return declare(module, _GRID, shape), not given and not request.patterns


def _give_shape(grid: Operation, shape: tuple[int, ...]) -> None:
    own = shard.grid_shape(grid)
    if len(own) != len(shape) or any(size not in (None, n) for size, n in zip(own, shape)):
        raise ArgumentError(
            f"grid @{grid.attributes['sym_name']} has the shape {shard.shape_text(own)}, "
            f"so it cannot be {shard.shape_text(shape)}",
            grid.location.place,
        )
    grid.attributes["shape"] = DenseArray(shape)


def _annotated(functions: Sequence[Operation]) -> list[Operation]:
    """One that could not be inlined counts for all."""
    found = [f for f in functions if any(op.name == "shard.shard" for op in f.walk())]
    return found if all(map(symbols.is_public, found)) else list(functions)


def _is_written_for_ranks(holder: Operation) -> bool:
    """Then ranks may differ in what looks replicated, and only annotations can say what is not."""
    for op in holder.children():
        is_about_ranks = op.name.startswith("shard.") or op.name in (EXCHANGE, COMMUNICATE)
        if is_about_ranks and op.name not in ("shard.grid", *shard.ANNOTATIONS):
            return True
        if op.regions and op.name != MANUAL and _is_written_for_ranks(op):
            return True
    return False


def _prepare(module: Operation, functions: Sequence[Operation]) -> None:
    raise_variables(module, functions)
    for function in functions:
        for op in [op for op in ops_of(function) if op.name == GATHER and op.results]:
            op.replace_with(DECOMPOSITIONS.attempt(op) or ())
        _drop_dead(function)
        cut_fused_products(function)
        _drop_dead(function)


def _drop_dead(function: Operation) -> None:
    """An annotation binds even if nothing uses it."""
    for op in reversed(list(ops_of(function))):
        if op.results and op.name != "shard.shard" and op.is_dead:
            op.erase()


def _results(function: Operation) -> list[Use]:
    end = function.body.terminator
    return [Use(end, n) for n, value in enumerate(end.operands) if is_tensor(value)]


def _keep_whole(plan: Plan, function: Operation) -> None:
    for argument in tensors(function.body.arguments):
        plan.made.pop(argument, None)
    for use in _results(function):
        plan.wanted.pop(use, None)


def _open_results(plan: Plan) -> set[Use]:
    """Results leave as propagation splits them, unless some ranks would then have nothing."""
    found = set()
    for use in (use for f in plan.functions if symbols.is_public(f) for use in _results(f)):
        pairs = zip(plan.sharding_for(use).dims, use.value.shaped.shape)
        is_sparse = any(0 < (size or 0) < (plan.grid.count(s.axes) or 0) for s, size in pairs)
        is_free = not use.value.made_by("shard.shard") and not plain_annotation(use.value)
        if is_sparse and is_free and not is_blank(use.value):
            found.add(use)
    return found
