"""Choosing the codes and the scales of an array, a piece at a time.

They keep the matrix's axes in their order, and the scales have an axis of size 1 wherever they are
shared. So the arrays' own shapes and types tell how to read them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np

from tilewright.build.shapes import replaced
from tilewright.ir.dtypes import Array, rounded
from tilewright.ir.types import BF16

Axes = tuple[int, ...]
Parts = dict[str, Array]
"""By the suffix that each has after the matrix's key."""

GROUP = 32
MOST = float(np.finfo(np.float32).max)
_PIECE = 1 << 16  # elements, so that a search stays in the L2 cache
_SAMPLE = 256  # channels

# The codes less 8 at which a group's extreme is tried. Beyond the range -8..7 it is clipped.
_REACHES = (-8.0, -8.4, -8.8, -7.6, -7.2, -6.8, 7.0, 7.4)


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


def peak_of(array: Array) -> float:
    """Its largest magnitude, or NaN."""
    wide = np.promote_types(array.dtype, np.float32)
    return float(np.max([np.abs(array[x].astype(wide, copy=False)).max() for x in _pieces(array)]))


def _pieces(array: Array) -> Iterator[slice]:
    """Of its first axis."""
    step = max(1, _PIECE * len(array) // array.size)
    return (slice(start, start + step) for start in range(0, len(array), step))


def _largest(array: Array) -> float:
    """That its type and f32 both hold. No dequantised value may be larger."""
    return min(float(ml_dtypes.finfo(array.dtype).max), MOST)  # type: ignore[no-untyped-call]


def to_bf16(array: Array, depth: Axes, meter: Meter) -> Parts:
    narrow = np.empty(array.shape, ml_dtypes.bfloat16)
    most = _largest(narrow)
    for piece in _pieces(array):
        values = np.clip(array[piece], -most, most)
        narrow[piece] = rounded(values, BF16) if values.dtype == np.float64 else values
        meter.add(array[piece], narrow[piece])
    return {"": narrow}


def to_int8(array: Array, depth: Axes, meter: Meter) -> Parts:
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


def grouped_axis(shape: Sequence[int | None], depth: Axes) -> int | None:
    return next((axis for axis in reversed(depth) if (shape[axis] or 0) % GROUP == 0), None)


def to_int4(array: Array, depth: Axes, meter: Meter) -> Parts:
    axis = grouped_axis(array.shape, depth)
    assert axis is not None
    groups = array.reshape(-1, GROUP, math.prod(array.shape[axis + 1 :]))
    count, _, inner = groups.shape
    codes = np.empty((count, GROUP // 2, inner), np.uint8)
    scales = np.empty((count, inner), ml_dtypes.bfloat16)
    for piece in _pieces(groups):
        exact = np.ascontiguousarray(groups[piece].swapaxes(0, 1))  # NumPy sums fastest so
        levels, steps = _int4_levels(exact.astype(np.float32, copy=False), _largest(array))
        scales[piece] = steps
        meter.add(exact, levels * steps)
        nibbles = (levels + 8).astype(np.uint8)
        codes[piece] = (nibbles[0::2] | nibbles[1::2] << 4).swapaxes(0, 1)
    count = array.shape[axis] // GROUP
    return {
        ".codes": codes.view(np.int8).reshape(replaced(array.shape, axis, count, GROUP // 2)),
        ".scales": scales.reshape(replaced(array.shape, axis, count, 1)),
    }


def _int4_levels(values: Array, largest: float) -> tuple[Array, Array]:
    """The codes less 8, and scales that bf16 holds, for groups along the first axis."""
    most = (np.float32(largest / 8).view(np.uint32) >> 16 << 16).view(np.float32)  # rounded down
    steps = np.clip(_best_scales(values), -most, most).astype(ml_dtypes.bfloat16).astype(np.float32)
    return np.rint(values / _divisor(steps)).clip(-8, 7), steps


def _best_scales(values: Array) -> Array:
    """Each trial's codes get their least-squares scale."""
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
    scales: Array = best * extreme
    return scales


def int4_drowns_a_column(array: Array, axis: int) -> bool:
    """Whether at some place of the depth, the error is far more than the channels differ by.

    Such a column is nearly constant, so a model is free to multiply it by huge activations. Those
    would magnify the error, and nothing else. A sample of the channels tells.
    """
    turned = np.moveaxis(array, axis, -1)
    count = math.prod(turned.shape[:-1])
    picked = np.linspace(0, count - 1, min(count, _SAMPLE)).astype(np.intp)
    exact = turned[np.unravel_index(picked, turned.shape[:-1])].astype(np.float32)
    values = exact.reshape(-1, GROUP).T
    levels, steps = _int4_levels(values, _largest(array))
    lost = (levels * steps - values).T.reshape(exact.shape).astype(np.float64)
    return bool((lost.std(0) > 4 * exact.std(0, dtype=np.float64)).any())
