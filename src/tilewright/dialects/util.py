"""IREE's util dialect: functions, hints, and the ops that hide values from the optimiser."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects.arith import TYPED_VALUE, verify_constant
from tilewright.dialects.common import require_types, types_of
from tilewright.dialects.func import define_functions
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import DialectAttr
from tilewright.text import fields
from tilewright.text.format import PROPERTIES, Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

define_functions("util", "util.initializer")

define(
    "util.optimization_barrier",
    "attr-dict ($operands^ `:` type($operands))?",
    operands="operands*",
    results="results*=operands",
    verify=lambda op: require_types(op, "results", op.results, types_of(op.operands)),
)
define(
    "util.unfoldable_constant",
    "attr-dict custom(value)",
    results="result",
    attributes={"value": fields.TYPED},
    custom={"value": TYPED_VALUE},
    verify=verify_constant,
)


def _parse_assumptions(p: Parser, state: OpState) -> None:
    """`%a<umin = 1>, %b[<udiv = 2>, <udiv = 3>]`."""

    def assumption() -> DialectAttr:
        return DialectAttr("util.int.assumption", p.bracketed_text())

    def operand() -> tuple[DialectAttr, ...]:
        state.uses.setdefault("operands", []).append(p.use())
        return tuple(p.enclosed("[]", assumption)) if p.token == "[" else (assumption(),)

    state.attributes["assumptions"] = tuple(p.separated(operand))


def _print_assumptions(p: Printer, op: Operation) -> str:
    def operand(value: Value, row: Sequence[DialectAttr]) -> str:
        text = ", ".join(f"<{assumption.body or ''}>" for assumption in row)
        return p.value(value) + (text if len(row) == 1 else f"[{text}]")

    return " " + ", ".join(map(operand, op.operands, op.attributes["assumptions"]))


def _verify_assumptions(op: Operation) -> None:
    if not op.operands or len(op.attributes["assumptions"]) != len(op.operands):
        raise op.error("expects one or more operands, each with its assumptions")
    require_types(op, "results", op.results, types_of(op.operands))


_ASSUMPTION = fields.TextField(
    "", lambda value: isinstance(value, DialectAttr) and value.name == "util.int.assumption"
)
define(
    "util.assume.int",
    "custom(assumptions) `:` type($operands) attr-dict",
    operands="operands*:int",
    results="results*=operands",
    attributes={
        "assumptions": fields.array_of(fields.array_of(_ASSUMPTION, ""), "arrays of assumptions")
    },
    traits=Trait.PURE,
    custom={"assumptions": Syntax(_parse_assumptions, _print_assumptions, ("assumptions",))},
    verify=_verify_assumptions,
)
define(
    "util.numeric.optional_narrow",
    "$operand `:` type($operand) `as` $semantic_type custom(properties) attr-dict",
    operands="operand",
    results="result=operand",
    attributes={
        "semantic_type": fields.TYPE,
        "min_value": fields.ANY.maybe(),
        "max_value": fields.ANY.maybe(),
    },
    traits=Trait.PURE,
    custom={"properties": PROPERTIES},
)
define(
    "util.align",
    "$value `,` $alignment attr-dict `:` type($result)",
    operands="value=result alignment=result",
    results="result:int",
    traits=Trait.PURE,
)
define(
    "util.switch",
    "type($default_value) `from` ` ` `[` $values `]` `at` $index `else` $default_value attr-dict "
    "`:` type($result)",
    operands="index:index default_value values*=default_value",
    results="result=default_value",
    traits=Trait.PURE,
)
