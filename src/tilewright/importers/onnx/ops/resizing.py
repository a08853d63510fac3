"""Resize and GridSample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright.build import resizing, sampling
from tilewright.build.elementwise import each
from tilewright.build.indices import counter
from tilewright.build.values import Val, every
from tilewright.errors import UnsupportedError
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import FLOAT, INT64
from tilewright.importers.onnx.ops.shapes import sizes_in
from tilewright.importers.onnx.sizes import Size
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor
from tilewright.ir.types import INDEX

_CROPS = "tf_crop_and_resize"
_HALF = 0.5 + 1e-6  # as in ONNX Runtime, so that a tie survives the rounding of the scale
BY_SCALE = "by scale"
"""The `nearest_mode` of older operator sets: down where an image grows, and up where it shrinks."""


@dataclass(frozen=True)
class _Axis:
    """All are f32."""

    old: Val
    new: Val
    scale: Val  # new pixels for each old one
    region: Sequence[Val]  # its start and its end, from 0 to 1

    def source(self, mode: str, position: Val) -> Val:
        e, at = position.e, position.to(self.old.type)
        centre = (at + 0.5) / self.scale - 0.5
        if mode == "half_pixel_symmetric":
            return centre + self.old * 0.5 * (1.0 - self.new / (self.old * self.scale))
        if mode == "pytorch_half_pixel":
            return e.select(self.new > 1.0, centre, 0.0)
        if mode == "align_corners":
            return e.select(self.new > 1.0, at * (self.old - 1.0) / (self.new - 1.0), 0.0)
        if mode == _CROPS:
            (start, end), span = self.region, self.old - 1.0
            inside = start * span + at * (end - start) * span / (self.new - 1.0)
            return e.select(self.new > 1.0, inside, (start + end) * 0.5 * span)
        return {
            "half_pixel": centre,
            "asymmetric": at / self.scale,
            "tf_half_pixel_for_nn": centre + 0.5,
        }[mode]

    def nearest(self, mode: str, at: Val) -> Val:
        if mode == BY_SCALE:
            return at.e.select(self.scale < 1.0, at.math("ceil"), at.math("floor"))
        if mode == "round_prefer_floor":
            return (at - _HALF).math("ceil")
        return (at + _HALF).math("floor") if mode == "round_prefer_ceil" else at.math(mode)


def _floats(n: Node, given: Tensor) -> list[Tensor]:
    """A short list of settings is read from the file, though it may be an initializer."""
    elements = given.elements() if given.initial is None else given.fixed("")
    return [n.cast(Tensor.listing(n.scope, each, given.dtype), FLOAT) for each in elements]


def _real(n: Node, size: Size) -> Tensor:
    return n.cast(Tensor.listing(n.scope, size, INT64), FLOAT)


def _targets(
    n: Node, old: Sequence[Size], scales: Tensor | None, sizes: Tensor | None, policy: str
) -> tuple[list[Size], list[Tensor]]:
    """The new sizes, and the scales."""

    def scaled(size: Size, scale: Tensor, half: float = 0) -> Size:
        if isinstance(factor := scale.only(), float) and factor.is_integer():
            return size * int(factor)
        exact = n.op("Add", n.op("Mul", _real(n, size), scale), half)
        return n.scope.as_size(n.cast(exact, INT64).only())

    if sizes is None or sizes.count == 0:
        if scales is None or scales.count != len(old):
            raise UnsupportedError(f"it needs {len(old)} scales or sizes")
        factors = _floats(n, scales)
        return list(map(scaled, old, factors)), factors
    new = sizes_in(n, sizes)
    one = Tensor.listing(n.scope, 1.0, FLOAT)
    factors = [one if a == b else n.op("Div", _real(n, a), _real(n, b)) for a, b in zip(new, old)]
    if policy == "stretch":
        return new, factors
    factor = n.op("Min" if policy == "not_larger" else "Max", *factors)
    return [scaled(size, factor, 0.5) for size in old], [factor] * len(old)


@lowers("Resize")
def _resize(
    n: Node,
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    e, how, named = (
        n.e,
        coordinate_transformation_mode,
        [x.axis(axis) for axis in axes or range(x.rank)],
    )
    new, factors = _targets(
        n, [x.shape[axis] for axis in named], scales, sizes, keep_aspect_ratio_policy
    )
    region = [each.scalar() for each in _floats(n, roi)] if roi and how == _CROPS else []
    shape, sources = list(x.shape), {}
    for k, (axis, size, factor) in enumerate(zip(named, new, factors, strict=True)):
        if size != x.shape[axis] or factor.only() != 1 or how == _CROPS:
            old, shape[axis] = _real(n, x.shape[axis]).scalar(), size
            sources[axis] = _Axis(
                old, _real(n, size).scalar(), factor.scalar(), region[k :: len(named)]
            )
    if not sources:
        return x
    if mode == "nearest":

        def place(axis: int, position: Val) -> Val:
            if not (own := sources.get(axis)):
                return position
            return own.nearest(nearest_mode, own.source(how, position)).to(INDEX)

        places = [partial(place, axis) for axis in range(min(sources), x.rank)]
        images = resizing.nearest(e, x.value, n.sizes(shape), places)
    else:
        images = x.value if numbers.is_float(x.dtype) else n.cast(x, FLOAT).value
        kernel, reach = (
            (resizing.triangle, 1) if mode == "linear" else (resizing.cubic(cubic_coeff_a), 2)
        )
        for axis, own in sorted(sources.items(), reverse=True):
            length, source = n.scope.index(shape[axis]), partial(own.source, how)
            if antialias or exclude_outside:
                width = (
                    e.apply("arith.maximumf", 1.0 / own.scale, 1.0)
                    if antialias
                    else e.const(1, own.old.type)
                )
                found = resizing.Filter(kernel, reach, width, repeats_edges=not exclude_outside)
                images = resizing.smooth(e, images, axis, length, source, found)
            else:
                images = resizing.interpolate(e, images, axis, length, source, kernel, reach)

    def finished(pixel: Val) -> Val:
        if how == _CROPS:
            centres = ((own, own.source(how, counter(e, axis))) for axis, own in sources.items())
            is_inside = every(*((at >= 0.0) & (at <= own.old - 1.0) for own, at in centres))
            pixel = e.select(is_inside, pixel, extrapolation_value)
        if pixel.is_float and not numbers.is_float(x.dtype):
            return pixel.math("roundeven").to(
                numbers.element(x.dtype), numbers.is_unsigned(x.dtype)
            )
        return pixel

    return n.result(each(e, images, finished), shape, x.dtype)


@lowers("GridSample")
def _grid_sample(
    n: Node, x: Tensor, grid: Tensor, mode: Any, padding_mode: Any, align_corners: int
) -> Tensor:
    """Operator set 16 calls two of its modes bilinear and bicubic."""
    found = sampling.grid_sample(
        n.e, x.value, grid.value, mode.removeprefix("bi"), padding_mode, bool(align_corners)
    )
    return n.result(found, [*x.shape[:2], *grid.shape[1:-1]], x.dtype)
