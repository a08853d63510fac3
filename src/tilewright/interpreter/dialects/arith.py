"""The arith dialect."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.dialects.arith import ROUNDING_MODES, predicate
from tilewright.interpreter import memory
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import elementwise, meaning, require_divisor
from tilewright.interpreter.numbers import (
    integer_to_float,
    reinterpreted,
    rounded,
    signed,
    smallest_normal,
    unsigned,
    widened,
    wrapped,
)
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.ir.types import FLOAT_TYPES, FloatType, Specials, Type, bit_width, element_of

Binary = Callable[[Array, Array], Any]


@meaning("arith.constant", "flow.tensor.constant", "util.unfoldable_constant", on_grids=True)
def _constant(frame: Frame, op: Operation) -> Array:
    return memory.constant(op, op.attributes["value"])


def _truncating_division(a: Array, b: Array) -> Any:
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


def _ceiling_division(a: Array, b: Array) -> Any:
    return a // b + (a % b != 0)


def _define_integer(name: str, read: Callable[[Array, Type], Array], compute: Binary) -> None:
    divides = name.startswith("rem") or "div" in name

    @elementwise(f"arith.{name}")
    def rule(op: Operation, lhs: Array, rhs: Array) -> Array:
        type = op.operands[0].type
        a, b = read(lhs, type), read(rhs, type)
        if divides:
            require_divisor(op, b)
        return wrapped(compute(a, b), type)


# NumPy's shifts by 64 or more give 0 or the sign, and its minimum divided by -1 wraps.
_SIGNED: dict[str, Binary] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "divsi": _truncating_division,
    "ceildivsi": _ceiling_division,
    "floordivsi": np.floor_divide,
    "remsi": lambda a, b: a - _truncating_division(a, b) * b,
    "shrsi": lambda a, b: a >> np.where(b < 0, 63, b),
}
_UNSIGNED: dict[str, Binary] = {
    "maxui": np.maximum,
    "minui": np.minimum,
    "divui": np.floor_divide,
    "ceildivui": _ceiling_division,
    "remui": np.remainder,
    "shli": np.left_shift,
    "shrui": np.right_shift,
}
for _read, _table in ((signed, _SIGNED), (unsigned, _UNSIGNED)):
    for _name, _compute in _table.items():
        _define_integer(_name, _read, _compute)


@elementwise("arith.addui_extended", "arith.subui_extended")
def _with_carry(op: Operation, lhs: Array, rhs: Array) -> list[Array]:
    type = op.operands[0].type
    a, b = unsigned(lhs, type), unsigned(rhs, type)
    if op.name == "arith.subui_extended":
        return [wrapped(a - b, type), np.asarray(a < b)]
    return [wrapped(a + b, type), np.asarray(unsigned(a + b, type) < a)]


@elementwise("arith.mulsi_extended", "arith.mului_extended")
def _full_product(op: Operation, lhs: Array, rhs: Array) -> list[Array]:
    type, read = op.operands[0].type, signed if op.name == "arith.mulsi_extended" else unsigned
    width, a, b = bit_width(type), read(lhs, type), read(rhs, type)
    if width <= 32:
        return [wrapped(a * b, type), wrapped(a * b >> width, type)]
    high = np.frompyfunc(lambda x, y: (int(x) * int(y) >> width) % 2**64, 2, 1)(a, b)
    return [wrapped(a * b, type), wrapped(np.asarray(high, np.uint64), type)]


def _maximum(choose: Binary) -> Binary:
    """NumPy takes the two zeros for equal, where -0 must be the smaller."""
    return lambda a, b: np.where((a == 0) & (b == 0), a + b, choose(a, b))


def _minimum(choose: Binary) -> Binary:
    return lambda a, b: np.where((a == 0) & (b == 0), -(-a - b), choose(a, b))


def _define_float(name: str, compute: Callable[..., Any]) -> None:
    """f32 has over twice the precision of any narrower type, so rounding twice does no harm."""
    elementwise(f"arith.{name}")(lambda op, *x: rounded(compute(*map(widened, x)), op.result.type))


_FLOAT: dict[str, Callable[..., Any]] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "remf": np.fmod,
    "negf": np.negative,
    "maximumf": _maximum(np.maximum),
    "minimumf": _minimum(np.minimum),
    "maxnumf": _maximum(lambda a, b: np.where((a > b) | np.isnan(b), a, b)),
    "minnumf": _minimum(lambda a, b: np.where((a < b) | np.isnan(b), a, b)),
}
for _name, _compute in _FLOAT.items():
    _define_float(_name, _compute)


@elementwise("math.clampf")
def _clamp(op: Operation, x: Array, low: Array, high: Array) -> Array:
    capped = _FLOAT["minimumf"](widened(x), widened(high))
    return rounded(_FLOAT["maximumf"](capped, widened(low)), op.result.type)


@elementwise("arith.flush_denormals")
def _flush(op: Operation, x: Array) -> Array:
    zero = rounded(np.copysign(np.float32(0), widened(x)), op.result.type)
    return np.where(abs(widened(x)) < smallest_normal(x), zero, x)


@elementwise("arith.cmpi")
def _compare_integers(op: Operation, lhs: Array, rhs: Array) -> Any:
    name, type = predicate(op), op.operands[0].type
    read = unsigned if name.startswith("u") else signed
    return getattr(operator, name[-2:])(read(lhs, type), read(rhs, type))


@elementwise("arith.cmpf")
def _compare_floats(op: Operation, lhs: Array, rhs: Array) -> Any:
    name, a, b = predicate(op), widened(lhs), widened(rhs)
    unordered = np.isnan(a) | np.isnan(b)
    if name in ("true", "false"):
        return np.full(unordered.shape, name == "true")
    if name in ("ord", "uno"):
        return unordered == (name == "uno")
    return np.where(unordered, name.startswith("u"), getattr(operator, name[1:])(a, b))


@elementwise("arith.select")
def _select(op: Operation, condition: Array, if_true: Any, if_false: Any) -> Any:
    if not condition.ndim:
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


@elementwise("arith.extsi", "arith.trunci", "arith.index_cast")
def _resize_signed(op: Operation, x: Array) -> Array:
    return wrapped(signed(x, op.operands[0].type), op.result.type)


@elementwise("arith.extui", "arith.index_castui")
def _resize_unsigned(op: Operation, x: Array) -> Array:
    return wrapped(unsigned(x, op.operands[0].type), op.result.type)


@elementwise("arith.sitofp")
def _from_signed(op: Operation, x: Array) -> Array:
    value = signed(x, op.operands[0].type)
    return integer_to_float(np.abs(value).astype(np.uint64), value < 0, op.result.type)


@elementwise("arith.uitofp")
def _from_unsigned(op: Operation, x: Array) -> Array:
    return integer_to_float(unsigned(x, op.operands[0].type), False, op.result.type)


@elementwise("arith.fptosi", "arith.fptoui")
def _to_integer(op: Operation, x: Array) -> Array:
    """Saturates, and gives 0 for NaN."""
    width, value = bit_width(op.result.type), np.trunc(x.astype(np.float64))
    low, dtype = (-(2 ** (width - 1)), "i8") if op.name == "arith.fptosi" else (0, "u8")
    end = low + 2**width
    inside = np.where((value >= float(low)) & (value < float(end)), value, 0).astype(dtype)
    least, most = np.array(low, dtype), np.array(end - 1, dtype)
    result = np.where(value >= float(end), most, np.where(value < float(low), least, inside))
    return wrapped(result, op.result.type)


@elementwise("arith.bitcast", "tilewright.reinterpret")
def _bitcast(op: Operation, x: Array) -> Array:
    return reinterpreted(x, op.operands[0].type, op.result.type)


@elementwise("arith.scaling_extf", "arith.scaling_truncf")
def _scale(op: Operation, x: Array, scale: Array) -> Array:
    """A wide scale is first rounded to a power of two. The step is taken in the wider type."""
    if bit_width(op["scale"].type) > 8:
        scale = rounded(widened(scale), FLOAT_TYPES["f8E8M0FNU"])
    extends = op.name == "arith.scaling_extf"
    wide = (op.result if extends else op["in"]).type
    a, b = (widened(rounded(widened(each), wide)) for each in (x, scale))
    return _resize_float(op, rounded(np.asarray(a * b if extends else a / b), wide))


@elementwise("arith.extf", "arith.truncf", "arith.convertf")
def _resize_float(op: Operation, x: Array) -> Array:
    nearest, mode = rounded(widened(x), op.result.type), op.attributes.get("roundingmode")
    if mode is None or ROUNDING_MODES[mode.value] == "to_nearest_even":
        return nearest
    exact = x.astype(np.float64)
    below, above = _neighbours(exact, nearest, element_of(op.result.type))
    inward, outward = np.where(exact < 0, above, below), np.where(exact < 0, below, above)
    is_tie = exact - below.astype(np.float64) == above.astype(np.float64) - exact
    away = np.where(is_tie, outward, nearest)
    choices = {"downward": below, "upward": above, "toward_zero": inward, "to_nearest_away": away}
    return choices[ROUNDING_MODES[mode.value]]


def _neighbours(exact: Array, nearest: Array, type: Type) -> tuple[Array, Array]:
    """The numbers of `type` that enclose `exact`."""
    assert isinstance(type, FloatType)
    import ml_dtypes  # slow to load, and only these rounding modes need it

    finfo: Any = ml_dtypes.finfo
    limit = np.inf if type.specials is Specials.IEEE else float(finfo(nearest.dtype).max)
    down, up = (
        np.nextafter(nearest, np.array(end).astype(nearest.dtype)) for end in (-limit, limit)
    )
    value = nearest.astype(np.float64)
    return np.where(value > exact, down, nearest), np.where(value < exact, up, nearest)
