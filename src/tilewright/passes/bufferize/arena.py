"""Puts the static buffers of straight-line code in one allocation, which is called its arena.

    %a = memref.alloc() : memref<8xf32>        %arena = memref.alloc() : memref<128xi8>
    %b = memref.alloc() : memref<8xf32>        %a = memref.view %arena[%c0][]
    memref.dealloc %a                    =>    %b = memref.view %arena[%c64][]
    %c = memref.alloc() : memref<4xf32>        %c = memref.view %arena[%c0][]
    memref.dealloc %b, and %c                  memref.dealloc %arena

So a kernel writes memory that is still in a cache, whatever the sizes of the arrays that were
there. The arena is an ordinary buffer of its call, which frees it after an error too.
"""

from __future__ import annotations

from collections.abc import Mapping

from tilewright.dialects import func
from tilewright.dialects.tilewright import ORIGINS
from tilewright.ir import Block, Builder, Operation
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import I8, MemRefType
from tilewright.passes.bufferize.buffers import alias_users, top_level
from tilewright.passes.bufferize.offsets import Lifetime, assign_offsets

ALIGNMENT = 64
# The allocator keeps twice this of freed buffers. So an arena's pages serve the next call, and the
# unused part of one is no more than its buffers would have left with the allocator.
MOST_BYTES = 128 << 20


def plan_arenas(module: Operation) -> None:
    """Give the static buffers that a block both makes and frees their places in one allocation."""
    for function in func.functions(module).values():
        ops = list(function.walk())
        # Each level of a recursion would hold a whole arena.
        if not any(op.name in func.CALLS and ORIGINS not in op.attributes for op in ops):
            for block in dict.fromkeys(op.block for op in ops if op.name == "memref.alloc"):
                assert block is not None
                _plan(block)


def _plan(block: Block) -> None:
    positions = {op: position for position, op in enumerate(block)}
    frees = {op: free for op in positions if (free := _free_of(op))}
    if len(frees) < 2:
        return
    lifetimes = [_lifetime(alloc, free, positions) for alloc, free in frees.items()]
    offsets = assign_offsets(lifetimes, MOST_BYTES)
    placed = [each for each in zip(frees, lifetimes, offsets) if each[2] is not None]
    if len(placed) < 2:
        return
    size = max((offset or 0) + lifetime.size for _, lifetime, offset in placed)
    arena = Builder.before(placed[0][0]).value("memref.alloc", [[], []], MemRefType((size,), I8))
    last = max((frees[alloc] for alloc, _, _ in placed), key=positions.__getitem__)
    Builder.after(last).op("memref.dealloc", [arena])
    for alloc, _, offset in placed:
        frees[alloc].erase()
        b = Builder.before(alloc)
        view = b.value("memref.view", [arena, b.constant(offset or 0), []], alloc.result.type)
        alloc.replace_with([view])


def _free_of(op: Operation) -> Operation | None:
    """The end of a plain static buffer. One that passes to a loop or to the caller has none."""
    if op.name != "memref.alloc":
        return None
    type = op.result.shaped
    if not type.count or type != MemRefType(type.shape, type.element):
        return None
    frees = [user for user in op.result.users if user.name == "memref.dealloc"]
    return frees[0] if len(frees) == 1 and frees[0].block is op.block else None


def _lifetime(alloc: Operation, free: Operation, positions: Mapping[Operation, int]) -> Lifetime:
    """It starts at the first access, which may come several kernels after the allocation."""
    type = alloc.result.shaped
    size = (type.count or 0) * byte_size(type.element)
    accesses = (user for user in alias_users(alloc.result) if user.regions or not user.is_pure)
    start = min(positions[top_level(user, alloc)] for user in accesses)
    return Lifetime(start, positions[free], -(-size // ALIGNMENT) * ALIGNMENT)
