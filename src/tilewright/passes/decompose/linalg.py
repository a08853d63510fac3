"""Softmax and Winograd's transforms become the reductions and the other steps that they take."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tilewright.affine import AffineMap, Dim
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, fill
from tilewright.build.normalising import weight
from tilewright.build.shapes import collapse, expand
from tilewright.build.tensors import cast, empty, empty_of, require_same_sizes
from tilewright.build.values import Index, Val, equal
from tilewright.dialects.linalg import winograd
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DenseElements
from tilewright.ir.dtypes import rounded
from tilewright.ir.types import F32, FloatType, TensorType, bit_width
from tilewright.passes.decompose.table import on


@on("linalg.softmax")
def _softmax(e: Emitter, op: Operation) -> Sequence[Value]:
    source, axis = op["input"], op.attributes["dimension"].value
    require_same_sizes(e, op.operands)
    type, sizes = source.shaped, e.sizes(source)
    wide = F32 if bit_width(type) < 32 else type.element
    kept = [d for d in range(type.rank) if d != axis]
    whole, row = AffineMap.identity(type.rank), AffineMap.of_dims(type.rank, kept)

    def reduce(input: Value, start: float, combine: Callable[[Val, Val], Val]) -> Value:
        row_type = type.with_shape([type.shape[d] for d in kept]).with_element(wide)
        initial = fill(e, e.constant(start, wide), empty_of(e, row_type, [sizes[d] for d in kept]))
        return compute(e, [input], initial, lambda x, acc: combine(acc, x.to(wide)), [whole, row])

    def finish(input: Value, by_row: Value, output: Value, f: Callable[[Val, Val], Val]) -> Value:
        return compute(e, [input, by_row], output, lambda x, r, _: f(x, r), [whole, row, whole])

    peak = reduce(source, -math.inf, functools.partial(e.apply, "arith.maxnumf"))
    scratch = empty_of(e, type.with_element(wide), sizes)
    powers = finish(source, peak, scratch, lambda x, m: weight(x.to(wide), m))
    total = reduce(powers, 0.0, Val.__add__)
    result = finish(powers, total, op["output"], lambda x, s: (x * (1.0 / s)).to(type.element))
    return [result] if op.results else []


def _transform(
    e: Emitter, source: Value, axis: int, side: winograd.Side, count: Index | None
) -> Value:
    """Multiplies by a matrix along one axis.

    With a `count`, that many tiles are cut from the axis, and a new one before it counts them.
    """
    element, (rows, _) = source.shaped.element, side.matrix.shape
    assert isinstance(element, FloatType)
    type = TensorType(side.matrix.shape, element)
    value = DenseElements(type, rounded(side.matrix, element))
    matrix, sizes = e.value("arith.constant", [], type, value=value), e.sizes(source)
    sizes[axis : axis + 1] = [rows] if count is None else [count, rows]
    rank, row = len(sizes), axis + (count is not None)
    loops, column = list(map(Dim, range(rank))), Dim(rank)
    index = column if count is None else loops[axis] * side.step + column
    reads = [(loops[row], column), (*loops[:axis], index, *loops[row + 1 :]), tuple(loops)]
    zeros = fill(e, e.constant(0, element), empty(e, type.element, sizes))
    maps = [AffineMap(rank + 1, each) for each in reads]
    return compute(e, [matrix, source], zeros, lambda m, x, total: total + m * x, maps)


@on(*winograd.WINOGRAD_OPS)
def _winograd(e: Emitter, op: Operation) -> Sequence[Value]:
    (value, output), step = op.operands, winograd.step_of(op)
    sizes = {"source": e.sizes(value), "output": e.sizes(output)}
    for name, axis, needed in winograd.size_rules(op, *sizes.values()):
        message = winograd.SIZE_MISMATCH.format("{}", axis, name, "{}")
        e.require(equal(sizes[name][axis], needed), message, needed, sizes[name][axis])
    for axis, side in reversed(list(enumerate(winograd.sides(op)))):
        count = sizes["output"][2 + axis] if step == "input" else None
        value = _transform(e, value, axis + (step != "output"), side, count)
    # The output's axis behind each of those that the products have.
    axes = {"filter": (3, 0, 1, 2), "input": (4, 2, 0, 3, 1, 5), "output": (2, 4, 1, 3, 0, 5)}[step]
    maps = [AffineMap.of_dims(len(axes), axes), AffineMap.identity(len(axes))]
    if step != "output":
        return [compute(e, [value], output, lambda x, _: x, maps)]
    groups, tiled = [[0], [1, 2], [3, 4], [5]], dict(zip(axes, e.sizes(value)))
    tiles = expand(e, output, groups, [tiled[axis] for axis in range(len(axes))])
    total = compute(e, [value], tiles, lambda x, total: total + x, maps)
    return [cast(e, collapse(e, total, groups), output.shaped)]
