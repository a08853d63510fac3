"""The ops that are traced as simpler ones: torch-mlir's choice, with additions and changes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from torch._decomp import get_decompositions
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from tilewright.frontends.pytorch.attention import ATTENTION
from tilewright.frontends.pytorch.graphs import Tensor, aten, same

_F = TypeVar("_F", bound=Callable[..., Any])
_OURS: dict[Any, Callable[..., Any]] = {}

_KEPT = (ATTENTION, aten.scaled_dot_product_attention.default, aten.squeeze.dims, aten.squeeze.dim)
_FROM_PYTORCH = ()


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**get_decomposition_table(), **get_decompositions(_FROM_PYTORCH), **_OURS}
    return {op: function for op, function in table.items() if op not in _KEPT}


def _on(*ops: Any) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        _OURS.update(dict.fromkeys(ops, function))
        return function

    return register


def _wide(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@_on(aten.addmm.default)
def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = torch.mm(a, b)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@_on(aten.native_layer_norm.default)
def _layer_norm(
    x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, ...]:
    """torch-mlir would take the variance in f64."""
    axes, wide = list(range(-len(shape), 0)), _wide(x)
    mean = wide.mean(axes, keepdim=True)
    centred = wide - mean
    scale = torch.rsqrt((centred * centred).mean(axes, keepdim=True) + epsilon)
    return _affine(centred * scale, weight, bias).to(x.dtype).contiguous(), mean, scale


@_on(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, ...]:
    """One multiply-add for each element, as in PyTorch's own kernel."""
    scale = _affine(torch.rsqrt(_wide(variance) + epsilon), weight, None)
    shift = -(mean * scale) if bias is None else bias - mean * scale
    shape = [-1] + [1] * (x.dim() - 2)
    unused = torch.empty(0, dtype=x.dtype)
    return (x * scale.view(shape) + shift.view(shape)).to(x.dtype), unused, unused


@_on(aten.cat.default)
def _cat(tensors: list[Tensor], dim: int = 0) -> Any:
    """An empty vector may stand in for a piece of any rank, as it does in a new KV cache."""
    kept = [x for x in tensors if not same(x.numel(), 0)] or tensors[:1]
    dtype = tensors[0].dtype
    for x in tensors:
        dtype = torch.promote_types(dtype, x.dtype)
    if len(kept) == len(tensors) > 1 and all(x.dtype == dtype for x in kept):
        return NotImplemented
    if all(same(x.numel(), 0) for x in tensors):
        return NotImplemented
    kept = [x.to(dtype) for x in kept]
    return (
        torch.cat(kept, dim) if kept[1:] else kept[0].clone(memory_format=torch.contiguous_format)
    )
