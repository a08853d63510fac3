"""Builds the sampling of images at given points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Literal

from tilewright.affine import Const
from tilewright.build.elementwise import loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counters
from tilewright.build.reductions import working_type
from tilewright.build.resizing import cubic
from tilewright.build.tensors import element_at, sizes_of
from tilewright.build.values import Val, every
from tilewright.ir import Value
from tilewright.ir.types import INDEX

Mode = Literal["linear", "nearest", "cubic"]
Padding = Literal["zeros", "border", "reflection"]
Taps = Sequence[tuple[Val, Val]]
"""Places along one axis, each with its weight."""


def weighted_pixels(e: Emitter, images: Value, leading: Sequence[Val], taps: Sequence[Taps]) -> Val:
    """Inside a body: the sum over the axes after `leading`. Pixels outside the image are zero."""
    image, terms = e.sizes(images)[len(leading) :], []
    for corner in product(*taps):
        places, weights = zip(*corner)
        inside = every(*(place.compare("ult", size) for place, size in zip(places, image)))
        pixel = element_at(e, images, [*leading, *(e.select(inside, at, 0) for at in places)])
        terms.append(e.select(inside, pixel.to(weights[0].type) * math.prod(weights), 0.0))
    return sum(terms[1:], terms[0])


def _index(at: Val) -> Val:
    """NaN is outside every image."""
    return at.e.select(at.is_nan(), -1, at.to(INDEX))


def linear_taps(at: Val) -> Taps:
    below = at.math("floor")
    return [(_index(below), below + 1.0 - at), (_index(below + 1.0), at - below)]


def _inside(at: Val, size: Val, padding: Padding, aligns: bool) -> Val:
    """Where a position outside the image is read."""
    e = at.e
    if padding == "reflection":
        low, span = (0.0, size - 1.0) if aligns else (-0.5, size)
        rest = e.apply("arith.remf", abs(at - low), span * 2.0)
        at = e.select(span > 0.0, e.apply("arith.minnumf", rest, span * 2.0 - rest) + low, 0.0)
    if padding == "zeros":
        return at
    return e.apply("arith.minnumf", e.apply("arith.maxnumf", at, 0.0), size - 1.0)


def grid_sample(
    e: Emitter, images: Value, grid: Value, mode: Mode, padding: Padding, aligns: bool
) -> Value:
    """A point has its last axis first, from -1 to 1. If it `aligns`, those are pixels' centres."""
    real, (batch, channels, *image) = working_type(grid.shaped.element), sizes_of(e, images)
    extents = [e.like(size).to(real) for size in image]

    def taps(given: Val, size: Val) -> Taps:
        inside = partial(_inside, size=size, padding=padding, aligns=aligns)
        share = (given.to(real) + 1.0) * 0.5
        at = share * (size - 1.0) if aligns else share * size - 0.5
        if mode == "nearest":
            return [(_index(inside(at).math("roundeven")), e.const(1.0, real))]
        if mode == "linear":
            return linear_taps(inside(at))
        below, kernel = at.math("floor"), cubic(-0.75)
        return [(_index(inside(below + n)), kernel(at - below - n)) for n in (-1.0, 0.0, 1.0, 2.0)]

    def body(*point: Val) -> Val:
        total = weighted_pixels(e, images, counters(e, 2), list(map(taps, point[::-1], extents)))
        return total.to(images.shaped.element)

    first, _, *pixel = loops(2 + len(image))
    reads = [(grid, [first, *pixel, Const(n)]) for n in range(len(image))]
    return mapped(e, reads, [batch, channels, *sizes_of(e, grid)[1:-1]], body)
