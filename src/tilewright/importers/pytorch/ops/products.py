"""Products of matrices."""

from __future__ import annotations

from typing import Any

import torch

from tilewright.build import products
from tilewright.build.elementwise import elementwise
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Tensor, aten
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value


@lowers("mm bmm _int_mm")
def _matmul(c: Call, a: Tensor, b: Tensor, *_: Any) -> Value:
    is_integer = not (a.is_floating_point() or a.is_complex())
    if is_integer and numbers.is_unsigned(a.dtype) and a.dtype != c.out.dtype:
        a = a.to(c.out.dtype)
    element = numbers.element(c.out.dtype) if is_integer else None
    return products.matmul(c.e, c[a], c[b], c.sizes(), element)


@lowers("addmm baddbmm")
def _added(
    c: Call, bias: Tensor, a: Tensor, b: Tensor, *_: Any, beta: Any = 1, alpha: Any = 1
) -> Value:
    """The bias joins the sum before that is rounded. With a `beta` of 0 not even its NaNs do."""
    product = _matmul(c, a, b)
    wide = numbers.dtype_of(product.shaped.element)

    def is_just(number: Any, known: int) -> bool:
        return isinstance(number, int | float) and number == known

    def scaled(x: Val, factor: Any) -> Val:
        return x if is_just(factor, 1) else x * c.number(factor, wide)

    def body(total: Val, added: Val | None = None) -> Val:
        total = scaled(total, alpha)
        if added is not None:
            total += scaled(numbers.converted(added, bias.dtype, wide), beta)
        return numbers.converted(total, wide, c.out.dtype)

    return elementwise(c.e, [product] if is_just(beta, 0) else [product, c[bias]], c.sizes(), body)


composes("mv")(lambda a, x: a.mm(x[:, None]))
composes("dot")(lambda x, y: x[None].mm(y[:, None]))


@composes("addmv")
def _addmv(bias: Tensor, a: Tensor, x: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(bias[..., None], a, x[:, None], **factors)


@composes("addbmm")
def _addbmm(bias: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@composes("_trilinear")
def _trilinear(*arguments: Any) -> Tensor:
    """The product of three tensors, each with new axes where the next three lists say."""
    factors, summed = list(arguments[:3]), arguments[6]
    for n, axes in enumerate(arguments[3:6]):
        for axis in sorted(axes):
            factors[n] = factors[n].unsqueeze(axis)
    a, b, c = (x.to(numbers.working(x.dtype)) for x in factors)
    return (a * b * c).sum(summed)


@lowers("_grouped_mm transformers::grouped_mm_fallback")
def _grouped_mm(
    c: Call, a: Tensor, b: Tensor, offs: Tensor = None, bias: Tensor = None, out_dtype: Any = None
) -> Any:
    """Of the two names, the second is the op that transformers traces unless the type is bf16."""
    if bias is not None or a.dim() == b.dim() == 2:
        raise UnsupportedError("a bias, and groups along the depth, are not supported")
    if offs is None:
        return aten.bmm(a, b)
    if a.dim() == 2:
        return products.grouped_matmul(c.e, c[a], c[b], c[offs])
    return aten._grouped_mm(b.t(), a.transpose(1, 2), offs).t()


@composes("_scaled_mm")
def _scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor = None,
    scale: Tensor = None,
    *_: Any,
) -> Tensor:
    product = (a.float() @ b.float()) * scale_a * scale_b
    product = product if bias is None else product + bias
    return product if scale is None else product / scale
