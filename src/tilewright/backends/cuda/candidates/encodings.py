"""How a product's bound weights lie on the device: each column's whole depth in one stretch.

All kernels read that with vectors, and in the order in which the other factor has its depth. For a
convolution with its channels last, that gives the filter its input channels last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.cuda.kernels import ptx
from tilewright.dialects.encodings import NIBBLES, Panels
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import IntegerType
from tilewright.kernels.groups import Group
from tilewright.kernels.placements import Placement, placements


def encodings(group: Group, constants: Sequence[int]) -> dict[int, Panels]:
    """For the arrays of a factor that is a weight, scales and zero points among them."""
    view = group.first.view
    for placed in placements(view):
        a, b = placed.factors(view)
        if b.operand in constants and b.loops.isdisjoint(placed.batch):
            own = sorted(set(b.operands).intersection(constants).difference(a.operands))
            return {n: found for n in own if (found := _encoding(group, placed, n))}
    return {}


def _encoding(group: Group, placed: Placement, operand: int) -> Panels | None:
    """The columns come last instead where only they make whole chunks, as with three channels."""
    view = group.first.view
    loops, shape = view.maps[operand].positions or (), view.shapes[operand]
    depth, columns = (
        tuple(loops.index(loop) for loop in axis if loop in loops)
        for axis in (placed.depth, placed.columns)
    )
    if not columns or len(depth + columns) != len(shape) or not all(shape):
        return None

    def count(axes: Sequence[int]) -> int:
        return math.prod(shape[axis] or 0 for axis in axes)

    if view.elements[operand] == IntegerType(4):
        return Panels.of(1, depth, columns, nibbles=not count(depth) % NIBBLES)
    lanes = ptx.CHUNK_BYTES // byte_size(view.elements[operand])
    is_alone = placed.factors(view)[1].operands == (operand,)
    if (
        is_alone
        and count(depth[-1:] if group.slides else depth) % lanes > count(columns) % lanes == 0
    ):
        return Panels.of(1, columns, depth)
    return Panels.of(1, depth, columns)
