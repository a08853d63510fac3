"""The chlo dialect: the special functions and broadcasting ops that come with StableHLO."""

from __future__ import annotations

from functools import partial

from tilewright.dialects.stablehlo import elementwise, rules
from tilewright.dialects.stablehlo.attributes import INTEGERS, integer, integers
from tilewright.dialects.stablehlo.elementwise import ResultRule, boolean, same, verify_uniform
from tilewright.dialects.stablehlo.rules import Size, expect, require
from tilewright.dialects.stablehlo.syntax import FUNCTIONAL, declare
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import FloatAttr, IntegerAttr
from tilewright.ir.types import I1, I32, ComplexType
from tilewright.text import fields
from tilewright.text.format import Syntax
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer


def _parse_arrow(p: Parser, state: OpState) -> None:
    p.expect(":")
    state.types["inputs"] = p.result_types() if p.token == "(" else p.types()
    state.types["results"] = p.result_types() if p.accept("->") else state.types["inputs"][:1]


def _print_arrow(p: Printer, op: Operation) -> str:
    return f" : {p.types_of(op.operands)} -> {p.result_types([v.type for v in op.results])}"


_ARROW = Syntax(_parse_arrow, _print_arrow)
_UNIFORM: list[tuple[str, int, str, ResultRule]] = [
    ("acos acosh asin asinh atan atanh conj cosh sinh tan", 1, "fc", same),
    ("bessel_i1e digamma erf erfc erf_inv lgamma", 1, "f", same),
    ("is_inf is_neg_inf is_pos_inf", 1, "f", boolean),
    ("square", 1, "sufc", same),
    ("next_after polygamma zeta", 2, "f", same),
    ("mulhi", 2, "su", same),
]
for _names, _count, _kinds, _result in _UNIFORM:
    for _name in _names.split():
        declare(f"chlo.{_name}", _count, partial(verify_uniform, _kinds, _result), types=_ARROW)


def placed(op: Operation, operand: Value) -> list[int]:
    """The axes of a broadcasting op's result that an operand runs along."""
    rank, own = op.result.shaped.rank, operand.shaped.rank
    trailing = range(rank - own, rank)
    return list(integers(op, "broadcast_dimensions", trailing) if 0 < own < rank else trailing)


def _verify_broadcasting(kinds: str, result: ResultRule, op: Operation) -> None:
    *conditions, a, b = op.operands
    rules.require_kind(op, a, kinds)
    expect(op, b, None, a.shaped.element)
    for condition in conditions:
        expect(op, condition, None, I1)
    shape: list[Size] = [1] * max(value.shaped.rank for value in op.operands)
    expect(op, op.result, [None] * len(shape))
    for value in op.operands:
        axes = placed(op, value)
        rules.require_axes(op, "broadcast_dimensions", axes, len(shape))
        require(op, len(axes) == value.shaped.rank, f"cannot place '{value.type}' at {axes}")
        for axis, size in zip(axes, value.shaped.shape):
            old = shape[axis]
            fits = 1 in (size, old) or rules.agree(size, old)
            require(op, fits, f"cannot broadcast sizes {old} and {size} together")
            shape[axis] = size if old == 1 or (old is None and size != 1) else old
    expect(op, op.result, shape, result(a.shaped.element))


BROADCASTING: dict[str, tuple[str, ResultRule]] = {
    **{name: (kinds, same) for name, kinds in elementwise.BINARY_KINDS.items()},
    **dict.fromkeys(("next_after", "polygamma", "zeta"), ("f", same)),
    "complex": ("f", ComplexType),
    "compare": (rules.ALL, boolean),
    "select": (rules.ALL, same),
}
for _name, _rule in BROADCASTING.items():
    _own = elementwise.comparison_fields("chlo") if _name == "compare" else {}
    declare(
        f"chlo.broadcast_{_name}",
        3 if _name == "select" else 2,
        partial(_verify_broadcasting, *_rule),
        {"broadcast_dimensions": INTEGERS.maybe(), **_own},
        types=FUNCTIONAL,
    )


def _verify_top_k(op: Operation) -> None:
    source, k = op.operands[0].shaped, integer(op, "k")
    rules.require_kind(op, op.operands[0], "bsuf")
    fits = source.rank and (source.shape[-1] is None or k <= source.shape[-1])
    require(op, fits, f"cannot take {k} of each row of '{source}'")
    for result, element in zip(op.results, (source.element, I32)):
        expect(op, result, (*source.shape[:-1], k), element)


def _verify_constant_like(op: Operation) -> None:
    expect(op, op.result, op.operands[0].shaped.shape, op.attributes["value"].type)


declare(
    "chlo.top_k",
    1,
    _verify_top_k,
    {"k": fields.I64, "is_stable": fields.BOOL.maybe()},
    head="`(` $inputs `,` `k` `=` $k `)`",
    types=_ARROW,
    results=2,
)
_NUMBER = fields.TextField("a number", lambda value: isinstance(value, FloatAttr | IntegerAttr))
declare("chlo.constant_like", 1, _verify_constant_like, {"value": _NUMBER}, types=None)
elementwise.declare_constant("chlo.constant")
