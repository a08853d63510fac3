"""Builds the ops that move a tensor's elements: slices, padding and reshapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

from tilewright.build.emitter import Emitter
from tilewright.build.generics import fill
from tilewright.build.tensors import cast, empty, require_same_sizes, sizes_of, tensor_type
from tilewright.build.values import Index, Val, equal, product
from tilewright.dialects import views
from tilewright.dialects.tensor import RESHAPE_MISMATCH
from tilewright.ir import Value
from tilewright.ir.types import ShapedType, TensorType
from tilewright.text.format import unmixed

T = TypeVar("T")


def _slice(
    e: Emitter, offsets: Sequence[Index], sizes: Sequence[Index], steps: Sequence[Index]
) -> views.Slice:
    return views.Slice(e.mixed(offsets), e.mixed(sizes), e.mixed(steps or [1] * len(sizes)))


def extract(
    e: Emitter,
    whole: Value,
    offsets: Sequence[Index],
    sizes: Sequence[Index],
    steps: Sequence[Index] = (),
) -> Value:
    groups, attributes = _slice(e, offsets, sizes, steps).encode()
    type = tensor_type(whole.shaped.element, sizes)
    return e.op("tensor.extract_slice", [whole, *groups], [type], attributes).result


def insert(
    e: Emitter, part: Value, whole: Value, offsets: Sequence[Index], steps: Sequence[Index] = ()
) -> Value:
    groups, attributes = _slice(e, offsets, e.sizes(part), steps).encode()
    return e.op("tensor.insert_slice", [part, whole, *groups], [whole.type], attributes).result


def pad(
    e: Emitter, tensor: Value, sizes: Sequence[Index], filler: Value, low: Sequence[Index] = ()
) -> Value:
    """Grows a tensor to `sizes`: by `low` at the start of each axis, and the rest at the end."""
    whole = fill(e, filler, empty(e, tensor.shaped.element, sizes))
    return insert(e, tensor, whole, low or [0] * len(sizes))


def concatenate(e: Emitter, parts: Sequence[Value], axis: int) -> Value:
    require_same_sizes(e, parts, but=axis)  # or some of the result would go unwritten
    lengths = [e.sizes(part)[axis] for part in parts]
    sizes, offsets = e.sizes(parts[0]), list[Index]([0] * parts[0].shaped.rank)
    sizes[axis] = sum(lengths)
    whole = empty(e, parts[0].shaped.element, sizes)
    for part, length in zip(parts, lengths):
        whole = insert(e, part, whole, offsets)
        offsets[axis] += length
    return whole


def replaced(items: Sequence[T], axis: int, *new: T) -> list[T]:
    """Sizes or indices, with any number of others in the place of one."""
    return [*items[:axis], *new, *items[axis + 1 :]]


def _collapsed_type(expanded: ShapedType, groups: Sequence[Sequence[int]]) -> TensorType:
    merged: list[int | None] = []
    for group in groups:
        sizes = [expanded.shape[axis] for axis in group]
        merged.append(None if None in sizes else math.prod([size or 0 for size in sizes]))
    return TensorType(tuple(merged), expanded.element)


def expand(
    e: Emitter, tensor: Value, groups: Sequence[Sequence[int]], sizes: Sequence[Index]
) -> Value:
    """Splits each axis into a group of those that have `sizes`."""
    type, (dynamic, static) = tensor_type(tensor.shaped.element, sizes), unmixed(e.mixed(sizes))
    source = cast(e, tensor, _collapsed_type(type, groups))
    if len(sizes) == len(groups):
        return source
    attributes = {"reassociation": views.reassociation_attribute(groups)}
    return e.value(
        "tensor.expand_shape", [source, dynamic], type, static_output_shape=static, **attributes
    )


def collapse(e: Emitter, tensor: Value, groups: Sequence[Sequence[int]]) -> Value:
    """Joins each group of axes."""
    if len(groups) == tensor.shaped.rank:
        return tensor
    type, attribute = _collapsed_type(tensor.shaped, groups), views.reassociation_attribute(groups)
    return e.value("tensor.collapse_shape", [tensor], type, reassociation=attribute)


def reshape(e: Emitter, tensor: Value, sizes: Sequence[Index]) -> Value:
    """The same elements in row-major order, with any sizes that hold as many."""
    have, want = product(e.sizes(tensor)), product(sizes)
    e.require(equal(have, want), RESHAPE_MISMATCH, have, want)
    if isinstance(have, int) and isinstance(want, int) and have != want:
        return empty(e, tensor.shaped.element, sizes)  # never reached when it runs
    if (rank := tensor.shaped.rank) != 1:
        tensor = collapse(e, tensor, [range(rank)]) if rank else expand(e, tensor, [], [1])
    if not sizes:
        return collapse(e, cast(e, tensor, tensor.shaped.with_shape([1])), [])
    return expand(e, tensor, [range(len(sizes))], sizes) if len(sizes) > 1 else tensor


def regroup(
    e: Emitter, tensor: Value, sizes: Sequence[Index], old: Sequence[Index] | None = None
) -> Value:
    """A reshape to sizes that are known to hold as many elements.

    Axes are joined and then split in the smallest groups that are known to agree, so that fusion
    can see through it. `old` has the tensor's own sizes, where they share values with `sizes`.
    """
    old = sizes_of(e, tensor) if old is None else old
    if not old or not sizes:
        ones = cast(e, tensor, tensor.shaped.with_shape([1] * len(old)))
        return expand(e, collapse(e, ones, []), [], sizes)
    cuts = [(0, 0)]
    from_end = ((len(old) - i, len(sizes) - j) for i, j in _agreeing(old[::-1], sizes[::-1]))
    for i, j in sorted({*_agreeing(old, sizes), *from_end}):
        if i > cuts[-1][0] and j > cuts[-1][1]:
            cuts.append((i, j))
    steps = list(pairwise([*cuts, (len(old), len(sizes))]))
    joined = collapse(e, tensor, [range(a[0], b[0]) for a, b in steps])
    return expand(e, joined, [range(a[1], b[1]) for a, b in steps], sizes)


def _agreeing(a: Sequence[Index], b: Sequence[Index]) -> list[tuple[int, int]]:
    """Each inner (i, j) for which `a[:i]` and `b[:j]` have one product, other than 0."""

    def term(sizes: Sequence[Index]) -> tuple[int, list[int]]:
        unknown = sorted(id(size.value) for size in sizes if isinstance(size, Val))
        return math.prod(size for size in sizes if isinstance(size, int)), unknown

    left, right = ({n: term(each[:n]) for n in range(1, len(each))} for each in (a, b))
    return [(i, j) for i in left for j in right if left[i] == right[j] and 0 not in (*a, *b)]
