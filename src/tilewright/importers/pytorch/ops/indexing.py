"""Reading and writing at places that tensors of integers give."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tilewright.build import scatters
from tilewright.build.gathers import from_start, gather_elements, gather_slices
from tilewright.build.reductions import PRODUCT, SUM, extreme
from tilewright.build.tensors import element_at
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import DType, Tensor, aten, same
from tilewright.importers.pytorch.ops.views import axis_of
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value

Indices = Sequence[Tensor | None]


def _by_axis(indices: Indices) -> dict[int, Tensor]:
    """A mask stands for the places at which it holds, on as many axes as it has."""
    listed: list[Tensor | None] = []
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        listed += index.nonzero().unbind(1) if is_mask else [index]  # type: ignore[union-attr]
    return {axis: index for axis, index in enumerate(listed) if index is not None}


def _first_axis(given: dict[int, Tensor]) -> int:
    """The indices' own axes take their place if they are neighbours, and otherwise come first."""
    return min(given) if max(given) - min(given) == len(given) - 1 else 0


@lowers("index _unsafe_index")
def _index(c: Call, x: Tensor, indices: Indices) -> Value:
    given = _by_axis(indices)
    first, batch = _first_axis(given), torch.broadcast_shapes(*(i.shape for i in given.values()))
    rest = [size for axis, size in enumerate(x.shape) if axis not in given]
    sizes = [c.index(size) for size in (*rest[:first], *batch, *rest[first:])]
    places = {axis: from_start(c.e, c[index], c.sizes(x)[axis]) for axis, index in given.items()}
    return gather_slices(c.e, c[x], places, first, sizes)


composes("take")(lambda x, index: aten.index(x.flatten(), [index]))


@lowers("embedding")
def _embedding(c: Call, table: Tensor, indices: Tensor, *_: Any) -> Value:
    return gather_slices(c.e, c[table], {0: c[indices]}, 0, c.sizes())


@lowers("index_select")
def _index_select(c: Call, x: Tensor, dim: int, index: Tensor) -> Value:
    axis = axis_of(x, dim)
    return gather_slices(
        c.e, c[torch.atleast_1d(x)], {axis: c[index.flatten()]}, axis, c.sizes() or [1]
    )


@lowers("gather")
def _gather(c: Call, x: Tensor, dim: int, index: Tensor, **_: Any) -> Value:
    """A table that is expanded to match its indices is read as it was before."""
    (table, places), axis = torch.atleast_1d(x, index), axis_of(x, dim)
    source = c.tracer.unexpanded(table)
    source = source[(None,) * (table.dim() - source.dim())]
    if not same(source.shape[axis], table.shape[axis]):
        source = table
    spread = [n for n in range(table.dim()) if not same(source.shape[n], table.shape[n])]
    return gather_elements(c.e, c[source], axis, c[places], spread)


# Writing


def _update(how: str | None, dtype: DType) -> scatters.Update:
    if how is None:
        return scatters.overwrite
    working = numbers.working(dtype)
    if how in ("amax", "amin"):
        combiner = extreme(numbers.element(working), largest=how == "amax")
    else:
        combiner = PRODUCT if how in ("prod", "multiply") else SUM

    def update(old: Val, new: Val) -> Val:
        wide = (numbers.converted(x, dtype, working) for x in (old, new))
        return numbers.converted(combiner.combine(*wide), working, dtype)

    return update


def _put(
    c: Call, x: Tensor, given: dict[int, Tensor], new: Tensor, how: str | None, wraps: bool
) -> Any:
    first, batch = _first_axis(given), torch.broadcast_shapes(*(i.shape for i in given.values()))
    rest = [size for axis, size in enumerate(x.shape) if axis not in given]
    shape = [*rest[:first], *batch, *rest[first:]]
    if any(same(size, 0) for size in shape):
        return x
    slices = c[new.reshape(new.shape[max(new.dim() - len(shape), 0) :]).to(x.dtype).expand(shape)]
    places = {
        axis: from_start(c.e, c[index], c.sizes(x)[axis]) if wraps else c.cast(index, torch.int64)
        for axis, index in given.items()
    }
    sizes = [c.index(size) for size in batch]
    return scatters.scatter_slices(c.e, c[x], places, sizes, slices, first, _update(how, x.dtype))


@lowers("index_put _unsafe_index_put _index_put_impl")
def _index_put(
    c: Call, x: Tensor, indices: Indices, new: Tensor, accumulate: bool = False, *_: Any
) -> Any:
    """One value under a mask is a choice, which needs no list of the mask's elements."""
    (axis, mask), *others = ((n, index) for n, index in enumerate(indices) if index is not None)
    later = x.dim() - axis - mask.dim()
    spread = max(new.dim() - later, 0)
    if mask.dtype == torch.bool and not others and all(same(n, 1) for n in new.shape[:spread]):
        new = new.reshape(new.shape[spread:]).to(x.dtype)
        return torch.where(mask[(..., *[None] * later)], x + new if accumulate else new, x)
    return _put(c, x, _by_axis(indices), new, "sum" if accumulate else None, wraps=True)


def _along(how: str | None, c: Call, x: Tensor, dim: int, index: Tensor, new: Tensor) -> Any:
    given = {axis_of(x, dim): index.flatten()}
    return _put(c, torch.atleast_1d(x), given, new, how, wraps=False)


lowers("index_copy")(partial(_along, None))


@lowers("index_add")
def _index_add(c: Call, x: Tensor, dim: int, index: Tensor, new: Tensor, *, alpha: Any = 1) -> Any:
    return _along("sum", c, x, dim, index, new if same(alpha, 1) else (new * alpha).to(x.dtype))


@composes("put")
def _put_flat(x: Tensor, index: Tensor, new: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], new.flatten(), accumulate)


@lowers("scatter")
def _scatter(
    c: Call, x: Tensor, dim: int, index: Tensor, new: Any, *, reduce: str | None = None
) -> Any:
    if same(index.numel(), 0):
        return x
    target, places = c[torch.atleast_1d(x)], c[torch.atleast_1d(index)]
    if isinstance(new, torch.Tensor):
        source = partial(element_at, c.e, c[torch.atleast_1d(new)])
    else:
        source = partial(lambda number, _: number, c.number(new, x.dtype))
    return scatters.scatter_elements(
        c.e, target, axis_of(x, dim), places, source, _update(reduce, x.dtype)
    )


lowers("scatter_add")(partial(_scatter, reduce="sum"))


@lowers("scatter_reduce")
def _scatter_reduce(
    c: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    new: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    if not include_self:
        neutral = 1 if reduce == "prod" else 0
        if reduce in ("amax", "amin"):
            is_unsigned = numbers.is_unsigned(x.dtype)
            neutral = extreme(numbers.element(x.dtype), reduce == "amax", is_unsigned).neutral  # type: ignore[assignment]
        x = x.scatter(dim, index, neutral)
    total = _scatter(c, x, dim, index, new, reduce=reduce)
    if reduce != "mean" or total is x:
        return total
    ones = torch.ones(index.shape, dtype=torch.int64)
    counts = torch.full(x.shape, int(include_self)).scatter_add(dim, index, ones).clamp(min=1)
    rounding = None if x.is_floating_point() or x.is_complex() else "floor"
    return c.tensor(total, x.shape, x.dtype).div(counts, rounding_mode=rounding)


@composes("index_reduce")
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, new: Tensor, reduce: str, **options: Any
) -> Tensor:
    x, new = torch.atleast_1d(x, new)
    places = index.long().view([-1] + [1] * (x.dim() - 1 - axis_of(x, dim))).expand(new.shape)
    return x.scatter_reduce(dim, places, new, reduce, **options)


@lowers("masked_scatter")
def _masked_scatter(c: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if same(source.numel(), 0):
        c.e.require(~element_at(c.e, c[mask.any()], []), "the mask is set, but the source is empty")
        return x
    x, mask = torch.broadcast_tensors(x, mask)
    ranks = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[ranks].view(mask.shape), x)


@composes("embedding_renorm")
def _renormalise(table: Tensor, indices: Tensor, most: float, power: float) -> Tensor:
    """Scales down those of the named rows that are too long."""
    rows = aten.index(table, [indices.flatten()])
    lengths = torch.linalg.vector_norm(rows, power, 1, keepdim=True).double()
    scaled = rows * torch.where(lengths > most, most / (lengths + 1e-7), 1).float()
    return table.index_put([indices.flatten()], scaled.to(table.dtype))


@composes("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradient: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> tuple[Any, ...]:
    """Modes are sum, mean and max. Rows that are left out go to one more bag, which is dropped."""
    count = offsets.shape[0] - has_end
    bags = torch.searchsorted(offsets.long(), torch.arange(indices.shape[0]), right=True) - 1
    bags = torch.where(indices == padding, count, bags)
    rows = aten.embedding(table, indices).to(numbers.working(table.dtype))
    rows = rows if weights is None else rows * weights[:, None]
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))[:, None]
    start = rows.new_zeros((count + 1, rows.shape[1]))
    if mode == 2:
        totals = start.index_reduce(0, bags, rows, "amax", include_self=False)
    else:
        totals = start.index_add(0, bags, rows) / (sizes.clamp(min=1) if mode == 1 else 1)
    return totals[:count], *[for_training] * 3


def for_training() -> None:
    """Stands for a result that only a backward pass reads."""
    raise UnsupportedError("a result that is kept for the backward pass is not supported")
