"""cvt."""

from __future__ import annotations

import numpy as np

from tilewright.gpu.emulator import rounding
from tilewright.gpu.emulator.decoding import Function, Op, Refusal, Step, apply, instruction
from tilewright.gpu.emulator.instructions.floats import FLOATS, clamp_to_unit, rectify
from tilewright.gpu.emulator.instructions.integers import INTEGERS
from tilewright.gpu.emulator.rounding import MODES, TO_INTEGER, flush, narrow, widen
from tilewright.gpu.emulator.scalars import F32, F64, Scalar
from tilewright.ir.dtypes import Array

_TYPES = f"s8 u8 {INTEGERS} {FLOATS} tf32 e4m3x2 e5m2x2"
_WHOLE_MODES = tuple(f"{mode}i" for mode in MODES)
_FIRST_CHIP = {"bf16": 80, "bf16x2": 80, "f16x2": 80, "tf32": 80, "e4m3x2": 89, "e5m2x2": 89}
_TF32_FRACTION = 10


@instruction("cvt")
def _cvt(op: Op) -> Step:
    result, source = op.type(_TYPES), op.type(_TYPES)
    op.since(max(_FIRST_CHIP.get(type.name, 0) for type in (result, source)))
    count = result.count // source.count
    op.expect(1 + count)
    stages: list[Function] = []
    flushes = op.flag("ftz")
    if count == 2:  # the first operand becomes the upper half
        stages.append(lambda high, low: np.stack([low, high], axis=1).ravel())
    if flushes and source is F32:
        stages.append(flush)
    if not result.is_float:
        stages.append((_float_to_integer if source.is_float else _integer)(op, result, source))
    else:
        stages.append((_float if source.is_float else _integer_to_float)(op, result, source))
        stages += [flush] * (flushes and result is F32)
        stages += [clamp_to_unit] * op.flag("sat") + [rectify] * op.flag("relu")

    def function(*operands: Array) -> Array:
        value: Array = stages[0](*operands)
        for stage in stages[1:]:
            value = stage(value)
        return value

    readers = [op.source(operand, source, wider=True) for operand in op.operands[1:]]
    return apply(function, op.target(op.operands[0], result, wider=True), readers)


def _integer(op: Op, result: Scalar, source: Scalar) -> Function:
    if not op.flag("sat"):
        return lambda x: x.astype(result.dtype)
    wanted, held = np.iinfo(result.dtype), np.iinfo(source.dtype)
    low, high = max(wanted.min, held.min), min(wanted.max, held.max)
    return lambda x: np.clip(x, low, high).astype(result.dtype)


def _float_to_integer(op: Op, result: Scalar, source: Scalar) -> Function:
    to_whole, limits = TO_INTEGER[op.choice(*_WHOLE_MODES)[:2]], np.iinfo(result.dtype)
    op.flag("sat")  # which it does anyway
    top_bit = np.array(1 << result.bits - 1, result.raw.dtype).view(result.dtype)
    of_nan = top_bit if source is F64 or result.bits == 64 else result.dtype.type(0)

    def function(x: Array) -> Array:
        whole = to_whole(widen(x))
        inside = np.maximum(whole, limits.min).astype(result.dtype)
        value = np.where(whole >= float(limits.max), result.dtype.type(limits.max), inside)
        return np.where(np.isnan(whole), of_nan, value)

    return function


def _integer_to_float(op: Op, result: Scalar, source: Scalar) -> Function:
    mode = op.choice(*MODES)
    if source.bits < 64:
        return lambda x: widen(x) if result is F64 else narrow(widen(x), result.dtype, mode)
    return lambda x: rounding.rounded_sum(
        widen(x >> 32 << 32), widen(x & 0xFFFFFFFF), result.dtype, mode
    )


def _float(op: Op, result: Scalar, source: Scalar) -> Function:
    if result is source and (whole := op.option(*_WHOLE_MODES)):
        return lambda x: TO_INTEGER[whole[:2]](widen(x)).astype(result.dtype)
    fraction = _TF32_FRACTION if result.name == "tf32" else 0
    if result.dtype.itemsize < source.dtype.itemsize or fraction:
        mode = op.choice(*MODES, *["rna"] * bool(fraction))
    elif result is source or result.dtype.itemsize > source.dtype.itemsize:
        op.flag("rn")
        return lambda x: widen(x).astype(result.dtype)
    else:
        mode = op.option(*MODES) or "rn"
    if not op.flag("satfinite"):
        if result.dtype.itemsize == 1:
            raise Refusal("needs .satfinite")
        return lambda x: narrow(x, result.dtype, mode, fraction)
    info = rounding.float_limits(result.dtype)
    largest = (2 - 2.0**-fraction) * 2.0 ** (info.maxexp - 1) if fraction else float(info.max)
    return lambda x: narrow(np.clip(widen(x), -largest, largest), result.dtype, mode, fraction)
