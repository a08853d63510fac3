"""The ops on a kernel's vectors of complex numbers, as ops on twice as many floats.

Only plain loads, stores and bitcasts are left.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.complexes import PARTS, flattened, interleaved, joined, paired, part
from tilewright.build.emitter import Emitter
from tilewright.dialects.complex import part_of
from tilewright.ir import Operation, Value
from tilewright.ir.types import ComplexType, VectorType
from tilewright.passes.tables import EmittedRewrites

COMPLEX_VECTORS = EmittedRewrites()
_MOVES = ("vector.broadcast", "vector.from_elements", "vector.shuffle", "arith.select")
_LOADS, _STORES = ("vector.maskedload", "vector.gather"), ("vector.maskedstore", "vector.scatter")


def _is_complex(value: Value) -> bool:
    return isinstance(value.type, VectorType) and isinstance(value.type.element, ComplexType)


@COMPLEX_VECTORS.emitting(*_MOVES)
def _by_parts(e: Emitter, op: Operation) -> Sequence[Value] | None:
    if not _is_complex(op.result):
        return None
    type = op.result.shaped.with_element(part_of(op.result.shaped.element))
    operands, halves = [e.val(value) for value in op.operands], []
    for name in PARTS:
        own = [part(x, name) if isinstance(x.element, ComplexType) else x for x in operands]
        halves.append(e.make(op.name, own, type, **op.attributes))
    return [joined(*halves).value]


@COMPLEX_VECTORS.emitting(*_LOADS, *_STORES)
def _masked_access(e: Emitter, op: Operation) -> Sequence[Value] | None:
    """The last operand is what a store writes, or what a load gives where the mask is off."""
    if not _is_complex(op.operands[-1]):
        return None
    buffer, at, *offsets, mask, value = map(e.val, op.operands)
    value = flattened(value)
    offsets = [interleaved(x * 2, x * 2 + 1) for x in offsets]
    operands = [e.retyped(buffer, value.element), at * 2, *offsets, interleaved(mask, mask), value]
    if op.name in _LOADS:
        return [paired(e.make(op.name, operands, value.type)).value]
    e.op(op.name, e.values(operands))
    return []
