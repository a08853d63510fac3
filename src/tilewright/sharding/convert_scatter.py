"""Each rank's share of a scatter: the updates that fall in its part of the table."""

from __future__ import annotations

from tilewright.affine import Const
from tilewright.build.elementwise import loops, mapped
from tilewright.build.indices import counter
from tilewright.build.values import Condition, Index, Val, either, every, negated
from tilewright.dialects.linalg_ext.indexed import Indexed
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DenseArray
from tilewright.ir.types import I1, I64, INDEX
from tilewright.passes.guards import out_of_bounds, within
from tilewright.sharding.converter import Converter, converts
from tilewright.sharding.graph import Use
from tilewright.sharding.local import LocalEmitter, Part
from tilewright.sharding.lookups import SCATTER, sum_of
from tilewright.sharding.reductions import start_of


@converts(SCATTER)
def _scatter(c: Converter, op: Operation) -> None:
    e, found = c.e, Indexed.of(op)
    updates, indices, *given, table = (c.operand(Use(op, n)) for n in range(len(op.operands)))
    axes = [axis for split in c.splits(op)[table.type.rank :] for axis in split.axes]
    for other in (indices, *given) if axes else ():
        for dim in range(found.batch_rank):
            c.require_equal(updates.sizes[dim], other.sizes[dim], dim)
    places, masks = indices.value, [mask.value for mask in given]
    if any(table.sharding.dims[dim].axes for dim in found.dimension_map):
        masks = [_is_mine(e, found, table, places, masks)]
        places = _from_own_start(e, found, table, places)
    kind = sum_of(table.type.element)
    start = start_of(e, table, axes, kind)
    attributes = {**op.attributes, "dimension_map": DenseArray(found.dimension_map)}
    operands: list[Value | list[Value]] = [updates.value, places, masks, start]
    new = e.op(op.name, operands, [start.type], attributes, c.regions(op))
    c.define(op.result, new.result, table.sizes)
    c.merge(op.result, axes, kind)


def _is_mine(
    e: LocalEmitter, found: Indexed, table: Part, places: Value, masks: list[Value]
) -> Value:
    """An index outside the whole table is an error on every rank, as it is on one."""
    batch, box = loops(found.batch_rank), e.box(table.sizes, table.sharding)
    columns = [[Const(n)] if found.lists_indices else [] for n in range(len(found.dimension_map))]
    reads = [*((places, batch + column) for column in columns), *((m, batch) for m in masks)]

    def body(*read: Val) -> Val:
        is_active: Condition = read[-1].to(I1) if masks else True
        conditions = [is_active]
        for dim, given in zip(found.dimension_map, read):
            index, size = given.to(INDEX), table.sizes[dim]
            e.require(
                either(negated(is_active), within(index, size)), out_of_bounds(dim), index, size
            )
            conditions.append(within(index - box[dim].start, box[dim].length))
        return e.like(every(*conditions), I1)

    return mapped(e, reads, e.lengths_of(places)[: found.batch_rank], body)


def _from_own_start(e: LocalEmitter, found: Indexed, table: Part, places: Value) -> Value:
    box = e.box(table.sizes, table.sharding)

    def body(given: Val) -> Val:
        start: Index = box[found.dimension_map[0]].start
        for column, dim in enumerate(found.dimension_map[1:], 1):
            start = e.select(counter(e, found.batch_rank).eq(column), box[dim].start, start)
        return (given.to(INDEX) - start).to(I64)

    return mapped(e, [(places, loops(places.shaped.rank))], e.lengths_of(places), body)
