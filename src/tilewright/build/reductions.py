"""Builds reductions and running totals along axes of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.affine import AffineMap, Dim, Expr
from tilewright.build.elementwise import Body, Read, full, loops
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.build.indices import counter
from tilewright.build.shapes import replaced
from tilewright.build.tensors import empty, sizes_of
from tilewright.build.values import Index, Val, either
from tilewright.ir import Block, Value
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import F32, I1, I64, FloatType, Type, bit_width


@dataclass(frozen=True)
class Combiner:
    """An associative operation, and the number that it leaves others unchanged by."""

    neutral: float
    combine: Callable[[Val, Val], Val]


SUM, PRODUCT = Combiner(0, Val.__add__), Combiner(1, Val.__mul__)
ANY, ALL = Combiner(0, Val.__or__), Combiner(1, Val.__and__)


def extreme(element: Type, largest: bool, is_unsigned: bool = False) -> Combiner:
    """The maximum or the minimum. NaN beats every number."""
    width = bit_width(element)
    if isinstance(element, FloatType):
        suffix, least, most = "imumf", -math.inf, math.inf
    elif is_unsigned:
        suffix, least, most = "ui", 0, 2**width - 1
    else:
        suffix, least, most = "si", -(2 ** (width - 1)), 2 ** (width - 1) - 1
    name = f"arith.{'max' if largest else 'min'}{suffix}"
    return Combiner(least if largest else most, lambda a, b: a.e.apply(name, a, b))


def working_type(element: Type) -> Type:
    """Floats narrower than f32 are computed in f32, and rounded once."""
    return F32 if isinstance(element, FloatType) and element.width < 32 else element


def accumulate(
    e: Emitter,
    reads: Sequence[Read],
    sizes: Sequence[Index],
    element: Type,
    term: Body,
    combiner: Combiner = SUM,
    at: Sequence[Expr] | None = None,
) -> Value:
    """A tensor of `sizes` that combines `term` over all the loops that do not index it.

    Those that do are the first, unless `at` names others. `term` gets an element of each input.
    """
    places = [*(place for _, place in reads), loops(len(sizes)) if at is None else at]
    count = 1 + max((loop for place in places for x in place for loop in x.dims), default=-1)
    return compute(
        e,
        [tensor for tensor, _ in reads],
        full(e, sizes, e.const(combiner.neutral, element)),
        lambda *x: combiner.combine(x[-1], term(*x[:-1])),
        [AffineMap(count, tuple(place)) for place in places],
    )


def kept(rank: int, axes: Sequence[int]) -> list[Expr]:
    """Where the result of a reduction along `axes` is read, from loops over its input."""
    return [Dim(axis) for axis in range(rank) if axis not in axes]


def reduce(
    e: Emitter,
    tensor: Value,
    axes: Sequence[int],
    combiner: Combiner,
    element: Type | None = None,
    term: Body = Val.frozen,
    by_row: Sequence[Value] = (),
) -> Value:
    """Without `axes`. `term` gets an element, and those of the earlier reductions `by_row`."""
    rank = tensor.shaped.rank
    sizes = [size for axis, size in enumerate(sizes_of(e, tensor)) if axis not in axes]
    reads = [(tensor, loops(rank)), *((other, kept(rank, axes)) for other in by_row)]
    return accumulate(
        e, reads, sizes, element or tensor.shaped.element, term, combiner, kept(rank, axes)
    )


def position_of(e: Emitter, tensor: Value, wanted: Value, axis: int) -> Value:
    """The first place along an axis that holds NaN or the row's element of `wanted`, as an i64."""
    first = extreme(I64, largest=False)

    def place(x: Val, best: Val) -> Val:
        return e.select(either(x.eq(best), x.is_nan()), counter(e, axis).to(I64), first.neutral)

    return reduce(e, tensor, [axis], first, I64, place, [wanted])


def scan(e: Emitter, tensor: Value, axis: int, combine: Callable[[Val, Val], Val]) -> Value:
    """Each element combined with all those before it along an axis."""
    element, sizes = tensor.shaped.element, sizes_of(e, tensor)
    outputs = [empty(e, element, sizes), full(e, replaced(sizes, axis), e.const(0, element))]
    with e.inside(Block([element] * 2)) as body:
        e.op("iree_linalg_ext.yield", [combine(*map(e.val, body.arguments)).value])
    attributes = {"dimension": IntegerAttr(axis), "inclusive": IntegerAttr(1, I1)}
    types = [output.type for output in outputs]
    return e.op("iree_linalg_ext.scan", [tensor, *outputs], types, attributes, [body]).results[0]
