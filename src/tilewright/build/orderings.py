"""Builds sorts and searches. NaN is larger than every number, and equals keep their order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.build.elementwise import full, tabulate
from tilewright.build.emitter import Emitter
from tilewright.build.reductions import extreme
from tilewright.build.shapes import replaced
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Index, Val, minimum
from tilewright.ir import Block, Value
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import I1, I64, FloatType


def at_most(a: Val, b: Val, is_unsigned: bool = False) -> Val:
    if a.is_float:
        return (a <= b) | b.is_nan()
    return a.compare("ule" if is_unsigned else "sle", b)


def sort(
    e: Emitter, tensor: Value, axis: int, descending: bool, is_unsigned: bool = False
) -> Sequence[Value]:
    """The values, and where each was."""
    places = tabulate(e, sizes_of(e, tensor), lambda *at: at[axis].to(I64))
    with e.inside(Block([tensor.shaped.element] * 2 + [I64] * 2)) as body:
        a, b = map(e.val, body.arguments[:2])
        in_order = at_most(b, a, is_unsigned) if descending else at_most(a, b, is_unsigned)
        e.op("iree_linalg_ext.yield", [in_order.value])
    attributes = {"dimension": IntegerAttr(axis), "is_stable": IntegerAttr(1, I1)}
    types = [tensor.type, places.type]
    return e.op("iree_linalg_ext.sort", [[], [tensor, places]], types, attributes, [body]).results


def top_k(
    e: Emitter, tensor: Value, axis: int, k: Index, largest: bool, is_unsigned: bool = False
) -> Sequence[Value]:
    """The first `k` of what `sort` gives."""
    element, sizes = tensor.shaped.element, replaced(sizes_of(e, tensor), axis, k)
    is_nan_worst = isinstance(element, FloatType) and not largest
    worst = math.nan if is_nan_worst else extreme(element, largest, is_unsigned).neutral
    nowhere = extreme(I64, largest=False).neutral  # so that any element wins a tie
    outputs = [full(e, sizes, e.const(worst, element)), full(e, sizes, e.const(nowhere, I64))]
    with e.inside(Block([element] * 2)) as body:
        a, b = map(e.val, body.arguments)
        loses = at_most(a, b, is_unsigned) if largest else at_most(b, a, is_unsigned)
        e.op("iree_linalg_ext.yield", [(~loses).value])
    types, attributes = [output.type for output in outputs], {"dimension": IntegerAttr(axis)}
    return e.op("iree_linalg_ext.topk", [tensor, [], *outputs], types, attributes, [body]).results


def bisect(e: Emitter, size: Index, is_before: Callable[[Val], Val]) -> Val:
    """Inside a body: the first of `size` places at which `is_before` no longer holds."""
    low, high = e.var(0), e.var(size)

    def step() -> None:
        middle = (low + high) >> 1
        is_open = low < high
        goes_up = is_before(e.like(minimum(middle, size - 1)))
        low.set(e.select(is_open & goes_up, middle + 1, low))
        high.set(e.select(is_open & ~goes_up, middle, high))

    if isinstance(size, int):  # straight code runs on vectors
        for _ in range(size.bit_length()):
            step()
    else:
        with e.loop(0, (64 - size.to(I64).math("ctlz")).to(size.type), carry=[low, high]):
            step()
    return low.frozen()
