"""The kernel for several ops on the same rows, such as a softmax: a team of threads for each row.

The team runs the ops in turn, with a barrier after each. What one op reads or writes of the row is
still in the multiprocessor's cache for the next.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.elements import Elements
from tilewright.backends.cuda.kernels.launch import Kernel, Kernels
from tilewright.backends.cuda.kernels.operands import Axis, Point
from tilewright.backends.cuda.kernels.reductions import ReductionKernel
from tilewright.backends.cuda.plans.loops import Extents, ReductionPlan, RowsPlan
from tilewright.build.values import (
    Index,
    Var,
    ceil_div,
    maximum,
    product,
)
from tilewright.kernels.nest import Walk
from tilewright.layout import f2

_SLOT = 8  # bytes of shared memory for the total of one warp


def extents(ops: Sequence[Elements]) -> Extents:
    lengths = (op.outer.size * product(loop.size for loop in op.inner) for op in ops)
    return Extents(Walk(ops[0].rows).size, functools.reduce(maximum, lengths))


def emit_rows(kernels: Kernels, ops: Sequence[Elements], plan: RowsPlan) -> None:
    """A team is a block or a part of a warp. Spare teams stay, since shuffles need them."""
    e, team, rows = kernels.e, plan.team, Axis.of(kernels.e, Walk(ops[0].rows))
    reductions = {
        op: ReductionKernel(kernels, op, own)
        for op, own in zip(ops, plan.members)
        if isinstance(own, ReductionPlan)
    }
    blocks = ceil_div(rows.size, plan.threads // team)
    with kernels.launch("rows", str(plan), blocks, plan.threads) as k:
        row, lane = k.number // team, k.number % team
        counters = rows.point(row).values()
        is_real = team > k.warp or row < rows.size
        for op in ops:
            point = dict(zip(op.rows, counters))
            if op in reductions:
                reductions[op].by_team(point, lane, team, is_real, functools.partial(join, k, team))
            else:
                _elementwise(op, point, lane, e.select(is_real, op.outer.size, 0), plan)
            if op is not ops[-1]:
                (ptx.barrier if team > k.warp else ptx.warp_barrier)(e)


def _elementwise(op: Elements, row: Point, start: Index, stop: Index, plan: RowsPlan) -> None:
    """A thread reads a few places before it writes any, so that the loads overlap."""
    e, trip, size = op.e, plan.at_once * plan.team, op.outer.size
    if not isinstance(size, int) or size >= trip:
        end = start + maximum(stop - start + (plan.team - 1), 0) // trip * trip
        with e.loop(start, end, trip) as first:
            points = [row | op.outer.point(first + n) for n in range(0, trip, plan.team)]
            read = [{n: op.read(n, point) for n in op.inputs} for point in points]
            for point, given in zip(points, read):
                op.compute(point, given=given)
        start = end
    with e.loop(start, stop, plan.team) as position:
        op.compute(row | op.outer.point(position))


def join(k: Kernel, team: int, totals: Sequence[tuple[Var, str]]) -> None:
    """Combines the totals of a block's warps."""
    e, warps = k.e, team // k.warp
    if warps <= 1:
        return
    slots = [k.reserve(warps * _SLOT, _SLOT) for _ in totals]
    for _ in e.when((k.thread % k.warp).eq(0)):
        for slot, (total, _) in zip(slots, totals):
            ptx.store_shared(e, slot + k.thread // k.warp * _SLOT, [ptx.to_bits(total)])
    ptx.barrier(e)
    for slot, (total, name) in zip(slots, totals):
        at, type = slot + k.thread % warps * _SLOT, total.type
        part = ptx.from_bits(ptx.load_shared(e, at, ptx.register_type(type))[0], type)
        combine = functools.partial(e.apply, name)
        total.set(ptx.across_lanes(part, f2.units(f2.log2(warps)), combine))
