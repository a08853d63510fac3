"""Atomic operations. Threads that meet at one address take their turns in order of number."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tilewright.gpu.emulator.decoding import Function, Op, Step, instruction
from tilewright.gpu.emulator.instructions.moves import SCOPES, drop_cache_hints, gather, space_of
from tilewright.gpu.emulator.memory import Touch
from tilewright.gpu.emulator.races import Access
from tilewright.gpu.emulator.rounding import flush, narrow, widen
from tilewright.gpu.emulator.scalars import F32, F64, Scalar, opaque
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

_NUMBERS = "s32 u32 s64 u64"
_OPERATIONS: dict[str, tuple[Function, str]] = {
    "add": (np.add, f"{_NUMBERS} f16 f16x2 bf16 bf16x2 f32 f64"),
    "min": (np.minimum, _NUMBERS),
    "max": (np.maximum, _NUMBERS),
    "and": (np.bitwise_and, "b32 b64"),
    "or": (np.bitwise_or, "b32 b64"),
    "xor": (np.bitwise_xor, "b32 b64"),
    "inc": (lambda old, limit: np.where(old >= limit, 0, old + 1), "u32"),
    "dec": (lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1), "u32"),
    "exch": (lambda old, new: new, "b32 b64 b128"),
    "cas": (lambda old, expected, new: np.where(old == expected, new, old), "b16 b32 b64 b128"),
}


def _turns(offsets: Array) -> Iterator[Array]:
    """The accesses in rounds, none of which has an address twice."""
    order = np.argsort(offsets, kind="stable")
    ordered = offsets[order]
    turn = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    by_turn = order[np.argsort(turn, kind="stable")]
    yield from np.split(by_turn, np.cumsum(np.bincount(turn))[:-1])


def _float_sum(type: Scalar, space: str) -> Function:
    if type is F32 and space == "global":  # only there does the hardware flush
        return lambda a, b: flush(flush(a) + flush(b))
    return np.add if type in (F32, F64) else lambda a, b: narrow(widen(a) + widen(b), type.dtype)


@instruction("atom", "red")
def _atomic(op: Op) -> Step:
    drop_cache_hints(op)
    orders = op.option("relaxed", "acquire", "release", "acq_rel") not in ("", "relaxed")
    op.flag(*SCOPES)
    name, length = op.choice(*_OPERATIONS), int(op.option("v2", "v4", "v8")[1:] or 1)
    function, allowed = _OPERATIONS[name]
    type, at = op.type(allowed), int(op.name == "atom")
    if type.is_float and type.dtype.itemsize == 2:
        op.choice("noftz")
    op.expect(at + 2 + (name == "cas"))
    space, address = space_of(op, op.operands[at]), op.address(op.operands[at])
    writers = op.targets(op.operands[0], type, length) if at else []
    operands = [op.sources(operand, type, length) for operand in op.operands[at + 1 :]]
    size = type.size * length
    op.polls = bool(at)

    def update(wave: Wave, touch: Touch, values: list[Array]) -> Array:
        region, offsets = touch.region, touch.offsets
        touch.require_writable()
        if shadow := region.shadow:
            shadow.check_read(wave.order, offsets, size, touch.threads, Access.STRONG)
            shadow.check_write(wave.order, offsets, size, touch.threads, Access.STRONG)
            shadow.note_write(
                offsets, size, wave.order.stamps(touch.threads, op.line, Access.STRONG)
            )
        combine = _float_sum(type, region.space) if type.is_float else function
        first = region.get(offsets, size)
        found = np.empty_like(first)
        for turn in _turns(offsets):
            old = found[turn] = region.get(offsets[turn], size)
            new = combine(old.view(type.dtype), *(v[turn].view(type.dtype) for v in values))
            region.put(offsets[turn], new.view(old.dtype))
        wave.changes += not np.array_equal(first, region.get(offsets, size))
        wave.count(op.statement, touch, size)
        return found

    def step(wave: Wave, lanes: Lanes) -> None:
        wave.launch.history.fenced |= orders
        columns = [[read(wave).view(type.raw.dtype) for read in readers] for readers in operands]
        values = [lanes.pick(np.stack(c, axis=1).ravel().view(opaque(size))) for c in columns]
        touches = wave.touches(space, address(wave, lanes), size, lanes.threads)
        parts = [update(wave, touch, [v[touch.which] for v in values]) for touch in touches]
        found = gather(touches, parts, lanes.count).view(type.raw.dtype).reshape(-1, length)
        for write, column in zip(writers, found.T.copy()):
            write(wave, lanes, lanes.spread(column))

    return step


@instruction("membar", "fence")
def _fence(op: Op) -> Step:
    op.expect(0)
    op.flag("sc", "acq_rel", "acquire", "release")
    op.choice("gl", *SCOPES)

    def step(wave: Wave, lanes: Lanes) -> None:
        wave.launch.history.fenced = True

    return step
