"""Tensors of any strides, as a row-major array and a view of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tilewright.build.elementwise import broadcast, transpose
from tilewright.build.gathers import strided
from tilewright.importers.pytorch.graphs import (
    Size,
    Tensor,
    is_dense,
    is_static,
    same,
    storage_order,
)
from tilewright.importers.pytorch.tracer import Tracer
from tilewright.ir import Value


@dataclass(frozen=True)
class Layout:
    shape: tuple[Size, ...]  # of the array in memory
    order: tuple[int, ...] | None  # the tensor's axis for each of the array's; None if it has gaps
    needs_copy: bool = False


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def of_input(tensor: Tensor) -> Layout:
    copied = Layout(tuple(tensor.shape), tuple(range(tensor.dim())), needs_copy=True)
    if tensor.is_conj() or tensor.is_neg() or same(tensor.numel(), 0):
        return copied
    order = storage_order(tensor)
    shape = tuple(1 if same(tensor.stride(axis), 0) else tensor.shape[axis] for axis in order)
    if is_dense(shape, [tensor.stride(axis) for axis in order]):
        return Layout(shape, tuple(order))
    if not is_static(*tensor.shape, *tensor.stride()):
        return copied
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return Layout((int(span),), None)


def viewed(tracer: Tracer, stored: Value, layout: Layout, tensor: Tensor) -> Value:
    """`tensor`, from the array that holds it."""
    e, sizes = tracer.e, tracer.sizes(tensor)
    if layout.order is None:
        return strided(e, stored, sizes, [int(stride) for stride in tensor.stride()], 0)
    return broadcast(e, transpose(e, stored, inverse(layout.order)), sizes)


def row_major_copy(tensor: Tensor) -> Tensor:
    return tensor.resolve_conj().resolve_neg().contiguous()


def overwrite(tensor: Tensor, new: Tensor) -> None:
    with torch.no_grad():
        tensor.copy_(new)
