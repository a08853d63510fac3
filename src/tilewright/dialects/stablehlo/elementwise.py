"""StableHLO's constants, and its ops that work on each element by itself."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from tilewright.dialects import common
from tilewright.dialects.complex import part_of
from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.attributes import case, enumeration, integer
from tilewright.dialects.stablehlo.rules import ALL, expect, require
from tilewright.dialects.stablehlo.syntax import FUNCTIONAL, SAME, Shorthand, declare, signature
from tilewright.ir import Operation
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import (
    I1,
    I32,
    ComplexType,
    IntegerType,
    Type,
    bit_width,
    element_of,
    shaped_like,
)
from tilewright.text import fields
from tilewright.text.fields import TextField
from tilewright.text.format import Syntax
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

ResultRule = Callable[[Type], Type | None]
"""The result's element type, from that of the operands."""


def same(element: Type) -> Type:
    return element


def boolean(element: Type) -> Type:
    return I1


def verify_uniform(kinds: str, result: ResultRule, op: Operation) -> None:
    first = op.operands[0]
    rules.require_kind(op, first, kinds)
    for other in op.operands[1:]:
        rules.expect_like(op, other, first)
    expect(op, op.result, first.shaped.shape, result(first.shaped.element))


_INEXACT = """cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt sine
    sqrt tan tanh"""
_UNIFORM: list[tuple[str, int, str, ResultRule]] = [
    (_INEXACT, 1, "fc", same),
    ("ceil floor round_nearest_afz round_nearest_even", 1, "f", same),
    ("count_leading_zeros popcnt", 1, "su", same),
    ("not", 1, "bsu", same),
    ("negate", 1, "sufc", same),
    ("sign", 1, "sfc", same),
    ("abs", 1, "sfc", part_of),
    ("real imag", 1, "fc", part_of),
    ("convert", 1, ALL, lambda _: None),
    ("uniform_quantize uniform_dequantize", 1, "f", lambda _: None),
    ("add multiply maximum minimum", 2, ALL, same),
    ("subtract divide power remainder", 2, "sufc", same),
    ("atan2", 2, "fc", same),
    ("and or xor", 2, "bsu", same),
    ("shift_left shift_right_arithmetic shift_right_logical", 2, "su", same),
]
BINARY_KINDS = {name: k for names, n, k, _ in _UNIFORM if n == 2 for name in names.split()}

for _names, _count, _kinds, _result in _UNIFORM:
    for _name in _names.split():
        _accuracy = {"result_accuracy": fields.ANY.maybe()} if _names is _INEXACT else {}
        _verify = partial(verify_uniform, _kinds, _result)
        declare(_name, _count, _verify, _accuracy, types=signature(SAME))

declare("is_finite", 1, partial(verify_uniform, "f", boolean))

_OF_PARTS = Shorthand(
    lambda types, _: ([shaped_like(types[0], part_of(element_of(types[0])))] * 2, types),
    lambda _, results: results,
)
declare("complex", 2, partial(verify_uniform, "f", ComplexType), types=signature(_OF_PARTS))


def _verify_select(op: Operation) -> None:
    condition, a, b = op.operands
    expect(op, condition, a.shaped.shape if condition.shaped.rank else (), I1)
    rules.expect_like(op, b, a)
    rules.expect_like(op, op.result, a)


def _verify_clamp(op: Operation) -> None:
    low, x, high = op.operands
    for bound in (low, high):
        expect(op, bound, x.shaped.shape if bound.shaped.rank else (), x.shaped.element)
    rules.expect_like(op, op.result, x)


_CHOICE = Shorthand(lambda types, _: ([*types, types[-1]], types[1:]), lambda ins, _: ins[:2])
declare("select", 3, _verify_select, types=signature(_CHOICE))
declare("clamp", 3, _verify_clamp, types=signature(SAME))


def comparison_fields(dialect: str) -> dict[str, TextField]:
    orders = enumeration("comparison_type", "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED", dialect)
    directions = enumeration("comparison_direction", "EQ NE GE GT LE LT", dialect)
    return {"comparison_direction": directions, "compare_type": orders.maybe()}


def _verify_compare(op: Operation) -> None:
    kinds = {"FLOAT": "fc", "TOTALORDER": "fc", "SIGNED": "bsu", "UNSIGNED": "bsu"}
    verify_uniform(kinds.get(case(op, "compare_type"), ALL), boolean, op)


declare(
    "compare",
    2,
    _verify_compare,
    comparison_fields("stablehlo"),
    head="$comparison_direction `,` $inputs (`,` $compare_type^)?",
    types=FUNCTIONAL,
)


def _parse_format(p: Parser, state: OpState) -> None:
    p.expect(",", "format", "=")
    if not (match := re.fullmatch(r"e([0-9]{1,9})m([0-9]{1,9})", p.token)):
        raise p.expected("a format such as e5m10")
    p.advance()
    state.attributes |= {name: IntegerAttr(int(n), I32) for name, n in zip(_BITS, match.groups())}


def _print_format(p: Printer, op: Operation) -> str:
    return ", format = e{}m{}".format(*(integer(op, name) for name in _BITS))


def _verify_reduce_precision(op: Operation) -> None:
    verify_uniform("f", same, op)
    exponent, mantissa = (integer(op, name) for name in _BITS)
    require(op, exponent > 0 and mantissa >= 0, "needs an exponent bit, and no negative mantissa")


_BITS = ("exponent_bits", "mantissa_bits")
declare(
    "reduce_precision",
    1,
    _verify_reduce_precision,
    dict.fromkeys(_BITS, fields.number(I32)),
    parts=[Syntax(_parse_format, _print_format, _BITS)],
    types=signature(SAME),
)


def _verify_bitcast(op: Operation) -> None:
    for value in (*op.operands, op.result):
        rules.require_kind(op, value, ALL)
    types = [op.operands[0].shaped, op.result.shaped]
    if any(rules.is_quantized(type.element) for type in types):
        return
    narrow, wide = sorted(types, key=bit_width)
    pieces, rest = divmod(bit_width(wide), max(bit_width(narrow), 1))
    shape = wide.shape if pieces == 1 else (*wide.shape, pieces)
    fits = not rest and rules.types_agree(narrow, narrow.with_shape(shape))
    require(op, fits, f"cannot take the bits of '{types[0]}' as '{types[1]}'")
    are_complex = {isinstance(type.element, ComplexType) for type in types}
    require(op, len(are_complex) == 1, "cannot convert between real and complex types")


declare("bitcast_convert", 1, _verify_bitcast)


def _parse_constant(p: Parser, state: OpState) -> None:
    """A quantized constant is `() {value = ...} : () -> type`, since its value has another type."""
    if is_typed := p.accept("("):
        p.expect(")")
    if p.accept("<"):
        state.attributes.update(p.dictionary())
        p.expect(">")
    if p.token == "{":
        state.attributes.update(p.dictionary())
    if is_typed:
        return FUNCTIONAL.parse(p, state)
    start, value = p.start, p.attribute()
    if not fields.ELEMENTS.accepts(value):
        raise p.error("expected dense elements", start)
    state.attributes["value"], state.types["results"] = value, [value.type]
    return None


def _print_constant(p: Printer, op: Operation) -> str:
    if op.attributes["value"].type != op.result.type:
        return f"(){p.attribute_dict(op)}{FUNCTIONAL.print(p, op)}"
    return f"{p.attribute_dict(op, ('value',))} {p.attribute(op.attributes['value'])}"


def _verify_constant(op: Operation) -> None:
    type, element = op.attributes["value"].type, op.result.shaped.element
    expect(op, op.result, type.shape, None if rules.is_quantized(element) else type.element)
    common.require_resource_size(op, op.attributes["value"])


def _constant_name(op: Operation) -> str:
    return "c" if isinstance(op.result.shaped.element, IntegerType) else "cst"


def declare_constant(name: str) -> None:
    declare(
        name,
        0,
        _verify_constant,
        {"value": fields.ELEMENTS},
        types=Syntax(_parse_constant, _print_constant),
        format="custom(types)",
        result_names=_constant_name,
    )


declare_constant("constant")
