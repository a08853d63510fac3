"""The sizes of collectives' results, as MLIR infers them, and casts that hide what it cannot.

`count` is the number of ranks in the op's group, or None where the grid leaves it open.
"""

from __future__ import annotations

from tilewright.ir import Builder, Operation, Value
from tilewright.ir.types import Shape

DIVIDED = {
    "shard.all_slice": "slice_axis",
    "shard.all_to_all": "split_axis",
    "shard.reduce_scatter": "scatter_axis",
    "shard.scatter": "scatter_axis",
}
"""The attribute that names the dimension which a collective divides among its group."""

JOINED = {
    "shard.all_gather": "gather_axis",
    "shard.all_to_all": "concat_axis",
    "shard.gather": "gather_axis",
}
"""The attribute that names the dimension along which a collective joins its group's operands."""


def dimension(op: Operation, table: dict[str, str]) -> int | None:
    return int(op.attributes[table[op.name]].value) if op.name in table else None


def inferred_shape(op: Operation, count: int | None) -> Shape:
    """The result's sizes that follow from the operand's type and from the grid."""
    shape = list(op["input"].shaped.shape)
    divided, joined = dimension(op, DIVIDED), dimension(op, JOINED)
    if divided == joined:
        return tuple(shape)
    if joined is not None:
        size = shape[joined]
        shape[joined] = None if size is None or count is None else size * count
    if divided is not None:
        size = shape[divided]
        shape[divided] = None if size is None or not count or size % count else size // count
    return tuple(shape)


def is_uneven(op: Operation, count: int | None) -> bool:
    """Whether the op only divides, and a static size that is no multiple of its group's."""
    if op.name in JOINED or (dim := dimension(op, DIVIDED)) is None:
        return False
    size = op["input"].shaped.shape[dim]
    return bool(size and count and size % count)


def unproven_dims(op: Operation, count: int | None) -> list[int]:
    """The dimensions for which the result states a size that cannot be inferred."""
    if op.name not in DIVIDED and op.name not in JOINED:
        return []
    pairs = enumerate(zip(inferred_shape(op, count), op.result.shaped.shape))
    return [dim for dim, (inferred, size) in pairs if inferred is None and size is not None]


def hide_uneven_size(op: Operation, count: int | None) -> None:
    """MLIR divides a static size only evenly, so an uneven one is cast to a dynamic one first."""
    if is_uneven(op, count):
        source, dim = op["input"], dimension(op, DIVIDED)
        shape = [None if d == dim else size for d, size in enumerate(source.shaped.shape)]
        hidden = Builder.before(op).value("tensor.cast", [source], source.shaped.with_shape(shape))
        op.set_operands([hidden, *op.operands[1:]])


def hide_unproven_sizes(op: Operation, count: int | None) -> Value:
    """Moves such sizes from a collective's result to a cast after it. Gives what has its type."""
    result, type = op.result, op.result.shaped
    if not (dims := unproven_dims(op, count)):
        return result
    users = list(result.users)
    result.type = type.with_shape([None if d in dims else n for d, n in enumerate(type.shape)])
    cast = Builder.after(op).value("tensor.cast", [result], type)
    for user in users:
        user.set_operands([cast if value is result else value for value in user.operands])
    return cast
