"""The checks that the verifiers of StableHLO's ops are written with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.dialects import common
from tilewright.dialects.stablehlo.attributes import Axes, integers
from tilewright.ir import Operation, Value
from tilewright.ir.types import (
    I1,
    ComplexType,
    FloatType,
    IndexType,
    IntegerType,
    OpaqueType,
    TensorType,
    TupleType,
    Type,
    shapes_agree,
)

Size = int | None

ALL = "bsufc"
_KINDS = {
    "b": "booleans",
    "s": "signed integers",
    "u": "unsigned integers",
    "f": "floats",
    "c": "complex numbers",
}


def is_quantized(element: Type) -> bool:
    return isinstance(element, OpaqueType) and element.text.startswith("quant.uniform<")


def kind_of(element: Type) -> str:
    """A key of `_KINDS`, or "?". Quantized numbers count as the floats that they stand for."""
    if isinstance(element, IntegerType):
        return "b" if element == I1 else "u" if element.sign == "u" else "s"
    if isinstance(element, FloatType) or is_quantized(element):
        return "f"
    return {ComplexType: "c", IndexType: "s"}.get(type(element), "?")


def require(op: Operation, holds: object, message: str) -> None:
    if not holds:
        raise op.error(message)


def require_kind(op: Operation, value: Value, kinds: str) -> None:
    if kind_of(value.shaped.element) not in kinds:
        raise op.error(f"expects {' or '.join(map(_KINDS.__getitem__, kinds))}, not '{value.type}'")


def agree(a: Size, b: Size) -> bool:
    return a is None or b is None or a == b


def types_agree(a: Type, b: Type) -> bool:
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return len(a.members) == len(b.members) and all(map(types_agree, a.members, b.members))
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        are_quantized = is_quantized(a.element) and is_quantized(b.element)
        return shapes_agree(a.shape, b.shape) and (a.element == b.element or are_quantized)
    return a == b


def expect(
    op: Operation, value: Value, shape: Sequence[Size] | None = None, element: Type | None = None
) -> None:
    """What is not given is left open."""
    sizes = value.shaped.shape if shape is None else tuple(shape)
    if any(size is not None and size < 0 for size in sizes):
        raise op.error(f"would have a negative size: {list(sizes)}")
    wanted = TensorType(sizes, element or value.shaped.element)
    if not types_agree(value.type, wanted):
        role = (
            f"result #{value.index}" if value.op is op else f"operand #{op.operands.index(value)}"
        )
        raise op.error(f"expects {role} to be '{wanted}', but it is '{value.type}'")


def expect_like(op: Operation, value: Value, model: Value) -> None:
    expect(op, value, model.shaped.shape, model.shaped.element)


def expect_result(op: Operation, shape: Sequence[Size] | None) -> None:
    """It has the elements of the first operand."""
    expect(op, op.result, shape, op.operands[0].shaped.element)


def expect_indices(op: Operation, values: Iterable[Value], *shape: int) -> None:
    for value in values:
        require_kind(op, value, "su")
        require(op, value.shaped.static_shape is not None, f"needs a static '{value.type}'")
        expect(op, value, shape)


def expect_types(op: Operation, what: str, values: Sequence[Value], types: Sequence[Type]) -> None:
    found = common.types_of(values)
    if len(found) != len(types) or not all(map(types_agree, found, types)):
        common.require_types(op, what, values, types)


def expect_region(
    op: Operation, number: int, arguments: Sequence[Type], results: Sequence[Type]
) -> None:
    require(op, op.regions[number].blocks, f"region #{number} must have a block")
    block = op.regions[number].blocks[0]
    expect_types(op, "block arguments", block.arguments, arguments)
    expect_types(block.terminator, "operands", block.terminator.operands, results)


def scalars(elements: Iterable[Type]) -> list[Type]:
    return [TensorType((), element) for element in elements]


def expect_combiner(op: Operation, inputs: Sequence[Value], number: int = 0) -> None:
    """A region that makes one element of each result from two. Those may be wider than inputs."""
    require(op, len(op.results) == len(inputs), f"expects {len(inputs)} results")
    types = scalars(result.shaped.element for result in op.results)
    expect_region(op, number, types * 2, types)
    for input, result in zip(inputs, op.results):
        kind = kind_of(input.shaped.element)
        require_kind(op, result, "su" if kind in "su" else kind.replace("?", ALL))


def require_axes(op: Operation, what: str, axes: Sequence[int], rank: int) -> None:
    if len(set(axes) & set(range(rank))) != len(axes):
        raise op.error(f"expects {what} to be distinct axes below {rank}, but got {list(axes)}")


def per_axis(
    op: Operation, name: str, count: int, least: int | None = None, default: int = 1
) -> Axes:
    """An attribute with `count` numbers."""
    found = integers(op, name, [default] * count)
    require(op, len(found) == count, f"expects {count} values for '{name}', not {len(found)}")
    if least is not None and min(found, default=least) < least:
        raise op.error(f"expects each of '{name}' to be {least} or more, but got {list(found)}")
    return found


def dilated(size: Size, dilation: int) -> Size:
    return size and (size - 1) * dilation + 1


def window_count(size: Size, padding: int, window: Size, stride: int) -> Size:
    """Of a size and a window that are already dilated."""
    if size is None or window is None:
        return None
    return 0 if size + padding == 0 else max((size + padding - window) // stride + 1, 0)
