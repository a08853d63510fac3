"""Takes the ops that unpack a product's weights into that product, one by one.

    %w = generic (n, g, k) -> sitofp(q[n, g, k]) * s[n, g]
    %y = generic (m, n, k) -> y[m, n] + x[m, k] * collapsed(%w)[n, k]
    ->  %y = generic (m, n, g, k) -> y[m, n] + x[m, g, k] * (sitofp(q[n, g, k]) * s[n, g])

Whatever else reads the weights unpacks them for itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tilewright.affine import AffineMap
from tilewright.build import bodies
from tilewright.build.contractions import Factor, factors, reuses_factors
from tilewright.build.elementwise import mapped
from tilewright.build.emitter import Emitter
from tilewright.build.generics import generic
from tilewright.build.indices import counter
from tilewright.build.values import Val
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Builder, Operation, Trait, Value
from tilewright.ir.rewriter import IN_PLACE
from tilewright.ir.types import FloatType, bit_width
from tilewright.passes.fuse import common, origins, producers, repeats, reshapes
from tilewright.passes.fuse.chains import Chain, reshapes_behind, root
from tilewright.passes.fuse.common import TensorRewrites, Values

REWRITES = TensorRewrites()


@REWRITES.on_views()
def tabulate_indices(e: Emitter, view: Structured) -> Values:
    """A product reads what it made of its indices, such as the shift of a nibble, from a table."""
    body, bounds = view.body, view.bounds()
    if len(view.outputs) > 1 or len(view.maps[-1].dims) == view.num_loops:
        return None
    if not bodies.uses_indices(body) or not bodies.is_plain(body):
        return None
    update = bodies.update_of(view, 0)
    if not update or update.op.name != "arith.addf" or not update.term.made_by("arith.mulf"):
        return None
    indices = [op.result for op in body if op.name in bodies.INDEX_OPS]
    made = bodies.last_made_of(update.term, body, indices)
    walked = [sorted(bodies.indices_behind(value, body)) for value in made]
    sizes = [[bounds[loop] or 0 for loop in own] for own in walked]
    weights = [origins.size_class(x) for x in view.inputs if _is_unpacked(x, view)]
    if not made or not all(0 < math.prod(own) <= max(weights, default=0) for own in sizes):
        return None
    tables = [
        (_table(e, value, view, own, extents), AffineMap.of_dims(view.num_loops, own))
        for value, own, extents in zip(made, walked, sizes)
    ]

    def rest(*x: Value) -> list[Value]:
        count, given = len(view.inputs), dict(zip(made, map(e.val, x[len(view.inputs) :])))
        arguments = [e.val(value) for value in (*x[:count], x[-1])]
        return [bodies.evaluate(e, body, arguments, only=update.op.result, given=given)[0].value]

    *inputs, output = zip(view.operands, view.maps)
    return generic(e, [*inputs, *tables], [output], view.iterators, rest, [view.op])


def _is_unpacked(value: Value, view: Structured) -> bool:
    return is_array(value) and origins.is_unpacked(value, bit_width(view.elements[-1]))


def _table(
    e: Emitter, value: Value, view: Structured, own: Sequence[int], sizes: Sequence[int]
) -> Value:
    def element() -> Val:
        at = [counter(e, own.index(d)) if d in own else 0 for d in range(view.num_loops)]
        return bodies.evaluate(e, view.body, [], at, only=value)[0]

    return mapped(e, [], sizes, element)


@REWRITES.on_views()
def take_in(e: Emitter, view: Structured) -> Values:
    """First the product takes on the finer axes of an operand's maker, then that the product's."""
    for operand, maker in _unpacking(view):
        value = view.inputs[operand]
        if not bodies.is_plain(maker.body):
            if (spread := repeats.as_broadcast(Emitter.before(maker.op), maker)) is None:
                continue
            maker.op.replace_with([spread])
            return IN_PLACE
        if not reshapes_behind(value):
            made = producers.inlined(e, view, operand, maker)
        else:
            chain = Chain.of(value)
            made = reshapes.split(e, view, view.maps[operand], chain.after, chain)
            made = made or reshapes.split_maker(e, view, value, chain)
        if made is not None:
            return made
    return None


def _unpacking(view: Structured) -> Iterator[tuple[int, Structured]]:
    """The operands to take in, with their makers."""
    if not isinstance(view.elements[-1], FloatType) or not reuses_factors(view):
        return
    for factor in factors(view) or ():
        if unpacked := _unpacked_operands(view, factor):
            for n in factor.operands:
                if maker := _maker_to_take_in(view, n, is_unpacked=n in unpacked):
                    yield n, maker


def _unpacked_operands(view: Structured, factor: Factor) -> list[int]:
    """Those of about the factor's size, unlike its scales, that come from narrow numbers."""
    if any(view.maps[n].positions is None for n in factor.operands):
        return []
    bounds = view.bounds()
    size = math.prod(bounds[loop] or 1 for loop in factor.loops)
    return [
        n
        for n in factor.operands
        if origins.size_class(view.inputs[n]) * origins.MOST_PARTS >= size
        and _is_unpacked(view.inputs[n], view)
    ]


def _maker_to_take_in(view: Structured, operand: int, is_unpacked: bool) -> Structured | None:
    """Work on scales alone is better done once, so their makers may only fill or widen."""
    value = view.inputs[operand]
    if (maker := origins.cheap_maker(value)) is None:
        other = common.maker(root(value), view.op.block)  # it may prove to be a broadcast
        return other if other and not bodies.is_plain(other.body) else None
    if sum(len(each.body.without_terminator()) for each in (view, maker)) > origins.MOST_OPS:
        return None
    return maker if is_unpacked or bodies.is_fill(maker) or producers.only_widens(maker) else None


@REWRITES.on("arith.select")
def pick_earlier(b: Builder, op: Operation) -> Values:
    """What is done to each part of an integer alike is done once, to the part that is picked."""
    test, *parts = op.operands
    if test.owner is not op.block or op.parent is None or op.parent.name != "linalg.generic":
        return None
    if parts[0] is parts[1]:
        return parts[:1]
    first, second = (x.op for x in parts)
    if not first or not second or any(x.users != {op: 1} or x.block is not op.block for x in parts):
        return None
    kinds = [(x.name, x.attributes, [v.type for v in x.operands]) for x in (first, second)]
    if kinds[0] != kinds[1] or not first.has(Trait.ELEMENTWISE) or len(first.results) > 1:
        return None
    pairs = zip(first.operands, second.operands)
    picked = [b.value(op.name, [test, x, y], x.type) for x, y in pairs]
    return [b.value(first.name, picked, op.result.type, **first.attributes)]
