"""Computing a factor from its stored numbers in registers, exactly as the program says.

A multiprocessor converts integers to floats at an eighth of the rate of its arithmetic, which is
slower than memory delivers them. So a small integer is instead put in the low bits of a float's
mantissa, and that float's own value is subtracted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.runs import Runs
from tilewright.build import bodies
from tilewright.build.contractions import Factor
from tilewright.build.ranges import value_range
from tilewright.build.values import Val
from tilewright.dialects.common import constant_attribute
from tilewright.dialects.encodings import NIBBLES
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Operation, Value
from tilewright.ir.types import BF16, F16, F32, I32, Type, bit_width

_TO_FLOAT = ("arith.sitofp", "arith.uitofp")
_BIAS, _BIAS_BITS = 1.5 * 2**23, 0x4B400000  # an f32 whose neighbours are the integers
_PAIR_BIASES: dict[Type, tuple[int, int]] = {BF16: (128, 0x43004300), F16: (1024, 0x64006400)}
_LOW_NIBBLES = 0x000F000F
_LARGEST_ZERO = 64  # so that every level is exact in bf16
_EXACT = 256  # the integers up to which bf16 and f16 have all


def as_narrow(value: Value, element: Type) -> Value | None:
    """For an f32 that is always some f16 or bf16: the value that is to be rounded to that type."""
    if (op := value.made_by("arith.extf")) and op.operands[0].type == element:
        rounding = op.operands[0].made_by("arith.truncf")
        is_plain = rounding and rounding.operands[0].type == F32 and _rounds_to_nearest(rounding)
        return rounding.operands[0] if rounding and is_plain else op.operands[0]
    if op := value.made_by(*_TO_FLOAT):
        low, high = value_range(op.operands[0])
        is_small = low >= -_EXACT and high <= _EXACT and (low >= 0 or op.name == _TO_FLOAT[0])
        return value if is_small or bit_width(op.operands[0].type) <= 8 else None
    return None


def _rounds_to_nearest(truncation: Operation) -> bool:
    return "roundingmode" not in truncation.attributes


class Dequantiser:
    """For one run of one column. What its places have in common is computed once."""

    def __init__(
        self, view: Structured, factor: Factor, runs: Runs, loaded: Sequence[Sequence[Val]]
    ):
        self.e, self.view, self.factor = loaded[0][0].e, view, factor
        self.runs, self.loaded = runs, loaded
        self._stored = view.body.arguments[factor.operand]
        self._made: dict[Any, Val] = {}

    def single(self, value: Value, place: int) -> Val:
        """A value of the op's body."""
        if value.block is not self.view.body:
            return self.e.val(value)
        if (op := value.op) is None:
            if not is_array(operand := self.view.operands[value.index]):
                return self.e.val(operand)
            return self.runs.element(self.loaded, self.factor.operands.index(value.index), place)
        if self.runs.bits == 4 and value.type == F32 and (level := self._level(value)):
            return self._wide_level(place, *level)
        operands = [self.single(operand, place) for operand in op.operands]
        if (key := (value, *(x.value for x in operands))) not in self._made:
            self._made[key] = self._apply(op, operands, value.index)
        return self._made[key]

    def _wide_level(self, place: int, is_signed: bool, zero: int) -> Val:
        number, nibble = divmod(self.runs.offsets[0][place], NIBBLES)
        sign = 8 if is_signed else 0
        biased = _masked(self.loaded[0][number] >> 4 * nibble, 15, _BIAS_BITS | sign)
        return biased.bitcast(F32) - (_BIAS + zero + sign)

    def _apply(self, op: Operation, operands: Sequence[Val], result: int) -> Val:
        if op.name in _TO_FLOAT and op.result.type in (F32, F16, BF16):
            (x,), low, high = operands, *value_range(op.operands[0])
            is_unsigned = op.name == _TO_FLOAT[1]
            if bit_width(x.type) <= 16 or (-(2**16) * (not is_unsigned) <= low and high < 2**16):
                wide = (x.to(I32, is_unsigned) + _BIAS_BITS).bitcast(F32) - _BIAS
                return wide.to(op.result.type)
        copies: dict[Any, Any] = dict(zip(op.operands, self.e.values(operands)))
        return self.e.val(self.e.insert(op.clone(copies)).results[result])

    def pair(self, value: Value, place: int, element: Type) -> Val:
        """A word of what `as_narrow` gave, at an even place and the next."""
        own, bits = self.runs.offsets[0][place : place + 2], self.runs.bits
        if own[0] % 2 == 0 and own[1] == own[0] + 1:
            if value is self._stored:
                return self.loaded[0][own[0] // 2]
            if bits == 4 and (word := self._scaled_nibbles(value, place, element)) is not None:
                return word
        low, high = (self.single(value, place + n).to(F32) for n in (0, 1))
        return ptx.pack(self.e, low, high, element)

    def _scaled_nibbles(self, value: Value, place: int, element: Type) -> Val | None:
        """`(nibble - zero) * scale` of a 16-bit scale is exact in f32, so it is rounded only once.
        One multiplication of pairs gives the same bits."""
        product = value.made_by("arith.mulf")
        if product is None:
            level = self._level(value)
            return None if level is None else self._levels(place, *level, element)
        for first, second in (product.operands, product.operands[::-1]):
            widening = second.made_by("arith.extf")
            scale = widening.operands[0] if widening else second
            level, reads = self._level(first), bodies.dependencies(scale, self.view.body)[1]
            if level and scale.type == element and self._stored not in reads:
                low, high = (self.single(scale, place + n) for n in (0, 1))
                if (key := (low.value, high.value)) not in self._made:
                    self._made[key] = ptx.to_bits(low) | ptx.to_bits(high) << 16
                levels = self._levels(place, *level, element)
                return _fma(levels, self._made[key], self._both(-0.0, element), element)
        return None

    def _levels(self, place: int, is_signed: bool, zero: int, element: Type) -> Val:
        e, (bias, bias_bits) = self.e, _PAIR_BIASES[element]
        number, byte = divmod(self.runs.offsets[0][place] // 2, 4)
        word = self.loaded[0][number]
        text = f"prmt.b32 $0, $1, $2, {(4 + byte) << 8 | byte};"
        (spread,) = ptx.asm(e, text, [word, word >> 4], [I32], pure=True)
        biased = _masked(spread, _LOW_NIBBLES, bias_bits | (0x00080008 if is_signed else 0))
        start = bias + zero + (8 if is_signed else 0)
        return _fma(biased, self._both(1.0, element), self._both(-start, element), element)

    def _both(self, number: float, element: Type) -> Val:
        if (key := (repr(number), element)) not in self._made:
            bits = ptx.to_bits(self.e.const(float(number), element))
            self._made[key] = bits | bits << 16
        return self._made[key]

    def _level(self, value: Value) -> tuple[bool, int] | None:
        """If the value is the stored nibble less a constant: whether that is signed, and which."""
        if (op := value.op) is None or not op.operands:
            return None
        name, source = op.name.removeprefix("arith."), op.operands[0]
        if name in ("extsi", "sitofp", "extui", "uitofp") and source is self._stored:
            found: tuple[bool, int] | None = name in ("extsi", "sitofp"), 0
        else:
            found = self._level(source)
            if found is None or (name in ("extui", "uitofp") and found != (False, 0)):
                return None
            if name in ("subf", "subi", "addf", "addi"):
                number = getattr(constant_attribute(op.operands[1]), "value", 0.5)
                zero = found[1] + (number if name.startswith("sub") else -number)
                if not abs(zero) <= _LARGEST_ZERO or zero % 1:
                    return None
                found = found[0], int(zero)
            elif name not in ("extsi", "sitofp", "extui", "uitofp", "extf", "truncf"):
                return None
        return found if bit_width(value.type) >= (16 if "f" in name else 8) else None


def _masked(word: Val, mask: int, flipped: int) -> Val:
    """`word & mask ^ flipped`, for which ptxas would take two instructions."""
    text = f"lop3.b32 $0, $1, {mask}, $2, {0xF0 & 0xCC ^ 0xAA};"
    return ptx.asm(word.e, text, [word, word.e.const(flipped, I32)], [I32], pure=True)[0]


def _fma(a: Val, b: Val, c: Val, element: Type) -> Val:
    return ptx.asm(a.e, f"fma.rn.{element}x2 $0, $1, $2, $3;", [a, b, c], [I32], pure=True)[0]
