"""Passes that settle the lifetime of buffers, and which of them the caller provides."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.dialects import func
from tilewright.dialects.bufferization import TAKES_BUFFER
from tilewright.dialects.common import constant_integer
from tilewright.ir import Builder, Operation, Trait, Value, symbols
from tilewright.ir.attributes import DenseArray, IntegerAttr
from tilewright.ir.types import FunctionType, MemRefType, element_of, shape_of

DESTINATIONS = "tilewright.destinations"
"""On the entry function, for each added argument: its result's number, then for each size either
the size, or the argument and the axis that it is the size of."""

_RESHAPES = ("memref.cast", "memref.expand_shape", "memref.collapse_shape")


def top_level(user: Operation, anchor: Operation) -> Operation:
    """The op in the block of `anchor` that is or holds `user`."""
    return next(op for op in (user, *user.ancestors()) if op.block is anchor.block)


def free_memrefs(module: Operation) -> None:
    """Free the program's own memrefs after their last use, whatever it says itself.

    So a `memref.dealloc` that comes too early, or twice, can do no harm. A buffer that leaves its
    block is freed when the call ends.
    """
    for op in list(module.walk()):
        if op.name == "memref.dealloc":
            op.erase()
    positions = {op: position for position, op in enumerate(module.walk())}
    for op in positions:
        if op.name in ("memref.alloc", "memref.alloca"):
            if any(map(takes_buffer, op.result.users)):
                continue
            users = {top_level(user, op) for user in _alias_users(op.result)}
            last = max(users, key=positions.__getitem__, default=op)
            if not last.has(Trait.TERMINATOR):
                Builder.after(last).op("memref.dealloc", [op.result])


def takes_buffer(op: Operation) -> bool:
    """Whether the op makes a tensor of a buffer itself, which is then the tensor's to free."""
    if op.name != "bufferization.to_tensor" or TAKES_BUFFER not in op.attributes:
        return False
    alloc = op["buffer"].made_by("memref.alloc")
    if alloc is None or alloc.block is not op.block:
        return False
    users, later = {top_level(user, alloc) for user in _alias_users(alloc.result)}, op.next
    while later is not None and later not in users:
        later = later.next
    return later is None and getattr(alloc.result.type, "layout", None) is None


def _alias_users(buffer: Value) -> Iterator[Operation]:
    """Every op that uses the buffer, or anything that could be a view of it."""
    home, seen, pending = buffer.block, {buffer}, [buffer]
    while pending:
        for user in pending.pop().users:
            yield user
            leaves = user.has(Trait.TERMINATOR) and user.block is not home
            holder = user.parent if leaves else user
            assert holder is not None
            blocks = (block for region in holder.regions for block in region.blocks)
            for value in (*holder.results, *(v for block in blocks for v in block.arguments)):
                if isinstance(value.type, MemRefType) and value not in seen:
                    seen.add(value)
                    pending.append(value)


def entry_function(module: Operation) -> Operation:
    """The one public function of a module that is being compiled."""
    return next(filter(symbols.is_public, func.functions(module).values()))


def pass_destinations(module: Operation) -> None:
    """Let the caller provide each result whose size it can tell from the arguments."""
    function = entry_function(module)
    returned, records, kept = function.body.terminator, [], []
    _box_results(returned)
    for value in set(returned.operands):
        _allocate_with_units(value)
    allocs = [_allocation_of(value, function) for value in returned.operands]
    shapes = [
        _shape_from_arguments(value, alloc, function) if alloc else None
        for value, alloc in zip(returned.operands, allocs)
    ]
    for number, (alloc, shape) in enumerate(zip(allocs, shapes)):
        if alloc is None or shape is None or allocs.count(alloc) > 1:
            kept.append(returned.operands[number])
        else:
            alloc.replace_with([function.body.add_argument(alloc.result.type, alloc.location)])
            records.append((IntegerAttr(number), *shape))
    returned.set_operands(kept)
    function.attributes.pop("arg_attrs", None)
    function.attributes.pop("res_attrs", None)
    function.attributes[DESTINATIONS] = tuple(records)
    function.attributes["function_type"] = FunctionType(
        tuple(value.type for value in function.body.arguments), tuple(v.type for v in kept)
    )


def _box_results(returned: Operation) -> None:
    """A scalar or a vector is returned in a buffer of its own."""
    b, boxed = Builder.before(returned), []
    for value in returned.operands:
        if not isinstance(value.type, MemRefType):
            box = b.value(
                "memref.alloc", [[], []], MemRefType(shape_of(value.type), element_of(value.type))
            )
            first = [b.constant(0)] * box.shaped.rank
            b.op("vector.store" if first else "memref.store", [value, box, first])
            value = box
        boxed.append(value)
    returned.set_operands(boxed)


def _allocate_with_units(result: Value) -> None:
    """Where a result only adds axes of size 1 to a buffer, make the buffer a view of the result."""
    expand = result.made_by("memref.expand_shape")
    alloc = expand and expand["src"].made_by("memref.alloc")
    if not expand or not alloc or result.shaped.count is not None:
        return
    if [size for size in result.shaped.shape if size != 1] == list(alloc.result.shaped.shape):
        b, groups = Builder.before(alloc), expand.attributes["reassociation"]
        whole = b.value("memref.alloc", [alloc.operands, []], result.type)
        expand.replace_with([whole])
        part = b.value("memref.collapse_shape", [whole], alloc.result.type, reassociation=groups)
        alloc.replace_with([part])


def _allocation_of(value: Value, function: Operation) -> Operation | None:
    """The allocation that `value` is the whole of: through casts, or in static shapes only."""
    chain = [value]
    while view := chain[-1].made_by(*_RESHAPES):
        chain.append(view.operands[0])
    alloc = chain[-1].made_by("memref.alloc")
    is_dense = all(getattr(link.type, "layout", None) is None for link in chain)
    is_cast = all(link.made_by("memref.cast") for link in chain[:-1])
    is_static = all(link.shaped.count is not None for link in chain)
    fits = is_dense and (is_cast or is_static)
    return alloc if alloc and fits and alloc.block is function.body else None


def _shape_from_arguments(
    result: Value, alloc: Operation, function: Operation
) -> list[DenseArray] | None:
    """The allocation's sizes, since a cast may yet fail; but a reshaped result has its own."""
    is_static = None not in (result.shaped.count, alloc.result.shaped.count)
    reshaped = is_static and result.shaped.count == alloc.result.shaped.count
    dynamic, shape = iter(alloc.operands), (result if reshaped else alloc.result).shaped.shape
    sizes = [_size(next(dynamic) if n is None else n, function) for n in shape]
    return None if None in sizes else [DenseArray(size) for size in sizes if size]


def _size(size: Value | int, function: Operation) -> tuple[int, ...] | None:
    while (number := constant_integer(size)) is None:
        assert isinstance(size, Value)
        dim = size.made_by("memref.dim")
        if dim is None:
            return None
        source, axis = dim["source"], constant_integer(dim["index"]) or 0
        while source.shaped.shape[axis] is None and (cast := source.made_by("memref.cast")):
            source = cast["source"]
        if (static := source.shaped.shape[axis]) is not None:
            return (static,)
        if source.owner is function.body:
            return source.index, axis
        if (alloc := source.made_by("memref.alloc")) is None:
            return None
        size = alloc.operands[source.shaped.shape[:axis].count(None)]
    return (number,) if number >= 0 else None
