"""Takes the work that depends only on weights out of a function, to be done when they are bound.

It runs after fusion. By then a transpose, a broadcast or a widening that a kernel can do as it
reads is inside that kernel, and it stays there.
"""

from __future__ import annotations

from tilewright.build.contractions import factors, reuses_factors
from tilewright.dialects.structured import Structured, structured
from tilewright.ir import Operation, Value
from tilewright.passes.fuse.common import LINALG
from tilewright.passes.fuse.origins import MOST_PARTS
from tilewright.passes.weights.fixed import Fixed, Origin
from tilewright.passes.weights.nibbles import split_nibbles
from tilewright.passes.weights.splitting import split


def hoist_weights(module: Operation, packs_nibbles: bool = False) -> None:
    """With `packs_nibbles`, the backend has an encoding in which an i4 takes half a byte."""
    fixed = Fixed(module)
    if not fixed.has_weights:
        return
    for op in list(module.walk()):
        if op.name in LINALG and op.results and op not in fixed.ops:
            split(split_nibbles(op, fixed) if packs_nibbles else op, fixed)
    for op in list(module.walk()):
        if op not in fixed.ops and not any(holder in fixed.ops for holder in op.ancestors()):
            _hoist_operands(op, fixed)
    for op in reversed(list(module.walk())):
        if op in fixed.ops and op.is_dead:
            op.erase()


def _hoist_operands(op: Operation, fixed: Fixed) -> None:
    """Where a value is not worth keeping, what it is made of may be.

    A program that computes its results from inline constants alone has no weights in them.
    """
    view = structured(op)
    least = Origin.CONSTANTS if view else Origin.PARAMETERS
    product = view if view and op.name in LINALG and reuses_factors(view) else None
    read, scales = (product.inputs, _scales(product, fixed)) if product else ((), ())
    pending, seen = list(op.operands), set[Value]()
    while pending:
        value = pending.pop()
        if value in seen or fixed.origins.get(value, Origin.NOTHING) < least:
            continue
        seen.add(value)
        if (
            not fixed.hoist(value, is_factor=value in read, at_any_size=value in scales)
            and value.op
        ):
            pending += (*value.op.operands, *value.op.captures())


def _scales(product: Structured, fixed: Fixed) -> list[Value]:
    """The arrays of a weight's factor that are small beside its first, such as zero points."""
    found = []
    for factor in factors(product) or ():
        first, *others = (product.inputs[n] for n in factor.operands)
        if first in fixed.origins:
            most = (first.shaped.count or 0) // MOST_PARTS
            found += [x for x in others if (x.shaped.count or 0) <= most]
    return found
