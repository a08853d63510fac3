"""Tensors whose few elements are at hand as scalars.

StableHLO has no scalars, so its loop counters, conditions and sizes are tensors. Computing those as
scalars costs no kernel and no buffer.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.build.elementwise import Body, loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.tensors import element_at, sizes_of
from tilewright.build.values import Index, Val, maximum, minimum
from tilewright.dialects.common import constant_attribute, constant_integer
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DenseElements, element_attribute
from tilewright.ir.dtypes import Array
from tilewright.ir.types import I64, INDEX, ComplexType, IntegerType, TensorType, Type
from tilewright.passes.stablehlo.lowering import is_unsigned

IS_SIZE = "tilewright.size"
"""On the cast of an index that is known to fit its narrower type."""

_MOST = 16  # elements; the paddings of a tensor of rank 8
_FAR = 2**62  # beyond every size, yet safe to add one to


def is_few(type: TensorType) -> bool:
    count = type.count or 0
    return not type.rank or (isinstance(type.element, IntegerType) and 0 < count <= _MOST)


def constant_element(e: Emitter, element: Array, type: Type) -> Val:
    if isinstance(type, ComplexType):
        parts = (element_attribute(part, type.element) for part in (element.real, element.imag))
        return e.make("complex.constant", [], type, value=tuple(parts))
    return e.make("arith.constant", [], type, value=element_attribute(element, type))


def is_listed(tensor: Value) -> bool:
    is_constant = isinstance(constant_attribute(tensor), DenseElements)
    assert isinstance(tensor.type, TensorType)
    return is_few(tensor.type) and (is_constant or bool(tensor.made_by("tensor.from_elements")))


def elements(e: Emitter, tensor: Value) -> list[Val]:
    """Of any small tensor with a static shape, in row-major order."""
    type = tensor.shaped
    if maker := tensor.made_by("tensor.from_elements"):
        return [e.val(value) for value in maker.operands]
    if isinstance(dense := constant_attribute(tensor), DenseElements):
        return [constant_element(e, element, type.element) for element in dense.data.flat]
    return [element_at(e, tensor, at) for at in np.ndindex(type.static_shape or ())]


def scalar(e: Emitter, tensor: Value) -> Val:
    return elements(e, tensor)[0]


def listing(e: Emitter, items: Sequence[Val], shape: Sequence[int | None] = ()) -> Value:
    return e.make("tensor.from_elements", items, TensorType(tuple(shape), items[0].type)).value


def pointwise(e: Emitter, inputs: Sequence[Value], body: Body) -> Value:
    """Of tensors with one shape, and perhaps others of rank 0."""
    first = max(inputs, key=lambda tensor: tensor.shaped.rank)
    if all(map(is_listed, inputs)):
        count = first.shaped.count or 0
        columns = [elements(e, x) * (1 if x.shaped.rank else count) for x in inputs]
        return listing(e, [body(*row) for row in zip(*columns)], first.shaped.shape)
    given = {x: scalar(e, x) for x in inputs if not x.shaped.rank and is_listed(x)}
    read = [x for x in dict.fromkeys(inputs) if x not in given]

    def element(*found: Val) -> Val:
        return body(*map((given | dict(zip(read, found))).__getitem__, inputs))

    return mapped(e, [(x, loops(x.shaped.rank)) for x in read], sizes_of(e, first), element)


def as_index(x: Val, element: Type) -> Index:
    """`element` is its type in StableHLO. One that is far out of any bounds stays so."""
    assert isinstance(x.type, IntegerType) or x.type == INDEX
    if (number := constant_integer(x.value)) is not None:
        return min(max(number % 2**x.type.width if is_unsigned(element) else number, -_FAR), _FAR)
    if (maker := x.value.made_by("arith.index_cast")) and IS_SIZE in maker.attributes:
        return x.e.val(maker.operands[0])
    if x.type != I64:
        return x.to(INDEX, is_unsigned(element))
    if is_unsigned(element):
        return x.e.apply("arith.minui", x, _FAR).to(INDEX)
    return minimum(maximum(x.to(INDEX), -_FAR), _FAR)


def indices(e: Emitter, op: Operation, tensors: Sequence[Value], first: int) -> list[list[Index]]:
    """The numbers in each of `tensors`, which stand for the op's operands from `first` on."""
    pairs = zip(tensors, op.operands[first:])
    return [[as_index(x, own.shaped.element) for x in elements(e, t)] for t, own in pairs]
