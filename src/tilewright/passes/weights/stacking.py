"""Runs products of one tensor with several weights as one, as for queries, keys and values.

The weights, their scales and the biases after them are joined along their columns, which may
differ in number and in how they are cut into heads. Each old result is a slice of the new.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from tilewright.affine import AffineMap
from tilewright.build import bodies
from tilewright.build.contractions import factors, reuses_factors, slides
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, generic, inline
from tilewright.build.shapes import collapse, concatenate, expand, extract
from tilewright.build.tensors import cast, empty, sizes_of
from tilewright.dialects.parameters import CONSTANT
from tilewright.dialects.structured import VIEWS, Structured
from tilewright.ir import Operation, Value
from tilewright.ir.dtypes import byte_size
from tilewright.passes.cse import signature
from tilewright.passes.fuse import common
from tilewright.passes.weights.steps import computed, weight_of

_LEAST_BYTES = 1 << 14  # of one weight; a smaller product is not worth a further step in binding
_MOST_BYTES = 1 << 23  # with more, a launch is nothing beside the work

Chain = Sequence[Structured]
"""A product, and perhaps the elementwise op that reads it."""


def stack_products(module: Operation) -> None:
    alike: dict[Hashable, list[Chain]] = defaultdict(list)
    positions = {op: n for n, op in enumerate(module.walk())}
    for op in positions:
        if (view := common.movable(op)) and (chain := _chain(view)):
            alike[op.block, *_likeness(chain)].append(chain)
    for chains in [chains for chains in alike.values() if len(chains) > 1]:
        first, needs = chains[0][0].op, chains[0][-1].op.captures()
        if all(
            positions.get(value.op or module, len(positions)) < positions[first] for value in needs
        ):
            _stack([[VIEWS[view.op.name](view.op) for view in chain] for chain in chains])


def _is_weight(value: Value) -> bool:
    return value.made_by(CONSTANT) is not None and not getattr(value.type, "encoding", None)


def _chain(product: Structured) -> Chain | None:
    """None if anything else might be its epilogue, since a slice can have none."""
    if not reuses_factors(product) or slides(product) or (place := _place(product)) is None:
        return None
    if any(map.positions is None for map in product.maps):
        return None
    start = common.maker(product.outputs[0], product.op.block)
    if start is None or not bodies.is_fill(start):
        return None
    chain, result = [product], product.op.result
    if len(result.users) == 1 and (follower := _elementwise(next(iter(result.users)))):
        pairs = list(zip(follower.inputs, follower.maps))
        if not all(map.is_identity if v is result else _is_weight(v) for v, map in pairs):
            return None
        if not follower.maps[-1].is_identity or any(map.positions is None for _, map in pairs):
            return None
        chain.append(follower)
    if not all(_can_join(view, place, result) for view in chain):
        return None
    return None if any(map(_elementwise, chain[-1].op.result.users)) else chain


def _elementwise(op: Operation) -> Structured | None:
    view = common.movable(op)
    is_plain = view and bodies.is_plain(view.body) and not bodies.uses_indices(view.body)
    return view if view and is_plain and bodies.is_elementwise(view) else None


def _place(product: Structured) -> int | None:
    """The first axis of the result that the weight has, if it alone has those from there on."""
    other, weight = sorted(
        factors(product) or (), key=lambda x: _is_weight(product.inputs[x.operand])
    )
    first, kept = product.inputs[weight.operand], product.maps[-1].positions or ()
    if _is_weight(product.inputs[other.operand]) or not _is_weight(first):
        return None
    count = len(weight.loops.intersection(kept))
    size = (first.shaped.count or 0) * byte_size(first.shaped.element)
    is_last = weight.loops.difference(other.loops).issuperset(kept[len(kept) - count :])
    return len(kept) - count if count and is_last and _LEAST_BYTES <= size <= _MOST_BYTES else None


def _columns(view: Structured, place: int) -> tuple[int, ...]:
    return (view.maps[-1].positions or ())[place:]


def _can_join(view: Structured, place: int, sums: Value) -> bool:
    """Whether each input has no column, or is a weight that has them all side by side."""
    columns = _columns(view, place)
    for value, map in zip(view.inputs, view.maps):
        own = map.positions or ()
        if not map.dims.isdisjoint(columns):
            is_whole = columns[0] in own and own[own.index(columns[0]) :][: len(columns)] == columns
            if not is_whole or not (value is sums or _is_weight(value)):
                return False
    return True


def _flat(view: Structured, place: int) -> tuple[list[AffineMap], list[str], list[int | None]]:
    """Its maps and iterators with the columns as one loop, and the axis of that in each operand."""
    first, *later = _columns(view, place)
    kept = [loop for loop in range(view.num_loops) if loop not in later]
    walks = [[loop for loop in map.positions or () if loop in kept] for map in view.maps]
    maps = [AffineMap.of_dims(len(kept), [kept.index(loop) for loop in own]) for own in walks]
    axes = [own.index(first) if first in own else None for own in walks]
    return maps, [view.iterators[loop] for loop in kept], axes


def _likeness(chain: Chain) -> Iterator[Hashable]:
    """All but the columns."""
    place, start = _place(chain[0]) or 0, chain[0].outputs[0]
    filler = common.maker(start, start.block)
    assert filler is not None
    yield filler.inputs, tuple(signature(op, {}) for op in filler.body)
    for view in chain:
        (maps, iterators, axes), count = _flat(view, place), len(_columns(view, place))
        yield from (*maps, *iterators)
        for value, shape, axis in zip(view.operands, view.shapes, axes):
            yield value is chain[0].op.result
            yield (
                value
                if axis is None
                else (value.shaped.element, shape[:axis], shape[axis + count :])
            )
        local: dict[Value, Any] = {x: x.index for x in view.body.arguments}
        yield tuple(signature(op, local) for op in view.body)


def _stack(chains: Sequence[Chain]) -> None:
    """All happens where the first product was: the others need nothing that it does not."""
    first = chains[0][0]
    e, place = Emitter.before(first.op), _place(first)
    assert place is not None
    rows = sizes_of(e, first.outputs[0])[:place]
    columns = [[size or 0 for size in chain[0].shapes[-1][place:]] for chain in chains]
    lengths = list(map(math.prod, columns))
    grown = [*rows, sum(lengths)]
    start = common.maker(first.outputs[0], first.op.block)
    assert start is not None
    result = compute(
        e, [], empty(e, first.elements[-1], grown), lambda _: bodies.fill_value(e, start)
    )
    for stage in zip(*chains):
        output = result if stage[0] is first else empty(e, stage[0].elements[-1], grown)
        result = _stacked_op(e, stage, first.op.result, result, output, place)
    for chain, offset, own in zip(chains, accumulate(lengths, initial=0), columns):
        part = extract(e, result, [*[0] * place, offset], [*rows, math.prod(own)])
        groups, old = (
            [*([axis] for axis in range(place)), range(place, place + len(own))],
            chain[-1].op,
        )
        old.result.replace_uses(cast(e, expand(e, part, groups, [*rows, *own]), old.result.type))
    for chain in chains:
        for view in reversed(chain):
            view.op.erase()


def _stacked_op(
    e: Emitter, stage: Sequence[Structured], old: Value, sums: Value, output: Value, place: int
) -> Value:
    """`sums` stands for `old`."""
    view, inputs = stage[0], list(stage[0].inputs)
    maps, iterators, axes = _flat(view, place)
    for n, (value, axis) in enumerate(zip(view.inputs, axes)):
        if value is old:
            inputs[n] = sums
        elif axis is not None:
            join = partial(_joined, axis, len(maps[n].results))
            step = computed([weight_of(each.inputs[n]) for each in stage], join)
            inputs[n] = e.value(CONSTANT, [], step.type, value=step)
    *reads, written = zip([*inputs, output], maps)
    sources = [each.op for each in stage]
    return generic(e, reads, [written], iterators, lambda *x: inline(e, view.body, x), sources)[0]


def _joined(axis: int, rank: int, e: Emitter, *weights: Value) -> Value:
    ends = [
        [*range(axis + 1), *range(x.shaped.rank - rank + axis + 1, x.shaped.rank + 1)]
        for x in weights
    ]
    parts = [
        collapse(e, x, [range(*pair) for pair in pairwise(own)]) for x, own in zip(weights, ends)
    ]
    return concatenate(e, parts, axis)
