"""Builds products of tensors: contractions, grouped matmuls and attention."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.affine import AffineMap, Expr
from tilewright.build.elementwise import Read, aligned, full, loops
from tilewright.build.emitter import Emitter
from tilewright.build.reductions import accumulate, working_type
from tilewright.build.tensors import empty, sizes_of
from tilewright.build.values import Index, Val
from tilewright.dialects import linalg_ext
from tilewright.dialects.linalg_ext.compound import GROUP_MATMUL
from tilewright.ir import Block, Value
from tilewright.ir.types import Type


def contract(
    e: Emitter, a: Read, b: Read, sizes: Sequence[Index], element: Type | None = None
) -> Value:
    """Sums `a * b` over the loops after the result's, in `element` or else the working type."""
    wide = element or working_type(a[0].shaped.element)
    return accumulate(e, [a, b], sizes, wide, lambda x, y: x.to(wide) * y.to(wide))


def matmul(
    e: Emitter, a: Value, b: Value, sizes: Sequence[Index], element: Type | None = None
) -> Value:
    """Of the last two axes. The others are broadcast."""
    row, column, depth = loops(3, len(sizes) - 2)
    left, right = (aligned(factor, sizes)[1][:-2] for factor in (a, b))
    return contract(e, (a, [*left, row, depth]), (b, [*right, depth, column]), sizes, element)


def grouped_matmul(e: Emitter, rows: Value, weights: Value, ends: Value) -> Value:
    """The rows up to `ends[0]` times `weights[0]`, and so on. Those after the last give zeros."""
    sizes = [sizes_of(e, rows)[0], sizes_of(e, weights)[2]]
    zeros = full(e, sizes, e.const(0, rows.shaped.element))
    return e.value(GROUP_MATMUL, [rows, weights, ends, e.constant(0), zeros], zeros.type)


def attention(
    e: Emitter,
    reads: Sequence[Read],
    scale: Val,
    result: tuple[Sequence[Index], Sequence[Expr]],
    score: Callable[[Val], Val] = Val.frozen,
    with_totals: bool = False,
) -> Sequence[Value]:
    """Of a query, a key, a value and perhaps a mask. `result` has its sizes and its loops.

    `score` changes each scaled score, and may ask for a loop's value with `INDEX_OP`. With
    `with_totals`, the results are an unnormalised output and each row's maximum and sum.
    """
    sizes, at = result
    outputs: list[Read] = [(empty(e, reads[0][0].shaped.element, sizes), at)]
    if with_totals:
        starts = (
            (sizes, at, 0.0),
            (sizes[:-1], at[:-1], -float("inf")),
            (sizes[:-1], at[:-1], 0.0),
        )
        outputs = [(full(e, each, e.const(n, scale.type)), place) for each, place, n in starts]
    operands = [*reads[:3], (scale.value, []), *reads[3:], *outputs]
    count = 1 + max(loop for _, place in operands for x in place for loop in x.dims)
    maps = tuple(AffineMap(count, tuple(place)) for _, place in operands)
    with e.inside(Block([scale.type])) as region:
        e.op("iree_linalg_ext.yield", [score(e.val(region.arguments[0])).value])
    query, key, value, *mask = (tensor for tensor, _ in reads)
    outs = [tensor for tensor, _ in outputs]
    return e.op(
        linalg_ext.ONLINE_ATTENTION if with_totals else linalg_ext.ATTENTION,
        [query, key, value, scale.value, mask, *outs],
        [tensor.type for tensor in outs],
        {"indexing_maps": maps, **linalg_ext.NATURAL_UNITS},
        [region],
    ).results
