"""Combining the parts of a reduction that ranks have computed apart."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import AffineMap
from tilewright.build.generics import compute
from tilewright.build.tensors import cast
from tilewright.build.values import equal
from tilewright.dialects.shard.collectives import COMBINERS, grid_axes, reduction_attribute
from tilewright.ir import Operation, Value
from tilewright.sharding.local import LocalEmitter, Part, Span

NEUTRAL = {"addf": -0.0, "addi": 0, "mulf": 1.0, "muli": 1, "xori": 0}
"""Under every other combiner it does no harm if all ranks start from the initial value."""


def combined(e: LocalEmitter, value: Value, axes: Sequence[int], combiner: str) -> Value:
    """What the ranks along `axes` get by merging their tensors with an arith op."""
    if not axes:
        return value
    kind = next((kind for kind, names in COMBINERS.items() if combiner in names), None)
    if kind is None:
        return gathered_and_folded(e, value, axes, combiner)
    lengths = e.lengths_of(value)
    return e.collective("all_reduce", value, axes, lengths, reduction=reduction_attribute(kind))


def stacked(e: LocalEmitter, value: Value, axes: Sequence[int]) -> Value:
    """The tensors of the ranks along `axes`, along a new first dimension."""
    lengths, rank = e.lengths_of(value), value.shaped.rank
    mine = e.with_unit_dims(value, range(1, rank + 1), rank + 1)
    return e.collective("all_gather", mine, axes, [e.count(axes), *lengths], gather_axis=0)


def gathered_and_folded(e: LocalEmitter, value: Value, axes: Sequence[int], combiner: str) -> Value:
    """The same, for a combiner that no reduction of the dialect or of MPI stands for."""
    lengths, rank, count = e.lengths_of(value), value.shaped.rank, e.count(axes)
    stack = stacked(e, value, axes)
    spans = [Span(0, length) for length in lengths]
    first = e.extract(stack, [Span(0, 1), *spans], kept=range(1, rank + 1))
    if isinstance(count, int) and count == 1:
        return cast(e, first, value.shaped)
    rest = e.extract(stack, [Span(1, count - 1), *spans])
    maps = [AffineMap.identity(rank + 1), AffineMap.of_dims(rank + 1, range(1, rank + 1))]
    total = compute(e, [rest], first, lambda x, acc: e.apply(f"arith.{combiner}", acc, x), maps)
    return e.noted(cast(e, total, value.shaped), lengths)


def scatter_reductions(e: LocalEmitter, function: Operation) -> None:
    """An all_reduce whose result is only sliced along its own axes becomes a reduce_scatter."""
    for op in [op for op in function.walk() if op.name == "shard.all_reduce"]:
        while op.result in e.lengths and len(op.result.users) == 1:
            (user,) = op.result.users
            if user.name != "shard.all_slice" or user.block is not op.block:
                break
            mine, theirs = grid_axes(op), grid_axes(user)
            if set(theirs) & set(mine) and not set(theirs) <= set(mine):
                break
            e.block, e.anchor, e.location = user.block or e.block, user, op.location
            e.cause = e.causes.get(op, "")
            reduction, dim = op.attributes["reduction"], user.attributes["slice_axis"]
            lengths, rest = e.lengths[user.result], [a for a in mine if a not in theirs]
            if len(rest) == len(mine):  # slicing first leaves less to reduce
                value = e.collective("all_slice", op["input"], theirs, lengths, slice_axis=dim)
            else:
                more = {"reduction": reduction, "scatter_axis": dim}
                value = e.collective("reduce_scatter", op["input"], theirs, lengths, **more)
            if rest:
                value = e.collective("all_reduce", value, rest, lengths, reduction=reduction)
            user.replace_with([value])
            op.erase()
            if not rest or value.op is None:
                break
            op = value.op


def start_of(e: LocalEmitter, initial: Part, axes: Sequence[int], kind: str | None) -> Value:
    """An initial value must count once, so only the first of the ranks along `axes` takes it."""
    if not axes or kind not in NEUTRAL:
        return initial.value
    element, lengths = initial.type.element, e.lengths[initial.value]
    is_first, neutral = equal(e.position(axes), 0), e.const(NEUTRAL[kind], element)
    if initial.filler:
        return e.empty(element, lengths, e.select(is_first, e.val(initial.filler), neutral).value)
    start = e.var(e.val(initial.value))
    for holds in e.branches(is_first, carry=[start]):
        if not holds:
            start.set(
                e.val(cast(e, e.empty(element, lengths, neutral.value), initial.value.shaped))
            )
    return start.value
