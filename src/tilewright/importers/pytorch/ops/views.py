"""Ops that only move elements: reshapes, slices, joins, and views with any strides or type."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from tilewright.affine import Const
from tilewright.build import gathers, shapes
from tilewright.build.elementwise import broadcast, each, loops, mapped, tabulate, transpose
from tilewright.build.indices import counter
from tilewright.build.shapes import regroup, replaced
from tilewright.build.tensors import element_at
from tilewright.build.values import Index, Val, choose, dot, maximum, minimum
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch import graphs, numbers
from tilewright.importers.pytorch.graphs import Size, Tensor, aten, is_static, same
from tilewright.importers.pytorch.table import composes, lowering_of, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.types import IntegerType


def axis_of(x: Tensor, dim: int) -> int:
    return dim % max(x.dim(), 1)


@lowers(
    "view.default _unsafe_view squeeze unsqueeze "
    "prims::squeeze prims::split_dim prims::collapse_view"
)
def _reshape(c: Call, x: Tensor, *_: Any) -> Value:
    """A chain of reshapes becomes one."""
    while (view := c.tracer.view_of(x)) and lowering_of(view[0]) is _reshape:
        x = view[1]
    return regroup(c.e, c[x], c.sizes(), c.sizes(x))


@lowers("permute")
def _permute(c: Call, x: Tensor, order: Sequence[int]) -> Value:
    return transpose(c.e, c[x], [axis_of(x, dim) for dim in order])


@lowers("t transpose")
def _transpose(c: Call, x: Tensor, a: int = 0, b: int = -1) -> Value:
    swap = {axis_of(x, a): axis_of(x, b), axis_of(x, b): axis_of(x, a)}
    return transpose(c.e, c[x], [swap.get(axis, axis) for axis in range(x.dim())])


lowers("expand")(lambda c, x, *_, **__: broadcast(c.e, c[x], c.sizes()))


def _from_start(c: Call, place: Size | None, size: Size) -> Index:
    """A negative place counts from the end."""
    index = 0 if place is None else c.index(place)
    if isinstance(index, int):
        return index if index >= 0 else c.index(size + index)
    return choose(index < 0, index + c.index(size), index)


def _cut(c: Call, x: Tensor, dim: int, start: Size | None, step: Size) -> tuple[list[Index], ...]:
    """The offsets and the steps of a slice. One that starts past the end is empty."""
    axis = axis_of(x, dim)
    first = maximum(_from_start(c, start, x.shape[axis]), 0)
    return replaced([0] * x.dim(), axis, first), replaced([1] * x.dim(), axis, c.index(step))


def _learn_offset(c: Call, x: Tensor, offsets: Sequence[Index]) -> None:
    """Where a view starts in memory is a symbol too, if that depends on the data."""

    def offset() -> Val:
        return c.e.like(c.index(x.storage_offset()) + dot(offsets, map(c.index, x.stride())))

    if free_unbacked_symbols(c.out.storage_offset()):
        c.tracer.symbols.learn(c.out.storage_offset(), offset)


@lowers("slice")
def _slice(
    c: Call, x: Tensor, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Value:
    axis, (offsets, steps) = axis_of(x, dim), _cut(c, x, dim, start, step)
    if same(c.out.shape[axis], x.shape[axis]) and same(step, 1):
        return c[x]
    size = c.index(x.shape[axis])

    def length() -> Val:  # which PyTorch leaves open where the limits depend on the data
        stop = size if end is None else minimum(_from_start(c, end, x.shape[axis]), size)
        return c.e.like((maximum(stop - offsets[axis], 0) + steps[axis] - 1) // steps[axis])

    c.tracer.symbols.learn(c.out.shape[axis], length)
    _learn_offset(c, x, offsets)
    return shapes.extract(c.e, c[x], offsets, c.sizes(), steps)


@lowers("select")
def _select(c: Call, x: Tensor, dim: int, index: Size) -> Value:
    axis = axis_of(x, dim)
    offsets = replaced([0] * x.dim(), axis, _from_start(c, index, x.shape[axis]))
    _learn_offset(c, x, offsets)
    return shapes.extract(c.e, c[x], offsets, replaced(c.sizes(x), axis, 1))


@lowers("slice_scatter")
def _slice_scatter(
    c: Call,
    x: Tensor,
    new: Tensor,
    dim: int = 0,
    start: Size = None,
    end: Size = None,
    step: Size = 1,
) -> Any:
    if graphs.same_sizes(new.shape, x.shape):
        return new
    return shapes.insert(c.e, c.cast(new, x.dtype), c[x], *_cut(c, x, dim, start, step))


@lowers("select_scatter")
def _select_scatter(c: Call, x: Tensor, new: Tensor, dim: int, index: Size) -> Value:
    axis = axis_of(x, dim)
    offsets = replaced([0] * x.dim(), axis, _from_start(c, index, x.shape[axis]))
    return shapes.insert(c.e, c.cast(new.unsqueeze(axis), x.dtype), c[x], offsets)


@lowers("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def _split(c: Call, x: Tensor, _: Any, dim: int = 0) -> list[Any]:
    axis = axis_of(x, dim)
    starts = itertools.accumulate((piece.shape[axis] for piece in c.out), initial=0)

    def piece(out: Tensor, start: Size) -> Any:
        offsets = replaced([0] * x.dim(), axis, c.index(start))
        return lambda: shapes.extract(c.e, c[x], offsets, c.sizes(out))

    return list(map(piece, c.out, starts))


@lowers("cat")
def _cat(c: Call, tensors: Sequence[Tensor], dim: int = 0) -> Value:
    """An empty vector may stand in for a piece of any rank, as it does in a new KV cache."""
    kept = [c.cast(x, c.out.dtype) for x in tensors if not same(x.numel(), 0)]
    return shapes.concatenate(c.e, kept, axis_of(c.out, dim)) if kept[1:] else kept[0]


@lowers("constant_pad_nd")
def _pad(c: Call, x: Tensor, amounts: Sequence[Size], value: Any = 0) -> Value:
    """A negative amount cuts."""
    pairs = list(zip(amounts[::2], amounts[1::2]))[::-1]
    low, high = zip(*[(0, 0)] * (x.dim() - len(pairs)), *pairs) if x.dim() else ((), ())
    tensor, sizes = c[x], c.sizes(x)
    if not all(statically_known_true(amount >= 0) for amount in amounts):
        starts = [maximum(c.index(-a), 0) for a in low]
        sizes = [maximum(n - a + minimum(c.index(b), 0), 0) for n, a, b in zip(sizes, starts, high)]
        tensor = shapes.extract(c.e, tensor, starts, sizes)
    filler = c.number(value, x.dtype).value
    return shapes.pad(c.e, tensor, c.sizes(), filler, [maximum(c.index(a), 0) for a in low])


@composes("repeat")
def _repeat(x: Tensor, counts: Sequence[Size]) -> Tensor:
    pairs = list(zip(counts, [1] * (len(counts) - x.dim()) + list(x.shape)))
    return x.reshape([n for _, size in pairs for n in (1, size)]).expand(
        [n for p in pairs for n in p]
    )


@lowers("flip prims::rev")
def _flip(c: Call, x: Tensor, dims: Sequence[int]) -> Value:
    return gathers.flip(c.e, c[x], {axis_of(x, dim) for dim in dims})


@composes("roll")
def _roll(x: Tensor, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.flatten(), shifts, [0])
    for shift, dim in zip(shifts, dims) if x.dim() else ():
        size = x.shape[dim]
        cut = -shift % size
        x = torch.cat([x.narrow(dim, cut, size - cut), x.narrow(dim, 0, cut)], dim)
    return x


lowers("triu")(lambda c, x, offset=0: gathers.triangle(c.e, c[x], c.index(offset), is_upper=True))
lowers("tril")(lambda c, x, offset=0: gathers.triangle(c.e, c[x], c.index(offset), is_upper=False))


def _diagonal_axes(x: Tensor, offset: Size, a: int, b: int) -> dict[int, Size]:
    """Where the diagonal starts on its two axes."""
    return {axis_of(x, a): torch.sym_max(-offset, 0), axis_of(x, b): torch.sym_max(offset, 0)}


@lowers("diagonal")
def _diagonal(c: Call, x: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Value:
    starts = {axis: c.index(n) for axis, n in _diagonal_axes(x, offset, dim1, dim2).items()}
    tensor = c[x]

    def element(*at: Val) -> Val:
        others = iter(at)
        place = [at[-1] + starts[n] if n in starts else next(others) for n in range(x.dim())]
        return element_at(c.e, tensor, place)

    return tabulate(c.e, c.sizes(), element)


@composes("diagonal_scatter")
def _diagonal_scatter(
    x: Tensor, new: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    starts = _diagonal_axes(x, offset, dim1, dim2)
    places = [torch.arange(new.shape[-1]) + start for start in starts.values()]
    front = x.movedim(list(starts), [0, 1])
    return front.index_put(places, new.movedim(-1, 0).to(x.dtype)).movedim([0, 1], list(starts))


@lowers("unfold")
def _unfold(c: Call, x: Tensor, dim: int, size: Size, step: Size) -> Any:
    if not x.dim():
        return x
    axis, tensor, stride = axis_of(x, dim), c[x], c.index(step)
    if isinstance(stride, int):
        *at, inner = loops(x.dim() + 1)
        place = replaced(at, axis, at[axis] * stride + inner)
        return mapped(c.e, [(tensor, place)], c.sizes(), Val.frozen)

    def element(*at: Val) -> Val:
        return element_at(c.e, tensor, replaced(at[:-1], axis, at[axis] * stride + at[-1]))

    return tabulate(c.e, c.sizes(), element)


# Any strides


def _memory(c: Call, x: Tensor) -> tuple[Tensor, list[int]]:
    """The tensor that holds all of the memory that `x` is a view of, and its axes' order there."""
    while (view := c.tracer.view_of(x)) and view[1].dtype == x.dtype:
        x = view[1]
    order = graphs.storage_order(x)
    if not graphs.is_dense([x.shape[n] for n in order], [x.stride(n) for n in order]):
        raise UnsupportedError("it reads memory between the elements of its input")
    return x, order


def _offset_in(base: Tensor, sizes: Sequence[Size], strides: Sequence[Size], offset: Size) -> Size:
    offset -= base.storage_offset()
    last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides))
    if is_static(offset, last, base.numel()) and not 0 <= offset <= last < base.numel():
        raise UnsupportedError("it reaches memory beyond the elements of its input")
    return offset


@lowers("as_strided _reshape_alias")
def _as_strided(
    c: Call, x: Tensor, sizes: Sequence[Size], strides: Sequence[Size], offset: Size = None
) -> Any:
    offset = x.storage_offset() if offset is None else offset
    if graphs.same_sizes((*x.shape, *x.stride(), x.storage_offset()), (*sizes, *strides, offset)):
        return x
    base, order = _memory(c, x)
    stored = transpose(c.e, c[base], order)
    memory = regroup(c.e, stored, [c.index(base.numel())])
    first = c.index(_offset_in(base, sizes, strides, offset))
    return gathers.strided(c.e, memory, c.sizes(), [c.index(stride) for stride in strides], first)


@lowers("as_strided_scatter")
def _as_strided_scatter(
    c: Call,
    x: Tensor,
    new: Tensor,
    sizes: Sequence[Size],
    strides: Sequence[Size],
    offset: Size = None,
) -> Tensor:
    """AOTAutograd writes so to inputs that share their memory."""
    base, order = _memory(c, x)
    places = torch.full(
        (), _offset_in(base, sizes, strides, x.storage_offset() if offset is None else offset)
    )
    for size, stride in zip(sizes, strides):
        places = places[..., None] + torch.arange(size) * stride
    memory = base.permute(order).flatten().index_put([places.flatten()], new.flatten())
    return memory.as_strided(x.shape, x.stride(), x.storage_offset() - base.storage_offset())


@lowers("resize resize_as")
def _resize(c: Call, x: Tensor, *_: Any, **__: Any) -> Tensor:
    """It keeps as much of the memory as fits."""
    memory = x.permute(graphs.storage_order(x)).flatten()
    kept = aten.constant_pad_nd(memory, [0, c.out.numel() - x.numel()])
    return kept.as_strided(c.out.shape, c.out.stride())


# Other types


@lowers("view_as_real")
def _view_as_real(c: Call, x: Tensor) -> Value:
    def part(z: Val) -> Val:
        return c.e.select(counter(c.e, x.dim()).eq(0), *numbers.parts(z))

    return mapped(c.e, [(c[x], loops(x.dim()))], c.sizes(), part)


@lowers("view_as_complex")
def _view_as_complex(c: Call, x: Tensor) -> Value:
    reads = [(c[x], [*loops(c.out.dim()), Const(n)]) for n in range(2)]
    return mapped(c.e, reads, c.sizes(), numbers.complex_of)


@lowers("view.dtype")
def _view_as_type(c: Call, x: Tensor, dtype: Any) -> Any:
    """The last axis grows or shrinks. The low bits come first in memory."""
    if x.is_complex():
        pairs = torch.view_as_real(x)
        return (pairs.flatten(-2) if x.dim() else pairs).view(dtype)
    if dtype.is_complex:
        return torch.view_as_complex(
            torch.atleast_1d(x).view(dtype.to_real()).unflatten(-1, (-1, 2))
        )
    e, sizes, rank = c.e, c.sizes(), x.dim()
    old, new = (IntegerType(8 * each.itemsize) for each in (x.dtype, dtype))

    def bits(element: Val) -> Val:
        return element.bitcast(old) if element.is_float else element.to(old, unsigned=True)

    def typed(word: Val) -> Val:
        return word.bitcast(numbers.element(dtype)) if dtype.is_floating_point else word

    if old == new:
        return each(e, c[x], lambda element: typed(bits(element)))
    if old.width > new.width:

        def piece(element: Val) -> Val:
            return typed((bits(element) >> (counter(e, rank) * new.width).to(old)).to(new))

        return mapped(e, [(c[x], loops(rank))], [*c.sizes(x), old.width // new.width], piece)
    count = new.width // old.width
    grouped = regroup(e, c[x], [*sizes, count], c.sizes(x))

    def joined(*pieces: Val) -> Val:
        words = [
            bits(each).to(new, unsigned=True) << n * old.width for n, each in enumerate(pieces)
        ]
        return typed(sum(words[1:], words[0]))

    return mapped(e, [(grouped, [*loops(rank), Const(n)]) for n in range(count)], sizes, joined)
