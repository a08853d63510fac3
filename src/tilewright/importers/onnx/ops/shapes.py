"""Ops that read shapes, make tensors from them, or only move elements.

On listed tensors they are done at once, so that a model's arithmetic on shapes costs no kernel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.build import gathers, shapes
from tilewright.build.elementwise import broadcast, full, transpose
from tilewright.build.shapes import replaced
from tilewright.build.tensors import element_at
from tilewright.build.values import Index, Val, choose, equal, maximum, minimum
from tilewright.errors import UnsupportedError
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.broadcasting import common_shape, fitted
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import FLOAT, INT64
from tilewright.importers.onnx.sizes import Size, Unknown, is_size
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor, is_short, scalar
from tilewright.ir.dtypes import Array

_ENDLESS = 2**62  # exporters write the largest integer, or nearly, for a slice to the end


def _listing(x: Tensor, elements: Any) -> Tensor:
    return Tensor.listing(x.scope, elements, x.dtype)


def sizes_in(n: Node, shape: Tensor) -> list[Size]:
    return [n.scope.as_size(size) for size in shape.elements()]


@lowers("Shape")
def _shape(n: Node, x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor.listing(n.scope, x.shape[start:end], INT64)


lowers("Size")(lambda n, x: Tensor.listing(n.scope, x.count, INT64))


@lowers("ConstantOfShape")
def _constant_of_shape(n: Node, shape: Tensor, value: Array | None = None) -> Tensor:
    filler = Tensor.constant(n.scope, np.zeros((), FLOAT) if value is None else value.reshape(()))
    return _expand(n, filler, shape)


@lowers("Range")
def _range(n: Node, start: Tensor, limit: Tensor, delta: Tensor, **_: Any) -> Tensor:
    scope, dtype = n.scope, start.dtype
    if dtype in (numbers.INT32, INT64) and isinstance(step := delta.only(), int) and step:
        first, span = start.only(), (limit.only() - start.only()) * (1 if step > 0 else -1)
        count = scope.ceil_divide(scope.maximum(span, 0), abs(step))
        if is_short([count]):
            return _listing(start, [first + step * i for i in range(count)])  # type: ignore[arg-type]
    else:
        n.e.require(delta.scalar().ne(0), "the step of a range cannot be 0")
        steps = n.op(
            "Div", *(n.cast(x, numbers.DOUBLE) for x in (n.op("Sub", limit, start), delta))
        )
        count = scope.maximum(n.cast(n.op("Ceil", steps), INT64).only(), 0)
    first, stride = start.scalar(numbers.working(dtype)), delta.scalar(numbers.working(dtype))
    return n.tabulate([count], dtype, lambda i: first + i.to(first.type) * stride)


@lowers("EyeLike")
def _eye(n: Node, x: Tensor, dtype: int | None = None, k: int = 0) -> Tensor:
    own = numbers.dtype_of_code(dtype) if dtype else x.dtype
    return n.tabulate(
        x.shape, own, lambda i, j: (j - i).eq(k).to(numbers.element(own), unsigned=True)
    )


# Reshapes


@lowers("Reshape")
def _reshape(n: Node, x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    """A 0 keeps the size that the axis has, and a -1 takes what is left."""
    scope, sizes = n.scope, shape.elements()
    open_axes = [axis for axis, size in enumerate(sizes) if size != -1 and not is_size(size)]
    for axis, size in enumerate([] if allowzero else sizes[: x.rank]):
        if axis in open_axes:
            index = scope.index(size)
            sizes[axis] = scope.unknown(
                choose(equal(index, 0), scope.index(x.shape[axis]), index), False
            )
        elif size == 0:
            sizes[axis] = x.shape[axis]
    if -1 in sizes:
        others = math.prod(size for size in sizes if size != -1)
        sizes[sizes.index(-1)] = scope.divide(x.count, others)
    elif open_axes:
        rest = scope.index(scope.divide(x.count, scope.maximum(-math.prod(sizes), 1)))
        for axis in open_axes:
            index = scope.index(sizes[axis])
            sizes[axis] = scope.unknown(choose(equal(index, -1), rest, index))
    sizes = [scope.as_size(size) for size in sizes]
    require_equal(n, x.count, math.prod(sizes), "a tensor of {} elements cannot be reshaped to {}")
    return n.reshape(x, sizes)


def require_equal(n: Node, a: Size, b: Size, message: str) -> None:
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise UnsupportedError(message.format(a, b))
    if a != b:
        first, second = n.sizes([a, b])
        n.e.require(equal(first, second), message, first, second)


@lowers("Flatten")
def _flatten(n: Node, x: Tensor, axis: int = 1) -> Tensor:
    return n.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@lowers("Squeeze")
def _squeeze(n: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    """With no axes, a dynamic size must not be 1, since the rank is fixed."""
    if axes is None:
        for size in n.sizes([size for size in x.shape if isinstance(size, Unknown)]):
            n.e.require(n.e.like(size).ne(1), "Squeeze needs `axes` where a dynamic size may be 1")
        return n.reshape(x, [size for size in x.shape if size != 1])
    dropped = {x.axis(axis) for axis in axes.fixed("its axes")}
    for axis in dropped:
        require_equal(
            n, x.shape[axis], 1, "an axis of size {} cannot be squeezed, but only one of {}"
        )
    return n.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@lowers("Unsqueeze")
def _unsqueeze(n: Node, x: Tensor, axes: Tensor) -> Tensor:
    given, sizes = axes.fixed("its axes"), list(x.shape)
    for axis in sorted(x.axis(axis, len(given)) for axis in given):
        sizes.insert(axis, 1)
    return n.reshape(x, sizes)


@lowers("Transpose")
def _transpose(n: Node, x: Tensor, perm: Sequence[int] | None = None) -> Tensor:
    order = list(perm or range(x.rank)[::-1])
    if x.listed is not None:
        return _listing(x, x.listed.transpose(order))
    return n.result(transpose(n.e, x.value, order), [x.shape[axis] for axis in order], x.dtype)


def broadcast_to(n: Node, x: Tensor, shape: Sequence[Size]) -> Tensor:
    if x.listed is not None and is_short(shape):
        return _listing(x, np.broadcast_to(x.listed, shape))  # type: ignore[arg-type]
    if x.listed is not None and x.count == 1:
        return n.result(full(n.e, n.sizes(shape), x.scalar()), shape, x.dtype)
    return n.result(broadcast(n.e, fitted(x, shape).value, n.sizes(shape)), shape, x.dtype)


@lowers("Expand")
def _expand(n: Node, x: Tensor, shape: Tensor) -> Tensor:
    return broadcast_to(n, x, common_shape(n.scope, sizes_in(n, shape), x.shape))


@lowers("Tile")
def _tile(n: Node, x: Tensor, repeats: Tensor) -> Tensor:
    require_equal(n, repeats.count, x.rank, "it has {} repeats for {} axes")
    pairs = list(zip(sizes_in(n, repeats), x.shape))
    spread = n.reshape(x, [each for _, size in pairs for each in (1, size)])
    copies = broadcast_to(n, spread, [each for pair in pairs for each in pair])
    return n.reshape(copies, [count * size for count, size in pairs])


@lowers("DepthToSpace")
def _depth_to_space(n: Node, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), block = x.shape, [blocksize] * 2
    channels = n.scope.divide(depth, blocksize**2)
    inner, order = (
        ([*block, channels], (0, 3, 4, 1, 5, 2))
        if mode == "DCR"
        else ([channels, *block], (0, 1, 4, 2, 5, 3))
    )
    turned = _transpose(n, n.op("Reshape", x, [batch, *inner, height, width], allowzero=1), order)
    return n.reshape(turned, [batch, channels, height * blocksize, width * blocksize])


@lowers("SpaceToDepth")
def _space_to_depth(n: Node, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    height, width = (n.scope.divide(size, blocksize) for size in x.shape[2:])
    blocks = n.op("Reshape", x, [*x.shape[:2], height, blocksize, width, blocksize], allowzero=1)
    turned = _transpose(n, blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return n.reshape(turned, [x.shape[0], x.shape[1] * blocksize**2, height, width])


# Pieces


@lowers("Concat")
def _concat(n: Node, *parts: Tensor, axis: int) -> Tensor:
    """The other sizes are the last part's, since it is new keys that share them with queries."""
    first, axis = parts[0], parts[0].axis(axis)
    others = [
        next((s for s in sizes if isinstance(s, int)), sizes[-1])
        for sizes in zip(*(x.shape for x in parts))
    ]
    shape = replaced(others, axis, sum(x.shape[axis] for x in parts))
    kept = [x for x in parts if x.shape[axis] != 0] or [first]
    listed = [x.listed for x in kept if x.listed is not None]
    if len(listed) == len(kept) and is_short(shape):
        return _listing(first, np.concatenate(listed, axis))
    if len(kept) == 1:
        return kept[0]
    values = [x.value for x in kept]
    return n.result(shapes.concatenate(n.e, values, axis), shape, first.dtype)


def piece(n: Node, x: Tensor, axis: int, start: Size, size: Size, step: int = 1) -> Tensor:
    """`size` elements along an axis, which are known to be there."""
    if size == x.shape[axis] and step == 1:
        return x
    if size == 0:
        return n.full(replaced(x.shape, axis, 0), 0, x.dtype)
    if x.listed is not None and isinstance(start, int) and isinstance(size, int):
        return _listing(x, x.listed.take(range(start, start + size * step, step), axis))
    if step < 0:
        part = piece(n, x, axis, start + (size - 1) * step, size, -step)
        return n.like(part, gathers.flip(n.e, part.value, [axis]))
    shape = replaced(x.shape, axis, size)
    offsets, steps = (
        replaced([0] * x.rank, axis, n.scope.index(start)),
        replaced([1] * x.rank, axis, step),
    )
    return n.result(shapes.extract(n.e, x.value, offsets, n.sizes(shape), steps), shape, x.dtype)


@lowers("Slice")
def _slice(
    n: Node,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    scope, firsts = n.scope, starts.elements()
    named = axes.fixed("its axes") if axes else range(len(firsts))
    strides = steps.fixed("its steps") if steps else [1] * len(firsts)
    for axis, start, end, step in zip(
        map(x.axis, named), firsts, ends.elements(), strides, strict=True
    ):
        size = x.shape[axis]
        last = size if step > 0 else size - 1

        def clamped(place: Size, low: int, size: Size = size, last: Size = last) -> Size:
            if isinstance(place, int) and abs(place) >= _ENDLESS:
                return last if place > 0 else scope.minimum(low, last)
            return scope.minimum(scope.maximum(scope.from_start(place, size), low), last)

        if not step:
            raise UnsupportedError("a step cannot be 0")
        step = max(-_ENDLESS, min(step, _ENDLESS))  # so that sums with it fit an index
        first, stop = clamped(start, 0), clamped(end, 0 if step > 0 else -1)
        span = scope.maximum(stop - first if step > 0 else first - stop, 0)
        x = piece(n, x, axis, first, scope.ceil_divide(span, abs(step)), step)
    return x


def pieces(n: Node, x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    require_equal(
        n, sum(sizes), x.shape[axis], "the pieces have {} elements in all, but the axis has {}"
    )
    return [piece(n, x, axis, *cut) for cut in zip(itertools.accumulate(sizes, initial=0), sizes)]


@lowers("Split")
def _split(
    n: Node, x: Tensor, split: Tensor | None = None, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    """With no sizes, the last piece is the smaller."""
    axis, count = x.axis(axis), num_outputs or len(n.outputs)
    if split is not None and split.count != 0:
        return tuple(pieces(n, x, axis, sizes_in(n, split)))
    most = n.scope.ceil_divide(x.shape[axis], count)
    last = n.scope.as_size(x.shape[axis] - most * (count - 1))
    return tuple(pieces(n, x, axis, [*[most] * (count - 1), last]))


@lowers("Pad")
def _pad(
    n: Node,
    x: Tensor,
    pads: Tensor,
    filler: Tensor | None = None,
    axes: Tensor | None = None,
    mode: str = "constant",
) -> Tensor:
    """A negative amount cuts."""
    e, scope, amounts = n.e, n.scope, pads.elements()
    named = [x.axis(axis) for axis in axes.fixed("its axes")] if axes else range(x.rank)
    require_equal(n, len(amounts), 2 * len(named), "it has {} pads, but needs {}")
    low: list[Size] = [0] * x.rank
    shape = list(x.shape)
    for axis, before, after in zip(named, amounts, amounts[len(named) :]):
        size, shape[axis] = shape[axis], scope.as_size(shape[axis] + before + after)
        low[axis], start = scope.maximum(before, 0), scope.maximum(-before, 0)
        x = piece(n, x, axis, start, scope.maximum(size - start - scope.maximum(-after, 0), 0))
    if tuple(shape) == x.shape:
        return x
    source, offsets, sizes = x.value, n.sizes(low), n.sizes(x.shape)
    if mode == "constant":
        number = filler.scalar() if filler and filler.count != 0 else scalar(scope, 0, x.dtype)
        return n.result(
            shapes.pad(e, source, n.sizes(shape), number.value, offsets), shape, x.dtype
        )

    def element(*at: Val) -> Val:
        places = (_inside(i - offset, size, mode) for i, offset, size in zip(at, offsets, sizes))
        return element_at(
            e, source, [p if a != b else i for p, i, a, b in zip(places, at, shape, x.shape)]
        )

    return n.tabulate(shape, x.dtype, element)


def _inside(place: Val, size: Index, mode: str) -> Index:
    if mode == "edge":
        return minimum(maximum(place, 0), size - 1)
    period = size if mode == "wrap" else maximum(2 * size - 2, 1)
    turn = place - place.e.apply("arith.floordivsi", place, period) * period
    return turn if mode == "wrap" else minimum(turn, period - turn)


@lowers("Trilu")
def _triangle(n: Node, x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    return n.like(
        x, gathers.triangle(n.e, x.value, n.scope.index(k.only()) if k else 0, bool(upper))
    )
