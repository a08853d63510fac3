"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilewright.gpu.emulator.decoding import Op, Refusal, Step, instruction
from tilewright.gpu.emulator.scalars import PRED, S32, U32, Scalar
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

INTEGERS = "s16 s32 s64 u16 u32 u64"
_PACKED = f"{INTEGERS} s16x2 u16x2"


def _saturate(x: Array) -> Array:
    return np.clip(x, -(2**31), 2**31 - 1).astype(np.int32)


def _carrying(op: Op, type: Scalar, left: Callable[[Wave], Array], subtract: bool) -> Step:
    """Adds the last operand, with the carry flag in (addc, subc, madc) or out (.cc)."""
    flag = op.slots.slot("carry", lambda wave, _: np.zeros(wave.geometry.size, PRED.dtype))
    takes, gives, raw = op.name.endswith("c"), op.flag("cc"), type.raw
    right, write = op.source(op.operands[-1], raw), op.target(op.operands[0], raw)

    def step(wave: Wave, lanes: Lanes) -> None:
        a, b, old = left(wave).view(raw.dtype), right(wave), wave.registers[flag]
        first = a - b if subtract else a + b
        second = first - (old & takes).astype(a.dtype) if subtract else first + (old & takes)
        carry = (a < b) | (second > first) if subtract else (first < a) | (second < first)
        write(wave, lanes, second)
        if gives:
            wave.registers[flag] = np.where(lanes.mask, carry, old)

    return step


@instruction("add", "sub", "addc", "subc", floats=False)
def _add(op: Op) -> Step:
    type, subtract = op.type(_PACKED), op.name.startswith("sub")
    function = np.subtract if subtract else np.add
    if op.name.endswith("c") or "cc" in op.modifiers:
        op.expect(3)
        return _carrying(op, type, op.source(op.operands[1], type), subtract)
    if type is S32 and op.flag("sat"):
        return op.compute(lambda a, b: _saturate(function(a, b, dtype=np.int64)), S32, S32, S32)
    return op.compute(function, type, type, type)


def _high_half(a: Array, b: Array) -> Array:
    bits = 8 * a.itemsize
    if bits < 64:
        product: Array = np.multiply(a, b, dtype=f"{a.dtype.kind}{2 * a.itemsize}")
        return (product >> bits).astype(a.dtype)
    x, y, low = a.view(np.uint64), b.view(np.uint64), 2**32 - 1
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)
    signed: Array = high - y * (a < 0) - x * (b < 0)
    return signed.view(a.dtype)


def _product(op: Op) -> tuple[Callable[[Array, Array], Array], Scalar, Scalar]:
    type, part = op.type(INTEGERS), op.choice("lo", "hi", "wide")
    if "24" in op.name:
        if type.bits != 32 or part == "wide":
            raise Refusal("needs a 32-bit type, and .lo or .hi")

        def of_24_bits(a: Array, b: Array) -> Array:
            product: Array = np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64)
            return (product >> 16 * (part == "hi")).astype(type.dtype)

        return of_24_bits, type, type
    if part != "wide":
        return np.multiply if part == "lo" else _high_half, type, type
    if type.bits == 64:
        raise Refusal("has no result that wide")
    return lambda a, b: np.multiply(a, b, dtype=type.doubled.dtype), type.doubled, type


@instruction("mul", "mul24", floats=False)
def _mul(op: Op) -> Step:
    product, result, type = _product(op)
    return op.compute(product, result, type, type)


@instruction("mad", "madc", "mad24", floats=False)
def _mad(op: Op) -> Step:
    product, result, type = _product(op)
    if op.name == "madc" or "cc" in op.modifiers:
        op.expect(4)
        a, b = (op.source(operand, type) for operand in op.operands[1:3])
        return _carrying(op, result, lambda wave: product(a(wave), b(wave)), False)
    return op.compute(lambda a, b, c: product(a, b) + c, result, type, type, result)


@instruction("div", "rem", floats=False)
def _divide(op: Op) -> Step:
    type = op.type(INTEGERS)

    def function(a: Array, b: Array) -> Array:
        rest = np.fmod(a, b)
        # PTX leaves a division by zero unspecified. All ones is at least not plausible.
        return np.where(b == 0, ~type.dtype.type(0), rest if op.name == "rem" else (a - rest) // b)

    return op.compute(function, type, type, type)


@instruction("abs", "neg", floats=False)
def _sign(op: Op) -> Step:
    type = op.type("s16 s32 s64")
    return op.compute(np.abs if op.name == "abs" else np.negative, type, type)


@instruction("min", "max", floats=False)
def _extreme(op: Op) -> Step:
    type, function = op.type(_PACKED), np.minimum if op.name == "min" else np.maximum
    if op.flag("relu"):
        return op.compute(lambda a, b: np.maximum(function(a, b), 0), type, type, type)
    return op.compute(function, type, type, type)


@instruction("sad")
def _sad(op: Op) -> Step:
    type = op.type(INTEGERS)
    return op.compute(lambda a, b, c: c + np.where(a < b, b - a, a - b), type, type, type, type)


@instruction("dp4a", "dp2a")
def _dot(op: Op) -> Step:
    count = int(op.name[2])
    start = 2 * (count == 2 and op.choice("lo", "hi") == "hi")
    left, right = op.type("s32 u32"), op.type("s32 u32")

    def function(a: Array, b: Array, c: Array) -> Array:
        x = a.view(f"{left.dtype.kind}{4 // count}").reshape(-1, count).astype(np.int64)
        y = b.view(f"{right.dtype.kind}1").reshape(-1, 4)[:, start : start + count]
        total: Array = (x * y).sum(axis=1).astype(np.uint32) + c
        return total

    return op.compute(function, U32, U32, U32, U32)
