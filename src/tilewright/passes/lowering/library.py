"""Calls of mlir-runner's functions, as ops that hand their operands to the caller."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.emitter import Emitter
from tilewright.build.strided import Strided
from tilewright.dialects import func, runner
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.ir.types import INDEX, MemRefType, TensorType
from tilewright.passes.lowering.table import on, on_device


@on(*func.CALLS)
def _call(e: Emitter, op: Operation) -> Sequence[Value] | None:
    if on_device(op) or (function := runner.library_function(op)) is None:
        return None
    operands = []
    for value in op.operands:
        if isinstance(type := value.type, TensorType):
            value = e.value(
                "bufferization.to_buffer", [value], MemRefType(type.shape, type.element)
            )
        operands.append(value)
        if isinstance(value.type, MemRefType):
            if value.type.strided is None:
                raise op.error(f"needs a strided layout, but got '{type}'", UnsupportedError)
            view = Strided.of(e, value)
            address = e.make("memref.extract_aligned_pointer_as_index", [value], INDEX)
            operands += e.values([address, view.offset, *view.strides])
    return e.op(runner.CALL, [operands], function.type.results, {"function": function.name}).results
