"""The small functions that derive one weight from others. Alike steps have the same text."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.build.indices import counters, position_of
from tilewright.build.modules import module_of
from tilewright.build.tensors import element_at, empty
from tilewright.build.values import Index, Val, minimum
from tilewright.dialects.encodings import NIBBLES, Panels
from tilewright.dialects.parameters import Computed, deferred_by
from tilewright.dialects.tilewright import FUSED
from tilewright.ir import Block, Value
from tilewright.ir.attributes import Attribute, DenseElements, DenseResource
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import I32, INDEX, TensorType, Type
from tilewright.text import print_ir

_PART_BYTES = 1 << 25


def weight_of(tensor: Value) -> Attribute:
    """The deferred value or the inline constant that the tensor is, or None."""
    constant = tensor.made_by("arith.constant") if isinstance(tensor.type, TensorType) else None
    value = constant.attributes["value"] if constant else None
    if isinstance(value, DenseResource):
        return None if value.resource.data is None else value
    return value if isinstance(value, DenseElements) else deferred_by(tensor.op)


def computed(
    inputs: Sequence[Attribute], body: Callable[..., Value], more: Sequence[Type] = ()
) -> Computed:
    """`body` takes an Emitter, a tensor for each input, and `more` arguments."""
    block = Block([*(each.type for each in inputs), *more])
    result = body(Emitter(block), *block.arguments)
    module = module_of("main", block, [result])
    for op in module.walk():
        op.attributes.pop(FUSED, None)
    text, type = print_ir(module), result.type
    assert isinstance(type, TensorType)
    digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:12]
    return Computed(
        "tilewright.derived", f'"{digest}"', type=type, text=text, inputs=tuple(inputs), memory=type
    )


def packed(weight: Attribute, panels: Panels) -> Computed:
    """The weight's memory in this encoding. It comes in parts, so that it is never held twice."""
    shape, element = weight.type.shape, weight.type.element
    depth, columns = (math.prod(shape[a] for a in axes) for axes in (panels.depth, panels.columns))
    depth, element = (depth // NIBBLES, I32) if panels.nibbles else (depth, element)
    count = -(-columns // panels.width)
    part = min(count, max(1, _PART_BYTES // (depth * panels.width * byte_size(element))))

    def body(e: Emitter, source: Value, first: Value) -> Value:
        def read(row: Val, column: Val) -> Val:
            at: dict[int, Index] = {}
            for axes, number in (panels.depth, row), (panels.columns, minimum(column, columns - 1)):
                at.update(zip(axes, position_of(number, [shape[axis] for axis in axes])))
            return element_at(e, source, [at[axis] for axis in range(len(shape))])

        def word(row: Val, column: Val) -> Val:
            parts = (read(row * NIBBLES + n, column) for n in range(NIBBLES))
            return reduce(or_, (x.to(I32, unsigned=True) << 4 * n for n, x in enumerate(parts)))

        def item(_: Val) -> Val:
            panel, row, lane = counters(e, 3)
            column = (e.val(first) + panel) * panels.width + lane
            found = (word if panels.nibbles else read)(row, column)
            return e.select(column < columns, found, 0) if columns % panels.width else found

        return compute(e, [], empty(e, element, [part, depth, panels.width]), item)

    memory = TensorType((count, depth, panels.width), element)
    return replace(computed([weight], body, [INDEX]), memory=memory, part=part)
