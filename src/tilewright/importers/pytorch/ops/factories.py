"""Ops that make a tensor from numbers, copy or convert one, or give one of its numbers."""

from __future__ import annotations

from typing import Any

import torch

from tilewright.build.elementwise import broadcast, full, tabulate
from tilewright.build.tensors import element_at
from tilewright.build.values import Val
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Tensor
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.types import F64, I64, INDEX


@lowers("scalar_tensor")
def _filled(c: Call, filler: Any, **_: Any) -> Value:
    if isinstance(filler, torch.Tensor):
        return broadcast(c.e, c.cast(filler, c.out.dtype), c.sizes())
    return full(c.e, c.sizes(), c.number(filler, c.out.dtype))


# Memory that PyTorch leaves as it finds it is zero here, so that none of the process's leaks.
lowers(
    "zero zeros zeros_like new_zeros _efficientzerotensor empty empty_like empty_permuted "
    "empty_strided new_empty new_empty_strided"
)(lambda c, *_, **__: _filled(c, 0))
lowers("ones ones_like new_ones")(lambda c, *_, **__: _filled(c, 1))
lowers("full full_like fill")(lambda c, _, filler, **__: _filled(c, filler))
lowers("new_full")(lambda c, _, __, filler, **___: _filled(c, filler))


@lowers("arange")
def _arange(c: Call, *limits: Any, **_: Any) -> Value:
    start, step = limits[0] if limits[1:] else 0, limits[2] if limits[2:] else 1
    wide = torch.float64 if c.out.dtype.is_floating_point else torch.int64
    first, stride = c.number(start, wide), c.number(step, wide)
    return tabulate(
        c.e,
        c.sizes(),
        lambda i: numbers.converted(first + i.to(first.type) * stride, wide, c.out.dtype),
    )


lowers("prims::iota")(lambda c, _, *, start, step, **__: _arange(c, start, None, step))


@lowers("linspace")
def _linspace(c: Call, start: Any, end: Any, steps: Any, **_: Any) -> Any:
    """The second half counts back from the end. Integers start and end at whole numbers."""
    e, dtype, (count,) = c.e, c.out.dtype, c.sizes()
    if dtype.is_complex:
        return NotImplemented

    def limit(given: Any) -> Val:
        if isinstance(given, torch.Tensor):
            rounded = element_at(e, c.cast(given, dtype), [])
        else:
            rounded = c.number(given, dtype)
        return numbers.converted(rounded, dtype, torch.float64)

    low, high = limit(start), limit(end)
    step = (high - low) / e.apply("arith.maximumf", e.like(count - 1).to(F64), 1.0)

    def element(i: Val) -> Val:
        is_early = (i < count // 2) | i.eq(0)
        x = e.select(is_early, low + step * i.to(F64), high - step * (count - 1 - i).to(F64))
        return numbers.converted(x, torch.float64, dtype)

    return tabulate(e, [count], element)


@composes("logspace")
def _logspace(start: Any, end: Any, steps: Any, base: float = 10.0, **options: Any) -> Tensor:
    wide = torch.complex128 if (options.get("dtype") or torch.float32).is_complex else torch.float64
    return torch.pow(base, torch.linspace(start, end, steps, dtype=wide))


@lowers(
    "_to_copy alias clone contiguous detach lift lift_fresh lift_fresh_copy resolve_conj "
    "resolve_neg prims::convert_element_type prims::view_of"
)
def _copy_of(c: Call, x: Tensor, *_: Any, **__: Any) -> Tensor:
    """A value of the IR never changes, and has no strides."""
    return x


lowers("copy")(lambda c, _, source, *__: _filled(c, source))


@lowers("_local_scalar_dense item")
def _item(c: Call, x: Tensor) -> Val:
    element = element_at(c.e, c[x], [0] * x.dim())
    if x.dtype == torch.bool:
        return element
    return (
        element.to(F64)
        if x.is_floating_point()
        else element.to(I64, numbers.is_unsigned(x.dtype)).to(INDEX)
    )


composes("equal")(lambda a, b: a.shape == b.shape and (a == b).all().item())
composes("allclose")(
    lambda *arguments, **options: torch.isclose(*arguments, **options).all().item()
)
