"""Arithmetic on tensors becomes generics."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import DenseElements, element_attribute
from tilewright.ir.definition import REGISTRY
from tilewright.ir.slots import CONSTRAINTS
from tilewright.ir.types import FloatType, TensorType
from tilewright.transforms.decompose.arrays import (
    blank,
    compute,
    fill,
)
from tilewright.transforms.decompose.table import on
from tilewright.transforms.emitter import Emitter, Val


@on(*(name for name, definition in REGISTRY.items() if Trait.ELEMENTWISE in definition.traits))
def _elementwise(e: Emitter, op: Operation) -> Sequence[Value] | None:
    type = op.result.type
    if not isinstance(type, TensorType):
        return None
    if not isinstance(op.operands[0].type, TensorType):  # one condition picks a whole tensor
        chosen = e.var(e.val(op.operands[2]))
        for _ in e.when(e.val(op.operands[0]), carry=[chosen]):
            chosen.set(e.val(op.operands[1]))
        return [chosen.value]

    def body(*x: Val) -> Val:
        return e.make(op.name, x[:-1], type.element, **op.attributes)

    return [compute(e, op.operands, blank(e, type, e.sizes(op.operands[0])), body)]


@on("arith.constant")
def _splat_constant(e: Emitter, op: Operation) -> Sequence[Value] | None:
    value, type = op.attributes["value"], op.result.type
    if not isinstance(type, TensorType) or not isinstance(value, DenseElements):
        return None
    is_number = CONSTRAINTS["int"].accepts(type.element) or isinstance(type.element, FloatType)
    if not value.is_splat or not is_number:
        return None
    element = element_attribute(value.data.flat[0], type.element)
    return [fill(e, e.value("arith.constant", [], type.element, value=element), blank(e, type, []))]
