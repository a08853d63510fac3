"""Made-up operands for one kernel, and whether two plans left the same results in them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tilewright.dialects.encodings import Panels
from tilewright.ir.dtypes import Array, dtype_named

_LINE = 64  # bytes, at which the compiler's own buffers start
_PIECE = 1 << 22  # elements that are compared at a time
_STEPS = 15


@dataclass(frozen=True)
class Buffer:
    """The memory behind one array. That of a view is flat, and holds its gaps too."""

    dtype: str
    shape: tuple[int, ...]
    encoding: Panels | None = None
    is_written: bool = False
    is_result: bool = False  # else a plan may use it as it likes


@dataclass(frozen=True)
class Operands:
    """Plain values, from which any process makes the same arrays."""

    buffers: tuple[Buffer, ...]
    scalars: tuple[tuple[str, str, int | None], ...]  # a type, its dtype, and the value if known
    depth: int  # the most terms of any sum
    tolerance: float

    def made(self, is_positive: bool) -> list[Array]:
        """The bytes of each buffer, and then the scalars.

        Floats have four bits, so most sums of products are exact in any order, and an epilogue that
        rounds or compares them cannot make two right plans differ. Their scale keeps such sums
        near 1.
        """
        random = np.random.default_rng(0)
        scale = 2.0 ** -(3 + round(math.log2(self.depth) / 4))

        def values(name: str, shape: tuple[int, ...]) -> Array:
            if name == "bool":
                return random.integers(0, 2, shape, np.int8).astype(bool)
            if "int" in name:  # they may be divisors or shifts
                return random.integers(1, 8, shape, np.int8).astype(dtype_named(name))
            steps = random.integers(1 if is_positive else -_STEPS, _STEPS + 1, shape, np.int8)
            found = steps * np.float32(scale)
            if name.startswith("complex"):
                found = found + 1j * values("float32", shape)
            return np.asarray(found).astype(dtype_named(name))

        arrays = []
        for buffer in self.buffers:
            array = values(buffer.dtype, buffer.shape)
            arrays.append(aligned(buffer.encoding.encoded(array) if buffer.encoding else array))
        for _, name, value in self.scalars:
            arrays.append(values(name, ()) if value is None else np.array(value).astype(name))
        return arrays

    def results(self, arrays: list[Array]) -> list[Array]:
        pairs = zip(self.buffers, arrays)
        return [data.view(dtype_named(each.dtype)) for each, data in pairs if each.is_result]


def aligned(array: Array) -> Array:
    """A copy of its bytes."""
    room = np.empty(array.nbytes + _LINE, np.uint8)
    data = room[-room.ctypes.data % _LINE :][: array.nbytes]
    data[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return data


def _is_exact(array: Array) -> bool:
    return "int" in array.dtype.name or array.dtype == bool


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def is_telling(results: list[Array]) -> bool:
    """Not where they are mostly NaN or infinite, as after the logarithm of a negative sum."""
    floats = (_widened(each[:_PIECE]) for each in results if not _is_exact(each))
    return all(np.isfinite(each).mean() > 0.5 for each in floats)


def difference(found: Array, expected: Array, tolerance: float) -> str | None:
    """In words, if they differ. Integers, NaNs and infinities must be the same.

    Any other element may be off by `tolerance` times its own size and that of a typical one.
    """
    for start in range(0, len(expected), _PIECE):
        ours, theirs = found[start : start + _PIECE], expected[start : start + _PIECE]
        if np.array_equal(ours.view(np.uint8), theirs.view(np.uint8)):
            continue
        agrees = ours == theirs if _is_exact(theirs) else _is_close(ours, theirs, tolerance)
        if not agrees.all():
            at = int(np.argmin(agrees))
            return f"element {start + at} is {ours[at]}, where the default plan gives {theirs[at]}"
    return None


def _is_close(found: Array, expected: Array, tolerance: float) -> Array:
    with np.errstate(all="ignore"):
        found, expected = _widened(found), _widened(expected)
        sizes = np.abs(expected[is_finite := np.isfinite(expected)])
        typical = 2 * np.median(sizes[sizes > 0]) if sizes.any() else 0.0
        is_near = np.abs(found - expected) <= tolerance * (np.abs(expected) + typical)
        is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        return np.asarray(np.where(is_finite, is_near, is_same))
