"""Builds the resizing of images along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.affine import Dim
from tilewright.build.elementwise import mapped, tabulate
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counters
from tilewright.build.normalising import by_row
from tilewright.build.reductions import SUM, reduce, working_type
from tilewright.build.taps import Tap, filtered
from tilewright.build.tensors import element_at, sizes_of
from tilewright.build.values import Index, Val, ceil_div, maximum, minimum
from tilewright.ir import Value
from tilewright.ir.types import I64, INDEX

Kernel = Callable[[Val], Val]
"""The weight of a pixel, from its distance."""

Source = Callable[[Val], Val]
"""Where a result's pixel comes from, from its position."""


def triangle(distance: Val) -> Val:
    return distance.e.apply("arith.maximumf", 1.0 - abs(distance), 0.0)


def cubic(a: float) -> Kernel:
    """Keys' kernel. Its slope at a distance of 1 is `a`."""

    def weight(distance: Val) -> Val:
        e, x = distance.e, abs(distance)
        near = ((a + 2) * x - (a + 3)) * x * x + 1.0
        far = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
        return e.select(x <= 1.0, near, e.select(x < 2.0, far, 0.0))

    return weight


def lanczos(lobes: int) -> Kernel:
    def weight(distance: Val) -> Val:
        e, x = distance.e, distance * math.pi
        inside = x.math("sin") * (x / lobes).math("sin") * float(lobes) / (x * x)
        return e.select(x.eq(0.0), 1.0, e.select(abs(distance) < lobes, inside, 0.0))

    return weight


def clamped(place: Index, size: Index) -> Index:
    return minimum(maximum(place, 0), size - 1)


def nearest(e: Emitter, tensor: Value, sizes: Sequence[Index], sources: Sequence[Source]) -> Value:
    """Resizes the last axes. Each of `sources` gives an index, which is clamped."""
    old, lead = sizes_of(e, tensor), len(sizes) - len(sources)

    def places(axis: int, source: Source) -> Value:
        return tabulate(e, [sizes[axis]], lambda i: e.like(clamped(source(i), old[axis])).to(I64))

    def body(*found: Val) -> Val:
        return element_at(e, tensor, [*counters(e, lead), *(place.to(INDEX) for place in found)])

    reads = [(places(axis, source), [Dim(axis)]) for axis, source in enumerate(sources, lead)]
    return mapped(e, reads, sizes, body)


def interpolate(
    e: Emitter, tensor: Value, axis: int, size: Index, source: Source, kernel: Kernel, reach: int
) -> Value:
    """From the pixels within `reach` of a float position. Those at the edges repeat outwards."""
    old = sizes_of(e, tensor)[axis]

    def tap(position: Val, number: Val) -> Tap:
        centre, offset = source(position), number - (reach - 1)
        below = centre.math("floor")
        weight = kernel(centre - below - offset.to(centre.type))
        return Tap([clamped(below.to(INDEX) + offset, old)], weight)

    return filtered(e, tensor, [axis], size, 2 * reach, tap)


@dataclass(frozen=True)
class Filter:
    """A kernel that is zero beyond `reach`, stretched to be `width` times as wide."""

    kernel: Kernel
    reach: int
    width: Val
    repeats_edges: bool  # or else pixels outside the image are left out


def smooth(e: Emitter, tensor: Value, axis: int, size: Index, source: Source, f: Filter) -> Value:
    """As `interpolate`, with any filter. Each result's weights are scaled to a sum of 1."""
    old, support = sizes_of(e, tensor)[axis], f.width * float(f.reach)
    count = support.math("ceil").to(INDEX) * 2 + 1

    def unscaled(position: Val, number: Val) -> tuple[Val, Val, Val]:
        centre = source(position)
        place = (centre - support).math("floor").to(INDEX) + 1 + number
        distance = place.to(centre.type) - centre
        is_used = distance <= support
        is_used = is_used if f.repeats_edges else is_used & place.compare("ult", old)
        return place, e.select(is_used, f.kernel(distance / f.width), 0.0), is_used

    raw = tabulate(e, [size, count], lambda i, n: unscaled(i, n)[1])
    totals = reduce(e, raw, [1], SUM)
    weights = by_row(e, raw, [1], [totals], lambda w, s: e.select(s.eq(0.0), w, w / s))

    def tap(position: Val, number: Val) -> Tap:
        place, _, is_used = unscaled(position, number)
        return Tap([clamped(place, old)], element_at(e, weights, [position, number]), is_used)

    return filtered(e, tensor, [axis], size, count, tap)


def bin_edges(bin: Val, bins: Index, size: Index) -> tuple[Index, Index]:
    """Where one of so many bins of an axis starts and stops. Neighbours may share an element."""
    return bin * size // bins, ceil_div((bin + 1) * size, bins)


def widest_bin(bins: Index, size: Index) -> Index:
    return minimum(ceil_div(size, bins) + 1, size)


def average_bins(e: Emitter, tensor: Value, axis: int, bins: Index) -> Value:
    size, wide = sizes_of(e, tensor)[axis], working_type(tensor.shaped.element)

    def tap(bin: Val, number: Val) -> Tap:
        start, stop = bin_edges(bin, bins, size)
        return Tap([number + start], 1.0 / e.like(stop - start).to(wide), number + start < stop)

    return filtered(e, tensor, [axis], bins, widest_bin(bins, size), tap)
