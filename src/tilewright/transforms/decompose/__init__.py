"""Rewrites every compound op in terms of the few that the targets know.

What is left computes on arrays only through structured ops, and moves data only through slices,
reshapes and single elements. Each module imported here adds its rewrites to the one table.
"""

from __future__ import annotations

from tilewright.ir import Operation
from tilewright.transforms.decompose import (  # noqa: F401
    affine,
    arith,
    checks,
    complex,
    flow,
    indexing,
    linalg,
    packing,
    tensor,
    tm_tensor,
)
from tilewright.transforms.decompose.affine import affine_value
from tilewright.transforms.decompose.arrays import blank, cast, compute, fill
from tilewright.transforms.decompose.linalg_ext import compound, convolutions, indexed, rows  # noqa: F401
from tilewright.transforms.decompose.table import DECOMPOSITIONS

__all__ = ["affine_value", "blank", "cast", "compute", "decompose", "fill"]


def decompose(module: Operation) -> None:
    """Express softmax, pad, concat, elementwise ops on tensors and the like as structured ops."""
    DECOMPOSITIONS.apply(module)
