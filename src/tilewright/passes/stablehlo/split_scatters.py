"""A scatter in forms that ranks can split. On one device it is loops, which update in place."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import Const, Dim, Expr
from tilewright.build.elementwise import Read, loops, mapped, transpose
from tilewright.build.indices import counter
from tilewright.build.shapes import regroup
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Index, Val, equal, every
from tilewright.dialects.stablehlo.attributes import SliceAxes, others
from tilewright.ir import Block, Operation, Value
from tilewright.ir.attributes import DenseArray, IntegerAttr
from tilewright.ir.types import I1, I64
from tilewright.passes.guards import within
from tilewright.passes.stablehlo.listed import as_index
from tilewright.passes.stablehlo.lowering import Lowering, Scalars


def splittable(
    e: Lowering, op: Operation, table: Value, places: Value, updates: Value, update: Scalars
) -> Value | None:
    """None unless each window is one element long where it is indexed, and else whole."""
    axes, shape = SliceAxes.of(op), table.shaped.shape
    window = dict.fromkeys(axes.collapsed, 1) | {
        axis: updates.shaped.shape[own] or 0
        for axis, own in zip(axes.spanned(len(shape)), axes.window)
    }
    if not axes.indexed or any(
        n != (1 if a in axes.indexed else shape[a]) for a, n in window.items()
    ):
        return None
    counts = [n for n in others(places.shaped.rank, axes.index_batch) if n != axes.vector]
    if axes.index_batch and all(places.shaped.shape[n] == 1 for n in counts):
        return _one_for_each(e, op, table, places, updates, update)
    return _listed(e, op, table, places, updates, update)


def _numbers(axes: SliceAxes, places: Value, batch: Sequence[Expr]) -> list[Read]:
    """Each number of the index at `batch`."""
    before, after = batch[: axes.vector], batch[axes.vector :]
    return [
        (places, [*before, Const(n), *after][: places.shaped.rank])
        for n in range(len(axes.indexed))
    ]


def _one_for_each(
    e: Lowering, op: Operation, table: Value, places: Value, updates: Value, update: Scalars
) -> Value:
    """Each point of the batching dimensions has one update, so each element looks at its own."""
    axes, rank = SliceAxes.of(op), table.shaped.rank
    along = dict(zip(axes.index_batch, axes.table_batch))
    counting = others(places.shaped.rank, [axes.vector])
    batch = [Dim(along[n]) if n in along else Const(0) for n in counting]
    at: dict[int, Expr] = dict(zip(others(updates.shaped.rank, axes.window), batch))
    for axis, own in zip(axes.spanned(rank), axes.window):
        at[own] = Const(0) if axis in axes.indexed else Dim(axis)

    def body(old: Val, new: Val, *numbers: Val) -> Val:
        found = (as_index(x, op.operands[1].shaped.element) for x in numbers)
        is_here = every(*(equal(x, counter(e, axis)) for x, axis in zip(found, axes.indexed)))
        return e.select(is_here, update(old, new)[0], old)

    reads = [(table, loops(rank)), (updates, [at[n] for n in sorted(at)])]
    return mapped(e, [*reads, *_numbers(axes, places, batch)], sizes_of(e, table), body)


def _listed(
    e: Lowering, op: Operation, table: Value, places: Value, updates: Value, update: Scalars
) -> Value:
    """IREE's scatter, whose indices are for the leading axes, with a mask of those inside."""
    axes, limits, sizes = SliceAxes.of(op), sizes_of(e, table), sizes_of(e, updates)
    placed, counting = [*axes.indexed, *axes.table_batch], others(len(sizes), axes.window)
    rest, order = others(len(limits), placed), [*counting, *axes.window]
    batch, depth = [sizes[n] for n in counting] or [1], len(placed)
    wanted = [*batch, *(limits[axis] for axis in rest)]
    slices = regroup(e, transpose(e, updates, order), wanted, [sizes[n] for n in order])
    reads = _numbers(axes, places, loops(len(counting)))

    def index(numbers: Sequence[Val]) -> list[Index]:
        own = (counter(e, n - (n > axes.vector)) for n in axes.index_batch)
        return [*(as_index(x, op.operands[1].shaped.element) for x in numbers), *own]

    def is_inside(*numbers: Val) -> Val:
        return e.like(every(*(within(x, limits[a]) for x, a in zip(index(numbers), placed))), I1)

    def column(*numbers: Val) -> Val:
        chosen, *later = index(numbers)
        for n, other in enumerate(later, 1):
            chosen = e.select(counter(e, len(batch)).eq(n), other, chosen)
        return e.like(chosen).to(I64)

    indices = mapped(e, reads, [*batch, depth] if depth > 1 else batch, column)
    with e.inside(Block([table.shaped.element] * 2)) as body:
        new, old = map(e.val, body.arguments)
        e.op("iree_linalg_ext.yield", e.values(update(old, new)))
    mask, dest = mapped(e, reads, batch, is_inside), transpose(e, table, [*placed, *rest])
    attributes = {
        "dimension_map": DenseArray(tuple(range(depth))),
        "unique_indices": IntegerAttr(0, I1),
    }
    operands = [[slices], [indices], [mask], [dest]]
    result = e.op("iree_linalg_ext.scatter", operands, [dest.type], attributes, [body]).result
    return transpose(e, result, [[*placed, *rest].index(axis) for axis in range(len(limits))])
