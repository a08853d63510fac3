"""How each element type is held in a NumPy array, which is also how it lies in memory."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import UnsupportedError
from tilewright.files import PIECE
from tilewright.ir.types import F32, F64, ComplexType, FloatType, IndexType, IntegerType, Type

Array = NDArray[Any]


def dtype_named(name: str) -> np.dtype[Any]:
    """Imports ml_dtypes only for its own types, since that takes longer than most compilations."""
    dtype: np.dtype[Any] = np.dtype(
        getattr(np, name, None) or getattr(import_module("ml_dtypes"), name)
    )
    return dtype


@cache
def stand_in(name: str) -> np.dtype[Any]:
    """That dtype if it is NumPy's own, or else unsigned integers of its size. Imports nothing."""
    dtype: np.dtype[Any] = np.dtype(getattr(np, name, "u2" if name == "bfloat16" else "u1"))
    return dtype


@cache
def dtype_name(element: Type) -> str:
    """Signless integers are signed. Every element takes whole bytes, even an i1 or an i4.

    An integer of a width that NumPy and ml_dtypes lack is extended to the next that they have.
    """
    match element:
        case IndexType():
            return "int64"
        case IntegerType(1):
            return "bool"
        case IntegerType(width, sign) if 0 < width <= 64:
            held = width if width in (2, 4) else next(n for n in (8, 16, 32, 64) if width <= n)
            return f"{'u' if sign == 'u' else ''}int{held}"
        case FloatType(numpy_name=name):
            return name
        case ComplexType(part) if part in (F32, F64):
            return "complex64" if part == F32 else "complex128"
    raise UnsupportedError(f"elements of type {element} are not supported")


@cache
def dtype_of(element: Type) -> np.dtype[Any]:
    return dtype_named(dtype_name(element))


def byte_size(element: Type) -> int:
    return stand_in(dtype_name(element)).itemsize


def rounded(values: Array, type: FloatType) -> Array:
    """f64 values in the dtype of `type`, rounded once."""
    with np.errstate(all="ignore"):
        if type.width < 32:  # these convert by way of f32, which rounding to odd makes harmless
            near = values.astype(np.float32)
            bits = near.view(np.uint32) - (np.abs(near) > np.abs(values))
            inexact = (near != values) & ~np.isnan(values)
            values = np.asarray(bits | inexact, np.uint32).view(np.float32)
        return values.astype(dtype_of(type))


def as_bits(array: Array) -> Array:
    """The same memory, as unsigned integers."""
    return array.view(f"u{array.dtype.itemsize}")


def byte_pieces(array: Array) -> Iterator[bytes]:
    """The elements in row-major order, a few at a time, so that a large array is not held twice."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[start : start + PIECE].tobytes() for start in range(0, array.size, PIECE))


def is_zeroed(array: Array) -> bool:
    """Whether no bit is set. So -0.0 does not count."""
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    return all(piece == bytes(len(piece)) for piece in byte_pieces(distinct))
