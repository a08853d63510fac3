"""The ops of object detectors: NonMaxSuppression, RoiAlign and DeformConv."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilewright.build import orderings, sampling, shapes
from tilewright.build.scatters import nest, set_element
from tilewright.build.strided import Strided
from tilewright.build.tensors import element_at, empty
from tilewright.build.values import Val, dot, maximum, minimum
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import INT64
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor
from tilewright.ir.types import I1, I64, INDEX

Box = Sequence[tuple[Val, Val]]  # where it starts and ends along each axis


def _larger(a: Val, b: Val | float) -> Val:
    return a.e.apply("arith.maxnumf", a, b)


def _smaller(a: Val, b: Val | float) -> Val:
    return a.e.apply("arith.minnumf", a, b)


def _overlap(a: Box, b: Box) -> Val:
    """Their intersection over their union."""
    shared = [_larger(_smaller(p[1], q[1]) - _larger(p[0], q[0]), 0.0) for p, q in zip(a, b)]
    first, second = ((box[0][1] - box[0][0]) * (box[1][1] - box[1][0]) for box in (a, b))
    return shared[0] * shared[1] / (first + second - shared[0] * shared[1])


@lowers("NonMaxSuppression")
def _suppress(
    n: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None,
    limit: Tensor | None,
    least: Tensor | None,
    center_point_box: int = 0,
) -> Tensor:
    """For each image and class, best first: a box is kept unless one that was kept overlaps it."""
    e, corners, (images, classes, count) = n.e, boxes.value, n.sizes(scores.shape)
    room = minimum(maximum(n.scope.index(most.only()), 0), count) if most else 0
    allowed, floor = limit.scalar() if limit else 0.0, least.scalar() if least else None
    ordered, places = orderings.sort(e, scores.value, 2, descending=True)

    def box(image: Val, place: Val) -> Box:
        a, b, c, d = (element_at(e, corners, [image, place.to(INDEX), k]) for k in range(4))
        if center_point_box:
            return [(centre - size * 0.5, centre + size * 0.5) for centre, size in ((a, c), (b, d))]
        return [(_smaller(*ends), _larger(*ends)) for ends in ((a, c), (b, d))]

    kept, total = e.var(e.val(empty(e, I64, [images * classes * room, 3]))), e.var(0)
    for image, kind in nest(e, [images, classes], [kept, total]):
        first = total.frozen()
        with e.loop(0, count, carry=[kept, total]) as rank:
            is_good = total - first < room
            is_good &= 1 if floor is None else element_at(e, ordered, [image, kind, rank]) > floor
            for _ in e.when(is_good, [kept, total]):
                place, is_free = element_at(e, places, [image, kind, rank]), e.var(e.const(1, I1))
                own = box(image, place)
                with e.loop(first, total, carry=[is_free]) as row:
                    other = box(image, element_at(e, kept.value, [row, 2]))
                    is_free.set(is_free & ~(_overlap(own, other) > allowed))
                for _ in e.when(is_free, [kept, total]):
                    for column, index in enumerate((image, kind, place)):
                        set_element(e, kept, [total, column], index.to(I64))
                    total.set(total + 1)
    return n.measured(shapes.extract(e, kept.value, [0, 0], [total.frozen(), 3]), INT64)


@lowers("RoiAlign")
def _align(
    n: Node,
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """Each bin averages a grid of points. Its "max" is the largest weighted pixel of any."""
    e, source, corners, owners = n.e, x.value, regions.value, images.value
    real, bins = numbers.element(numbers.working(x.dtype)), (output_height, output_width)
    extents = [e.like(size).to(real) for size in n.sizes(x.shape[2:])]
    shift = 0.5 if coordinate_transformation_mode == "half_pixel" else 0.0

    def body(region: Val, channel: Val, *bin: Val) -> Val:
        starts, pitches, counts = [], [], []
        for axis, column in enumerate((1, 0)):
            low, high = (
                element_at(e, corners, [region, column + k]).to(real) * spatial_scale - shift
                for k in (0, 2)
            )
            size = (high - low if shift else _larger(high - low, 1.0)) / float(bins[axis])
            counts.append(
                e.const(sampling_ratio, real) if sampling_ratio > 0 else size.math("ceil")
            )
            starts.append(low + bin[axis].to(real) * size)
            pitches.append(size / counts[-1])
        leading = [element_at(e, owners, [region]).to(INDEX), channel]
        total = e.var(e.const(0.0 if mode == "avg" else -math.inf, real))
        for point in nest(e, [count.to(INDEX) for count in counts], [total]):
            places = [s + (k.to(real) + 0.5) * pitch for s, k, pitch in zip(starts, point, pitches)]
            rows, columns = (
                sampling.linear_taps(
                    e.select(
                        (at < -1.0) | (at > size), -2.0, _smaller(_larger(at, 0.0), size - 1.0)
                    )
                )
                for at, size in zip(places, extents)
            )
            for corner in ((row, column) for row in rows for column in columns):
                term = sampling.weighted_pixels(e, source, leading, [[tap] for tap in corner])
                total.set(total + term if mode == "avg" else _larger(total, term))
        points = _larger(counts[0], 0.0) * _larger(counts[1], 0.0)
        return e.select(points > 0.0, total / points if mode == "avg" else total.frozen(), 0.0)

    return n.tabulate([regions.shape[0], x.shape[1], *bins], x.dtype, body)


@lowers("DeformConv")
def _deformed(
    n: Node,
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    offset_group: int = 1,
    group: int = 1,
    **attributes: Sequence[int],
) -> Any:
    """Each tap is sampled where its offset says. A convolution of 1 by 1 then sums the samples."""
    e, rank, taps, pixels = n.e, x.rank - 2, math.prod(w.shape[2:]), offsets.shape[2:]
    source, moves, scales = x.value, offsets.value, mask.value if mask else None
    real, kernel, count = (
        numbers.element(numbers.working(x.dtype)),
        n.sizes(w.shape[2:]),
        n.scope.index(taps),
    )
    strides, gaps = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    share, pads = (
        n.scope.index(n.scope.divide(x.shape[1], offset_group)),
        attributes.get("pads", [0] * rank),
    )

    def body(image: Val, channel: Val, *rest: Val) -> Val:
        tap, pixel = rest[:rank], rest[rank:]
        own = channel // share * count + dot(tap, Strided.row_major(kernel))
        places = [
            (pixel[k] * strides[k] + tap[k] * gaps[k] - pads[k]).to(real)
            + element_at(e, moves, [image, own * rank + k, *pixel]).to(real)
            for k in range(rank)
        ]
        found = sampling.weighted_pixels(
            e, source, [image, channel], list(map(sampling.linear_taps, places))
        )
        return found * element_at(e, scales, [image, own, *pixel]).to(real) if scales else found

    samples = n.tabulate([*x.shape[:2], *w.shape[2:], *pixels], x.dtype, body)
    filters = n.reshape(w, [w.shape[0], w.shape[1] * taps, *[1] * rank])
    return n.op(
        "Conv",
        n.reshape(samples, [x.shape[0], x.shape[1] * taps, *pixels]),
        filters,
        bias,
        group=group,
    )
