"""What an op would cost with its operands' axes in some order, in cycles of one core.

Layouts are chosen before groups and plans exist, so this is a rough sketch of their best plan.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tilewright.backends.cpu.chips import Chip
from tilewright.build.contractions import Factor
from tilewright.dialects.structured import Structured
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import ShapedType
from tilewright.kernels.placements import Placement, placements
from tilewright.kernels.plans import assumed

# Cycles for each vector.
_COPYING = 2.5
_TRANSPOSING = 5
_SLIDING_ACROSS = 1  # a window's tap, with the lanes across the channels
_SLIDING_ALONG = 5  # and along the pixels, where the padding is copied and the rows end in masks

_GATHERING = 3  # for each element
_PIECE = 2  # steps of a tile that it costs to enter a piece of a window


@dataclass(frozen=True)
class LayoutCosts:
    chip: Chip

    def of_transposing(self, type: ShapedType) -> float:
        vectors = math.prod(map(assumed, type.shape)) / self.chip.isa.lanes(type.element)
        return self.chip.core.launch + _TRANSPOSING * vectors

    def of_op(self, view: Structured, weights: Collection[int]) -> float:
        lanes = max(self.chip.isa.vector_bytes // byte_size(view.elements[-1]), 1)
        last = view.maps[-1].results[-1].dims if view.maps[-1].results else frozenset()
        tiled = [x for x in placements(view) if last & set(x.columns) and _size(view, x.rows) > 1]
        if tiled:
            return self._tiles(view, tiled[0], weights, lanes)
        size, trips = _size(view, last), _size(view, range(view.num_loops))
        vectors = trips / size * math.ceil(size / lanes)
        indices = [map.results[-1].dims for map in view.maps[:-1] if map.results]
        if any(last < loops for loops in indices):
            return _SLIDING_ALONG * vectors
        has_windows = any(len(x.dims) > 1 for map in view.maps for x in map.results)
        return _SLIDING_ACROSS * vectors if has_windows and last in indices else _GATHERING * trips

    def _tiles(
        self, view: Structured, placed: Placement, weights: Collection[int], lanes: int
    ) -> float:
        batch, m, n, k = (_size(view, loops) for loops in placed.axes)
        a, b = placed.factors(view)
        vectors = math.ceil(n / lanes)
        steps = batch * m * k * max(vectors, 1.4) / self.chip.core.multiply_adds

        def along(factor: Factor, loops: Iterable[int]) -> list[int]:
            """Those of these loops that its memory runs along."""
            return sorted(view.maps[factor.operand].results[-1].dims.intersection(loops))

        def has_windows(factor: Factor) -> bool:
            return any(len(x.dims) > 1 for x in view.maps[factor.operand].results)

        if run := along(a, placed.depth):
            steps *= 1 + (_PIECE / _size(view, run) if has_windows(a) else 0)
        elif along(a, placed.rows) and not has_windows(a):
            steps += batch * m * k * 2 * _TRANSPOSING / lanes
        else:
            steps += batch * m * k * _GATHERING
        if b.operand in weights:
            each = 0.0
        elif along(b, placed.columns):
            each = _COPYING * (2 if has_windows(b) else 1)
        elif along(b, placed.depth) and not has_windows(b):
            each = _TRANSPOSING + (2 * _COPYING if has_windows(a) else 0)
        else:
            each = _GATHERING * lanes
        return steps + batch * k * vectors * each


def _size(view: Structured, loops: Iterable[int]) -> int:
    return math.prod(max(assumed(view.bounds()[loop]), 1) for loop in loops)
