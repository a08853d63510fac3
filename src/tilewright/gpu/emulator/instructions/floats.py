"""Floating-point arithmetic. An approximate instruction gives the nearest value to the truth."""

from __future__ import annotations

import operator
from functools import partial, reduce

import numpy as np

from tilewright.gpu.emulator import rounding
from tilewright.gpu.emulator.decoding import Function, Op, Step, instruction
from tilewright.gpu.emulator.rounding import MODES, flush, narrow, widen
from tilewright.gpu.emulator.scalars import F32, F64, TYPES, Scalar
from tilewright.ir.dtypes import Array

FLOATS = "f16 f16x2 bf16 bf16x2 f32 f64"
_APPROXIMATE: dict[str, tuple[Function, str]] = {
    "ex2": (np.exp2, "f32 f16 f16x2 bf16 bf16x2"),
    "tanh": (np.tanh, "f32 f16 f16x2 bf16 bf16x2"),
    "lg2": (np.log2, "f32"),
    "sin": (np.sin, "f32"),
    "cos": (np.cos, "f32"),
    "rsqrt": (lambda x: 1 / np.sqrt(x), "f32 f64"),
}


def float_type(op: Op, allowed: str = FLOATS) -> Scalar:
    type = op.type(f"{allowed} f32x2" if op.name in ("add", "sub", "mul", "fma") else allowed)
    if type.name == "f32x2":
        op.since(100)
    elif type.name.startswith("bf16"):
        op.since(80 if op.name in ("fma", "abs", "neg", "min", "max") else 90)
    elif type.name.startswith("f16"):
        op.since(80 if op.name in ("min", "max") else 53)
    return type


def clamp_to_unit(x: Array) -> Array:
    clamped: Array = np.where(x > 0, np.minimum(x, x.dtype.type(1)), x.dtype.type(0))
    return clamped


def rectify(x: Array) -> Array:
    return np.where(x <= 0, x.dtype.type(0), x)


def _then(first: Function, second: Function) -> Function:
    return lambda *operands: second(first(*operands))


def _flushing(function: Function) -> Function:
    return lambda *operands: flush(function(*map(flush, operands)))


def _finish(op: Op, function: Function, type: Scalar, count: int) -> Step:
    if op.flag("ftz"):
        function = _flushing(function)
    if op.name in ("add", "sub", "mul", "fma", "mad") and op.flag("sat"):
        function = _then(function, clamp_to_unit)
    if op.name == "fma" and op.flag("relu"):
        function = _then(function, rectify)
    leading = type
    if type is F32 and op.name in ("add", "sub", "fma") and (half := op.option("f16", "bf16")):
        op.since(100)  # from which all operands but the last may be narrower
        leading = TYPES[half]
    return op.compute(function, type, *[leading] * (count - 1), type)


def _rounded(function: Function, exact: Function | None, type: Scalar, mode: str) -> Function:
    """For products, quotients and roots, which f64 holds well enough to round again."""
    if mode == "rn" and type in (F32, F64):
        return function
    if type is not F64:
        return lambda *operands: narrow(function(*map(widen, operands)), type.dtype, mode)

    def directed(*operands: Array) -> Array:
        plain = function(*operands)
        hard = reduce(operator.and_, [np.isfinite(x) & (x != 0) for x in operands])
        return rounding.exactly(exact or function, plain, hard & ~np.isnan(plain), mode, *operands)

    return directed


@instruction("add", "sub", floats=True)
def _add(op: Op) -> Step:
    type, mode, sign = float_type(op), op.option(*MODES) or "rn", 1 if op.name == "add" else -1
    if mode == "rn" and type in (F32, F64):
        return _finish(op, np.add if sign > 0 else np.subtract, type, 2)
    return _finish(
        op, lambda a, b: rounding.rounded_sum(widen(a), sign * widen(b), type.dtype, mode), type, 2
    )


@instruction("mul", floats=True)
def _mul(op: Op) -> Step:
    type = float_type(op)
    return _finish(op, _rounded(operator.mul, None, type, op.option(*MODES) or "rn"), type, 2)


@instruction("fma", "mad", floats=True)
def _fma(op: Op) -> Step:
    type, mode = float_type(op), op.choice(*MODES)

    def function(a: Array, b: Array, c: Array) -> Array:
        if type is F64:
            return rounding.fused_f64(a, b, c, mode)
        return rounding.rounded_sum(widen(a) * widen(b), widen(c), type.dtype, mode)

    return _finish(op, function, type, 3)


def _quick_quotient(a: Array, b: Array) -> Array:
    """div.approx multiplies by a reciprocal, which is 0 where it would be subnormal."""
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)


@instruction("div", floats=True)
def _div(op: Op) -> Step:
    type = op.type("f32 f64")
    mode = op.choice(*MODES, *(("approx", "full") if type is F32 else ()))
    function = _rounded(operator.truediv, None, type, mode if mode in MODES else "rn")
    return _finish(op, _quick_quotient if mode == "approx" else function, type, 2)


def _upper_half(x: Array) -> Array:
    return (x.view(np.uint64) >> 32 << 32).view(np.float64)


def _coarse(function: Function) -> Function:
    """The f64 forms with .approx.ftz look at, and give, only the upper 32 bits."""
    return lambda x: _upper_half(function(np.where(np.isnan(x), x, _upper_half(x))))


@instruction("rcp", "sqrt")
def _unary(op: Op) -> Step:
    type, mode = op.type("f32 f64"), op.choice("approx", *MODES)
    plain, exact = (lambda x: 1 / x, None) if op.name == "rcp" else (np.sqrt, rounding.square_root)
    function = _rounded(plain, exact, type, mode if mode in MODES else "rn")
    return _finish(op, _coarse(function) if type is F64 and mode == "approx" else function, type, 1)


@instruction(*_APPROXIMATE)
def _approximate(op: Op) -> Step:
    op.choice("approx")
    function, allowed = _APPROXIMATE[op.name]
    type = float_type(op, allowed)
    if type is F64:
        return _finish(op, _coarse(function) if "ftz" in op.modifiers else function, type, 1)
    return _finish(op, lambda x: narrow(function(widen(x)), type.dtype), type, 1)


@instruction("abs", "neg", floats=True)
def _sign(op: Op) -> Step:
    return _finish(op, np.abs if op.name == "abs" else np.negative, float_type(op), 1)


@instruction("copysign")
def _copysign(op: Op) -> Step:
    type = op.type("f32 f64")
    return op.compute(lambda sign, magnitude: np.copysign(magnitude, sign), type, type, type)


def extreme(a: Array, b: Array, largest: bool, keeps_nan: bool = False) -> Array:
    """-0 is less than +0. A NaN loses to a number, unless it is kept."""
    raw = f"u{a.itemsize}"
    tie = a.view(raw) & b.view(raw) if largest else a.view(raw) | b.view(raw)
    first = (a > b if largest else a < b) | np.isnan(a if keeps_nan else b)
    return np.where(a == b, tie.view(a.dtype), np.where(first, a, b))


@instruction("min", "max", floats=True)
def _extreme(op: Op) -> Step:
    type, keeps_nan = float_type(op), op.flag("NaN")
    if keeps_nan:
        op.since(80)
    count = 3 if type is F32 and len(op.operands) == 4 else 2
    if count == 3:
        op.since(100)
    pick = partial(extreme, largest=op.name == "max", keeps_nan=keeps_nan)
    return _finish(op, lambda *operands: reduce(pick, operands), type, count)
