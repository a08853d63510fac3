"""Eager PyTorch's element types, and its rules for converting numbers among them."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch.graphs import DType, Tensor, is_static
from tilewright.ir import types as t
from tilewright.ir.attributes import FloatAttr

_FLOATS = {type.numpy_name: type for type in t.FLOAT_TYPES.values()}
_COMPLEX = {torch.complex64: t.ComplexType(t.F32), torch.complex128: t.ComplexType(t.F64)}
_UNSIGNED = (torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
_INTEGERS = (*_UNSIGNED, torch.int8, torch.int16, torch.int32, torch.int64)


@cache
def element(dtype: DType) -> t.Type:
    """Integers have no sign in the IR, so each op takes that from the dtype."""
    if dtype in _INTEGERS:
        return t.I1 if dtype == torch.bool else t.IntegerType(8 * dtype.itemsize)
    if found := _COMPLEX.get(dtype) or _FLOATS.get(str(dtype).removeprefix("torch.")):
        return found
    raise UnsupportedError(f"elements of type {dtype} are not supported")


def tensor_type(tensor: Tensor) -> t.TensorType:
    shape = tuple(int(size) if is_static(size) else None for size in tensor.shape)
    return t.TensorType(shape, element(tensor.dtype))


def is_unsigned(dtype: DType) -> bool:
    return dtype in _UNSIGNED


def is_narrow(dtype: DType) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize < 4)


def working(dtype: DType) -> DType:
    """The type that arithmetic is done in. It is signed, and at least f32 if it is a float."""
    if dtype == torch.uint64:
        raise UnsupportedError("arithmetic on uint64 is not supported")
    if is_unsigned(dtype):
        return torch.int64 if dtype == torch.uint32 else torch.int32
    return torch.float32 if is_narrow(dtype) else dtype


def common(*operands: Any) -> DType:
    """The type that tensors and numbers meet in."""
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    return elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def parts(z: Val) -> tuple[Val, Val]:
    assert isinstance(z.type, t.ComplexType)
    return z.e.make("complex.re", [z], z.type.element), z.e.make("complex.im", [z], z.type.element)


def complex_of(real: Val, imaginary: Val) -> Val:
    return real.e.make("complex.create", [real, imaginary], t.ComplexType(real.type))


def is_true(x: Val) -> Val:
    if isinstance(x.type, t.ComplexType):
        real, imaginary = parts(x)
        return real.ne(0) | imaginary.ne(0)
    return x if x.type == t.I1 else x.ne(0)


def converted(x: Val, source: DType, target: DType) -> Val:
    """As `Tensor.to` does it: a narrow float by way of f32, a narrow integer by way of int64."""
    if source == target:
        return x
    if target == torch.bool:
        return is_true(x)
    if source.is_complex or target.is_complex:
        pair = parts(x) if source.is_complex else (x, x.e.const(0, x.type))
        part, wanted = source.to_real(), target.to_real()
        if not target.is_complex:
            return converted(pair[0], part, wanted)
        return complex_of(*(converted(each, part, wanted) for each in pair))
    if is_narrow(target):
        return x.to(t.F32, is_unsigned(source)).to(element(target))
    if (
        source.is_floating_point
        and target not in (torch.int32, torch.uint64)
        and target in _INTEGERS
    ):
        return x.to(t.I64).to(element(target))
    return x.to(element(target), is_unsigned(target if source.is_floating_point else source))


def constant(e: Emitter, number: complex, dtype: DType) -> Val:
    """A Python number, as an element of a tensor of `dtype` would hold it."""
    if dtype.is_complex:
        return complex_of(*(constant(e, x, dtype.to_real()) for x in (number.real, number.imag)))
    if dtype == torch.bool:
        return e.const(bool(number), t.I1)
    real = FloatAttr.of(number.real, t.F32).value if is_narrow(dtype) else number.real
    return e.const(real, element(dtype))


def dtype_of(type: t.Type) -> DType:
    """Takes an integer to be signed."""
    if isinstance(type, t.FloatType):
        return getattr(torch, type.numpy_name)
    return next(dtype for dtype in (*_COMPLEX, *_INTEGERS[::-1]) if element(dtype) == type)
