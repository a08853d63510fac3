"""Ops that put elements in order, or find them in it. NaN is larger than every number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tilewright.build import orderings
from tilewright.build.elementwise import each
from tilewright.build.indices import counters
from tilewright.build.tensors import element_at
from tilewright.build.values import Val
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Size, Tensor, same
from tilewright.importers.pytorch.numbers import is_unsigned
from tilewright.importers.pytorch.ops.views import axis_of
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.types import I64


@lowers("sort")
def _sort(
    c: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None
) -> Sequence[Value]:
    rows = c[torch.atleast_1d(x)]
    return orderings.sort(c.e, rows, axis_of(x, dim), descending, is_unsigned(x.dtype))


@lowers("topk")
def _topk(
    c: Call, x: Tensor, k: Size, dim: int = -1, largest: bool = True, _: bool = True
) -> Sequence[Value]:
    rows, count = c[torch.atleast_1d(x)], c.index(k) if x.dim() else 1
    return orderings.top_k(c.e, rows, axis_of(x, dim), count, largest, is_unsigned(x.dtype))


@composes("kthvalue")
def _kthvalue(x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    return [found.narrow(dim, k - 1, 1) for found in torch.atleast_1d(x).sort(dim=dim, stable=True)]


def _median(x: Tensor, dim: int, skips_nan: bool) -> list[Tensor]:
    """The lower of the middle two. Unless it is skipped, the first NaN is the median."""
    values, places = torch.atleast_1d(x).sort(dim=dim, stable=True)
    count = (values == values).sum(dim, keepdim=True)
    middle = (count - 1).clamp(min=0) // 2
    if not skips_nan:
        middle = torch.where(count < values.shape[dim], count, middle)
    return [values.gather(dim, middle), places.gather(dim, middle)]


def _median_of_all(x: Tensor, skips_nan: bool) -> Tensor:
    if same(x.numel(), 0):
        return torch.full((), torch.nan).to(x.dtype)
    return _median(x.flatten(), 0, skips_nan)[0]


composes("median.dim")(lambda x, dim, keepdim=False: _median(x, dim, skips_nan=False))
composes("nanmedian.dim")(lambda x, dim, keepdim=False: _median(x, dim, skips_nan=True))
composes("median.default")(lambda x: _median_of_all(x, skips_nan=False))
composes("nanmedian.default")(lambda x: _median_of_all(x, skips_nan=True))


@composes("mode")
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    """The smallest of the commonest values, and the last place that holds it."""
    values, places = torch.atleast_1d(x).movedim(dim, -1).sort(stable=True)
    own = torch.arange(values.shape[-1])
    starts = torch.where(values != values.roll(1, -1), own, 0).cummax(-1).values
    end = (own - starts).argmax(-1, keepdim=True)
    return [values.gather(-1, end).movedim(-1, dim), places.gather(-1, end).movedim(-1, dim)]


@lowers("searchsorted")
def _searchsorted(
    c: Call,
    edges: Tensor,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Value:
    e, dtype = c.e, numbers.working(numbers.common(edges, x))
    x = x if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=numbers.common(edges, x))
    table = c.cast(edges if sorter is None else edges.gather(-1, sorter), dtype)
    size = c.index(edges.shape[-1])

    def place(wanted: Val) -> Val:
        row = counters(e, edges.dim() - 1)

        def is_before(at: Val) -> Val:
            edge = element_at(e, table, [*row, at])
            return ~(edge > wanted if right or side == "right" else edge >= wanted)

        return orderings.bisect(e, size, is_before).to(I64)

    return each(e, c.cast(x, dtype), place)


lowers("bucketize")(lambda c, x, edges, **options: _searchsorted(c, edges, x, **options))
