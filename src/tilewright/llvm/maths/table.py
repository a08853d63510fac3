"""The table of approximations, and the way out of it for the arguments that they cannot take."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir import Operation, Rewrites, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import F32, F64, Type

Function = Callable[..., Val]
"""Takes an Emitter and vectors."""

APPROXIMATIONS = Rewrites()
_FROM_LIBRARY = "tilewright.from_library"


def approximates(
    name: str, *types: Type, marked: str | None = None
) -> Callable[[Function], Function]:
    """Adds the function for an op, on these types or else on both f32 and f64.

    With `marked`, it is only for ops that have this attribute. It must be added first.

    A scalar is computed as a vector of one lane, so that it gets the same multiply-adds.
    """

    def add(function: Function) -> Function:
        @APPROXIMATIONS.on(name)
        def rewrite(_: object, op: Operation) -> list[Value] | None:
            e = Emitter.before(op)
            model = e.val(op.result)
            if model.element not in (types or (F32, F64)) or _FROM_LIBRARY in op.attributes:
                return None
            if marked and marked not in op.attributes:
                return None
            result = function(e, *(e.splat(e.val(x), 1) for x in op.operands)).to(model.element)
            return [(result if model.lanes else e.lane(result, 0)).value]

        return function

    return add


def unless_rare(e: Emitter, regular: Val, is_rare: Val, name: str, *operands: Val) -> Val:
    """`regular`, but the C library's f64 result of this op in the lanes that are rare."""
    result = e.var(regular.to(operands[0].element))
    for _ in e.when(e.reduce("or", is_rare), [result]):
        call = e.apply(name, *(x.to(F64) for x in operands))
        assert call.value.op is not None
        call.value.op.attributes[_FROM_LIBRARY] = UNIT
        result.set(e.select(is_rare, call.to(result.element), result))
    return result
