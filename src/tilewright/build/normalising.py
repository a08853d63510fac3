"""Builds softmax and the normalisations of a tensor along some of its axes."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.elementwise import Body, Read, each, loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.reductions import SUM, extreme, kept, reduce, working_type
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Val, product
from tilewright.dialects.tilewright import NOT_POSITIVE
from tilewright.ir import Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import Type


def by_row(
    e: Emitter,
    tensor: Value,
    axes: Sequence[int],
    rows: Sequence[Value],
    body: Body,
    others: Sequence[Read] = (),
) -> Value:
    """`body` gets an element, its row's element of each reduction along `axes`, and `others`."""
    rank = tensor.shaped.rank
    reads = [(tensor, loops(rank)), *((row, kept(rank, axes)) for row in rows), *others]
    return mapped(e, reads, sizes_of(e, tensor), body)


def weight(x: Val, peak: Val) -> Val:
    """`exp(x - peak)`, where `peak` is a maximum that `x` took part in."""
    return x.e.make("math.exp", [x - peak], x.type, **{NOT_POSITIVE: UNIT})


def softmax(e: Emitter, tensor: Value, axes: Sequence[int], element: Type, log: bool) -> Value:
    wide = working_type(element)
    peak = reduce(e, tensor, axes, extreme(wide, largest=True), wide, lambda x: x.to(wide))
    if log:
        total = reduce(e, tensor, axes, SUM, wide, lambda x, m: weight(x.to(wide), m), [peak])
        rows = [peak, each(e, total, lambda s: s.math("log"))]
        return by_row(e, tensor, axes, rows, lambda x, m, s: (x.to(wide) - m - s).to(element))
    powers = by_row(e, tensor, axes, [peak], lambda x, m: weight(x.to(wide), m))
    total = reduce(e, powers, axes, SUM)
    return by_row(e, powers, axes, [total], lambda x, s: (x * (1.0 / s)).to(element))


def count_along(e: Emitter, tensor: Value, axes: Sequence[int], element: Type) -> Val:
    sizes = sizes_of(e, tensor)
    count = product(sizes[axis] for axis in axes)
    return count.to(element) if isinstance(count, Val) else e.const(count, element)


def mean_and_squares(e: Emitter, tensor: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean, and the sum of squares about it. A second pass keeps that from cancelling."""
    wide = working_type(tensor.shaped.element)
    count = count_along(e, tensor, axes, wide)
    mean = each(e, reduce(e, tensor, axes, SUM, wide, lambda x: x.to(wide)), lambda s: s / count)

    def square(x: Val, centre: Val) -> Val:
        distance = x.to(wide) - centre
        return distance * distance

    return mean, reduce(e, tensor, axes, SUM, wide, square, [mean])


def normalise(
    e: Emitter,
    tensor: Value,
    axes: Sequence[int],
    epsilon: Val,
    weight: Read | None,
    bias: Read | None,
) -> tuple[Value, Value, Value]:
    """`(x - mean) * scale * weight + bias`, the mean, and the scale that gives a variance of 1."""
    mean, squares = mean_and_squares(e, tensor, axes)
    wide = mean.shaped.element
    count = count_along(e, tensor, axes, wide)
    scale = each(e, squares, lambda total: (total / count + epsilon).math("rsqrt"))

    def body(x: Val, centre: Val, factor: Val, *rest: Val) -> Val:
        y = (x.to(wide) - centre) * factor
        y = y * rest[0].to(wide) if weight else y
        return (y + rest[-1].to(wide) if bias else y).to(x.type)

    given = [read for read in (weight, bias) if read]
    return by_row(e, tensor, axes, [mean, scale], body, given), mean, scale
