"""The arrays that compiled code describes to its caller, as NumPy's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array, dtype_named
from tilewright.llvm.interface import Described


def borrowed(
    arrays: Sequence[Described], table: Any, position: int, read_only: bool = True
) -> Iterator[Array]:
    """Views of the native memory that `table` describes from `position` on."""
    for described in arrays:
        address, *numbers = table[position : position + described.slots]
        position += described.slots
        dtype = dtype_named(described.dtype)
        layout = {
            "version": 3,
            "data": (address, read_only),
            "typestr": f"V{dtype.itemsize}",
            "shape": tuple(numbers[: described.rank]),
            "strides": tuple(stride * dtype.itemsize for stride in numbers[described.rank :]),
        }
        yield np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype)
