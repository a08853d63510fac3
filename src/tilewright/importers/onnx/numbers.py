"""ONNX's element types, as NumPy's dtypes, and its rules for converting numbers among them."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.ir import types as t

DType = np.dtype[Any]

BOOL, INT16, INT32, INT64, UINT8, FLOAT, DOUBLE = map(np.dtype, "? i2 i4 i8 u1 f4 f8".split())  # noqa: SIM905
_INTEGER: Any = ml_dtypes.iinfo
_FLOAT: Any = ml_dtypes.finfo
_FLOATS = {type.numpy_name: type for type in t.FLOAT_TYPES.values()}


def dtype_of_code(code: int) -> DType:
    if code not in TensorProto.DataType.values() or code == TensorProto.UNDEFINED:
        raise UnsupportedError(f"{code} is no element type of ONNX")
    dtype: DType = helper.tensor_dtype_to_np_dtype(code)
    if dtype.kind in "OcU":
        raise UnsupportedError(
            f"elements of type {TensorProto.DataType.Name(code)} are not supported"
        )
    return dtype


@cache
def element(dtype: DType) -> t.Type:
    """Integers have no sign in the IR, so each op takes that from the dtype."""
    if dtype == BOOL:
        return t.I1
    return _FLOATS.get(dtype.name) or t.IntegerType(_INTEGER(dtype).bits)


def is_float(dtype: DType) -> bool:
    return dtype.name in _FLOATS


def is_unsigned(dtype: DType) -> bool:
    return dtype == BOOL or dtype.name.startswith("uint")


def working(dtype: DType) -> DType:
    """Floats narrower than f32 are computed in f32, and rounded once."""
    return FLOAT if is_float(dtype) and dtype.itemsize < 4 else dtype


def precision(dtype: DType) -> int:
    """The bits of a float's significand."""
    return int(_FLOAT(dtype).nmant) + 1


def converted(x: Val, source: DType, target: DType, saturates: bool = True) -> Val:
    """As Cast does it. An 8-bit float that `saturates` takes its largest value for any larger."""
    e, type = x.e, element(target)
    if source == target:
        return x
    if target == BOOL:
        return x.ne(0)
    if isinstance(type, t.FloatType):
        if type.width == 8 and saturates:
            x = x.to(t.F64 if source == DOUBLE else t.F32, is_unsigned(source))
            limit = float(_FLOAT(target).max)
            x = e.select(abs(x) > limit, e.const(limit, x.type).math("copysign", x), x)
        return x.to(type, is_unsigned(source))
    if is_float(source) and t.bit_width(type) < 8:
        x = x.math("roundeven")
    if is_float(source) and t.bit_width(type) < 32:
        return x.to(t.I32).to(type)
    return x.to(type, is_unsigned(target if is_float(source) else source))


def to_power_of_two(x: Val, mode: str, saturates: bool) -> Val:
    """A float as an f8E8M0FNU, which has no sign and no zero. `mode` is up, down or nearest."""
    e, bits = x.e, abs(x.to(t.F64)).bitcast(t.I64)
    carry = {"up": 2**52 - 1, "down": 0, "nearest": 2**51}[mode]
    exponent = ((bits + carry) >> 52) - (1023 - 127)
    inside = e.apply("arith.minsi", e.apply("arith.maxsi", exponent, 0), 254)
    is_nan = x.is_nan() if saturates else x.is_nan() | inside.ne(exponent)
    return e.select(is_nan, 255, inside).to(t.I8).bitcast(t.FLOAT_TYPES["f8E8M0FNU"])


def limits(dtype: DType) -> tuple[float, float]:
    if is_float(dtype):
        return -math.inf, math.inf
    return (0, 1) if dtype == BOOL else (int(_INTEGER(dtype).min), int(_INTEGER(dtype).max))
