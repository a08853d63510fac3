"""The size of an operand's tile: the strided box around what some loops touch.

That box is what a DMA engine moves and what `tensor.extract_slice` takes. `tile` always gives the
number of consecutive values that each original loop takes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from math import gcd, prod

from tilewright.schedule.access import Rows


def axis_stride(row: Sequence[int], tile: Sequence[int]) -> int:
    """The distance between neighbouring elements of a tile along one axis."""
    return gcd(*(coefficient for coefficient, size in zip(row, tile) if size > 1)) or 1


def box_shape(rows: Rows, tile: Sequence[int], lengths: Sequence[int]) -> list[int]:
    """The shape of a tile that the ends of its loops have cut to `lengths`."""
    return [
        1 + sum(abs(c) * (length - 1) for c, length in zip(row, lengths)) // axis_stride(row, tile)
        for row in rows
    ]


def box_size(rows: Rows, tile: Sequence[int]) -> int:
    return prod(box_shape(rows, tile, tile))


def swept(rows: Rows, tile: Sequence[int], extents: Sequence[int]) -> int:
    """The elements of all of an operand's tiles together; overlaps count once for each tile."""
    total = 1
    for origins, part in coupled(rows):
        sizes = [tile[origin] for origin in origins]
        kinds = (_lengths(tile[origin], extents[origin]) for origin in origins)
        total *= sum(
            prod(count for _, count in kind) * prod(box_shape(part, sizes, [n for n, _ in kind]))
            for kind in product(*kinds)
        )
    return total


def _lengths(size: int, extent: int) -> Iterable[tuple[int, int]]:
    whole, rest = divmod(extent, size)
    return [(size, whole), (rest, 1)] if rest else [(size, whole)]


def coupled(rows: Rows) -> list[tuple[tuple[int, ...], Rows]]:
    """Sets of loops that share axes, each with its own small matrix."""
    parts: list[set[int]] = []
    for row in filter(any, rows):
        used = {origin for origin, coefficient in enumerate(row) if coefficient}
        joined = used.union(*(part for part in parts if part & used))
        parts = [part for part in parts if not part & used] + [joined]
    return [
        (origins, tuple(filter(any, (tuple(row[o] for o in origins) for row in rows))))
        for origins in (tuple(sorted(part)) for part in parts)
    ]
