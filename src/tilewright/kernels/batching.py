"""Runs neighbouring kernels on a part of the batch at a time, so that their arrays stay cached.

    y = conv(x); z = pool(y)      ->      for i in parts: z[i] = pool(conv(x[i]))

That costs more launches, more readings of the weights, and a copy of each last result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.affine import Dim
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.shapes import extract, insert
from tilewright.build.tensors import empty
from tilewright.dialects import groups
from tilewright.dialects.structured import is_array
from tilewright.ir import Block, Operation, Value
from tilewright.ir.dtypes import byte_size
from tilewright.kernels.groups import Group
from tilewright.kernels.outputs import independent_loops

_HIDDEN = 0.25  # of a kernel's arithmetic; shorter waits for memory are taken to hide behind it


@dataclass(frozen=True)
class Caches:
    """A backend's facts. Costs are in cycles of one core."""

    size: int  # bytes that a kernel can count on finding in a cache
    near: float  # to move a byte that is there
    far: float  # and one that is not
    trip: float  # for a trip of a kernel's body
    launch: float


@dataclass(frozen=True)
class _Layer:
    op: Operation
    batch: int
    batched: frozenset[Value]  # all tensors, inside it too, whose first axis is the batch
    trips: int

    @property
    def arrays(self) -> list[Value]:
        used = (v for v in self.op.captures() if is_array(v) and not v.made_by("tensor.empty"))
        return [*used, *self.op.results]


def tile_batches(module: Operation, caches: Caches | None) -> None:
    blocks = {op.block: None for op in module.walk() if op.name == groups.GROUP and op.block}
    for block in blocks if caches else ():
        assert caches is not None
        for layers in list(_runs(block, caches)):
            if (part := _part(layers, caches)) is not None:
                _tile(layers, part)


def _bytes(tensor: Value) -> int:
    return (tensor.shaped.count or 0) * byte_size(tensor.shaped.element)


def _layer(op: Operation) -> _Layer | None:
    """If the op is a group of static sizes, in which no item of the batch needs another."""
    if op.name != groups.GROUP or not op.results or (group := Group.of(op)).is_attention:
        return None
    batched, shared, sizes, trips = set(op.results), set[Value](), set[int | None](), 0
    for view in (member.view for member in group.members):
        loop, bounds = view.maps[-1].results[:1], view.bounds()
        if not bodies.is_plain(view.body) or bodies.uses_indices(view.body) or not all(bounds):
            return None
        if (
            not loop
            or not isinstance(loop[0], Dim)
            or loop[0].position not in independent_loops(view)
        ):
            return None
        sizes.add(bounds[loop[0].position])
        trips += math.prod(n or 0 for n in bounds)
        for value, map in zip((*view.operands, *view.op.results), (*view.maps, *view.output_maps)):
            if any(loop[0].position in index.dims for index in map.results[1:]):
                return None
            if is_array(value):
                is_along = map.results[:1] == loop
                if not value.shaped.count or (not is_along and loop[0].position in map.dims):
                    return None
                (batched if is_along else shared).add(value)
    for inner in op.body:
        if inner.name in (groups.START, groups.PADDED):
            source = inner["dest" if inner.name == groups.START else "source"]
            if not source.shaped.count or source.shaped.shape[0] != inner.result.shaped.shape[0]:
                return None
            (batched if inner.result in batched else shared).add(source)
    if (
        len(sizes) > 1
        or batched & shared
        or any(getattr(v.type, "encoding", None) for v in batched)
    ):
        return None
    return _Layer(op, sizes.pop() or 1, frozenset(batched), trips)


def _runs(block: Block, caches: Caches) -> Iterator[list[_Layer]]:
    """Layers that each have an array too large for the cache, with no other reader between them."""
    run: list[_Layer] = []
    made: set[Value] = set()
    for op in block:
        needed = made.intersection((*op.operands, *op.captures())) if run else set()
        is_large = op.name == groups.GROUP and any(
            is_array(value) and _bytes(value) > caches.size
            for value in (*op.results, *op.captures())
        )
        layer = _layer(op) if is_large else None
        if not (layer and needed and needed <= layer.batched) and (layer or needed):
            if len(run) > 1:
                yield run
            run, made = [], set()
        if layer:
            run.append(layer)
            made.update(op.results)


def _kept(layers: Sequence[_Layer]) -> list[Value]:
    """The results that other ops need."""
    inside = {inner for layer in layers for inner in layer.op.walk()}
    return [v for layer in layers for v in layer.op.results if not inside.issuperset(v.users)]


def _part(layers: Sequence[_Layer], caches: Caches) -> int | None:
    """The items of the batch to take at a time, if that pays."""
    batch, kept = layers[0].batch, _kept(layers)
    passed = {v for layer in layers for v in layer.op.results if _bytes(v) > caches.size}
    passed.difference_update(kept)
    item = max(map(_bytes, passed), default=0) // batch
    part = max(
        n for n in range(1, min(batch, max(caches.size // max(item, 1), 1)) + 1) if batch % n == 0
    )
    if not passed or part * item > caches.size:
        return None
    gain = -2 * caches.far * sum(map(_bytes, kept))
    for layer in layers:
        moved = sum(_bytes(value) for value in layer.arrays if value in passed)
        gain += max(moved * (caches.far - caches.near) - _HIDDEN * layer.trips * caches.trip, 0)
        weights = sum(_bytes(value) for value in layer.arrays if value not in layer.batched)
        gain -= (batch // part - 1) * (caches.launch + weights * caches.near)
    return part if gain > 0 else None


def _tile(layers: Sequence[_Layer], part: int) -> None:
    e, kept = Emitter.after(layers[-1].op), _kept(layers)
    wholes = [e.var(e.val(empty(e, v.shaped.element, e.sizes(v)))) for v in kept]
    made: dict[Any, Any] = {}
    with e.loop(0, layers[0].batch, part, wholes) as first:

        def start(tensor: Value) -> list[Any]:
            return [first, *[0] * (tensor.shaped.rank - 1)]

        for layer in layers:
            copies = dict(made)
            for value in layer.op.captures():
                if value in layer.batched and value not in made:
                    sizes = [part, *e.sizes(value)[1:]]
                    if value.made_by("tensor.empty"):
                        copies[value] = empty(e, value.shaped.element, sizes)
                    else:
                        copies[value] = extract(e, value, start(value), sizes)
            e.insert(layer.op.clone(copies))
            for value in layer.batched:
                copies[value].type = value.shaped.with_shape((part, *value.shaped.shape[1:]))
            made |= {value: copies[value] for value in layer.op.results}
        for whole, value in zip(wholes, kept):
            whole.value = insert(e, made[value], whole.value, start(value))
    for whole, value in zip(wholes, kept):
        value.replace_uses(whole.value)
    for layer in reversed(layers):
        empties = [value.op for value in layer.op.captures() if value.made_by("tensor.empty")]
        layer.op.erase()
        for op in empties:
            if op and op.is_dead:
                op.erase()
