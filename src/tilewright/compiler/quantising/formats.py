"""The narrow formats: how each encodes an array, and the op that gives its values back.

Codes and scales keep the matrix's axes in their order, and the scales have an axis of size 1
wherever they are shared. So the arrays' own shapes and types tell how to read them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tilewright.build import shapes
from tilewright.build.elementwise import convert, loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.quantised import unpack
from tilewright.build.shapes import replaced
from tilewright.build.values import Val
from tilewright.errors import ArgumentError
from tilewright.ir import Value
from tilewright.ir.dtypes import Array, rounded
from tilewright.ir.types import BF16, F32, I8, ShapedType, Type

Axes = tuple[int, ...]
Parts = dict[str, Array]
"""By the suffix that each has after the matrix's key."""

GROUP = 32
_PIECE = 1 << 16  # elements, so that a search stays in the L2 cache
_F32 = np.finfo(np.float32)
_LEAST = 2.0**-110  # for a matrix's largest value: below it the scales would be subnormal

# The codes less 8 at which a group's extreme is tried. Beyond the range -8..7 it is clipped.
_REACHES = (-8.0, -8.4, -8.8, -7.6, -7.2, -6.8, 7.0, 7.4)


class Unsuited(Exception):
    """Says why a matrix is left as it is."""


class Meter:
    """Sums squares, in units of the matrix's largest value so that none overflows."""

    def __init__(self, peak: float):
        self._unit = np.float32(peak or 1)
        self._exact = self._lost = 0.0

    def add(self, exact: Array, near: Array) -> None:
        """The model sees `near` in its own type, which `exact` has."""
        seen = near.astype(exact.dtype, copy=False).astype(np.float32, copy=False)
        values = exact.astype(np.float32, copy=False)
        self._exact += float(np.square(values / self._unit).sum())
        self._lost += float(np.square((seen - values) / self._unit).sum())

    @property
    def norm(self) -> float:
        return math.sqrt(self._exact) * float(self._unit)

    @property
    def error(self) -> float:
        return math.sqrt(self._lost / self._exact) if self._exact else 0.0


@dataclass(frozen=True)
class Format:
    name: str
    elements: tuple[Type, ...]  # of its parts
    encode: Callable[[Array, Axes, Meter], Parts]
    dequantise: Callable[[Emitter, Sequence[Value], ShapedType, Axes], Value]


def _pieces(array: Array) -> Iterator[slice]:
    """Of its first axis."""
    step = max(1, _PIECE * len(array) // array.size)
    return (slice(start, start + step) for start in range(0, len(array), step))


def _largest(array: Array) -> float:
    """That its type and f32 both hold. No dequantised value may be larger."""
    return min(float(ml_dtypes.finfo(array.dtype).max), float(_F32.max))


def _encode_bf16(array: Array, depth: Axes, meter: Meter) -> Parts:
    narrow = np.empty(array.shape, ml_dtypes.bfloat16)
    most = float(ml_dtypes.finfo(narrow.dtype).max)
    for piece in _pieces(array):
        values = np.clip(array[piece], -most, most)
        narrow[piece] = rounded(values, BF16) if values.dtype == np.float64 else values
        meter.add(array[piece], narrow[piece])
    return {"": narrow}


def _dequantise_bf16(e: Emitter, parts: Sequence[Value], type: ShapedType, depth: Axes) -> Value:
    return convert(e, parts[0], type.element)


def _encode_int8(array: Array, depth: Axes, meter: Meter) -> Parts:
    peaks = np.maximum(array.max(depth, keepdims=True), -array.min(depth, keepdims=True))
    most = np.nextafter(np.float32(_largest(array) / 127), np.float32(0))
    scales = np.minimum(peaks.astype(np.float32) / np.float32(127), most)
    codes, steps = np.empty(array.shape, np.int8), np.broadcast_to(scales, array.shape)
    divisors = np.broadcast_to(_divisor(scales), array.shape)
    for piece in _pieces(array):
        levels = np.rint(array[piece].astype(np.float32) / divisors[piece]).clip(-127, 127)
        codes[piece] = levels
        meter.add(array[piece], levels * steps[piece])
    return {".codes": codes, ".scales": scales}


def _divisor(scales: Array) -> Array:
    return np.where(scales == 0, np.float32(1), scales)


def _dequantise_int8(e: Emitter, parts: Sequence[Value], type: ShapedType, depth: Axes) -> Value:
    (codes, scales), sizes, at = parts, e.sizes(parts[0]), loops(type.rank)
    channels = [axis for axis in range(type.rank) if axis not in depth]
    scales = shapes.regroup(e, scales, [sizes[axis] for axis in channels])
    reads = [(codes, at), (scales, [at[axis] for axis in channels])]
    return mapped(e, reads, sizes, lambda code, scale: (code.to(F32) * scale).to(type.element))


def _grouped_axis(shape: Sequence[int | None], depth: Axes) -> int | None:
    return next((axis for axis in reversed(depth) if (shape[axis] or 0) % GROUP == 0), None)


def _encode_int4(array: Array, depth: Axes, meter: Meter) -> Parts:
    axis = _grouped_axis(array.shape, depth)
    assert axis is not None
    groups = array.reshape(-1, GROUP, math.prod(array.shape[axis + 1 :]))
    count, _, inner = groups.shape
    codes = np.empty((count, GROUP // 2, inner), np.uint8)
    scales = np.empty((count, inner), ml_dtypes.bfloat16)
    most = (np.float32(_largest(array) / 8).view(np.uint32) >> 16 << 16).view(np.float32)
    for piece in _pieces(groups):
        exact = np.ascontiguousarray(groups[piece].swapaxes(0, 1))  # NumPy sums fastest so
        values = exact.astype(np.float32, copy=False)
        scales[piece] = _best_scales(values, most)
        steps = scales[piece].astype(np.float32)
        levels = np.rint(values / _divisor(steps)).clip(-8, 7)
        meter.add(exact, levels * steps)
        nibbles = (levels + 8).astype(np.uint8)
        codes[piece] = (nibbles[0::2] | nibbles[1::2] << 4).swapaxes(0, 1)
    count = array.shape[axis] // GROUP
    return {
        ".codes": codes.view(np.int8).reshape(replaced(array.shape, axis, count, GROUP // 2)),
        ".scales": scales.reshape(replaced(array.shape, axis, count, 1)),
    }


def _best_scales(values: Array, most: Array) -> Array:
    """For groups along the first axis. Each trial's codes get their least-squares scale."""
    high, low = values.max(0), values.min(0)
    extreme = np.where(high > -low, high, low)
    ratios = values / _divisor(extreme)
    best, gain = np.zeros_like(extreme), np.zeros_like(extreme)
    levels = np.empty_like(ratios)
    for reach in _REACHES:
        np.rint(np.multiply(ratios, np.float32(reach), out=levels), out=levels)
        levels.clip(-8, 7, out=levels)
        along = np.einsum("k...,k...->...", ratios, levels)
        scale = along / _divisor(np.einsum("k...,k...->...", levels, levels))
        explained = scale * along  # the squared error is the group's own square less this
        best, gain = np.where(explained > gain, scale, best), np.maximum(explained, gain)
    scales: Array = np.clip(best * extreme, -most, most)
    return scales


def _dequantise_int4(e: Emitter, parts: Sequence[Value], type: ShapedType, depth: Axes) -> Value:
    (codes, scales), axis = parts, _grouped_axis(type.shape, depth)
    assert axis is not None
    at, alone = loops(type.rank + 2), [[n] for n in range(type.rank + 2)]
    scales = shapes.collapse(e, scales, [*alone[:axis], [axis, axis + 1], *alone[axis + 2 : -1]])

    def body(code: Val, scale: Val) -> Val:
        return ((code.to(F32, unsigned=True) - 8) * scale.to(F32)).to(type.element)

    values = unpack(e, codes, 4, axis + 2, [(scales, [*at[: axis + 1], *at[axis + 3 :]])], body)
    return shapes.collapse(e, values, [*alone[:axis], range(axis, axis + 3), *alone[axis + 3 :]])


FORMATS = {
    format.name: format
    for format in (
        Format("bf16", (BF16,), _encode_bf16, _dequantise_bf16),
        Format("int8", (I8, F32), _encode_int8, _dequantise_int8),
        Format("int4", (I8, BF16), _encode_int4, _dequantise_int4),
    )
}


def require_known(weights: object) -> None:
    if not isinstance(weights, str) or weights not in FORMATS:
        names = ", ".join(map(repr, FORMATS))
        raise ArgumentError(f"weights must be {names} or None, not {weights!r}")


def fitting(weights: str, shape: Sequence[int], depth: Axes) -> tuple[Format, str]:
    """The format for a matrix, and the reason if that is not the one asked for."""
    if weights == "int4" and _grouped_axis(shape, depth) is None:
        return FORMATS["int8"], f"its depth is no multiple of {GROUP}"
    return FORMATS[weights], ""


def encoded(format: Format, array: Array, depth: Axes) -> tuple[Parts, Meter]:
    """Raises `Unsuited` if the format cannot hold the values, or would take no fewer bytes."""
    wide = np.promote_types(array.dtype, np.float32)
    peak = float(np.max([np.abs(array[x].astype(wide, copy=False)).max() for x in _pieces(array)]))
    if not math.isfinite(peak):
        raise Unsuited("it has a NaN or an infinity")
    if peak > float(_F32.max) or 0 < peak < _LEAST:
        raise Unsuited(f"its values are too {'large' if peak > 1 else 'small'} for {format.name}")
    if format.name == "bf16" and array.itemsize == 2:
        raise Unsuited("bf16 would make it no smaller")
    parts = format.encode(array, depth, meter := Meter(peak))
    if sum(part.nbytes for part in parts.values()) >= array.nbytes:
        raise Unsuited(f"{format.name} would make it no smaller")
    return parts, meter
