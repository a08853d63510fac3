"""Chooses a kernel for each structured op, and puts it in the op's place."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.codegen import bodies
from tilewright.codegen.buffers import top_level
from tilewright.codegen.nest import Nest
from tilewright.cpu import contraction
from tilewright.cpu.attention import AttentionKernel
from tilewright.cpu.chips import Chip
from tilewright.cpu.loops import LoopKernel, kept_in_register
from tilewright.dialects.linalg_ext import attention, is_attention
from tilewright.dialects.structured import Structured, structured
from tilewright.ir import Operation, Trait
from tilewright.transforms.decompose import compute
from tilewright.transforms.emitter import Emitter, Index, Val, product


def emit_kernels(module: Operation, chip: Chip) -> None:
    """Replace each structured op by vectorised loops that run on the thread pool."""
    for op in list(module.walk()):
        if op.name == "memref.copy":
            compute(Emitter.before(op), [op["source"]], op["target"], lambda x, _: x)
            op.erase()
    # From the last to the first, so that an op absorbs its fill before that becomes a kernel, and
    # so that an op inside a body is done before the body is copied.
    for op in reversed(list(module.walk())):
        if op.block is not None and (view := structured(op)):
            _emit(Emitter.before(op), view, chip)
            op.erase()


def _emit(e: Emitter, view: Structured, chip: Chip) -> None:
    if is_attention(view.op):
        fused = AttentionKernel(e, attention(view.op), Nest.of(e, view), chip)
        with _kernel(e, view, fused.plan, fused.work):
            fused.emit()
        return
    initial = [_absorb_fill(e, view, output) for output in range(len(view.outputs))]
    nest = Nest.of(e, view)
    operations = sum(op.has(Trait.ELEMENTWISE) and op.name not in _FREE for op in view.body)
    work = product(loop.size for loop in nest.loops) * operations
    if tiled := contraction.match(view, chip):
        with _kernel(e, view, tiled.plan, work):
            tiled.emit(e, nest, initial)
    else:
        loops = LoopKernel(e, nest, chip)
        with _kernel(e, view, loops.plan, work):
            loops.emit(initial)


_FREE = {f"arith.{name}" for name in ("extf", "truncf", "extsi", "extui", "trunci", "index_cast")}


@contextmanager
def _kernel(e: Emitter, view: Structured, plan: str, work: Index) -> Iterator[None]:
    with e.region("tilewright.kernel", work, name=view.op.name, plan=plan):
        yield


def _absorb_fill(e: Emitter, view: Structured, output: int) -> Val | None:
    """If the output is a fresh buffer that has only been filled, erase the fill and give its value.

    The kernel then starts from that value, and saves writing and reading the buffer once.
    """
    buffer, op = view.outputs[output], view.op
    alloc = buffer.made_by("memref.alloc")
    if alloc is None or alloc.block is not op.block or buffer.users[op] > 1:
        return None
    if (
        not kept_in_register(view, output)
        or bodies.has_effects(view.body)
        or buffer in op.captures()
    ):
        return None
    users, earlier, cursor = {top_level(user, alloc) for user in buffer.users}, [], op.previous
    while cursor is not None and cursor is not alloc:
        earlier += [cursor] if cursor in users and cursor.name != "memref.dim" else []
        cursor = cursor.previous
    filler = structured(earlier[0]) if len(earlier) == 1 else None
    if filler is None or not bodies.is_fill(filler):
        return None
    value = bodies.fill_value(e, filler)
    filler.op.erase()
    return value
