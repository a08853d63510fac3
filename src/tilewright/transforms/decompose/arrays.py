"""What rewrites make arrays with: blanks, generics, slices and reshapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.affine import AffineMap
from tilewright.dialects import linalg, views
from tilewright.dialects.structured import PARALLEL, REDUCTION
from tilewright.ir import Builder, Value
from tilewright.ir.types import MemRefType, ShapedType, TensorType
from tilewright.transforms.emitter import Emitter, Index, Val, equal


def blank(e: Emitter, type: ShapedType, sizes: Sequence[Index]) -> Value:
    """A tensor or a memref whose elements are not set."""
    if isinstance(type, MemRefType):
        return e.allocate(MemRefType(type.shape, type.element), sizes).value
    return e.value("tensor.empty", [e.dynamic_sizes(type, sizes)], type)


def compute(
    e: Emitter,
    inputs: Sequence[Value],
    output: Value,
    body: Callable[..., Val],
    maps: Sequence[AffineMap] = (),
) -> Value:
    """A generic with one output, which it gives back. The maps are identities unless given."""
    maps = maps or [AffineMap.identity(output.shaped.rank)] * (len(inputs) + 1)
    loops = [PARALLEL if d in maps[-1].dims else REDUCTION for d in range(maps[0].num_dims)]
    op = linalg.generic(e, inputs, [output], maps, loops, lambda *x: [body(*map(e.val, x)).value])
    return op.results[0] if op.results else output


def fill(e: Emitter, scalar: Value, output: Value) -> Value:
    return compute(e, [], output, lambda _: e.val(scalar))


def cast(e: Builder, tensor: Value, type: ShapedType) -> Value:
    return tensor if tensor.type == type else e.value("tensor.cast", [tensor], type)


def given_sizes(e: Emitter, type: ShapedType, dynamic: Sequence[Value]) -> list[Index]:
    values = iter(dynamic)
    return [e.val(next(values)) if size is None else size for size in type.shape]


def insert(e: Emitter, part: Value, whole: Value, offsets: Sequence[Index]) -> Value:
    slice = views.Slice(e.mixed(offsets), e.mixed(e.sizes(part)), [1] * len(offsets))
    groups, attributes = slice.encode()
    return e.op("tensor.insert_slice", [part, whole, *groups], [whole.type], attributes).result


def require_same_sizes(e: Emitter, values: Sequence[Value], but: int | None = None) -> None:
    first = e.sizes(values[0])
    for value in values[1:]:
        for axis, (a, b) in enumerate(zip(first, e.sizes(value))):
            if axis != but:
                e.require(
                    equal(a, b), f"operands have sizes {{}} and {{}} in dimension {axis}", a, b
                )


def open_type(element_from: ShapedType, sizes: Sequence[Index]) -> TensorType:
    shape = tuple(size if isinstance(size, int) else None for size in sizes)
    return TensorType(shape, element_from.element)
