"""Cuts attention over a KV cache down to the keys that its mask leaves.

    %k = insert_slice %new into %cache              %first, %count = the keys that %mask leaves
    attention(%q, %k, %v, %mask)            ->      attention(%q, %k[%first][%count], ...)

So the time of a token follows the filled part of the cache, and threads share only that part.
Layers with one mask share the search. The guards have already made the operands agree on sizes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counter
from tilewright.build.reductions import extreme, reduce
from tilewright.build.shapes import extract, replaced
from tilewright.build.tensors import element_at, size_of, sizes_of
from tilewright.build.values import Index, Val, maximum, minimum
from tilewright.dialects.linalg_ext import Attention, attention, is_attention
from tilewright.ir import Block, Operation, Value
from tilewright.ir.types import I64, INDEX

_VIEWS = ("tensor.cast", "tensor.collapse_shape", "tensor.expand_shape", "tensor.extract_slice")
_STATE = ("bufferization.to_tensor", "scf.for", "scf.if", "tensor.insert")


@dataclass(frozen=True)
class _Span:
    first: Index
    count: Index


def trim_keys(module: Operation) -> None:
    """Attention over a cache reads only from the first to the last key that a query sees."""
    spans: dict[tuple[Block | None, Value, int, bool], _Span] = {}
    for op in [op for op in module.walk() if is_attention(op) and op.results]:
        found = attention(op)
        if not _reads_masked_cache(found):
            continue
        e, mask, (loop,) = Emitter.before(op), found.operands["mask"], found.keys
        axes = {role: (map.positions or ()) for role, map in found.maps.items()}
        key = op.block, mask, axes["mask"].index(loop), bodies.uses_indices(op.body)
        if key not in spans:
            spans[key] = _visible(e, *key[1:])
        op.set_operands(
            [
                _cut(e, value, axes[role].index(loop), spans[key]) if loop in axes[role] else value
                for role, value in found.operands.items()
            ]
        )


def _reads_masked_cache(found: Attention) -> bool:
    if "mask" not in found.operands or len(found.keys) != 1:
        return False
    return found.keys[0] in found.maps["mask"].dims and _is_cache(found.operands["key"])


def _is_cache(tensor: Value) -> bool:
    """Whether it is state of the program, or an update of a tensor that was there before."""
    is_updated = False
    while op := tensor.made_by(*_VIEWS, "tensor.insert_slice"):
        is_updated |= op.name == "tensor.insert_slice"
        tensor = op["dest"] if op.name == "tensor.insert_slice" else op.operands[0]
    return bool(tensor.made_by(*_STATE)) or (is_updated and not tensor.made_by("tensor.empty"))


def _visible(e: Emitter, mask: Value, axis: int, keeps_numbers: bool) -> _Span:
    """At least one key stays, since a hidden row may give NaN where one without keys gives 0."""
    size = size_of(e, mask, axis)

    def farthest(from_end: bool) -> Index:
        def reach(x: Val) -> Val:
            distance = size - counter(e, axis) if from_end else counter(e, axis) + 1
            return e.select(x.ne(-math.inf if x.is_float else 0), distance.to(I64), 0)

        found = reduce(e, mask, range(mask.shaped.rank), extreme(I64, largest=True), I64, reach)
        return maximum(element_at(e, found, []).to(INDEX), minimum(size, 1))

    stop = farthest(from_end=False)
    if keeps_numbers:
        return _Span(0, stop)
    first = minimum(size - farthest(from_end=True), maximum(stop - 1, 0))
    return _Span(first, stop - first)


def _cut(e: Emitter, tensor: Value, axis: int, span: _Span) -> Value:
    offsets = replaced(list[Index]([0] * tensor.shaped.rank), axis, span.first)
    return extract(e, tensor, offsets, replaced(sizes_of(e, tensor), axis, span.count))
