"""Eager PyTorch's rules for the types of a pointwise op, in one place.

1. All operands, tensors and numbers alike, are rounded to their common type. So an f32 that holds
   0.3 is not above 0.3.
2. The op is computed in the working type of that, and its result is rounded once.
3. A parameter, such as a slope, goes straight to the working type. So does a single number that
   multiplies or divides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from tilewright.build.elementwise import Body, elementwise
from tilewright.build.values import Val
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import SYMBOLIC, DType
from tilewright.importers.pytorch.table import lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.types import I1

_F = TypeVar("_F", bound=Callable[..., Any])


def apply(
    c: Call, operands: Sequence[Any], types: Sequence[DType], working: DType, body: Body
) -> Value:
    """`body` gets each operand rounded to its entry of `types`, and then converted to `working`."""
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    given = [
        None if isinstance(x, torch.Tensor) else c.number(x, t) for x, t in zip(operands, types)
    ]

    def element(*read: Val) -> Val:
        items, rounded = iter(read), []
        for x, dtype, number in zip(operands, types, given):
            item = numbers.converted(next(items), x.dtype, dtype) if number is None else number
            rounded.append(numbers.converted(item, dtype, working))
        result = body(*rounded)
        source = (
            working if result.type == numbers.element(working) else numbers.dtype_of(result.type)
        )
        return numbers.converted(result, torch.bool if result.type == I1 else source, c.out.dtype)

    return elementwise(c.e, [c[x] for x in tensors], c.sizes(), element)


def pointwise(
    names: str,
    count: int = 1,
    *,
    by_operands: bool = False,
    on_bits: bool = False,
    scales: bool = False,
    on_complex: bool = False,
) -> Callable[[_F], _F]:
    """Registers a function of `count` operands' elements, and then of the op's parameters.

    The common type is the result's, unless it is found `by_operands`, as for a comparison. An op
    `on_bits` works in the common type itself. One that `scales` follows rule 3 for its second.
    """

    def register(function: _F) -> _F:
        def lowering(c: Call, *arguments: Any, **keywords: Any) -> Any:
            operands, parameters = arguments[:count], arguments[count:]
            dtype = numbers.common(*operands) if by_operands else c.out.dtype
            if dtype.is_complex and not on_complex:
                return NotImplemented
            working, types = dtype if on_bits else numbers.working(dtype), [dtype] * count
            if scales and numbers.is_narrow(dtype) and _is_single(operands[1]):
                types[1] = working

            def fitted(x: Any) -> Any:
                return c.number(x, working) if isinstance(x, SYMBOLIC) else x

            rest, named = list(map(fitted, parameters)), {k: fitted(x) for k, x in keywords.items()}
            return apply(c, operands, types, working, lambda *x: function(*x, *rest, **named))

        lowers(names)(lowering)
        return function

    return register


def _is_single(x: Any) -> bool:
    return not isinstance(x, torch.Tensor) or x.dim() == 0
