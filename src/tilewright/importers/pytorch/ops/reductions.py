"""Sums, extremes, spreads and running totals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tilewright.build import normalising
from tilewright.build.elementwise import each
from tilewright.build.reductions import (
    ALL,
    ANY,
    PRODUCT,
    SUM,
    Combiner,
    extreme,
    position_of,
    reduce,
    scan,
)
from tilewright.build.values import Val
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Tensor
from tilewright.importers.pytorch.ops.views import axis_of
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.types import F64, I1, I64

Dims = int | Sequence[int] | None


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """None named means all."""
    named = [dims] if isinstance(dims, int) else dims
    return sorted({dim % x.dim() for dim in named or range(x.dim())}) if x.dim() else []


def _total(combiner: Combiner, c: Call, x: Tensor, dims: Dims = None, *_: Any, **__: Any) -> Value:
    """The terms are rounded to the result's type first."""
    dtype = c.out.dtype
    wide = numbers.working(dtype)

    def term(element: Val) -> Val:
        return numbers.converted(numbers.converted(element, x.dtype, dtype), dtype, wide)

    return reduce(c.e, c[x], axes_of(x, dims), combiner, numbers.element(wide), term)


lowers("sum")(partial(_total, SUM))
lowers("prod")(partial(_total, PRODUCT))


@lowers("mean")
def _mean(c: Call, x: Tensor, dims: Dims = None, *_: Any, **__: Any) -> Value:
    count = c.number(math.prod(x.shape[n] for n in axes_of(x, dims)), numbers.working(c.out.dtype))
    return each(c.e, _total(SUM, c, x, dims), lambda total: total / count)


def _truth(combiner: Combiner, c: Call, x: Tensor, dim: Dims = None, *_: Any, **__: Any) -> Value:
    """Here an empty list names no axis."""
    axes = [] if isinstance(dim, Sequence) and not dim else axes_of(x, dim)
    return reduce(c.e, c[x], axes, combiner, I1, numbers.is_true)


lowers("any")(partial(_truth, ANY))
lowers("all")(partial(_truth, ALL))


@lowers("hash_tensor")
def _hash(c: Call, x: Tensor, dims: Dims = None, **_: Any) -> Value:
    """The exclusive or of the elements' bits, at a width of 64."""

    def bits(element: Val) -> Val:
        return (
            element.to(F64).bitcast(I64)
            if element.is_float
            else element.to(I64, numbers.is_unsigned(x.dtype))
        )

    return reduce(c.e, c[x], axes_of(x, dims), Combiner(0, Val.__xor__), I64, bits)


def _extreme(largest: bool, c: Call, x: Tensor, dims: Dims = None, *_: Any) -> Value:
    combiner = extreme(numbers.element(x.dtype), largest, numbers.is_unsigned(x.dtype))
    return reduce(c.e, c[x], axes_of(x, dims), combiner)


def _with_position(largest: bool, c: Call, x: Tensor, dim: int | None = None, *_: Any) -> Any:
    if dim is None or not x.dim():
        x, dim = x.flatten(), 0
    best = _extreme(largest, c, x, dim)
    return best, lambda: position_of(c.e, c[x], best, axis_of(x, dim))


def _position(largest: bool, c: Call, *arguments: Any) -> Any:
    return _with_position(largest, c, *arguments)[1]()


for _name, _largest in (("max", True), ("min", False)):
    lowers(f"a{_name} {_name}.default")(partial(_extreme, _largest))
    lowers(f"{_name}.dim")(partial(_with_position, _largest))
    lowers(f"arg{_name}")(partial(_position, _largest))


@lowers("var_mean")
def _variance_and_mean(
    c: Call, x: Tensor, dim: Dims = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    if x.is_complex():
        (a, real), (b, imaginary) = (
            torch.var_mean(part, dim, correction=correction) for part in (x.real, x.imag)
        )
        return a + b, torch.complex(real, imaginary)
    axes = axes_of(x, dim)
    mean, squares = normalising.mean_and_squares(c.e, c[x], axes)
    count = normalising.count_along(c.e, c[x], axes, F64)
    free = count - c.number(1 if correction is None else correction, torch.float64)
    divisor = c.e.apply("arith.maximumf", free, 0.0).to(mean.shaped.element)
    return each(c.e, squares, lambda total: total / divisor), mean


lowers("var")(lambda *arguments, **options: _variance_and_mean(*arguments, **options)[0])


def _softmax(log: bool, c: Call, x: Tensor, dim: int, _: bool) -> Value:
    return normalising.softmax(c.e, c[x], axes_of(x, dim), numbers.element(c.out.dtype), log)


lowers("_softmax")(partial(_softmax, False))
lowers("_log_softmax")(partial(_softmax, True))


# Running totals


def _running(combiner: Combiner, c: Call, x: Tensor, dim: int, **_: Any) -> Any:
    if not x.dim():
        return x
    terms = c.cast(x.to(c.out.dtype), torch.int32 if c.out.dtype == torch.bool else c.out.dtype)
    return scan(c.e, terms, axis_of(x, dim), combiner.combine)


lowers("cumsum")(partial(_running, SUM))
lowers("cumprod")(partial(_running, PRODUCT))


def _running_extreme(largest: bool, c: Call, x: Tensor, dim: int) -> Any:
    """An index is the last place so far where the element was the extreme."""
    rows, axis = torch.atleast_1d(x), axis_of(x, dim)
    combiner = extreme(numbers.element(x.dtype), largest, numbers.is_unsigned(x.dtype))
    best = c.tensor(scan(c.e, c[rows], axis, combiner.combine), rows.shape, x.dtype)

    def places() -> Value:
        own = torch.arange(rows.shape[axis]).view([-1] + [1] * (rows.dim() - 1 - axis))
        marked = torch.where((rows == best) | rows.isnan(), own, 0)
        return scan(c.e, c[marked], axis, extreme(c[marked].shaped.element, True).combine)

    return best, places


lowers("cummax")(partial(_running_extreme, True))
lowers("cummin")(partial(_running_extreme, False))


@lowers("logcumsumexp _logcumsumexp")
def _logcumsumexp(c: Call, x: Tensor, dim: int) -> Any:
    def combine(a: Val, b: Val) -> Val:
        high, low = (c.e.apply(f"arith.{name}imumf", a, b) for name in ("max", "min"))
        return c.e.select(
            high.eq(low) & abs(high).eq(math.inf),
            high,
            high + (low - high).math("exp").math("log1p"),
        )

    if x.is_complex():
        return NotImplemented
    return scan(c.e, c.cast(x, torch.float64), axis_of(x, dim), combine) if x.dim() else x


@composes("_cdist_forward")
def _cdist(x: Tensor, y: Tensor, power: float, _: int | None) -> Tensor:
    return torch.linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], power, -1)


@composes("_pdist_forward")
def _pdist(x: Tensor, power: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], power, -1)
