"""Warnings of ranks that a plan leaves with nothing to do, or with only the others' work."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

from tilewright.dialects.shard.layout import Grid, Split
from tilewright.dialects.shard.manual import MANUAL
from tilewright.errors import Note
from tilewright.sharding.estimates import is_product
from tilewright.sharding.graph import Node, ops_of
from tilewright.sharding.plan import Plan


def idle_ranks(plan: Plan) -> Iterator[Note]:
    """Of the plan's first function."""
    ops, count = {*ops_of(function := plan.functions[0])}, plan.grid.count()
    if count is None or any(op.name == MANUAL for op in ops):
        return
    used = {axis for fact in plan.made.values() for axis in fact.sharding.axes}
    used.update(axis for splits in plan.splits.values() for split in splits for axis in split.axes)
    spare = [axis for axis, size in enumerate(plan.grid.sizes) if size > 1 and axis not in used]
    if spare:
        name, where = function.attributes["sym_name"], f" over grid axes {spare}" if used else ""
        yield Note(
            f"nothing in @{name} is split{where}, since no split is predicted to gain time, so "
            f"{count - count // (plan.grid.count(spare) or 1)} of {count} ranks only repeat work",
            function.location.place,
        )
    idle = {
        node: _idle(plan, node) for node in plan.splits if node.op in ops and is_product(node.op)
    }
    if nodes := [node for node, ranks in idle.items() if ranks]:
        first, *others = nodes
        more = f", as do {len(others)} more such ops" if others else ""
        yield Note(
            f"'{first.op.name}' op leaves {idle[first]} of {count} ranks idle{more}: "
            "a loop that is split has fewer steps than ranks",
            first.op.location.place,
        )


def _idle(plan: Plan, node: Node) -> int:
    pairs = [(split, size) for split, size in zip(plan.splits[node], node.rule.sizes) if split.axes]
    count = plan.grid.count(axis for split, _ in pairs for axis in split.axes) or 1
    busy = math.prod(_busy(split, size, plan.grid) for split, size in pairs)
    return (count - busy) * (plan.grid.count() or 1) // count


def _busy(split: Split, size: int | None, grid: Grid) -> int:
    """How many of a loop's parts have some steps."""
    if split.offsets:
        return sum(start < stop for start, stop in pairwise(split.offsets))
    count = grid.count(split.axes) or 1
    return min(size or count, count)
