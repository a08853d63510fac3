"""What a lowering works with: its node, and ways to make tensors and to apply other ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.build.elementwise import convert, full, tabulate
from tilewright.build.emitter import Emitter
from tilewright.build.shapes import regroup
from tilewright.build.tensors import empty
from tilewright.build.values import Index, Val
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.numbers import DType
from tilewright.importers.onnx.sizes import Scope, Size
from tilewright.importers.onnx.table import LOWERINGS
from tilewright.importers.onnx.tensors import Tensor
from tilewright.ir import Value


@dataclass(frozen=True)
class Node:
    scope: Scope
    outputs: Sequence[str]  # their names, which are empty for those that are left out
    users: Sequence[str]  # the types of the ops that read its first output
    run: Callable[[Any, Sequence[Any]], list[Any]]  # a graph among its attributes, on inputs
    calls: Callable[[], Val]  # how often the model was called before

    @property
    def e(self) -> Emitter:
        return self.scope.e

    def sizes(self, shape: Sequence[Size]) -> list[Index]:
        return self.scope.indices(shape)

    def op(self, name: str, *inputs: Any, **attributes: Any) -> Any:
        """Another op of the table. A list is a constant of int64, and a number is like the rest."""
        dtype = next((x.dtype for x in inputs[::-1] if isinstance(x, Tensor)), numbers.INT64)

        def tensor(given: Any) -> Any:
            if isinstance(given, Tensor) or given is None:
                return given
            return Tensor.listing(
                self.scope, given, numbers.INT64 if isinstance(given, list) else dtype
            )

        return LOWERINGS[name](self, *map(tensor, inputs), **attributes)

    def result(self, value: Value, shape: Sequence[Size], dtype: DType) -> Tensor:
        """`value` may be in the working type, and may lack or have axes of size 1."""
        value = convert(self.e, value, numbers.element(dtype))
        if value.shaped.rank != len(shape):
            moving = [self.scope.index(size) for size in shape if size != 1]
            old = [1 if size == 1 else moving.pop(0) for size in value.shaped.shape]
            value = regroup(self.e, value, self.sizes(shape), old)
        return Tensor.of(self.scope, value, shape, dtype)

    def like(self, x: Tensor, value: Value) -> Tensor:
        return self.result(value, x.shape, x.dtype)

    def measured(self, value: Value, dtype: DType) -> Tensor:
        """A tensor whose dynamic sizes are known to no one."""
        return self.result(value, list(map(self.scope.unknown, self.e.sizes(value))), dtype)

    def full(self, shape: Sequence[Size], number: float, dtype: DType) -> Tensor:
        filler = self.e.const(number, numbers.element(dtype))
        return self.result(full(self.e, self.sizes(shape), filler), shape, dtype)

    def tabulate(self, shape: Sequence[Size], dtype: DType, body: Callable[..., Val]) -> Tensor:
        return self.result(tabulate(self.e, self.sizes(shape), body), shape, dtype)

    def reshape(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        """To sizes that are known to hold as many elements. A chain of reshapes becomes one."""
        if tuple(shape) == x.shape:
            return x
        if x.listed is not None and all(isinstance(size, int) for size in shape):
            return Tensor.listing(self.scope, x.listed.reshape(shape), x.dtype)
        source = x.origin.source if isinstance(x.origin, Reshaped) else x

        def make() -> Value:
            if 0 in shape or 0 in source.shape:
                return empty(self.e, numbers.element(x.dtype), self.sizes(shape))
            return regroup(self.e, source.value, self.sizes(shape), self.sizes(source.shape))

        return Tensor(self.scope, x.dtype, tuple(shape), make, origin=Reshaped(source))

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        found: Tensor = self.op("Cast", x, to=dtype, saturate=0)
        return found

    def rounded(self, wide: Tensor, dtype: DType, is_softmax: bool = False) -> Tensor:
        """An op's result, from that in the working type."""
        narrow = self.cast(wide, dtype)
        return (
            narrow
            if wide.dtype != numbers.FLOAT or narrow is wide
            else replace(narrow, origin=Unrounded(wide, is_softmax=is_softmax))
        )

    def widened(self, x: Tensor) -> Tensor:
        """In the working type. As in ONNX Runtime, a chain of arithmetic is not rounded midway."""
        if isinstance(x.origin, Unrounded) and numbers.is_float(x.dtype):
            return x.origin.wide
        return self.cast(x, numbers.working(x.dtype))


@dataclass(frozen=True)
class Unrounded:
    wide: Tensor
    multiple_of: tuple[Tensor, Tensor] | None = None  # a narrow tensor, and the number
    is_softmax: bool = False  # whose rounding is left to the attention that it is likely part of


def is_softmax(x: Tensor) -> bool:
    return isinstance(x.origin, Unrounded) and x.origin.is_softmax


@dataclass(frozen=True)
class Reshaped:
    source: Tensor
