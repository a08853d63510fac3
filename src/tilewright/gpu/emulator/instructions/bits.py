"""Logic, shifts and bit fields."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilewright.gpu.emulator.decoding import Op, Step, apply, instruction
from tilewright.gpu.emulator.instructions.integers import INTEGERS
from tilewright.gpu.emulator.scalars import U32
from tilewright.ir.dtypes import Array

_BITS = "b16 b32 b64"
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# For each of prmt's modes, the byte that goes to place i when the selector's low bits are c.
_PERMUTATIONS: dict[str, Callable[[int, Array], Array]] = {
    "f4e": lambda i, c: c + i,
    "b4e": lambda i, c: (c + 8 - i) & 7,
    "rc8": lambda i, c: c,
    "ecl": lambda i, c: np.maximum(c, i),
    "ecr": lambda i, c: np.minimum(c, i),
    "rc16": lambda i, c: (c & 1) * 2 + (i & 1),
}


def _low_bits(count: Array, like: Array) -> Array:
    """NumPy's shifts, like PTX's, give 0 or the sign when the count is too large."""
    mask: Array = ~(~like.dtype.type(0) << count.astype(like.dtype))
    return mask


@instruction(*_LOGIC)
def _logic(op: Op) -> Step:
    type = op.type(f"pred {_BITS}")
    return op.compute(_LOGIC[op.name], type, type, type)


@instruction("not")
def _not(op: Op) -> Step:
    type = op.type(f"pred {_BITS}")
    return op.compute(np.invert, type, type)


@instruction("cnot")
def _cnot(op: Op) -> Step:
    type = op.type(_BITS)
    return op.compute(lambda a: (a == 0).astype(type.dtype), type, type)


@instruction("lop3")
def _lop3(op: Op) -> Step:
    op.expect(5)
    type, table = op.type("b32"), op.constant(op.operands[4])

    def function(a: Array, b: Array, c: Array) -> Array:
        result = np.zeros_like(a)
        for row in range(8):
            if table >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    readers = [op.source(operand, type) for operand in op.operands[1:4]]
    return apply(function, op.target(op.operands[0], type), readers)


@instruction("shl", "shr")
def _shift(op: Op) -> Step:
    type = op.type(_BITS if op.name == "shl" else f"{_BITS} {INTEGERS}")
    shift = np.left_shift if op.name == "shl" else np.right_shift
    return op.compute(lambda a, n: shift(a, np.minimum(n, 64).astype(a.dtype)), type, type, U32)


@instruction("shf")
def _funnel(op: Op) -> Step:
    left, clamp = op.choice("l", "r") == "l", op.choice("clamp", "wrap") == "clamp"

    def function(low: Array, high: Array, count: Array) -> Array:
        n = np.minimum(count, 32) if clamp else count & 31
        result: Array = high << n | low >> 32 - n if left else high << 32 - n | low >> n
        return result

    return op.compute(function, op.type("b32"), U32, U32, U32)


def _length(a: Array) -> Array:
    """The number of bits up to the highest that is set."""
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    length: Array = np.bitwise_count(a).astype(np.uint32)
    return length


@instruction("popc")
def _popc(op: Op) -> Step:
    return op.compute(lambda a: np.bitwise_count(a).astype(np.uint32), U32, op.type("b32 b64"))


@instruction("clz")
def _clz(op: Op) -> Step:
    type = op.type("b32 b64")
    return op.compute(lambda a: type.bits - _length(a), U32, type)


@instruction("bfind")
def _bfind(op: Op) -> Step:
    type, as_shift = op.type("s32 s64 u32 u64"), op.flag("shiftamt")

    def function(a: Array) -> Array:
        length = _length(np.where(a < 0, ~a, a).view(type.raw.dtype))
        return np.where(as_shift & (length > 0), type.bits - length, length - 1)

    return op.compute(function, U32, type)


@instruction("brev")
def _brev(op: Op) -> Step:
    type = op.type("b32 b64")
    return op.compute(lambda a: _REVERSED_BYTES[a.byteswap().view(np.uint8)], type, type)


@instruction("bfe")
def _bfe(op: Op) -> Step:
    type = op.type("s32 s64 u32 u64")

    def function(a: Array, start: Array, length: Array) -> Array:
        length = (length & 0xFF).astype(a.dtype)
        moved, mask = a >> (start & 0xFF).astype(a.dtype), _low_bits(length, a)
        negative = type.signed & (length > 0) & (moved >> length - 1 & 1 == 1)
        field: Array = np.where(negative, moved | ~mask, moved & mask)
        return field

    return op.compute(function, type, type, U32, U32)


@instruction("bfi")
def _bfi(op: Op) -> Step:
    type = op.type("b32 b64")

    def function(field: Array, base: Array, start: Array, length: Array) -> Array:
        start = (start & 0xFF).astype(base.dtype)
        mask = _low_bits(length & 0xFF, base) << start
        result: Array = base & ~mask | field << start & mask
        return result

    return op.compute(function, type, type, type, U32, U32)


def _bounded(op: Op) -> Callable[[Array], Array]:
    clamp = op.choice("clamp", "wrap") == "clamp"
    return lambda count: np.minimum(count, 32) if clamp else count & 31


@instruction("szext")
def _szext(op: Op) -> Step:
    type, bound = op.type("s32 u32"), _bounded(op)

    def function(a: Array, count: Array) -> Array:
        spare = (32 - bound(count)).astype(a.dtype)
        result: Array = a << spare >> spare
        return result

    return op.compute(function, type, type, U32)


@instruction("bmsk")
def _bmsk(op: Op) -> Step:
    bound = _bounded(op)
    return op.compute(lambda at, n: _low_bits(bound(n), n) << bound(at), op.type("b32"), U32, U32)


@instruction("prmt")
def _prmt(op: Op) -> Step:
    type, mode = op.type("b32"), op.option(*_PERMUTATIONS)

    def function(a: Array, b: Array, selector: Array) -> Array:
        both, result = b.astype(np.uint64) << 32 | a, np.zeros_like(a)
        for place in range(4):
            choice = _PERMUTATIONS[mode](place, selector & 3) if mode else selector >> 4 * place
            byte = (both >> (choice & 7) * 8).astype(np.uint32) & 0xFF
            result |= np.where(choice & 8, (byte >> 7) * 0xFF, byte) << 8 * place
        return result

    return op.compute(function, type, type, type, type)
