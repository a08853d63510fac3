"""What an op on images would cost with its operands' axes in some order, in bytes of memory.

Only what depends on that order is counted. Convolutions want their channels last, since a window
is then some runs of whole chunks, which need no copy.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tilewright.backends.cuda.candidates import demands
from tilewright.backends.cuda.candidates.demands import assumed
from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels import ptx
from tilewright.build.contractions import factors
from tilewright.dialects.structured import Structured
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import ShapedType
from tilewright.schedule.throughput import CYCLES


@dataclass(frozen=True)
class LayoutCosts:
    chip: Chip

    def _copying(self, size: float) -> float:
        launch = demands.launch(self.chip).demands[CYCLES] * self.chip.rates["memory bytes"]
        return launch + 2 * size

    def of_transposing(self, type: ShapedType, order: Sequence[int]) -> float:
        return self._copying(math.prod(map(assumed, type.shape)) * byte_size(type.element))

    def of_op(self, view: Structured, weights: Collection[int]) -> float:
        kept, pair = view.maps[-1].dims, factors(view) or ()
        images = [n for n in range(len(view.inputs)) if n not in weights and view.maps[n].results]
        if not images or not kept:
            return 0
        image = max(images, key=lambda n: len(view.maps[n].dims))
        read, written = (view.maps[n].results[-1].dims for n in (image, -1))
        own, result = view.maps[image].dims, demands.bytes_of(view.outputs)
        if not any(kept - factor.loops for factor in pair if image in factor.operands):
            return 0 if read & written else self._copying(result)  # a thread for each result
        width, bounds = byte_size(view.elements[image]), view.bounds()
        run = math.prod(assumed(bounds[loop]) for loop in read) * width
        has_chunks = read.isdisjoint(kept) and not run % ptx.CHUNK_BYTES
        windows = math.prod(assumed(bounds[loop]) for loop in own) * width
        reading = 0 if has_chunks else self._copying(windows)
        return reading + (0 if own.isdisjoint(written) else self._copying(result))

    def packs_filter(self, view: Structured, operand: int) -> bool:
        return False
