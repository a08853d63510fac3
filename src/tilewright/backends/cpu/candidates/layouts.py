"""What an op would cost with its operands' axes in some order, in cycles of one core.

Layouts are chosen before groups and plans exist, so this is a rough sketch of their best plan.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tilewright.backends.cpu.chips import Chip
from tilewright.build.contractions import Factor
from tilewright.dialects.structured import Structured
from tilewright.ir import Value
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import F32, F64, ShapedType
from tilewright.kernels.placements import Placement, memory_order, placements
from tilewright.kernels.plans import assumed

# Cycles for each vector.
_COPYING = 2.5
_TRANSPOSING = 5
_SLIDING_ACROSS = 1  # a window's tap, with the lanes across the channels
_SLIDING_ALONG = 0.8  # and along the pixels, for each step from one window to the next
_ENTERING = 8  # the loops of a window that slides along the pixels
_MOVING = 16  # in a kernel of its own, whose threads read what other cores wrote

_ROW_END = 12  # for the masked vector at the end of a row

_GATHERING = 3  # for each element
_PIECE = 12  # for a tile to enter a piece of a window

# A filter with its channels first is read in pieces. Within these limits they are long enough, and
# the sum needs no shares, on any chip.
_CHANNELS = 32
_TAPS = 16
_DEPTH = 8192


@dataclass(frozen=True)
class LayoutCosts:
    chip: Chip

    def of_transposing(self, type: ShapedType, order: Sequence[int]) -> float:
        count, lanes = math.prod(map(assumed, type.shape)), self.chip.isa.lanes(type.element)
        channels = takewhile(lambda axis: axis != type.rank - 1, reversed(order))
        is_square = math.prod(assumed(type.shape[axis]) for axis in channels) >= 2 * lanes
        return self.chip.core.launch + count * (_MOVING / lanes if is_square else _GATHERING)

    def of_op(self, view: Structured, weights: Collection[int]) -> float:
        lanes = max(self.chip.isa.vector_bytes // byte_size(view.elements[-1]), 1)
        last = view.maps[-1].results[-1].dims if view.maps[-1].results else frozenset()
        tiled = [x for x in placements(view) if last & set(x.columns) and _size(view, x.rows) > 1]
        if tiled:
            return self._tiles(view, tiled[0], weights, lanes)
        size, trips = _size(view, last), _size(view, range(view.num_loops))
        vectors = trips / size * math.ceil(size / lanes)
        indices = [map.results[-1].dims for map in view.maps[:-1] if map.results]
        for value, map in zip(view.inputs, view.maps):
            if map.results and last < map.results[-1].dims:
                step = max(abs(n) for n in (map.linear() or ())[-1].coefficients)
                rows = _size(view, view.maps[-1].dims) / size
                ends = _ENTERING * step * math.ceil(size / lanes) + (
                    _ROW_END if size % lanes else 0
                )
                return _SLIDING_ALONG * step * vectors + rows * ends + self._padding(value, lanes)
        has_windows = any(len(x.dims) > 1 for map in view.maps for x in map.results)
        return _SLIDING_ACROSS * vectors if has_windows and last in indices else _GATHERING * trips

    def packs_filter(self, view: Structured, operand: int) -> bool:
        placed, bounds = next(placements(view), None), view.bounds()
        if placed is None or set(view.elements) not in ({F32}, {F64}):
            return False
        depth = [loop for loop in memory_order(view, operand) if loop in placed.depth]
        if not depth or any(bounds[loop] is None for loop in depth):
            return False
        is_last = (view.maps[operand].positions or ())[-len(depth) :] == tuple(depth)
        is_plain = is_last and _size(view, placed.batch) == 1 and _size(view, depth) <= _DEPTH
        return is_plain and _size(view, depth[:1]) >= _CHANNELS and _size(view, depth[1:]) <= _TAPS

    def _padding(self, image: Value, lanes: int) -> float:
        """For a fill and a copy."""
        count = math.prod(map(assumed, image.shaped.shape))
        is_padded = image.made_by("tensor.insert_slice")
        return 2 * self.chip.core.launch + count * _MOVING / lanes if is_padded else 0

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
            isa = self.chip.isa
            tiles = batch * m / isa.rows * math.ceil(vectors / isa.vectors)
            steps += tiles * k / _size(view, run) * _PIECE if has_windows(a) else 0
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
