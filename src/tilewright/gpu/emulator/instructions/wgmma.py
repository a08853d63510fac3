"""A warpgroup's matrix multiply.

The product is worked out when the instruction starts. That cannot be observed, because until the
wait it is a fault to touch its accumulators, or to write its operands in registers or in memory.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilewright.gpu.emulator.decoding import Op, Reader, Refusal, Step, instruction
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.instructions import mma
from tilewright.gpu.emulator.instructions.copies import Groups
from tilewright.gpu.emulator.instructions.warps import aligned, whole
from tilewright.gpu.emulator.memory import Touch
from tilewright.gpu.emulator.races import Access
from tilewright.gpu.emulator.scalars import PRED, U32, U64, WARP, Scalar
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

GROUP = 4 * WARP
_CHUNK = 16  # the bytes that a swizzle moves as one
_DEPTH = 32  # the bytes of K, whatever the type
_SWIZZLES = (16, 128, 64, 32)  # the bytes in a row of the pattern, by the descriptor's top bits
_SHAPE = re.compile(r"m64n(\d+)k(\d+)")


@dataclass(eq=False)
class _Multiply:
    line: int
    shape: str
    registers: list[Array]  # says whose call's slots these are
    accumulators: set[int]
    factors: set[int]
    tiles: list[Touch]


class _Multiplies(Groups[_Multiply]):
    def __init__(self, wave: Wave):
        super().__init__(wave)
        self.fenced = np.zeros(wave.geometry.size, np.bool_)
        self.touched: dict[int, tuple[Array, int]] = {}  # since a fence: by whom, and on what line


@lru_cache(maxsize=1024)
def chunk_addresses(descriptor: int, rows: int, transposed: bool) -> Array:
    """Where a tile's 16-byte chunks lie: as [row, chunk of K], or transposed [k, chunk of rows]."""
    start, leading, stride = ((descriptor >> at & 0x3FFF) * _CHUNK for at in (0, 16, 32))
    width = _SWIZZLES[descriptor >> 62]
    per_row = width // _CHUNK
    if transposed:
        line, chunk = np.ogrid[: _DEPTH // 2, : rows // 8]
        between_lines, between_chunks = (stride, leading) if per_row > 1 else (leading, stride)
    else:
        line, chunk = np.ogrid[:rows, : _DEPTH // _CHUNK]
        between_lines, between_chunks = stride, leading
    address = start + line % 8 * width + line // 8 * between_lines
    address = address + chunk % per_row * _CHUNK + chunk // per_row * between_chunks
    swizzled: Array = address ^ (address >> 7) % per_row * _CHUNK
    return swizzled.ravel()


def _uniform(lanes: Lanes, values: Array, what: str) -> Array:
    """The one value that each warpgroup has."""
    rows = lanes.pick(values).reshape(-1, GROUP)
    if (odd := (rows != rows[:, :1]).ravel()).any():
        deed = f"has another {what} than the rest of its warpgroup"
        raise Fault(Kind.INVALID, lanes.threads[odd.argmax()], deed)
    return rows[:, 0]


@dataclass(frozen=True)
class _Tile:
    """An operand in shared memory."""

    descriptor: Reader
    type: Scalar
    rows: int
    transposed: bool

    def read(self, wave: Wave, lanes: Lanes) -> tuple[Array, Touch]:
        """Its numbers as [warpgroup, row, k], and where they are."""
        descriptors = _uniform(lanes, self.descriptor(wave), "descriptor")
        if (shifted := descriptors >> 49 & 7).any():
            deed = "has a descriptor with a base offset, which is not emulated"
            raise Fault(Kind.INVALID, lanes.threads[GROUP * shifted.argmax()], deed)
        tiles = [chunk_addresses(d, self.rows, self.transposed) for d in descriptors.tolist()]
        leaders = lanes.threads[::GROUP].repeat(len(tiles[0]))
        (touch,) = wave.touches("shared", np.concatenate(tiles), _CHUNK, leaders)
        if shadow := wave.shared.shadow:
            for reader in (leaders, leaders + GROUP - 1):
                shadow.check_read(wave.order, touch.offsets, _CHUNK, reader, Access.WARPGROUP)
        values = mma.numbers(wave.shared.get(touch.offsets, _CHUNK), self.type)
        if self.transposed:
            return values.reshape(len(tiles), -1, self.rows).transpose(0, 2, 1), touch
        return values.reshape(len(tiles), self.rows, -1), touch


def _warpgroup(op: Op, *operands: int) -> None:
    if op.slots.target != "sm_90a":
        raise Refusal(f"needs sm_90a, but the target is {op.slots.target}")
    aligned(op, GROUP)
    op.expect(*operands)


def _form(op: Op) -> tuple[str, int, Scalar, Scalar, Scalar]:
    shape = op.option(*filter(_SHAPE.fullmatch, op.modifiers))
    d, a, b = op.type("f16 f32 s32"), op.type(" ".join(mma.FORMS)), op.type(" ".join(mma.FORMS))
    sums = mma.FORMS[a.name]
    if mma.FORMS[b.name] is not sums or d.name not in sums[0].split():
        raise Refusal("does not have those types")
    n, k = map(int, re.findall(r"\d+", shape)[1:]) if shape else (0, 0)
    if n not in range(8, 257, 8) or k * a.size != _DEPTH:
        raise Refusal("does not have that shape")
    return shape, n, d, a, b


@instruction("wgmma.mma_async")
def _multiply(op: Op) -> Step:
    shape, n, d, a, b = _form(op)
    in_registers = len(op.operands) > 1 and isinstance(op.operands[1], tuple)
    _warpgroup(op, 4 + 2 * d.is_float + (2 - in_registers) * (a.size == 2))
    saturates, options = not d.is_float and op.flag("satfinite"), op.operands[4:]
    signs, flips = list(map(op.constant, options[:2])), list(map(op.constant, options[2:]))
    if not set(signs) <= {1, -1} or not set(flips) <= {0, 1}:
        raise Refusal("needs scales of 1 or -1, and transpositions of 0 or 1")
    *_, flips_a, flips_b = 0, 0, *flips
    left = op.sources(op.operands[1], U32, 4) if in_registers else []
    factors, count = set(op.reads), n // 2 * d.size // 4
    tiles = [] if left else [_Tile(op.source(op.operands[1], U64), a, 64, bool(flips_a))]
    tiles.append(_Tile(op.source(op.operands[2], U64), b, n, bool(flips_b)))
    keeps = op.source(op.operands[3], PRED)
    old = op.sources(op.operands[0], mma.register_of(d), count)
    writers = op.targets(op.operands[0], mma.register_of(d), count)
    op.reads, op.asynchronous = list(factors), True

    def step(wave: Wave, lanes: Lanes) -> None:
        groups = whole(wave, lanes, GROUP)
        values, touches = zip(*(tile.read(wave, lanes) for tile in tiles))
        work = _Multiply(
            op.line, shape, wave.registers, set(op.writes), set(factors), list(touches)
        )
        _start(wave, lanes, work)
        x = mma.factor(mma.held(wave, lanes, left), a, 16) if left else values[0]
        product = x.reshape(groups, 64, -1) @ values[-1].transpose(0, 2, 1)
        if signs.count(-1) == 1:
            product = -product
        sums, kept = mma.held(wave, lanes, old), lanes.pick(keeps(wave))
        sums = sums if kept.all() else np.where(kept, sums, sums.dtype.type(0))
        result = mma.accumulate(product.reshape(-1, 16, n), sums, d, d, saturates)
        mma.put(wave, lanes, writers, result)

    return step


def _start(wave: Wave, lanes: Lanes, work: _Multiply) -> None:
    unit = wave.unit(_Multiplies)
    if (early := lanes.where(~unit.fenced)).count:
        raise Fault(Kind.MISSING_FENCE, early.threads[0], "starts a wgmma before any wgmma.fence")
    for slot in unit.touched.keys() & (work.accumulators | work.factors):
        mask, line = unit.touched[slot]
        if (early := lanes.where(mask)).count:
            deed = "starts a wgmma with no wgmma.fence since one of its registers was written"
            raise Fault(Kind.MISSING_FENCE, early.threads[0], deed, ("it was written here", line))
    for other, mask, _ in unit.pending:
        clash = other.accumulators & work.factors or other.factors & work.accumulators
        if clash or (other.shape != work.shape and other.accumulators & work.accumulators):
            _refuse_if_shared(wave, lanes, other, mask)
    if shadow := wave.shared.shadow:
        for touch in work.tiles:
            shadow.hold(touch.offsets, work.line, 1)
    unit.start(work, lanes)


def _refuse_if_shared(wave: Wave, lanes: Lanes, work: _Multiply, mask: Array) -> None:
    if work.registers is wave.registers and (early := lanes.where(mask)).count:
        deed = "uses a register of a wgmma before the wait for it"
        raise Fault(Kind.IN_FLIGHT, early.threads[0], deed, ("the wgmma started here", work.line))


@instruction("wgmma.fence")
def _fence(op: Op) -> Step:
    _warpgroup(op, 0)

    def step(wave: Wave, lanes: Lanes) -> None:
        unit = wave.unit(_Multiplies)
        unit.fenced |= lanes.mask
        others = unit.touched.items() if lanes.partial else ()
        unit.touched = {slot: (mask & ~lanes.mask, line) for slot, (mask, line) in others}

    return step


@instruction("wgmma.commit_group")
def _commit(op: Op) -> Step:
    _warpgroup(op, 0)
    return lambda wave, lanes: wave.unit(_Multiplies).commit(lanes)


@instruction("wgmma.wait_group")
def _wait(op: Op) -> Step:
    _warpgroup(op, 1)
    keep = op.constant(op.operands[0])

    def step(wave: Wave, lanes: Lanes) -> None:
        finished = wave.unit(_Multiplies).wait(lanes, keep)
        if shadow := wave.shared.shadow:
            for work, done in finished:
                for touch in work.tiles:
                    which = done[touch.threads]
                    stamps = wave.order.stamps(touch.threads[which], work.line, Access.WARPGROUP)
                    shadow.hold(touch.offsets[which], work.line, -1)
                    shadow.note_read(wave.order, touch.offsets[which], _CHUNK, stamps)

    return step


@instruction("fence.proxy.async")
def _proxy_fence(op: Op) -> Step:
    op.since(90)
    op.expect(0)
    covers_shared = op.option("global", "shared::cta", "shared::cluster") != "global"

    def step(wave: Wave, lanes: Lanes) -> None:
        if covers_shared:
            wave.order.proxy_fences[lanes.warps] = wave.launch.history.now

    return step


def protect_registers(ops: Sequence[Op], steps: list[Step]) -> list[Step]:
    """Add a check to just those steps that use a register which a wgmma may have in flight."""
    watched = {slot for op in ops if op.asynchronous for slot in (*op.reads, *op.writes)}
    copies = [(op.reads[0], op.writes[0]) for op in ops if watched and _is_copy(op) and op.reads]
    while more := {target for source, target in copies if source in watched} - watched:
        watched |= more
    return [
        step if op.asynchronous or watched.isdisjoint(op.reads + op.writes) else _checked(op, step)
        for op, step in zip(ops, steps)
    ]


def _is_copy(op: Op) -> bool:
    """LLVM writes these for values that live across blocks, and ptxas allocates them away."""
    return op.name == "mov" and not any(isinstance(x, tuple) for x in op.operands)


def _checked(op: Op, step: Step) -> Step:
    reads, writes, is_copy = set(op.reads), set(op.writes), _is_copy(op)
    used = reads | writes

    def checked(wave: Wave, lanes: Lanes) -> None:
        unit = wave.unit(_Multiplies)
        for work, mask, _ in unit.pending:
            if is_copy and reads & work.accumulators:
                work.accumulators |= writes
            elif used & work.accumulators or writes & work.factors:
                _refuse_if_shared(wave, lanes, work, mask)
        if not is_copy:
            for slot in writes:
                before = unit.touched.get(slot) if lanes.partial else None
                unit.touched[slot] = lanes.mask | before[0] if before else lanes.mask, op.line
        step(wave, lanes)

    return checked
