"""A warp's matrix instructions, with the fragment layouts of the PTX manual.

Lane 4g + t holds parts of row g, and of row g + 8 where there are 16 rows. Along a row, the four
lanes t take turns, each with one register's worth of adjacent elements of A, or two elements of C.
B is held as A is, with its columns for rows. Registers go down first, then along.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.gpu.emulator.decoding import Op, Reader, Refusal, Step, Writer, instruction
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.instructions.moves import space_of
from tilewright.gpu.emulator.instructions.warps import aligned, whole
from tilewright.gpu.emulator.memory import Touch
from tilewright.gpu.emulator.rounding import widen
from tilewright.gpu.emulator.scalars import F64, TYPES, U32, WARP, Scalar, opaque
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

_ROW = 16  # the bytes in a row of an 8x8 matrix
# By the type of the factors: the types of the sums, and each shape with the first chip to have it.
_EIGHT_BIT_FLOATS = "f16 f32", {"m16n8k16": 89, "m16n8k32": 89}
_EIGHT_BIT_INTEGERS = "s32", {"m8n8k16": 75, "m16n8k16": 80, "m16n8k32": 80}
FORMS = {
    "f16": ("f16 f32", {"m16n8k8": 75, "m16n8k16": 80}),
    "bf16": ("f32", {"m16n8k8": 80, "m16n8k16": 80}),
    "tf32": ("f32", {"m16n8k4": 80, "m16n8k8": 80}),
    "f64": ("f64", {"m8n8k4": 80, "m16n8k4": 90, "m16n8k8": 90, "m16n8k16": 90}),
    **dict.fromkeys(("e4m3", "e5m2"), _EIGHT_BIT_FLOATS),
    **dict.fromkeys(("s8", "u8"), _EIGHT_BIT_INTEGERS),
}


def register_of(type: Scalar) -> Scalar:
    return F64 if type is F64 else TYPES["b32"] if type.size < 4 else type


def numbers(bits: Array, type: Scalar) -> Array:
    """Factors as f64, in which their products are exact. tf32 ignores the low 13 bits."""
    if type.name == "tf32":
        bits = bits.view(np.uint32) & np.uint32(0xFFFFE000)
    return widen(bits.view(type.dtype))


def held(wave: Wave, lanes: Lanes, readers: Sequence[Reader]) -> Array:
    """Registers as [register, thread]."""
    values = np.concatenate([read(wave) for read in readers]).reshape(len(readers), -1)
    return values if lanes.full else values.take(lanes.threads, axis=1)


def factor(registers: Array, type: Scalar, rows: int) -> Array:
    """From A's or B's registers to [warp, row, k]."""
    warps = registers.shape[1] // WARP
    parts = registers.reshape(-1, rows // 8, warps, 8, 4).transpose(2, 1, 3, 0, 4)
    return numbers(np.ascontiguousarray(parts), type).reshape(warps, rows, -1)


def accumulate(
    product: Array, old: Array | None, type: Scalar, result: Scalar, saturates: bool
) -> Array:
    """Add [warp, row, column] to C's registers, which hold `type`, giving D's."""
    warps, rows, columns = product.shape
    parts = product.reshape(warps, rows // 8, 8, columns // 8, 4, 2)
    # Two f16 neighbours share a register, where wider ones have one each.
    if type.size == 2:
        total = parts.transpose(3, 1, 0, 2, 4, 5)
    else:
        total = parts.transpose(3, 1, 5, 0, 2, 4)
    if old is not None:
        total = widen(old.view(type.dtype)).reshape(total.shape) + total
    if type.size != result.size:
        total = total.transpose((0, 1, 5, 2, 3, 4) if type.size == 2 else (0, 1, 3, 4, 5, 2))
    if not result.is_float:
        total = (np.clip(total, -(2**31), 2**31 - 1) if saturates else total).astype(np.int64)
    values = total.astype(result.dtype, order="C").ravel().view(register_of(result).dtype)
    return values.reshape(-1, warps * WARP)


def put(wave: Wave, lanes: Lanes, writers: Sequence[Writer], registers: Array) -> None:
    for write, values in zip(writers, registers):
        write(wave, lanes, lanes.spread(values))


@instruction("mma")
def _mma(op: Op) -> Step:
    aligned(op)
    op.expect(4)
    if (op.choice("row", "col"), op.choice("row", "col")) != ("row", "col"):
        raise Refusal("is emulated only as .row.col")
    d, a, b, c = (op.type(" ".join([*FORMS, "f32", "s32"])) for _ in range(4))
    sums, shapes = FORMS.get(a.name, ("", {}))
    if FORMS.get(b.name) is not FORMS.get(a.name) or not {c.name, d.name} <= set(sums.split()):
        raise Refusal("does not have those types")
    shape, saturates = op.choice(*shapes), not d.is_float and op.flag("satfinite")
    op.since(shapes[shape])
    m, k = int(shape[1:].split("n")[0]), int(shape.split("k")[1])

    def count(type: Scalar, elements: int) -> int:
        return elements * type.size // register_of(type).size // WARP

    left = op.sources(op.operands[1], register_of(a).raw, count(a, m * k))
    right = op.sources(op.operands[2], register_of(b).raw, count(b, 8 * k))
    old = op.sources(op.operands[3], register_of(c), count(c, m * 8))
    writers = op.targets(op.operands[0], register_of(d), count(d, m * 8))

    def step(wave: Wave, lanes: Lanes) -> None:
        whole(wave, lanes)
        x, y = factor(held(wave, lanes, left), a, m), factor(held(wave, lanes, right), b, 8)
        product = x @ y.transpose(0, 2, 1)
        put(wave, lanes, writers, accumulate(product, held(wave, lanes, old), c, d, saturates))

    return step


def _transposed(matrices: Array) -> Array:
    """Takes and gives 8x8 matrices of 16 bits, as rows of four words."""
    flipped = matrices.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1)
    return np.ascontiguousarray(flipped).view(np.uint32)


def _matrix_form(op: Op) -> tuple[int, bool]:
    aligned(op)
    op.expect(2)
    op.choice("m8n8")
    op.choice("b16")
    return int(op.choice("x1", "x2", "x4")[1]), op.flag("trans")


def _rows(wave: Wave, lanes: Lanes, op: Op, space: str, addresses: Array, count: int) -> Touch:
    """Lanes 0 to 7 give the first matrix's rows, 8 to 15 the second's, and so on."""
    whole(wave, lanes)
    givers = [x.reshape(-1, WARP)[:, : 8 * count].ravel() for x in (addresses, lanes.threads)]
    touch, *others = wave.touches(space, givers[0], _ROW, givers[1])
    if others or touch.region is not wave.shared:
        raise Fault(Kind.OUT_OF_BOUNDS, lanes.threads[0], "needs addresses in shared memory")
    wave.count(op.statement, touch, _ROW)
    wave.order.sync_warps(lanes.warps)  # the access is the whole warp's, and no single lane's
    return touch


@instruction("ldmatrix")
def _ldmatrix(op: Op) -> Step:
    op.since(75)
    count, transposes = _matrix_form(op)
    space, address = space_of(op, op.operands[1]), op.address(op.operands[1])
    writers = op.targets(op.operands[0], U32, count)

    def step(wave: Wave, lanes: Lanes) -> None:
        touch = _rows(wave, lanes, op, space, address(wave, lanes), count)
        matrices = touch.load(_ROW, wave.order, op.line).view(np.uint32)
        wave.order.sync_warps(lanes.warps)
        matrices = _transposed(matrices) if transposes else matrices
        registers = matrices.reshape(-1, count, WARP).transpose(1, 0, 2).reshape(count, -1)
        put(wave, lanes, writers, registers)

    return step


@instruction("stmatrix")
def _stmatrix(op: Op) -> Step:
    op.since(90)
    count, transposes = _matrix_form(op)
    space, address = space_of(op, op.operands[0]), op.address(op.operands[0])
    readers = op.sources(op.operands[1], U32, count)

    def step(wave: Wave, lanes: Lanes) -> None:
        touch = _rows(wave, lanes, op, space, address(wave, lanes), count)
        matrices = held(wave, lanes, readers).reshape(count, -1, WARP).transpose(1, 0, 2).ravel()
        matrices = _transposed(matrices) if transposes else matrices
        touch.store(matrices.ravel().view(opaque(_ROW)), wave.order, op.line)
        wave.order.sync_warps(lanes.warps)
        wave.changes += 1

    return step


@instruction("movmatrix")
def _movmatrix(op: Op) -> Step:
    op.since(75)
    aligned(op)
    op.choice("m8n8")
    op.choice("trans")
    op.choice("b16")
    return op.compute(lambda matrices: _transposed(matrices).ravel(), U32, U32)
