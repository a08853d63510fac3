"""Recognises attention that is written as separate ops.

    sum_k (exp(s - max_k s) / sum_k exp(s - max_k s)) * v,   where s = g(sum_d q * k)

The division may also follow the outer sum. An added tensor becomes the mask, and the rest of `g`
becomes the score region, op for op and with all its roundings. Constant factors become the scale
only where nothing could compare or round the score. The ops' meaning is kept: a row whose keys are
all masked gives NaN, unless the program itself sets it to zero, as PyTorch does.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tilewright.affine import AffineMap, Expr
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.dialects.structured import Structured
from tilewright.passes.fuse import common, terms
from tilewright.passes.fuse.attention.building import Replacement
from tilewright.passes.fuse.attention.matching import Match, Matcher, division
from tilewright.passes.fuse.common import TensorRewrites, Values
from tilewright.passes.fuse.terms import Read, Reader, Term

REWRITES = TensorRewrites()


@REWRITES.on_views()
def fuse(e: Emitter, view: Structured) -> Values:
    match = _match(view)
    made = match and Replacement(e, view, match).build()
    return [made] if made else None


@REWRITES.on_views()
def fuse_with_division(e: Emitter, view: Structured) -> Values:
    """An op that divides a contraction's result by the sum of its weights."""
    may_divide = any(op.name in ("arith.divf", "arith.mulf") for op in view.body)
    if not may_divide or not bodies.is_elementwise(view) or not bodies.is_plain(view.body):
        return None
    quotient = _quotient(view, AffineMap.identity(view.num_loops).results)
    dividend = division(quotient)[0] if quotient else None
    if not isinstance(dividend, Read) or len(dividend.tensor.users) > 1:
        return None
    product = common.maker(dividend.tensor, view.op.block)
    map = AffineMap(view.num_loops, dividend.indices)
    if product is None or len(product.outputs) > 1:
        return None
    if map.positions is None or len(map.results) < view.num_loops:
        return None
    at = dict(zip(map.positions, product.maps[-1].results))
    match = _match(product, _quotient(view, [at[loop] for loop in sorted(at)]))
    if not match or not (made := Replacement(e, product, match).build()):
        return None
    output, element = view.outputs[0], view.outputs[0].shaped.element
    return [compute(e, [made], output, lambda x, _: x.to(element), [map, view.maps[-1]])]


def _quotient(view: Structured, loops: Sequence[Expr]) -> Term | None:
    """The division that gives the op's elements, but for one last cast."""
    reader = Reader(view.op.block, _only_moves_or_divides)
    with suppress(terms.TooLargeError):
        term = reader.value(view, view.body.terminator.operands[0], loops)
        inner = term.operands[0] if terms.is_op(term, "arith.extf", "arith.truncf") else term
        if terms.is_op(inner, "arith.divf", "arith.mulf") and division(inner):
            return inner
    return None


def _only_moves_or_divides(view: Structured) -> bool:
    allowed = ("arith.extf", "arith.truncf", "arith.divf", "arith.constant")
    return all(op.name in allowed for op in view.body.without_terminator())


def _match(view: Structured, quotient: Term | None = None) -> Match | None:
    """`view` as the second contraction. Its result may then be the dividend of `quotient`."""
    update = bodies.update_of(view, 0) if len(view.outputs) == 1 else None
    product = update.term.made_by("arith.mulf") if update else None
    if not update or update.op.name != "arith.addf" or not product:
        return None
    reduced = set(range(view.num_loops)) - view.maps[-1].dims
    if not reduced or view.maps[-1].positions is None or not bodies.is_plain(view.body):
        return None
    for weight, value in (product.operands, product.operands[::-1]):
        with suppress(terms.TooLargeError):
            if match := Matcher(view, tuple(sorted(reduced))).match(weight, value, quotient):
                return match
    return None
