"""StableHLO's gather and scatter."""

from __future__ import annotations

from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.attributes import GATHER, INTEGERS, SCATTER, SliceAxes, others
from tilewright.dialects.stablehlo.rules import Size, agree, expect, require, require_axes
from tilewright.dialects.stablehlo.syntax import declare
from tilewright.ir import Operation, Value
from tilewright.text.fields import BOOL


def _slices_shape(op: Operation, table: Value, indices: Value, sizes: list[Size]) -> list[Size]:
    """Checks the axes. `sizes` are those of one slice, along every axis of the table."""
    axes, rank, shape = SliceAxes.of(op), table.shaped.rank, indices.shaped.shape
    rules.require_kind(op, indices, "su")
    require_axes(op, "index_vector_dim", [axes.vector], len(shape) + 1)
    require_axes(op, "the collapsed and batching dims", axes.collapsed + axes.table_batch, rank)
    require_axes(op, "the indexed and batching dims", axes.indexed + axes.table_batch, rank)
    require_axes(op, "the batching dims of the indices", axes.index_batch, len(shape))
    depth = shape[axes.vector] if axes.vector < len(shape) else 1
    require(op, agree(depth, len(axes.indexed)), f"has {depth} indices for {list(axes.indexed)}")
    left = [table.shaped.shape[axis] for axis in axes.table_batch]
    right = [shape[axis] for axis in axes.index_batch if axis != axes.vector]
    is_paired = len(left) == len(right) == len(axes.index_batch) and all(map(agree, left, right))
    require(op, is_paired, f"has batching dims of sizes {left} and {right}")
    spanned, found = axes.spanned(rank), [shape[n] for n in others(len(shape), [axes.vector])]
    require_axes(op, "the window's dims", axes.window, len(found) + len(spanned))
    is_listed = len(axes.window) == len(spanned) and sorted(axes.window) == list(axes.window)
    require(op, is_listed, f"expects {len(spanned)} rising window dims, not {list(axes.window)}")
    for position, axis in zip(axes.window, spanned):
        found.insert(position, sizes[axis])
    return found


def _require_fit(op: Operation, size: Size, limit: Size) -> None:
    fits = size is None or limit is None or size <= limit
    require(op, fits, f"has slices of size {size} along an axis where at most {limit} fit")


def _verify_gather(op: Operation) -> None:
    table, indices, *dynamic = op.operands
    rank = table.shaped.rank
    rules.expect_indices(op, dynamic, rank)
    sizes = list[Size]([None] * rank if dynamic else rules.per_axis(op, "slice_sizes", rank, 0))
    rules.expect_result(op, _slices_shape(op, table, indices, sizes))
    spanned = SliceAxes.of(op).spanned(rank)
    for axis, (size, limit) in enumerate(zip(sizes, table.shaped.shape)):
        _require_fit(op, size, limit if axis in spanned else 1)


def _verify_scatter(op: Operation) -> None:
    count = len(op.results)
    require(op, count and len(op.operands) == 2 * count + 1, "expects an update for each input")
    tables, (indices, *updates) = op.operands[:count], op.operands[count:]
    axes, shape = SliceAxes.of(op), tables[0].shaped.shape
    expect(op, updates[0], _slices_shape(op, tables[0], indices, [None] * len(shape)))
    for table, update, result in zip(tables, updates, op.results):
        expect(op, table, shape)
        expect(op, update, updates[0].shaped.shape, table.shaped.element)
        expect(op, result, shape)
    for position, axis in zip(axes.window, axes.spanned(len(shape))):
        _require_fit(op, updates[0].shaped.shape[position], shape[axis])
    rules.expect_combiner(op, tables)


_SORTED = {"indices_are_sorted": BOOL.maybe()}
_GATHER = {"dimension_numbers": GATHER, **_SORTED}
_SCATTER = {"scatter_dimension_numbers": SCATTER, "unique_indices": BOOL.maybe(), **_SORTED}
declare("gather", 2, _verify_gather, {**_GATHER, "slice_sizes": INTEGERS}, types=None)
declare("dynamic_gather", 3, _verify_gather, _GATHER, types=None)
declare("scatter", None, _verify_scatter, _SCATTER, types=None, results=None, regions="update")
