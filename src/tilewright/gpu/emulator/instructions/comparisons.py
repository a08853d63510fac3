"""Comparing and selecting."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilewright.gpu.emulator.decoding import Function, Op, Reader, Step, instruction
from tilewright.gpu.emulator.instructions.floats import FLOATS, float_type
from tilewright.gpu.emulator.instructions.integers import INTEGERS
from tilewright.gpu.emulator.rounding import float_limits, flush
from tilewright.gpu.emulator.scalars import PRED, Scalar
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

_WORDS = f"b16 b32 b64 {INTEGERS}"
_ORDERS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED = _ORDERS | {"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal}
_FLOAT: dict[str, Function] = _ORDERS | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_JOINS = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_CLASSES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: ~np.isnan(x),
    "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & ((x == 0) | (np.abs(x) >= float_limits(x.dtype).tiny)),
    "subnormal": lambda x: (x != 0) & (np.abs(x) < float_limits(x.dtype).tiny),
}


def _comparison(op: Op) -> tuple[Scalar, Reader, Callable[[Wave, Array], Array]]:
    """The operands' type, the test, and its joining with a last operand if there is one."""
    type = float_type(op, f"{FLOATS} {_WORDS}")
    table = _FLOAT if type.is_float else _ORDERS if type.signed else _UNSIGNED
    test, join = table[op.choice(*table)], _JOINS.get(op.option(*_JOINS))
    op.expect(4 if join else 3)
    a, b = (op.source(operand, type) for operand in op.operands[1:3])
    other = op.source(op.operands[3], PRED) if join else None

    def joined(wave: Wave, truth: Array) -> Array:
        return join(truth, other(wave)) if join and other else truth

    if type.is_float and op.flag("ftz"):
        return type, lambda wave: test(flush(a(wave)), flush(b(wave))), joined
    return type, lambda wave: test(a(wave), b(wave)), joined


@instruction("setp")
def _setp(op: Op) -> Step:
    type, test, joined = _comparison(op)
    if type.count == 1 and not isinstance(op.operands[0], tuple):
        write = op.target(op.operands[0], PRED)
        return lambda wave, lanes: write(wave, lanes, joined(wave, test(wave)))
    writers = op.targets(op.operands[0], PRED, 2)

    def step(wave: Wave, lanes: Lanes) -> None:
        truth = test(wave)
        pair = truth.reshape(-1, 2).T.copy() if type.count == 2 else (truth, ~truth)
        for write, value in zip(writers, [joined(wave, half) for half in pair]):
            write(wave, lanes, value)

    return step


@instruction("set")
def _set(op: Op) -> Step:
    result = op.type("u16 s16 u32 s32 f32 f16 f16x2 bf16 bf16x2")
    type, test, joined = _comparison(op)
    write = op.target(op.operands[0], result)
    dtype = result.dtype if result.is_float else np.dtype(f"i{result.size // type.count}")
    true, false = np.array([1 if result.is_float else -1, 0], dtype)

    def step(wave: Wave, lanes: Lanes) -> None:
        truth = joined(wave, test(wave).reshape(-1, type.count).T)
        write(wave, lanes, np.asarray(np.where(truth.T.ravel(), true, false)))

    return step


@instruction("selp")
def _selp(op: Op) -> Step:
    type = op.type(f"{_WORDS} f32 f64")
    return op.compute(lambda a, b, chosen: np.where(chosen, a, b), type, type, type, PRED)


@instruction("slct")
def _slct(op: Op) -> Step:
    type, by = op.type(f"{_WORDS} f32 f64"), op.type("s32 f32")
    prepare = flush if by.is_float and op.flag("ftz") else np.asarray
    return op.compute(lambda a, b, c: np.where(prepare(c) >= 0, a, b), type, type, type, by)


@instruction("testp")
def _testp(op: Op) -> Step:
    return op.compute(_CLASSES[op.choice(*_CLASSES)], PRED, op.type("f32 f64"))
