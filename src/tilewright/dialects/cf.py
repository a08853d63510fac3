"""The cf and ub dialects: branches between blocks, assertions, and undefined values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.dialects.common import require_types, types_of
from tilewright.ir import Block, Operation, Trait, Value
from tilewright.ir.attributes import DenseElements, DialectAttr, IntegerAttr, i32_array
from tilewright.ir.core import split
from tilewright.ir.dtypes import dtype_of
from tilewright.ir.types import I32, IntegerType, VectorType, bit_width
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

_BRANCH = Trait.PURE | Trait.TERMINATOR


class Edge(NamedTuple):
    target: Block
    values: Sequence[Value]


def edges(op: Operation) -> list[Edge]:
    """Where a terminator may go: true before false, and a switch's default before its cases."""
    if not op.successors:
        return []
    groups = op.operand_groups()[op.name != "cf.br" :]
    if op.name == "cf.switch":
        groups[1:] = split(groups[1], op.attributes["case_operand_segments"].values)
    return list(map(Edge, op.successors, groups))


def case_values(op: Operation) -> list[int]:
    cases = op.attributes.get("case_values")
    return [] if cases is None else [int(case) for case in cases.data]


def _parse_edge(p: Parser, state: OpState, slot: str) -> int:
    """`^block(%a : f32)`. Gives the number of values."""
    state.successors.append(p.successor())
    if not p.accept("("):
        return 0
    uses = p.uses()
    p.expect(":")
    state.uses.setdefault(slot, []).extend(uses)
    state.types.setdefault(slot, []).extend(p.types())
    p.expect(")")
    return len(uses)


def _edge_text(p: Printer, edge: Edge) -> str:
    name = p.names.blocks.get(edge.target, "^<outside>")
    return f"{name}({p.typed_values(edge.values)})" if edge.values else name


def _edge_list(*slots: str) -> Syntax:
    def parse(p: Parser, state: OpState) -> None:
        for position, slot in enumerate(slots):
            p.expect(*"," * bool(position))
            _parse_edge(p, state, slot)

    return Syntax(parse, lambda p, op: " " + ", ".join(_edge_text(p, e) for e in edges(op)))


def _verify_edges(op: Operation) -> None:
    for number, (target, values) in enumerate(edges(op)):
        require_types(op, f"values for successor #{number}", values, types_of(target.arguments))


def _parse_cases(p: Parser, state: OpState) -> None:
    (type,), cases, counts = state.types["flag"], [], []
    if not isinstance(type, IntegerType) or not 0 < type.width <= 64:
        raise p.error(f"expected an integer flag of at most 64 bits, but got '{type}'", state.start)
    p.expect("[", "default", ":")
    _parse_edge(p, state, "defaultOperands")
    while p.accept(","):
        cases.append(IntegerAttr.wrapping(p.integer(), type).value)
        p.expect(":")
        counts.append(_parse_edge(p, state, "caseOperands"))
    p.expect("]")
    state.attributes["case_operand_segments"] = i32_array(counts)
    if cases:
        data = np.array(cases).astype(dtype_of(type))
        state.attributes["case_values"] = DenseElements(VectorType((len(cases),), type), data)


def _print_cases(p: Printer, op: Operation) -> str:
    labels = ["default", *(case % 2 ** bit_width(op["flag"].type) for case in case_values(op))]
    lines = [f"\n{p.indent}  {at}: {_edge_text(p, edge)}" for at, edge in zip(labels, edges(op))]
    return f" [{','.join(lines)}" + (f"\n{p.indent}]" if len(lines) > 1 else "]")


def _verify_switch(op: Operation) -> None:
    counts, cases = op.attributes["case_operand_segments"].values, op.attributes.get("case_values")
    if min(counts, default=0) < 0 or sum(counts) != len(op.group("caseOperands")):
        raise op.error("has case operands that its 'case_operand_segments' do not describe")
    if not isinstance(op["flag"].type, IntegerType):
        raise op.error(f"expects an integer flag, but got '{op['flag'].type}'")
    if cases is not None and (cases.type.rank, cases.type.element) != (1, op["flag"].type):
        raise op.error("expects a list of case values of the flag's type")
    if not len(case_values(op)) == len(counts) == len(op.successors) - 1:
        raise op.error("expects one case value for each case destination")
    _verify_edges(op)


define("cf.assert", "$arg `,` $msg attr-dict", operands="arg:i1", attributes={"msg": fields.STRING})
define(
    "cf.br",
    "custom(edges) attr-dict",
    operands="destOperands*",
    successors=("dest",),
    traits=_BRANCH,
    custom={"edges": _edge_list("destOperands")},
    verify=_verify_edges,
)
define(
    "cf.cond_br",
    "$condition (`weights` `(` $branch_weights^ `)`)? `,` custom(edges) attr-dict",
    operands="condition:i1 trueOperands* falseOperands*",
    attributes={"branch_weights": fields.integers(I32).maybe()},
    successors=("trueDest", "falseDest"),
    traits=_BRANCH,
    custom={"edges": _edge_list("trueOperands", "falseOperands")},
    verify=_verify_edges,
)
define(
    "cf.switch",
    "$flag `:` type($flag) `,` custom(cases) attr-dict",
    operands="flag defaultOperands* caseOperands*",
    attributes={
        "case_values": fields.TextField(
            "dense integers", lambda value: isinstance(value, DenseElements)
        ).maybe(),
        "case_operand_segments": fields.integers(I32),
    },
    successors=("default", "cases*"),
    traits=_BRANCH,
    custom={"cases": Syntax(_parse_cases, _print_cases, ("case_values", "case_operand_segments"))},
    verify=_verify_switch,
)
define(
    "ub.poison",
    "attr-dict (`<` $value^ `>`)? `:` type($result)",
    results="result",
    attributes={"value": fields.ANY.maybe(DialectAttr("ub.poison"))},
    traits=Trait.PURE,
)
define("ub.unreachable", "attr-dict", traits=Trait.TERMINATOR)
