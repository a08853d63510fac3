"""`interpolate` and `grid_sample`, with the pixels that eager PyTorch's CPU kernels pick."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from tilewright.build import resizing, sampling
from tilewright.build.resizing import Kernel
from tilewright.build.values import Condition, Index, Val, either, equal, every, same
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Tensor
from tilewright.importers.pytorch.table import lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.types import F32, F64, INDEX, Type


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Index
    new: Index
    scale: Val  # old pixels for each new one


def _axes(c: Call, x: Tensor, factors: Sequence[Any], aligns: bool, real: Type) -> list[_Axis]:
    """`factors` are the op's last arguments: a list, or a number for each axis, or None."""
    e, axes = c.e, []
    given = factors[0] if factors and isinstance(factors[0], Sequence) else factors
    for number, (old, new) in enumerate(zip(c.sizes(x)[2:], c.sizes()[2:]), 2):
        factor = given[number - 2] if number - 2 < len(given) else None
        if aligns:
            gaps = e.like(old - 1).to(real) / e.like(new - 1).to(real)
            scale = e.select(new > 1, gaps, 0.0)
        elif factor is None:
            scale = e.like(old).to(real) / e.like(new).to(real)
        else:
            scale = (1.0 / c.number(factor, torch.float64)).to(real)
        axes.append(_Axis(number, old, new, scale))
    return axes


def _centre(axis: _Axis, aligns: bool, position: Val) -> Val:
    """Eager PyTorch's kernels are compiled to a fused multiply-add here."""
    at = position.to(axis.scale.type)
    return axis.scale * at if aligns else axis.scale.math("fma", at + 0.5, -0.5)


def _takes_shortcuts(c: Call, x: Tensor) -> Condition:
    """Whether eager PyTorch runs its kernel for channels last, which has formulas of its own."""
    is_channels_last = x.dim() > 3 and suggest_memory_format(x) != torch.contiguous_format
    is_small = x.dim() == 4 and sum(c.sizes()[2:]) <= 128
    return either(every(is_channels_last, c.index(x.shape[1]) > 3), is_small)


def _nearest(is_exact: bool, c: Call, x: Tensor, _: Any, *factors: Any) -> Value:
    e, shortcuts = c.e, _takes_shortcuts(c, x)

    def source(axis: _Axis, position: Val) -> Val:
        at = position.to(axis.scale.type)
        if is_exact:
            found = e.select(
                shortcuts, (at + 0.5) * axis.scale, _centre(axis, False, position) + 0.5
            )
            return found.to(F32).to(INDEX)
        place = (at * axis.scale).to(F32).to(INDEX)
        place = e.select(every(shortcuts, equal(axis.new, 2 * axis.old)), position >> 1, place)
        return e.select(every(shortcuts, equal(axis.new, axis.old)), position, place)

    axes = _axes(c, x, factors, False, F64 if x.dtype == torch.float64 else F32)
    return resizing.nearest(e, c[x], c.sizes(), [partial(source, axis) for axis in axes])


def _real(x: Tensor) -> Type:
    if not x.is_floating_point():
        raise UnsupportedError("integers are resized only to the nearest pixel; use .float()")
    return numbers.element(numbers.working(x.dtype))


@lowers("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")
def _linear(c: Call, x: Tensor, _: Any, aligns: bool, *factors: Any) -> Value:
    """An axis that keeps its size is copied, whatever its factor."""
    e, images = c.e, c[x]

    def source(axis: _Axis, position: Val) -> Val:
        centre = e.apply("arith.maximumf", _centre(axis, aligns, position), 0.0)
        return e.select(equal(axis.old, axis.new), position.to(centre.type), centre)

    for axis in _axes(c, x, factors, aligns, _real(x))[::-1]:
        if not same(axis.old, axis.new):
            place = partial(source, axis)
            images = resizing.interpolate(
                e, images, axis.number, axis.new, place, resizing.triangle, 1
            )
    return images


@lowers("upsample_bicubic2d")
def _bicubic(c: Call, x: Tensor, _: Any, aligns: bool, *factors: Any) -> Value:
    images, kernel = c[x], resizing.cubic(-0.75)
    for axis in _axes(c, x, factors, aligns, _real(x))[::-1]:
        place = partial(_centre, axis, aligns)
        images = resizing.interpolate(c.e, images, axis.number, axis.new, place, kernel, 2)
    return images


def _antialiased(
    kernel: Kernel, reach: int, c: Call, x: Tensor, _: Any, aligns: bool, *factors: Any
) -> Value:
    e, images = c.e, c[x]
    for axis in _axes(c, x, factors, aligns, _real(x))[::-1]:
        if not same(axis.old, axis.new):
            axis = replace(axis, scale=e.select(equal(axis.old, axis.new), 1.0, axis.scale))
            wide = resizing.Filter(kernel, reach, e.apply("arith.maximumf", axis.scale, 1.0), False)
            images = resizing.smooth(
                e, images, axis.number, axis.new, partial(_centre, axis, False), wide
            )
    return images


for _rank in (1, 2, 3):
    lowers(f"upsample_nearest{_rank}d")(partial(_nearest, False))
    lowers(f"_upsample_nearest_exact{_rank}d")(partial(_nearest, True))
lowers("_upsample_bilinear2d_aa")(partial(_antialiased, resizing.triangle, 1))
lowers("_upsample_bicubic2d_aa")(partial(_antialiased, resizing.cubic(-0.5), 2))
lowers("_upsample_lanczos2d_aa")(partial(_antialiased, resizing.lanczos(3), 3))

_MODES: tuple[sampling.Mode, ...] = ("linear", "nearest", "cubic")
_PADDINGS: tuple[sampling.Padding, ...] = ("zeros", "border", "reflection")


@lowers("grid_sampler_2d grid_sampler_3d")
def _grid_sample(c: Call, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Value:
    return sampling.grid_sample(c.e, c[x], c[grid], _MODES[mode], _PADDINGS[padding], aligns)
