"""Builds tensors each of whose elements is computed by itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.affine import AffineMap, Const, Dim, Expr
from tilewright.build.emitter import Emitter
from tilewright.build.generics import fill
from tilewright.build.indices import counters
from tilewright.build.tensors import empty, sizes_of
from tilewright.build.values import Index, Val, known
from tilewright.dialects import linalg
from tilewright.dialects.structured import PARALLEL
from tilewright.ir import Block, Value
from tilewright.ir.types import Type

Read = tuple[Value, Sequence[Expr]]
"""A tensor, and where it is read: an expression of the loops for each of its axes."""

Body = Callable[..., Val]


def loops(count: int, first: int = 0) -> list[Expr]:
    return [Dim(first + n) for n in range(count)]


def mapped(e: Emitter, reads: Sequence[Read], sizes: Sequence[Index], body: Body) -> Value:
    """A tensor of `sizes`, with a loop for each axis. `body` gets one element of each input."""
    block = Block(tensor.shaped.element for tensor, _ in reads)
    with e.inside(block):
        element = body(*map(e.val, block.arguments)).value
        e.op("linalg.yield", [element])
    block.add_argument(element.type)
    output, rank = empty(e, element.type, sizes), len(sizes)
    maps = [*(AffineMap(rank, tuple(at)) for _, at in reads), AffineMap.identity(rank)]
    attributes = linalg.loop_attributes(maps, [PARALLEL] * rank)
    operands = [[tensor for tensor, _ in reads], [output]]
    return e.op("linalg.generic", operands, [output.type], attributes, [block]).result


def aligned(tensor: Value, sizes: Sequence[Index], end: int | None = None) -> Read:
    """Broadcasts as NumPy does: against the last of `sizes`, or against the last before `end`."""
    shape = tensor.shaped.shape
    axes = enumerate(shape, (len(sizes) if end is None else end) - len(shape))
    return tensor, [Const(0) if n == 1 and not known(sizes[d], 1) else Dim(d) for d, n in axes]


def elementwise(e: Emitter, inputs: Sequence[Value], sizes: Sequence[Index], body: Body) -> Value:
    return mapped(e, [aligned(tensor, sizes) for tensor in inputs], sizes, body)


def each(e: Emitter, tensor: Value, body: Body, *others: Value) -> Value:
    """`elementwise`, with the sizes of the first input."""
    return elementwise(e, [tensor, *others], sizes_of(e, tensor), body)


def tabulate(e: Emitter, sizes: Sequence[Index], body: Body) -> Value:
    """`body` gets the position."""
    return mapped(e, [], sizes, lambda: body(*counters(e, len(sizes))))


def full(e: Emitter, sizes: Sequence[Index], element: Val) -> Value:
    return fill(e, element.value, empty(e, element.type, sizes))


def convert(e: Emitter, tensor: Value, element: Type) -> Value:
    return tensor if tensor.shaped.element == element else each(e, tensor, lambda x: x.to(element))


def broadcast(e: Emitter, tensor: Value, sizes: Sequence[Index]) -> Value:
    read = aligned(tensor, sizes)
    return tensor if list(read[1]) == loops(len(sizes)) else mapped(e, [read], sizes, Val.frozen)


def transpose(e: Emitter, tensor: Value, order: Sequence[int]) -> Value:
    """Axis `n` of the result is the tensor's axis `order[n]`."""
    if list(order) == sorted(order):
        return tensor
    sizes, at = sizes_of(e, tensor), [Dim(order.index(axis)) for axis in range(len(order))]
    return mapped(e, [(tensor, at)], [sizes[axis] for axis in order], Val.frozen)
