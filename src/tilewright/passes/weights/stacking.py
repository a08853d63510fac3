"""Runs products of one tensor with several weights as one, as for queries, keys and values.

The weights, and the biases after them, get a new axis, and each old result is a slice of the new.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from tilewright.affine import AffineMap, Dim
from tilewright.build import bodies
from tilewright.build.contractions import reuses_factors, slides
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, generic, inline
from tilewright.build.shapes import insert, regroup
from tilewright.build.tensors import empty, sizes_of
from tilewright.dialects import views
from tilewright.dialects.parameters import CONSTANT
from tilewright.dialects.structured import PARALLEL, VIEWS, Structured, is_array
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
            alike[op.block, *map(partial(_likeness, op.result), chain)].append(chain)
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
    if not reuses_factors(product) or slides(product) or len(product.inputs) != 2:
        return None
    weights = [value.shaped for value in product.inputs if _is_weight(value)]
    if len(weights) != 1 or any(map.positions is None for map in product.maps):
        return None
    if not _LEAST_BYTES <= (weights[0].count or 0) * byte_size(weights[0].element) <= _MOST_BYTES:
        return None
    start = common.maker(product.outputs[0], product.op.block)
    if start is None or not bodies.is_fill(start) or _place(product) is None:
        return None
    chain, result = [product], product.op.result
    if len(result.users) == 1 and (follower := _elementwise(next(iter(result.users)))):
        pairs = list(zip(follower.inputs, follower.maps))
        if not all(map.is_identity if v is result else _is_weight(v) for v, map in pairs):
            return None
        if not follower.maps[-1].is_identity or any(map.positions is None for _, map in pairs):
            return None
        chain.append(follower)
    return None if any(map(_elementwise, chain[-1].op.result.users)) else chain


def _elementwise(op: Operation) -> Structured | None:
    view = common.movable(op)
    is_plain = view and bodies.is_plain(view.body) and not bodies.uses_indices(view.body)
    return view if view and is_plain and bodies.is_elementwise(view) else None


def _place(product: Structured) -> int | None:
    """The first axis of the result that the weight has, if it alone has those from there on."""
    pairs = sorted(zip(product.inputs, product.maps), key=lambda pair: _is_weight(pair[0]))
    (_, other), (_, weight) = pairs
    kept = product.maps[-1].positions or ()
    count = len(weight.dims.intersection(kept))
    columns = set(kept[len(kept) - count :])
    return len(kept) - count if count and columns <= weight.dims - other.dims else None


def _likeness(sums: Value, view: Structured) -> Hashable:
    local: dict[Value, Any] = {v: v.type for v in view.inputs if _is_weight(v) or v is sums}
    local |= {x: x.index for x in view.body.arguments}
    inputs = tuple(local.get(value, value) for value in view.inputs)
    start = view.outputs[0] if view.op is sums.op else view.op.result.type
    return inputs, start, view.maps, view.iterators, tuple(signature(x, local) for x in view.body)


def _stacked(e: Emitter, *weights: Value) -> Value:
    sizes = sizes_of(e, weights[0])
    whole = empty(e, weights[0].shaped.element, [len(weights), *sizes])
    for n, weight in enumerate(weights):
        whole = insert(e, regroup(e, weight, [1, *sizes]), whole, [n, *[0] * len(sizes)])
    return whole


def _stack(chains: Sequence[Chain]) -> None:
    """All happens where the first product was: the others need nothing that it does not."""
    first = chains[0][0]
    e, place = Emitter.before(first.op), _place(first)
    assert place is not None
    sizes = sizes_of(e, first.outputs[0])
    grown = [*sizes[:place], len(chains), *sizes[place:]]
    start = common.maker(first.outputs[0], first.op.block)
    assert start is not None
    result = compute(
        e, [], empty(e, first.elements[-1], grown), lambda _: bodies.fill_value(e, start)
    )
    for stage in zip(*chains):
        output = result if stage[0] is first else empty(e, stage[0].elements[-1], grown)
        result = _stacked_op(e, stage, first.op.result, result, output, place)
    for n, chain in enumerate(chains):
        offsets = [n if axis == place else 0 for axis in range(len(grown))]
        extents = e.mixed([*sizes[:place], 1, *sizes[place:]])
        groups, attributes = views.Slice(offsets, extents, [1] * len(grown)).encode()
        old = chain[-1].op
        part = e.op("tensor.extract_slice", [result, *groups], [old.result.type], attributes)
        old.result.replace_uses(part.result)
    for chain in chains:
        for view in reversed(chain):
            view.op.erase()


def _stacked_op(
    e: Emitter, stage: Sequence[Structured], old: Value, sums: Value, output: Value, place: int
) -> Value:
    """The new axis is walked by one more loop. `sums` stands for `old`."""
    view = stage[0]
    loop = view.num_loops

    def grown(map: AffineMap, at: int | None) -> AffineMap:
        new = () if at is None else (Dim(loop),)
        return AffineMap(loop + 1, (*map.results[: at or 0], *new, *map.results[at or 0 :]))

    inputs = []
    for n, (value, map) in enumerate(zip(view.inputs, view.maps)):
        if is_array(value) and _is_weight(value):
            step = computed([weight_of(each.inputs[n]) for each in stage], _stacked)
            inputs.append((e.value(CONSTANT, [], step.type, value=step), grown(map, 0)))
        else:
            inputs.append((sums, grown(map, place)) if value is old else (value, grown(map, None)))
    outputs, iterators = [(output, grown(view.maps[-1], place))], [*view.iterators, PARALLEL]
    sources = [each.op for each in stage]
    return generic(e, inputs, outputs, iterators, lambda *x: inline(e, view.body, x), sources)[0]
