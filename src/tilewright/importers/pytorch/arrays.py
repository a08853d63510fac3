"""PyTorch's tensors as NumPy's arrays, with the types that the IR gives their elements."""

from __future__ import annotations

import torch

from tilewright.importers.pytorch.graphs import Tensor
from tilewright.importers.pytorch.numbers import element
from tilewright.ir.dtypes import Array, dtype_of


def array_of(tensor: Tensor) -> Array:
    """It shares the memory of a row-major tensor on the CPU."""
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    flat = dense.as_strided([dense.numel()], [1])
    array: Array = flat.view(torch.uint8).numpy().view(dtype_of(element(tensor.dtype)))
    return array.reshape(tuple(tensor.shape))
