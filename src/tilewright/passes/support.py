"""Refuses, with a location, the types that generated code cannot hold."""

from __future__ import annotations

import math

from tilewright.dialects import func
from tilewright.dialects.vector import MAX_LANES
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation
from tilewright.ir import types as t

MAX_RANK = 32
# No guard could make these safe.
_UNCHECKED = [f"tilewright.{name}" for name in ("dot", "lookup", "retype", "advance", "memory_at")]
_LAUNCHES = ("gpu.launch_func", "gpu.binary")  # all that the cuda targets have left by now


def check_support(module: Operation) -> None:
    """Raise a located error at the first op that the compiler cannot generate code for."""
    seen: set[t.Type] = set()
    for op in module.descendants():
        if op.name.startswith(("gpu.", "async.")) and op.name not in _LAUNCHES:
            raise op.error('needs the target "cuda" or "cuda-emulator"', UnsupportedError)
        if op.name in _UNCHECKED:
            raise op.error("is for the compiler's own use", UnsupportedError)
        if op.name in func.CALLS and func.is_declaration(callee := func.callee(op)):
            name = callee.attributes["sym_name"]
            raise op.error(f"calls @{name}, which has no body", UnsupportedError)
        values = list(op.results)
        for region in op.regions:
            if len(region.blocks) > 1:
                raise op.error("with more than one block is not supported", UnsupportedError)
            values += region.blocks[0].arguments if region.blocks else ()
        for value in values:
            if value.type not in seen:
                if reason := _fault(value.type):
                    message = f"with type {value.type} is not supported: {reason}"
                    raise op.error(message, UnsupportedError)
                seen.add(value.type)


def _fault(type: t.Type) -> str | None:
    element = t.element_of(type)
    if isinstance(type, t.UnrankedType):
        return "the rank must be known"
    if isinstance(element, t.ComplexType):
        if element.element not in (t.F32, t.F64):
            return "the parts of a complex number must be f32 or f64"
    elif not isinstance(element, t.IntegerType | t.IndexType | t.FloatType):
        return "elements must be numbers"
    elif not 1 <= element.width <= 64:
        return "integers must have from 1 to 64 bits"
    if isinstance(type, t.VectorType) and (type.rank != 1 or type.scalable):
        return "vectors must have rank 1 and a fixed length"
    if isinstance(type, t.VectorType) and type.lanes > MAX_LANES:
        return f"vectors can have at most {MAX_LANES} elements"
    if isinstance(type, t.MemRefType) and type.strided is None:
        return "the layout must be strided"
    if len(shape := t.shape_of(type)) > MAX_RANK:
        return f"the rank can be at most {MAX_RANK}"
    if math.prod(size or 1 for size in shape) >= 2**58:
        return "it has too many elements"
    return None
