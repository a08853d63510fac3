"""A tensor of an ONNX graph: its type and sizes, and its elements where we follow them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.build.tensors import cast, element_at
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.numbers import DType
from tilewright.importers.onnx.sizes import Scope, Size, Unknown
from tilewright.ir import Value
from tilewright.ir.attributes import DenseElements
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.types import TensorType

Shape = tuple[Size, ...]
Element = Any  # a Python number, an `Unknown`, or a scalar `Val`

MOST_LISTED = 64
"""A tensor of no more elements that comes from shapes and constants costs no kernel."""


def is_short(shape: Sequence[Size]) -> bool:
    static = [size for size in shape if isinstance(size, int)]
    return len(static) == len(shape) and math.prod(static) <= MOST_LISTED


def type_of(shape: Sequence[Size], dtype: DType) -> TensorType:
    static = tuple(size if isinstance(size, int) else None for size in shape)
    return TensorType(static, numbers.element(dtype))


@dataclass(frozen=True, eq=False)
class Tensor:
    scope: Scope
    dtype: DType
    shape: Shape
    make: Callable[[], Value]
    listed: Array | None = None  # of `Element`s
    initial: Array | None = None  # a weight's values in the file, for an op that must know them
    origin: Any = None  # what a later op may take in its place, such as the integers that it was

    @staticmethod
    def of(scope: Scope, value: Value, shape: Sequence[Size], dtype: DType) -> Tensor:
        typed = cast(scope.e, value, type_of(shape, dtype))
        return Tensor(scope, dtype, tuple(shape), lambda: typed)

    @staticmethod
    def constant(scope: Scope, data: Array) -> Tensor:
        if data.size <= MOST_LISTED:
            return Tensor.listing(scope, data.astype(object), data.dtype)
        type = type_of(data.shape, data.dtype)
        value = DenseElements(type, data.view(dtype_of(type.element)))
        return Tensor(
            scope,
            data.dtype,
            data.shape,
            lambda: scope.e.value("arith.constant", [], type, value=value),
            initial=data,
        )

    @staticmethod
    def listing(scope: Scope, elements: Any, dtype: DType) -> Tensor:
        listed = np.asarray(elements, object)
        type = type_of(listed.shape, dtype)

        def make() -> Value:
            if all(map(is_number, listed.flat)):
                data = (
                    np.array(listed.tolist(), dtype)
                    .reshape(listed.shape)
                    .view(dtype_of(type.element))
                )
                return scope.e.value("arith.constant", [], type, value=DenseElements(type, data))
            scalars = [scalar(scope, each, dtype).value for each in listed.flat]
            return scope.e.value("tensor.from_elements", [scalars], type)

        return Tensor(scope, dtype, listed.shape, make, listed)

    @property
    def value(self) -> Value:
        found: Value = self.scope.once(self.make, self.make)
        return found

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return math.prod(self.shape)

    def axis(self, number: int, added: int = 0) -> int:
        """A negative one counts from the end of the axes, of which there may be `added` more."""
        if not -self.rank - added <= number < self.rank + added:
            raise UnsupportedError(f"axis {number} is out of range for rank {self.rank}")
        return number % (self.rank + added)

    def elements(self) -> list[Element]:
        """Of a small tensor. Those that are not listed are read at run time."""
        if self.listed is not None:
            return list(self.listed.flat)
        if not isinstance(self.count, int):
            raise UnsupportedError("the length of a list of sizes or axes must be fixed")
        read = (element_at(self.scope.e, self.value, at) for at in np.ndindex(*self.shape))  # type: ignore[arg-type]
        return [as_element(self.scope, each, self.dtype) for each in read]

    def only(self) -> Element:
        if self.count != 1 and isinstance(self.count, int):
            raise UnsupportedError(f"expected one element, but got {self.count}")
        if self.listed is not None:
            return self.listed.flat[0]
        return as_element(
            self.scope, element_at(self.scope.e, self.value, [0] * self.rank), self.dtype
        )

    def scalar(self, dtype: DType | None = None) -> Val:
        found = scalar(self.scope, self.only(), self.dtype)
        return numbers.converted(found, self.dtype, dtype or self.dtype)

    def fixed(self, what: str) -> list[Any]:
        """Its elements, which must be known while compiling."""
        found = self.listed if self.initial is None else self.initial.astype(object)
        if self.count == 0:
            return []
        if found is None or not all(map(is_number, found.flat)):
            raise UnsupportedError(f"{what} must be constant")
        return list(found.flat)


def is_number(element: Element) -> bool:
    return not isinstance(element, Unknown | Val)


def as_element(scope: Scope, value: Val, dtype: DType) -> Element:
    """An integer that could be a size becomes one."""
    return scope.unknown(value, is_size=False) if dtype in (numbers.INT32, numbers.INT64) else value


def scalar(scope: Scope, element: Element, dtype: DType) -> Val:
    if isinstance(element, Unknown):
        return scope.e.like(scope.index(element)).to(numbers.element(dtype))
    return scope.e.like(element, numbers.element(dtype))
