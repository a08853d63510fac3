"""Builds the ops that read computed places of a tensor. One out of bounds is an error."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tilewright.affine import Const
from tilewright.build.elementwise import aligned, each, loops, mapped, tabulate
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counter
from tilewright.build.tensors import element_at, sizes_of
from tilewright.build.values import Index, Val, dot
from tilewright.ir import Value
from tilewright.ir.types import I64, INDEX


def from_start(e: Emitter, indices: Value, size: Index) -> Value:
    """As i64, where a negative index counts from the end."""
    count = e.like(size).to(I64)

    def place(given: Val) -> Val:
        index = given.to(I64)
        return e.select((index < 0) & (index >= -count), index + count, index)

    return each(e, indices, place)


def gather_slices(
    e: Emitter, table: Value, places: dict[int, Value], first: int, sizes: Sequence[Index]
) -> Value:
    """`places` has indices for some axes. Their own axes are among the others from `first` on."""
    rank = table.shaped.rank
    end = first + len(sizes) - rank + len(places)

    def body(*found: Val) -> Val:
        given = dict(zip(places, found))
        others = (loop for loop in range(len(sizes)) if not first <= loop < end)
        at = [given[n].to(INDEX) if n in given else counter(e, next(others)) for n in range(rank)]
        return element_at(e, table, at)

    return mapped(e, [aligned(index, sizes, end) for index in places.values()], sizes, body)


def gather_elements(
    e: Emitter, table: Value, axis: int, places: Value, spread: Collection[int] = ()
) -> Value:
    """At each position of `places`, the element there, but with `axis` as `places` says.

    Along the axes in `spread`, the table has one element for all positions.
    """

    def body(place: Val) -> Val:
        at: list[Index] = [
            place.to(INDEX) if n == axis else 0 if n in spread else counter(e, n)
            for n in range(table.shaped.rank)
        ]
        return element_at(e, table, at)

    return each(e, places, body)


def flip(e: Emitter, tensor: Value, axes: Collection[int]) -> Value:
    sizes = sizes_of(e, tensor)

    def element(*at: Val) -> Val:
        return element_at(
            e, tensor, [sizes[n] - 1 - i if n in axes else i for n, i in enumerate(at)]
        )

    return tabulate(e, sizes, element) if axes else tensor


def strided(
    e: Emitter, memory: Value, sizes: Sequence[Index], strides: Sequence[Index], offset: Index
) -> Value:
    """A view of a vector."""
    static = [stride for stride in strides if isinstance(stride, int)]
    if isinstance(offset, int) and len(static) == len(strides):
        place = sum((loop * n for loop, n in zip(loops(len(sizes)), static)), Const(offset))
        if place not in loops(len(sizes)):  # which would tie the loop to the vector's size
            return mapped(e, [(memory, [place])], sizes, Val.frozen)
    return tabulate(e, sizes, lambda *at: element_at(e, memory, [dot(at, strides) + offset]))


def triangle(e: Emitter, tensor: Value, offset: Index, is_upper: bool) -> Value:
    """Of the last two axes: zeros on one side of the diagonal that is `offset` above the main."""
    rank = tensor.shaped.rank

    def body(element: Val) -> Val:
        above = counter(e, rank - 1) - counter(e, rank - 2)
        return e.select(above >= offset if is_upper else above <= offset, element, 0)

    return each(e, tensor, body)
