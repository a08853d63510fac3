"""Ops that count or select by the data: their results' sizes may be known only when they run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tilewright.build import scatters
from tilewright.build.tensors import element_at
from tilewright.importers.pytorch.graphs import Size, Tensor, aten, same
from tilewright.importers.pytorch.ops.control import repeat
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.types import INDEX


@lowers("nonzero")
def _nonzero(c: Call, x: Tensor) -> Value:
    return scatters.true_places(c.e, c.cast(x, torch.bool))


@composes("nonzero_static")
def _nonzero_static(x: Tensor, *, size: Size, fill_value: int = -1) -> Tensor:
    """Those that do not fit go to one more row, which is dropped."""
    holds = x.bool().flatten()
    rows = torch.where(holds, holds.cumsum(0) - 1, size).clamp(max=size)
    places = torch.stack(torch.meshgrid(*map(torch.arange, x.shape), indexing="ij"), -1)
    return torch.full((size + 1, x.dim()), fill_value).index_copy(0, rows, places.flatten(0, -2))[
        :size
    ]


@composes("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten().index_select(0, mask.flatten().nonzero().flatten())


def _require(c: Call, holds: Tensor, message: str) -> None:
    c.e.require(element_at(c.e, c[holds.all()], []), message)


def _learn_length(c: Call, out: Tensor, length: Tensor) -> Size:
    """Gives the size of a result, which is the number in a tensor."""
    c.tracer.symbols.learn(out.shape[0], lambda: element_at(c.e, c[length], []).to(INDEX))
    return out.shape[0]


@lowers("repeat_interleave.Tensor")
def _repeat_interleave(c: Call, repeats: Tensor, *, output_size: Size = None) -> Tensor:
    _require(c, repeats >= 0, "repeats cannot be negative")
    length = _learn_length(c, c.out, repeats.sum())
    _require(c, repeats.sum() == length, "output_size is not the sum of the repeats")
    return torch.searchsorted(repeats.cumsum(0), torch.arange(length), right=True)


@lowers("bincount")
def _bincount(c: Call, x: Tensor, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    _require(c, x >= 0, "bincount takes no negative numbers")
    length = _learn_length(c, c.out, torch.cat([x.long() + 1, torch.full([1], minlength)]).amax())
    terms = torch.ones_like(x) if weights is None else weights
    return torch.zeros(length, dtype=c.out.dtype).index_add(0, x.long(), terms.to(c.out.dtype))


# Histograms


def _range_of(x: Tensor, limits: Sequence[Any] | None, margin: float) -> tuple[Tensor, Tensor]:
    """By default that of the data. An empty range is widened by `margin` on both sides."""
    if limits is not None:
        low, high = (torch.scalar_tensor(n, dtype=x.dtype) for n in limits)
    else:
        low, high = (
            (x.new_zeros(()), x.new_ones(())) if same(x.numel(), 0) else (x.amin(), x.amax())
        )
    return torch.where(low == high, low - margin, low), torch.where(
        low == high, high + margin, high
    )


def _tally(bins: Tensor, is_inside: Tensor, count: Size, weights: Tensor | None = None) -> Tensor:
    """What is outside goes to one more bin, which is dropped."""
    terms = torch.ones_like(bins) if weights is None else weights.flatten()
    return terms.new_zeros(count + 1).index_add(0, torch.where(is_inside, bins, count), terms)[
        :count
    ]


@lowers("histc")
def _histc(c: Call, x: Tensor, bins: Size = 100, min: Any = 0, max: Any = 0) -> Tensor:
    x = x.flatten()
    low, high = _range_of(x, None if min == max else (min, max), 1)
    _require(c, low.isfinite() & high.isfinite(), "the range of a histogram must be finite")
    places = ((x - low) * bins / (high - low)).long().clamp(max=bins - 1)
    return _tally(places, (x >= low) & (x <= high), bins)


def _histogram(
    points: Tensor, edges: Sequence[Tensor], weight: Tensor | None, density: bool
) -> Tensor:
    """`points` has a column for each list of edges. The last bin holds its right edge too."""
    flat, is_inside, volumes = (
        torch.zeros((), dtype=torch.int64),
        torch.tensor(True),
        torch.ones(()),
    )
    for x, limits in zip(points.unbind(1), edges):
        count = len(limits) - 1
        flat = flat * count + (torch.searchsorted(limits, x, right=True) - 1).clamp(max=count - 1)
        is_inside = is_inside & (x >= limits[0]) & (x <= limits[-1])
        volumes = volumes[..., None] * limits.diff()
    totals = _tally(flat, is_inside, volumes.numel(), weight).to(points.dtype).view(volumes.shape)
    return totals / totals.sum() / volumes if density else totals


def _even_edges(c: Call, x: Tensor, count: Size, limits: Sequence[float] | None) -> Tensor:
    low, high = _range_of(x, limits, 0.5)
    _require(c, low.isfinite() & high.isfinite(), "the range of a histogram must be finite")
    return aten.linspace.Tensor_Tensor(low, high, count + 1, dtype=x.dtype)


@lowers("histogram")
def _histogram_1d(
    c: Call,
    x: Tensor,
    bins: Any = 100,
    *,
    range: Any = None,
    weight: Tensor = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    edges = bins if isinstance(bins, torch.Tensor) else _even_edges(c, x, bins, range)
    return _histogram(x.reshape(-1, 1), [edges], weight, density), edges


@lowers("_histogramdd_bin_edges")
def _bin_edges(
    c: Call, x: Tensor, bins: Sequence[Size], *, range: Any = None, **_: Any
) -> list[Tensor]:
    columns = x.reshape(-1, len(bins)).unbind(1)
    limits = [None] * len(bins) if range is None else list(zip(range[::2], range[1::2]))
    return [_even_edges(c, *each) for each in zip(columns, bins, limits)]


@lowers("_histogramdd_from_bin_cts _histogramdd_from_bin_tensors")
def _histogram_nd(
    c: Call,
    x: Tensor,
    bins: Sequence[Any],
    *,
    range: Any = None,
    weight: Tensor = None,
    density: bool = False,
) -> Tensor:
    edges = bins if isinstance(bins[0], torch.Tensor) else _bin_edges(c, x, bins, range=range)
    return _histogram(x.reshape(-1, len(bins)), edges, weight, density)


# Distinct elements


def _runs(c: Call, rows: Tensor, order: Tensor, dim: int) -> tuple[Any, ...]:
    """The first row of each run of equal ones, the run of each, and the runs' lengths.

    The rows are taken in `order`, and lie along `dim` in the result.
    """
    ordered, own = rows.index_select(0, order), torch.arange(rows.shape[0])
    differs = ordered != ordered.roll(1, 0) if not same(rows.shape[0], 0) else ordered.bool()
    is_first = differs.unsqueeze(-1).flatten(1).any(1) | (own == 0)
    starts = is_first.nonzero().flatten()
    ends = torch.cat([starts, torch.full([1], rows.shape[0])]).narrow(0, 1, starts.shape[0])
    inverse = torch.zeros_like(own).index_copy(0, order, is_first.cumsum(0) - 1)
    return ordered.index_select(0, starts).movedim(0, dim), inverse, ends - starts


@lowers("_unique2 _unique")
def _unique(c: Call, x: Tensor, *_: Any) -> Any:
    return _runs(c, x.flatten(), x.flatten().argsort(stable=True), 0)[: len(c.out)]


@lowers("unique_dim")
def _unique_along(c: Call, x: Tensor, dim: int, *_: Any) -> Any:
    """Stable sorts by each column, from the last, leave the rows in dictionary order."""
    rows = x.movedim(dim, 0)
    columns = rows.unsqueeze(-1).flatten(1).t().flip(0)

    def sort_by(step: Tensor, order: Tensor) -> list[Tensor]:
        return [order[columns.index_select(0, step)[0][order].argsort(stable=True)]]

    (order,) = repeat(c, columns.shape[0], [torch.arange(rows.shape[0])], sort_by)
    return _runs(c, rows, order, dim)


@lowers("unique_consecutive")
def _unique_consecutive(
    c: Call, x: Tensor, _: bool = False, __: bool = False, dim: int | None = None
) -> Any:
    rows = x.flatten() if dim is None else x.movedim(dim, 0)
    return _runs(c, rows, torch.arange(rows.shape[0]), dim or 0)


@composes("segment_reduce")
def _segment_reduce(
    x: Tensor,
    reduce: str,
    *,
    lengths: Tensor = None,
    offsets: Tensor = None,
    axis: int = 0,
    initial: Any = None,
    **_: Any,
) -> Tensor:
    """Elements outside every segment go to one more, which is dropped."""
    edges = aten.constant_pad_nd(lengths.cumsum(-1), [1, 0]) if offsets is None else offsets.long()
    axis, count = axis % x.dim(), edges.shape[-1] - 1
    own = torch.arange(x.shape[axis]).expand(*edges.shape[:-1], -1)
    later = (..., *[None] * (x.dim() - 1 - axis))
    segments = ((torch.searchsorted(edges, own, right=True) - 1) % (count + 1))[later].expand(
        x.shape
    )
    neutral = {"max": -torch.inf, "min": torch.inf, "prod": 1}.get(reduce, 0)
    shape = [*x.shape[:axis], count + 1, *x.shape[axis + 1 :]]
    start = torch.full(shape, neutral if initial is None else initial, dtype=x.dtype)
    how = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    totals = start.scatter_reduce(axis, segments, x, how).narrow(axis, 0, count)
    if reduce != "mean":
        return totals
    return totals / edges.diff()[later].clamp(min=0 if initial is None else 1)
