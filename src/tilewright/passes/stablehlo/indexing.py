"""Rules for gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import AffineMap, Const, Dim, Expr
from tilewright.build.elementwise import Read, full, mapped
from tilewright.build.generics import generic
from tilewright.build.indices import counter
from tilewright.build.scatters import BY_ELEMENTS, has_wide_windows, nest, set_element
from tilewright.build.shapes import extract, insert, regroup
from tilewright.build.tensors import element_at, sizes_of
from tilewright.build.values import Condition, Index, Val, Var, equal, every
from tilewright.dialects.stablehlo.attributes import SliceAxes, integers, others
from tilewright.dialects.structured import PARALLEL
from tilewright.ir import Operation, Value
from tilewright.passes.stablehlo.listed import as_index, indices
from tilewright.passes.stablehlo.lowering import Lowering, Scalars, lowers
from tilewright.passes.stablehlo.shapes import clamped, widened
from tilewright.passes.stablehlo.split_scatters import splittable


def _batch_sizes(e: Lowering, axes: SliceAxes, table: Value, places: Value) -> dict[int, Index]:
    """Along each axis of the indices that counts slices."""
    sizes, limits = sizes_of(e, places), sizes_of(e, table)
    for size in sizes[axes.vector : axes.vector + 1]:
        e.require(
            equal(size, len(axes.indexed)), f"needs {len(axes.indexed)} indices, not {{}}", size
        )
    for own, axis in zip(axes.index_batch, axes.table_batch):
        pair = sizes[own], limits[axis]
        e.require(equal(*pair), "has batching dims of sizes {} and {}", *pair)
    return {axis: size for axis, size in enumerate(sizes) if axis != axes.vector}


@lowers("gather dynamic_gather")
def _gather(e: Lowering, op: Operation, table: Value, places: Value, *given: Value) -> Value:
    """Each start is moved to where the whole slice is inside the table."""
    axes, limits, rank = SliceAxes.of(op), sizes_of(e, table), op.result.shaped.rank
    (window,) = indices(e, op, given, 2) or [list(integers(op, "slice_sizes"))]
    batch = _batch_sizes(e, axes, table, places)
    batch_loops = dict(zip(batch, others(rank, axes.window)))
    window_loops = dict(zip(axes.spanned(len(limits)), axes.window))
    sizes = {loop: batch[axis] for axis, loop in batch_loops.items()}
    sizes |= {loop: window[axis] for axis, loop in window_loops.items()}
    if table.shaped.count == 0:
        return full(e, [sizes[n] for n in range(rank)], e.const(0, table.shaped.element))

    def number(n: int) -> Read:
        at: list[Expr] = [Dim(loop) for loop in batch_loops.values()]
        at.insert(axes.vector, Const(n))
        return places, at[: places.shaped.rank]

    def element(*numbers: Val) -> Val:
        at: list[Index] = [0] * len(limits)
        for axis, x in zip(axes.indexed, numbers):
            size = window[axis] if axis in window_loops else 1
            at[axis] = clamped(as_index(x, op.operands[1].shaped.element), size, limits[axis])
        for own, axis in zip(axes.index_batch, axes.table_batch):
            at[axis] = counter(e, batch_loops[own])
        for axis, loop in window_loops.items():
            at[axis] = counter(e, loop) + at[axis]
        return element_at(e, table, at)

    reads = [number(n) for n in range(len(axes.indexed))]
    return mapped(e, reads, [sizes[n] for n in range(rank)], element)


@lowers("scatter")
def _scatter(e: Lowering, op: Operation, *operands: Value) -> Sequence[Value]:
    """Windows are written in order. As in XLA, one that is not wholly inside is dropped."""
    count, axes, update = len(op.results), SliceAxes.of(op), e.scalars(op.body)
    tables, updates = (
        [
            widened(e, operands[first + n], op.operands[first + n], op.results[n])
            for n in range(count)
        ]
        for first in (0, count + 1)
    )
    if 0 in (tables[0].shaped.count, updates[0].shaped.count):
        return tables
    places, limits, sizes = operands[count], sizes_of(e, tables[0]), sizes_of(e, updates[0])
    batch, spanned = _batch_sizes(e, axes, tables[0], places), axes.spanned(len(limits))
    counting = others(len(sizes), axes.window)
    for axis, size in zip(counting, batch.values()):
        e.require(equal(sizes[axis], size), "has {} updates for {} indices", sizes[axis], size)
    if e.devices and not e.devices.is_manual and count == 1:
        found = splittable(e, op, tables[0], places, updates[0], update)
        if found is not None:
            return [found]
    window = [
        sizes[axes.window[spanned.index(n)]] if n in spanned else 1 for n in range(len(limits))
    ]
    results = [e.var(e.val(table)) for table in tables]
    for position in nest(e, list(batch.values()), results):
        corner: list[Index] = [0] * len(limits)
        for n, axis in enumerate(axes.indexed):
            at: list[Index] = [*position[: axes.vector], n, *position[axes.vector :]]
            number = element_at(e, places, at[: places.shaped.rank])
            corner[axis] = as_index(number, op.operands[count].shaped.element)
        for own, axis in zip(axes.index_batch, axes.table_batch):
            corner[axis] = position[list(batch).index(own)]
        start: list[Index] = [0] * len(sizes)
        for axis, index in zip(counting, position):
            start[axis] = index
        is_inside = every(*(every(i >= 0, i + n <= m) for i, n, m in zip(corner, window, limits)))
        target, source = (results, corner), (updates, start)
        if BY_ELEMENTS in op.attributes:  # so that no branch stands outside all loops
            _write_elements(e, axes, update, target, source, window, is_inside)
            continue
        for _ in e.when(is_inside, results):
            for is_wide in e.branches(has_wide_windows(op, window), results):
                write = _write_window if is_wide else _write_elements
                write(e, axes, update, target, source, window)
    return [result.value for result in results]


def _write_elements(
    e: Lowering,
    axes: SliceAxes,
    update: Scalars,
    target: tuple[Sequence[Var], Sequence[Index]],
    source: tuple[Sequence[Value], Sequence[Index]],
    window: Sequence[Index],
    is_inside: Condition = True,
) -> None:
    (tables, corner), (updates, start), spanned = target, source, axes.spanned(len(window))
    for inside in nest(e, [window[axis] for axis in spanned], tables):
        to, at = list(corner), list(start)
        for axis, own, index in zip(spanned, axes.window, inside):
            to[axis], at[own] = index + corner[axis], index
        for _ in e.when(is_inside, tables):
            old = [element_at(e, table.value, to) for table in tables]
            for table, new in zip(tables, update(*old, *(element_at(e, x, at) for x in updates))):
                set_element(e, table, to, new)


def _write_window(
    e: Lowering,
    axes: SliceAxes,
    update: Scalars,
    target: tuple[Sequence[Var], Sequence[Index]],
    source: tuple[Sequence[Value], Sequence[Index]],
    window: Sequence[Index],
) -> None:
    (tables, corner), (updates, start), count = target, source, len(target[0])
    along = dict(zip(axes.window, axes.spanned(len(window))))
    sizes = [window[along[axis]] if axis in along else 1 for axis in range(len(start))]
    identity = AffineMap.identity(len(window))
    news = [(regroup(e, extract(e, x, start, sizes), window, sizes), identity) for x in updates]
    olds = [(extract(e, table.value, corner, window), identity) for table in tables]

    def body(*x: Value) -> list[Value]:
        return e.values(update(*map(e.val, (*x[count:], *x[:count]))))

    for table, part in zip(tables, generic(e, news, olds, [PARALLEL] * len(window), body)):
        table.set(e.val(insert(e, part, table.value, corner)))
