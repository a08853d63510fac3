"""Which dimensions a slice keeps, and which it is known to take whole."""

from __future__ import annotations

from tilewright.dialects import views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.structured import structured
from tilewright.ir import Operation, Value
from tilewright.ir.types import TensorType
from tilewright.text.format import mixed


def kept_dims(op: Operation, part: Value) -> list[int]:
    """The dimensions of a slice that its rank-reduced type keeps."""
    sizes = tuple(n if isinstance(n, int) else None for n in mixed(op, "sizes"))
    return views.kept_axes(sizes, part.shaped.shape) or []


def is_strided(op: Operation) -> bool:
    return any(constant_integer(stride) != 1 for stride in mixed(op, "strides"))


def whole_dims(op: Operation, whole: Value) -> list[bool]:
    """For each dimension, whether the slice is known to take all of it."""
    slice = views.Slice.of(op)
    return [
        (constant_integer(offset), constant_integer(stride)) == (0, 1)
        and _origin(size) == _size_origin(whole, dim)
        for dim, (offset, size, stride) in enumerate(zip(slice.offsets, slice.sizes, slice.strides))
    ]


def _origin(size: Value | int) -> object:
    """Equal for two sizes that are known to be."""
    query = size.made_by("tensor.dim") if isinstance(size, Value) else None
    dim = constant_integer(query["index"]) if query else None
    if (
        query
        and dim is not None
        and isinstance((source := query["source"]).type, TensorType)
        and 0 <= dim < source.shaped.rank
    ):
        return _size_origin(source, dim)
    return size


def _size_origin(tensor: Value, dim: int) -> object:
    while (size := tensor.shaped.shape[dim]) is None and (op := tensor.op):
        if view := structured(op):
            tensor = view.outputs[tensor.index]
        elif op.name in ("tensor.insert_slice", "shard.shard"):
            tensor = op["dest" if op.name == "tensor.insert_slice" else "src"]
        elif op.name == "tensor.empty":
            return _origin(op.operands[tensor.shaped.shape[:dim].count(None)])
        elif op.name == "tensor.expand_shape":
            return _origin(mixed(op, "output_shape")[dim])
        elif op.name == "tensor.extract_slice":
            return _origin(mixed(op, "sizes")[kept_dims(op, tensor)[dim]])
        else:
            break
    return (tensor, dim) if size is None else size
