"""The candidate for a reduction that picks one of many elements."""

from __future__ import annotations

import math

from tilewright.backends.cuda.candidates import demands
from tilewright.backends.cuda.candidates.demands import assumed
from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels.elements import Elements
from tilewright.backends.cuda.plans.loops import THREADS
from tilewright.backends.cuda.plans.picks import PickPlan
from tilewright.build.values import known
from tilewright.kernels.plans import Candidate
from tilewright.kernels.selections import selection_of

_TERMS = 8  # for each thread, before a block gets more of them


def candidate(elements: Elements, chip: Chip) -> Candidate | None:
    """None where a thread for each result fills the chip and reads along memory."""
    view, outer = elements.view, elements.outer
    if len(elements.inner) != 1 or elements.inner[0].merged or not elements.is_linear:
        return None
    (loop,), results = elements.inner, assumed(outer.size)
    terms, is_dense = assumed(loop.size), any(known(stride, 1) for stride in loop.strides)
    if terms < chip.warp or not (is_dense or results < chip.multiprocessors * chip.warp):
        return None
    if selection_of(view, loop.number) is None:
        return None
    threads = min(max(1 << (terms // _TERMS - 1).bit_length(), chip.warp), THREADS)
    size, trips = demands.bytes_of(view.operands), math.ceil(terms / threads)
    step = demands.streaming("terms", chip, size, results * threads, trips)
    return Candidate(PickPlan(threads), [demands.launch(chip), step])
