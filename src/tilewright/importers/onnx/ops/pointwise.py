"""Arithmetic, comparisons, casts and choices, one element at a time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewright.build.reductions import extreme
from tilewright.build.values import Val, reinterpret
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.applying import OnSizes, apply
from tilewright.importers.onnx.nodes import Node, Unrounded, is_softmax
from tilewright.importers.onnx.numbers import (
    BOOL,
    DOUBLE,
    INT32,
    INT64,
    DType,
    converted,
    is_unsigned,
)
from tilewright.importers.onnx.ops.activations import ACTIVATIONS
from tilewright.importers.onnx.sizes import Scope, Size, at_most
from tilewright.importers.onnx.table import LOWERINGS, lowers
from tilewright.importers.onnx.tensors import Tensor
from tilewright.ir.types import I1

_STEPS = ("Ceil", "Floor", "Round", "Sign", "Mod")  # like comparisons, they see rounded operands


def pointwise(
    name: str, body: Callable[..., Val], on_sizes: OnSizes | None = None, gives: DType | None = None
) -> None:
    """`body` gets whether the type is unsigned, elements in its working type, and attributes."""

    def lowering(n: Node, *operands: Tensor, **attributes: Any) -> Tensor:
        dtype = operands[0].dtype
        working, is_smooth = numbers.working(dtype), not gives and name not in _STEPS
        wide = [n.widened(x) if is_smooth else n.cast(x, working) for x in operands]
        element = partial(body, is_unsigned(dtype), **attributes)
        found = apply(
            n, wide, gives or working, element, on_sizes and partial(on_sizes, **attributes)
        )
        return found if gives else n.rounded(found, dtype)

    lowers(name)(lowering)


def _signless(function: Callable[..., Val]) -> Callable[..., Val]:
    return lambda _, *operands, **attributes: function(*operands, **attributes)


def _function(name: str, _: bool, x: Val) -> Val:
    return x.math(name) if x.is_float else x.to(numbers.element(DOUBLE)).math(name).to(x.type)


_FUNCTIONS = """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Sin
    Sinh Sqrt Tan Tanh"""
for _name in _FUNCTIONS.split():
    pointwise(_name, partial(_function, _name.lower()))
pointwise("Round", partial(_function, "roundeven"))
pointwise("Abs", lambda unsigned, x: x if unsigned else abs(x))
pointwise("Reciprocal", lambda _, x: 1.0 / x)
for _name in ("Sigmoid", "Relu", "Softplus"):  # the function body of the last overflows
    pointwise(_name, _signless(ACTIVATIONS[_name.lower()][0]))
_leaky, (_SLOPE,) = ACTIVATIONS["leakyrelu"]
pointwise("LeakyRelu", lambda _, x, alpha=_SLOPE: _leaky(x, alpha))
pointwise("PRelu", lambda unsigned, x, slope: x if unsigned else _leaky(x, slope))
pointwise("IsNaN", lambda _, x: x.ne(x), gives=BOOL)
for _name in ("Add", "Sub", "Mul", "Neg"):
    _operator = _signless(getattr(operator, _name.lower()))
    pointwise(_name, _operator, _operator)
for _name, _method in {"Not": "invert", "And": "and_", "Or": "or_", "Xor": "xor"}.items():
    pointwise(f"{_name} Bitwise{_name}", _signless(getattr(operator, _method)))


@lowers("Mul")
def _multiply(n: Node, a: Tensor, b: Tensor, plain: Any = LOWERINGS["Mul"]) -> Tensor:
    """Notes a number that scales narrow floats, so that a later product can apply it instead."""
    found: Tensor = plain(n, a, b)
    for x, factor in ((a, b), (b, a)):
        is_number = factor.listed is not None and factor.count == 1 and x.shape == found.shape
        if is_number and isinstance(found.origin, Unrounded):
            return replace(found, origin=Unrounded(found.origin.wide, (x, factor)))
    return found


pointwise("Sum", lambda _, *terms: sum(terms[1:], terms[0]))
pointwise("Mean", lambda _, *terms: sum(terms[1:], terms[0]) / float(len(terms)))


def _sign(unsigned: bool, x: Val) -> Val:
    if unsigned:
        return x.e.select(x.eq(0), x, 1)
    return x.e.select(x > 0, 1, x.e.select(x < 0, -1, x))


def _is_infinite(_: bool, x: Val, detect_negative: int = 1, detect_positive: int = 1) -> Val:
    return (x.eq(math.inf) & detect_positive) | (x.eq(-math.inf) & detect_negative)


pointwise("Sign", _sign)
pointwise("IsInf", _is_infinite, gives=BOOL)


def _divide(unsigned: bool, a: Val, b: Val) -> Val:
    return a / b if a.is_float else a.e.apply("arith.divui" if unsigned else "arith.divsi", a, b)


def _modulo(unsigned: bool, a: Val, b: Val, fmod: int = 0) -> Val:
    rest = a.e.apply(
        "arith.remf" if a.is_float else "arith.remui" if unsigned else "arith.remsi", a, b
    )
    if fmod or unsigned:
        return rest
    rest = a.e.select(rest.ne(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    return rest.math("copysign", b) if rest.is_float else rest


def _shift(unsigned: bool, x: Val, count: Val, direction: str) -> Val:
    if direction == "LEFT":
        return x << count
    return x >> count if unsigned else x.e.apply("arith.shrsi", x, count)


pointwise("Div", _divide, lambda scope, a, b: scope.divide(a, b, rounds_down=False))
pointwise("Mod", _modulo, lambda scope, a, b, fmod=0: a - scope.divide(a, b, not fmod) * b)
pointwise("BitShift", _shift)


def _extreme(largest: bool, unsigned: bool, *operands: Val) -> Val:
    return functools.reduce(extreme(operands[0].type, largest, unsigned).combine, operands)


pointwise(
    "Max", partial(_extreme, True), lambda scope, *sizes: functools.reduce(scope.maximum, sizes)
)
pointwise(
    "Min", partial(_extreme, False), lambda scope, *sizes: functools.reduce(scope.minimum, sizes)
)


def _compare(predicate: str, unsigned: bool, a: Val, b: Val) -> Val:
    return a.compare(("o" if a.is_float else "u" if unsigned else "s") + predicate, b)


def _is_less(a: Size, b: Size) -> bool | None:
    return True if at_most(a + 1, b) else False if at_most(b, a) else None


def _are_equal(_: Scope, a: Size, b: Size) -> bool | None:
    return True if a == b else False if _is_less(a, b) or _is_less(b, a) else None


pointwise("Equal", _signless(Val.eq), _are_equal, BOOL)
pointwise("Less", partial(_compare, "lt"), lambda _, a, b: _is_less(a, b), BOOL)
pointwise("Greater", partial(_compare, "gt"), lambda _, a, b: _is_less(b, a), BOOL)
pointwise("LessOrEqual", partial(_compare, "le"), lambda _, a, b: _is_less(a, b + 1), BOOL)
pointwise("GreaterOrEqual", partial(_compare, "ge"), lambda _, a, b: _is_less(b, a + 1), BOOL)


@lowers("Where")
def _where(n: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if is_softmax(a) or is_softmax(b):
        return n.rounded(_where(n, condition, n.widened(a), n.widened(b)), a.dtype, is_softmax=True)
    return apply(
        n, [condition, a, b], a.dtype, n.e.select, lambda _, holds, x, y: x if holds else y
    )


@lowers("Clip")
def _clip(n: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    working, unsigned = numbers.working(x.dtype), is_unsigned(x.dtype)
    limits = [(name, given.scalar(working)) for name, given in (("lt", low), ("gt", high)) if given]

    def body(given: Val) -> Val:
        y = converted(given, x.dtype, working)
        for name, limit in limits:
            y = n.e.select(_compare(name, unsigned, y, limit), limit, y)
        return converted(y, working, x.dtype)

    if x.listed is not None:  # it may be a size
        x = n.op("Max", x, low) if low else x
        return n.op("Min", x, high) if high else x
    return apply(n, [x], x.dtype, body)


@lowers("Pow")
def _power(n: Node, base: Tensor, exponent: Tensor) -> Tensor:
    is_whole = not numbers.is_float(base.dtype) and not numbers.is_float(exponent.dtype)
    working = (
        INT64
        if is_whole
        else numbers.working(base.dtype)
        if numbers.is_float(base.dtype)
        else DOUBLE
    )
    number = exponent.only() if exponent.listed is not None and exponent.count == 1 else None

    def body(a: Val, b: Val) -> Val:
        x, y = converted(a, base.dtype, working), converted(b, exponent.dtype, working)
        if number in (2, 3):
            return converted(x * x if number == 2 else x * x * x, working, base.dtype)
        return converted(x.math("ipowi" if is_whole else "powf", y), working, base.dtype)

    return apply(n, [base, exponent], base.dtype, body)


@lowers("Cast")
def _cast(n: Node, x: Tensor, to: int | DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = to if isinstance(to, np.dtype) else numbers.dtype_of_code(to)

    def body(element: Val) -> Val:
        if dtype.name == "float8_e8m0fnu":
            return numbers.to_power_of_two(
                converted(element, x.dtype, DOUBLE), round_mode, bool(saturate)
            )
        return converted(element, x.dtype, dtype, bool(saturate))

    keeps_sizes = (lambda _, size: size) if dtype in (INT32, INT64) else None
    return x if dtype == x.dtype else apply(n, [x], dtype, body, keeps_sizes)


lowers("CastLike")(lambda n, x, like, **options: _cast(n, x, like.dtype, **options))
lowers("Identity")(lambda _, x: x)


@lowers("BitCast")
def _bitcast(n: Node, x: Tensor, to: int) -> Tensor:
    dtype = numbers.dtype_of_code(to)

    def body(element: Val) -> Val:
        if BOOL in (dtype, x.dtype):
            return element.to(numbers.element(dtype), unsigned=True)
        return reinterpret(element, numbers.element(dtype))

    return apply(n, [x], dtype, body)


@lowers("Dropout")
def _dropout(n: Node, x: Tensor, ratio: Tensor | None, training: Tensor | None, **_: Any) -> Any:
    if training is not None:
        drops = training.scalar() & (ratio.scalar().ne(0) if ratio else n.e.const(1, I1))
        n.e.require(~drops, "dropout in training mode draws random numbers, which is not supported")
    return x, lambda: n.full(x.shape, 1, BOOL)
