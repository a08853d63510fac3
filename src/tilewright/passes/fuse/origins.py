"""Tells the tensors that are made of narrow stored numbers by a little arithmetic on each."""

from __future__ import annotations

import math

from tilewright.build import bodies
from tilewright.dialects.structured import VIEWS, Structured, is_array
from tilewright.ir import Value
from tilewright.ir.types import FloatType, IntegerType, bit_width
from tilewright.passes.fuse import common
from tilewright.passes.fuse.chains import RESHAPES, root

MOST_PARTS = 8  # numbers that are cut out of one integer
MOST_OPS = 64  # of an expression that is computed again wherever it is read
_LONGEST_PATH = 16  # ops from the stored numbers


def cheap_maker(tensor: Value) -> Structured | None:
    """The op behind the tensor's reshapes, if it is a fill or does plain arithmetic on arrays."""
    op = common.linalg_op(root(tensor))
    view = VIEWS[op.name](op) if op else None
    if view is None or not bodies.is_elementwise(view):
        return None
    if not any(map(is_array, view.inputs)) and not bodies.is_fill(view):
        return None
    is_light = not any(op.name.startswith("math.") for op in view.body)
    is_linear = all(map.linear() is not None for map in view.maps)
    return view if is_light and is_linear and bodies.is_plain(view.body) else None


def size_class(tensor: Value) -> int:
    """Its elements, as far as they are static."""
    return math.prod(n or 1 for n in tensor.shaped.shape)


def ancestors(tensor: Value) -> list[Value]:
    """Itself, and the tensors of about its size that cheap ops have made it of, nearest first."""
    found, least = [tensor], size_class(tensor) // MOST_PARTS
    for each in found:
        if len(found) < 2 * _LONGEST_PATH and (view := cheap_maker(each)):
            arrays = (x for x in view.inputs if is_array(x) and size_class(x) >= least)
            found += [x for x in dict.fromkeys(arrays) if x not in found]
    return found


def is_unpacked(tensor: Value, bits: int) -> bool:
    """Whether it comes from stored integers, or from floats of fewer than so many bits.

    Activations do not count for meeting some 16-bit weights, as a norm's do.
    """
    found = ancestors(tensor)
    is_computed = any(not _is_stored(x) and not cheap_maker(x) for x in found)

    def is_narrow(x: Value) -> bool:
        element = x.shaped.element
        if isinstance(element, IntegerType):
            return 1 < element.width <= bits
        limit = min(bits, 16) if is_computed else bits
        return isinstance(element, FloatType) and bit_width(element) < limit

    return any(is_narrow(x) and _is_stored(x) for x in found)


def _is_stored(tensor: Value) -> bool:
    while op := tensor.made_by(*RESHAPES, "tensor.extract_slice", "tensor.cast"):
        tensor = op.operands[0]
    return not tensor.made_by(*VIEWS)
