"""Turning what a caller passes into arrays that fit a function's signature."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.errors import ArgumentError, Place, UnsupportedError
from tilewright.ir import types as t
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.spelling import size_text
from tilewright.runtime import dlpack
from tilewright.text.dense import integer_range


@dataclass(frozen=True)
class Parameter:
    """One argument or result of a function."""

    label: str  # such as "argument 0 of @matmul"
    type: t.Type
    place: Place | None
    dtype: np.dtype[Any]
    shape: t.Shape
    is_memref: bool
    name: str = ""

    @staticmethod
    def of(label: str, type: t.Type, place: Place | None, name: str = "") -> Parameter:
        try:
            if isinstance(type, t.UnrankedType):
                raise UnsupportedError("its rank must be known")
            dtype = dtype_of(t.element_of(type))
        except UnsupportedError as error:
            raise UnsupportedError(f"{label} has type {type}: {error.message}", place) from None
        return Parameter(
            label, type, place, dtype, t.shape_of(type), isinstance(type, t.MemRefType), name
        )

    def adapt(self, value: object) -> Array:
        """`value` as a row-major array. It is copied only if it is not one already."""
        array = value if type(value) is np.ndarray else self.as_array(self.detached(value))
        if array.dtype != self.dtype:
            array = self.retyped(array)
        self.require_shape(array.shape)
        flags = array.flags
        if self.is_memref and not flags.writeable:
            return array.copy()
        return array if flags.c_contiguous and flags.aligned else array.copy()

    def detached(self, value: Any) -> Any:
        """Under `torch.no_grad()` no gradient is expected, so any tensor can be read."""
        if self.is_memref or not getattr(value, "requires_grad", False):
            return value
        torch = sys.modules.get("torch")
        return value.detach() if torch and not torch.is_grad_enabled() else value

    def destination(self, value: object) -> Array:
        """The caller's own array that this result is to be written into."""
        array = self.as_array(value) if hasattr(value, "__dlpack__") else None
        if array is None or not array.flags.writeable:
            raise self.error("must be given a writable array as its `out`")
        if array.dtype != self.dtype:
            raise self.error(f"has elements of {self.dtype}, but its `out` has {array.dtype}")
        if not t.shapes_agree(self.shape, array.shape):
            shape = ", ".join(map(size_text, self.shape))
            raise self.error(f"has shape [{shape}], but its `out` has {list(array.shape)}")
        return array

    def require_layout(self, array: Array) -> None:
        """Compiled code takes a memref's static strides and offset at their word."""
        layout = getattr(self.type, "strided", None)
        if layout is None or not array.size:
            return
        strides = zip(array.shape, layout.strides, t.row_major_strides(array.shape))
        if layout.offset or any(n > 1 and wanted not in (None, s) for n, wanted, s in strides):
            raise self.error(f"is passed row-major, but the layout of {self.type} is another")

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) == len(self.shape):
            for size, wanted in zip(shape, self.shape):
                if wanted is not None and size != wanted:
                    break
            else:
                return
        raise self.error(f"must be {self.type}, but got shape {list(shape)}")

    def error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self.label} {message}", self.place)

    def as_array(self, value: object) -> Array:
        if isinstance(value, np.ndarray):  # only then `np.ma`, which takes long to import
            if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
                raise self.error("is a masked array, whose mask would be lost; use .filled()")
            return np.asarray(value)
        if isinstance(value, np.generic) and value.dtype == self.dtype:
            return np.array(value)
        if isinstance(value, numbers.Number | np.generic) and not self.shape:
            return self._scalar(value.item() if isinstance(value, np.generic) else value)
        if hasattr(value, "__dlpack__"):
            try:
                return dlpack.to_numpy(value)
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                raise self.error(f"cannot be read through DLPack: {error}") from None
        raise self.error(f"must be {self.type}, but got a {type(value).__name__}")

    def _scalar(self, value: Any) -> Array:
        element = t.element_of(self.type)
        if isinstance(element, t.IntegerType | t.IndexType):
            if not isinstance(value, int) or int(value) not in integer_range(element):
                raise self.error(f"must be an integer that fits {element}, but got {value!r}")
            return np.array(IntegerAttr.wrapping(value, element).value).astype(self.dtype)
        try:
            number = complex(value) if isinstance(element, t.ComplexType) else float(value)
        except (OverflowError, TypeError, ValueError):
            raise self.error(f"must be {self.type}, but got {value!r}") from None
        with np.errstate(all="ignore"):
            return np.array(number).astype(self.dtype)

    def retyped(self, array: Array) -> Array:
        """Byte order may differ, and a signless integer may come unsigned. Nothing is rounded."""
        found, element = array.dtype, t.element_of(self.type)
        if not found.isnative:
            array = array.astype(found.newbyteorder("="))
        signless = isinstance(element, t.IntegerType) and not element.sign
        if signless and array.dtype.name == f"u{self.dtype.name}":
            return array.view(self.dtype)
        if array.dtype != self.dtype:
            raise self.error(f"must be {self.type} ({self.dtype}), but got elements of {found}")
        return array


_Copy = tuple[Parameter, Array, Array, bytes]
"""A memref argument, the caller's array, the copy that the program gets, and its first contents."""


def _shared_copy(parameter: Parameter, original: Array, copy: Array, copies: list[_Copy]) -> Array:
    """One view that is passed twice gets one copy. Views that partly overlap cannot be copied."""
    for _, other, other_copy, _ in copies:
        if other.__array_interface__ == original.__array_interface__:
            return other_copy.view(copy.dtype)
        if np.shares_memory(other, original):
            raise parameter.error("overlaps another memref argument, so both must be contiguous")
    copies.append((parameter, original, copy, copy.tobytes()))
    return copy


@contextmanager
def lent_memrefs(
    parameters: Sequence[Parameter], values: Sequence[object], arrays: list[Array]
) -> Iterator[None]:
    """Around a call with memref arguments: tensors don't see its stores, and the caller does."""
    memrefs = [array for parameter, array in zip(parameters, arrays) if parameter.is_memref]
    copies: list[_Copy] = []
    for i, (parameter, value) in enumerate(zip(parameters, values)):
        if not parameter.is_memref:
            if any(np.may_share_memory(arrays[i], memref) for memref in memrefs):
                arrays[i] = arrays[i].copy()
            continue
        parameter.require_layout(arrays[i])
        if value is not arrays[i] and hasattr(value, "__dlpack__"):
            original = parameter.as_array(value)
            if not np.may_share_memory(original, arrays[i]):
                arrays[i] = _shared_copy(parameter, original, arrays[i], copies)
    yield
    for parameter, original, copy, before in copies:
        if copy.tobytes() != before:
            if not original.flags.writeable:
                raise parameter.error("is read-only, but the program stores to it")
            original[...] = copy.view(original.dtype.newbyteorder("="))


_ROW_MAJOR_AND_ALIGNED = 0x101  # in NumPy's flags


def ready_test(inputs: Sequence[Parameter]) -> Callable[[Sequence[Any]], bool]:
    """A quick test that arguments need no adapting. On tiny arrays, adapting is most of a call."""
    wanted = [
        (p.dtype, len(p.shape), [(axis, n) for axis, n in enumerate(p.shape) if n is not None])
        for p in inputs
    ]
    ndarray, count = np.ndarray, len(inputs)

    def are_ready(arguments: Sequence[Any]) -> bool:
        for value, (dtype, rank, sizes) in zip(arguments, wanted):
            if type(value) is not ndarray or value.dtype is not dtype or value.ndim != rank:
                return False
            if ~value.flags.num & _ROW_MAJOR_AND_ALIGNED:
                return False
            for axis, size in sizes:
                if value.shape[axis] != size:
                    return False
        return len(arguments) == count

    return are_ready
