"""Builds filters along an axis, whose every result is a weighted sum of a few computed places."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.affine import Dim
from tilewright.build.elementwise import loops, tabulate
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counters
from tilewright.build.reductions import accumulate, working_type
from tilewright.build.tensors import element_at, sizes_of
from tilewright.build.values import Condition, Index, Val
from tilewright.ir import Value
from tilewright.ir.types import I1, I64, INDEX


@dataclass(frozen=True)
class Tap:
    """One term of a result."""

    place: Sequence[Index]  # on each of the axes that are filtered
    weight: Val | None = None
    is_used: Condition = True  # an unused tap may be out of range, and adds nothing, not even NaN


def filtered(
    e: Emitter,
    tensor: Value,
    axes: Sequence[int],
    size: Index,
    count: Index,
    tap: Callable[[Val, Val], Tap],
) -> Value:
    """One axis of `size` in the place of the last of `axes`, and none for the others.

    `tap` gets a result's position and a number below `count`. It is run once for each such pair,
    into tables. The result has the working type.
    """
    wide, rank = working_type(tensor.shaped.element), tensor.shaped.rank
    remaining = [axis for axis in range(rank) if axis not in axes[:-1]]
    sizes = [size if axis == axes[-1] else sizes_of(e, tensor)[axis] for axis in remaining]

    def table(column: Callable[[Tap], Val]) -> Value:
        return tabulate(e, [size, count], lambda i, n: column(tap(i, n)))

    def places(n: int) -> Value:
        return table(lambda t: e.like(e.select(t.is_used, t.place[n], 0)).to(I64))

    tables = [
        table(lambda t: e.like(t.is_used, I1)),
        table(lambda t: e.const(1, wide) if t.weight is None else t.weight.to(wide)),
        *map(places, range(len(axes))),
    ]

    def term(is_used: Val, weight: Val, *found: Val) -> Val:
        at = dict(zip(remaining, counters(e, len(remaining))))
        at.update(zip(axes, (place.to(INDEX) for place in found)))
        element = element_at(e, tensor, [at[axis] for axis in range(rank)])
        return e.select(is_used, element.to(wide) * weight, 0)

    at = [Dim(remaining.index(axes[-1])), Dim(len(remaining))]
    return accumulate(e, [(each, at) for each in tables], sizes, wide, term, at=loops(len(sizes)))
