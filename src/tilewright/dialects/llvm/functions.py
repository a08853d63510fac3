"""Functions, globals, calls and branches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.dialects import common, func
from tilewright.dialects.llvm import types as lt
from tilewright.dialects.llvm.instructions import FASTMATH, NO_BUNDLES, TAIL_CALL, require_constant
from tilewright.ir import Block, Operation, Trait, Value, symbols
from tilewright.ir.attributes import UNIT, DenseElements, DialectAttr, IntegerAttr, i32_array
from tilewright.ir.core import split
from tilewright.ir.dtypes import dtype_of
from tilewright.ir.spelling import name_text
from tilewright.ir.types import I8, I32, FunctionType, VectorType
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

_LINKAGES = (
    *("external", "private", "internal", "available_externally", "linkonce", "linkonce_odr"),
    *("weak", "weak_odr", "common", "appending", "extern_weak"),
)
_CONVENTIONS = ("ccc", "fastcc", "coldcc", "ptx_kernelcc", "ptx_devicecc", "amdgpu_kernelcc")
VISIBILITIES = ("default", "hidden", "protected")
_ADDRESSES = ("", "local_unnamed_addr", "unnamed_addr")


def _enumeration(name: str, cases: Sequence[str]) -> fields.TextField:
    return fields.enumeration(name, cases).maybe(DialectAttr(name, cases[0]))


_CONVENTION = _enumeration("llvm.cconv", _CONVENTIONS)
_SYMBOL = {
    "sym_name": fields.STRING,
    "linkage": _enumeration("llvm.linkage", _LINKAGES),
    "visibility_": fields.keyword(VISIBILITIES).maybe(IntegerAttr(0)),
    "unnamed_addr": fields.keyword(_ADDRESSES).maybe(IntegerAttr(0)),
    "alignment": fields.ALIGNMENT,
    "dso_local": fields.UNIT,
    "section": fields.STRING.maybe(),
}
ANNOTATED = dict.fromkeys(("arg_attrs", "res_attrs"), fields.DICTIONARIES.maybe())
# The unit attributes of functions and calls, and LLVM's word for each.
HINTS = {
    "convergent": "convergent",
    "no_inline": "noinline",
    "always_inline": "alwaysinline",
    "inline_hint": "inlinehint",
    "no_unwind": "nounwind",
    "will_return": "willreturn",
}
_HINTED = {**ANNOTATED, **dict.fromkeys(HINTS, fields.UNIT), "memory_effects": fields.ANY.maybe()}
_KEYWORDS = ("linkage", "visibility_", "unnamed_addr")


def _parse_keywords(p: Parser, state: OpState) -> None:
    if p.token in _LINKAGES:
        state.attributes["linkage"] = DialectAttr("llvm.linkage", p.advance())
    for name, cases in (("visibility_", VISIBILITIES), ("unnamed_addr", _ADDRESSES)):
        if p.token in cases[1:]:
            state.attributes[name] = IntegerAttr(cases.index(p.advance()))
    if p.token in _CONVENTIONS:
        state.attributes["CConv"] = DialectAttr("llvm.cconv", p.advance())


def _print_keywords(op: Operation, unwritten: Sequence[str]) -> str:
    words = [
        op.attributes["linkage"].body,
        VISIBILITIES[op.attributes["visibility_"].value],
        _ADDRESSES[op.attributes["unnamed_addr"].value],
        op.attributes["CConv"].body if "CConv" in op.attributes else "",
    ]
    return "".join(f" {word}" for word in words if word not in ("", "default", "ccc", *unwritten))


# Functions


def signature(function: Operation) -> FunctionType:
    """Of an llvm.func or of a function of another dialect."""
    type = function.attributes["function_type"]
    return type.signature if isinstance(type, lt.Function) else func.function_type(function)


def _parse_function(p: Parser, state: OpState) -> None:
    _parse_keywords(p, state)
    start, arguments = p.start, func.parse_signature(p, state, may_vary=True)
    type = state.attributes["function_type"]
    if len(type.results) > 1 or not all(map(lt.is_value, type.inputs + type.results)):
        raise p.error(
            "failed to construct function type: expected LLVM types and at most one result", start
        )
    state.attributes["function_type"] = lt.function(type, state.attributes.pop("variadic", False))
    func.parse_definition(p, state, arguments)


def _print_function(p: Printer, op: Operation) -> str:
    text = func.print_signature(p, op, signature(op), op.attributes["function_type"].varies)
    text = _print_keywords(op, ["external"]) + text
    return text + func.print_definition(p, op, (*_KEYWORDS, "CConv"))


def _verify_function(op: Operation) -> None:
    func.require_annotations(op, signature(op))
    if not func.is_declaration(op):
        common.require_body(op, signature(op).inputs)
    for block in op.regions[0].blocks:
        if block.terminator.name == "llvm.return":
            common.require_yield(block, signature(op).results)


define(
    "llvm.func",
    "custom(function)",
    attributes={
        **_SYMBOL,
        **_HINTED,
        "function_type": fields.TextField("LLVM function", lambda v: isinstance(v, lt.Function)),
        "sym_visibility": fields.STRING.maybe(),
        "CConv": _CONVENTION,
        "passthrough": fields.array_of(fields.ANY, "array attribute").maybe(),
    },
    regions="body",
    traits=Trait.ISOLATED | Trait.MANY_BLOCKS,
    custom={"function": Syntax(_parse_function, _print_function)},
    verify=_verify_function,
)
common.define_yield("llvm.return")
define("llvm.unreachable", "attr-dict", traits=Trait.TERMINATOR)


def _verify_call(op: Operation) -> None:
    callee = symbols.lookup(op, op.attributes["callee"])
    if callee is None or callee.name != "llvm.func":
        raise op.error(f"'{op.attributes['callee'].name}' does not reference a valid LLVM function")
    type = callee.attributes["function_type"]
    given = op.operands[: len(type.signature.inputs)] if type.varies else op.operands
    common.require_types(op, "operands", given, type.signature.inputs)
    common.require_types(op, "results", op.results, type.signature.results)


_CALL_SLOTS = "operands*:llvm bundles*:llvm"
define(
    "llvm.call",
    "$callee `(` $operands `)` (`vararg` `(` $var_callee_type^ `)`)? attr-dict `:` "
    "functional-type($operands, $res)",
    operands=_CALL_SLOTS,
    results="res?:llvm",
    attributes={
        "callee": fields.SYMBOL,
        "var_callee_type": fields.TYPE.maybe(),
        "CConv": _CONVENTION,
        "TailCallKind": TAIL_CALL,
        **_HINTED,
        **FASTMATH,
        **NO_BUNDLES,
    },
    verify=_verify_call,
)


def _verify_intrinsic(op: Operation) -> None:
    if not op.attributes["intrin"].startswith("llvm."):
        raise op.error("intrinsic name must start with 'llvm.'")


define(
    "llvm.call_intrinsic",
    "$intrin `(` $operands `)` attr-dict `:` functional-type($operands, $res)",
    operands=_CALL_SLOTS,
    results="res?:llvm",
    attributes={"intrin": fields.STRING, **ANNOTATED, **FASTMATH, **NO_BUNDLES},
    verify=_verify_intrinsic,
)


# Globals


def _parse_global(p: Parser, state: OpState) -> None:
    _parse_keywords(p, state)
    if p.accept("constant"):
        state.attributes["constant"] = UNIT
    state.attributes["sym_name"] = p.symbol()
    for value in p.enclosed("()", p.attribute):
        state.attributes["value"] = value
    state.attributes.update(p.dictionary() if p.token == "{" else {})
    if isinstance(text := state.attributes.get("value"), str) and p.token != ":":
        state.attributes["global_type"] = lt.array(len(text.encode("utf-8", "surrogateescape")), I8)
        return
    p.expect(":")
    state.attributes["global_type"] = p.type()
    if p.token == "{":
        state.regions["initializer"] = p.region(state.definition.name)


def _print_global(p: Printer, op: Operation) -> str:
    value, shown = op.attributes.get("value"), (*_KEYWORDS, "constant", "sym_name", "value")
    text = _print_keywords(op, []) + (" constant" if "constant" in op.attributes else "")
    text += f" @{name_text(op.attributes['sym_name'])}"
    text += "()" if value is None else f"({p.attribute(value)})"
    rest = [item for item in op.attributes.items() if item[0] not in (*shown, "global_type")]
    text += f" {p.entries(rest)}"
    text += "" if isinstance(value, str) else f" : {p.type(op.attributes['global_type'])}"
    return text + (f" {p.region(op.regions[0])}" if op.regions[0].blocks else "")


def _verify_global(op: Operation) -> None:
    type = op.attributes["global_type"]
    if not lt.is_value(type):
        raise op.error("expects type to be a valid element type for an LLVM global")
    if "value" in op.attributes:
        require_constant(op, op.attributes["value"], type)


define(
    "llvm.mlir.global",
    "custom(global)",
    attributes={
        **_SYMBOL,
        "global_type": fields.TYPE,
        "value": fields.ANY.maybe(),
        "constant": fields.UNIT,
        "externally_initialized": fields.UNIT,
        "addr_space": fields.number(I32).maybe(IntegerAttr(0, I32)),
    },
    regions="initializer",
    traits=Trait.ISOLATED,
    custom={"global": Syntax(_parse_global, _print_global)},
    verify=_verify_global,
)


def _verify_address(op: Operation) -> None:
    found = symbols.lookup(op, op.attributes["global_name"])
    if found is None or found.name not in ("llvm.mlir.global", "llvm.func"):
        raise op.error("must reference a global defined by 'llvm.mlir.global' or 'llvm.func'")
    if op.result.type != lt.pointer(found.attributes.get("addr_space", IntegerAttr(0)).value):
        raise op.error("pointer address space must match address space of the referenced global")


define(
    "llvm.mlir.addressof",
    "$global_name attr-dict `:` type($res)",
    results="res:ptr",
    attributes={"global_name": fields.SYMBOL},
    traits=Trait.PURE,
    verify=_verify_address,
)


# Branches


def edges(op: Operation) -> list[tuple[Block, Sequence[Value]]]:
    """Each successor of a branch, of this dialect or of cf, and the values passed to it."""
    groups = op.operand_groups()
    if "case_operand_segments" in op.attributes:
        groups[2:] = split(groups[2], op.attributes["case_operand_segments"].values)
    return list(zip(op.successors, groups[len(groups) - len(op.successors) :]))


def _verify_edges(op: Operation) -> None:
    for block, values in edges(op):
        common.require_types(op, "branch operands", values, common.types_of(block.arguments))


def _parse_edge(p: Parser, state: OpState, slot: str) -> int:
    state.successors.append(p.successor())
    uses, types = state.uses.setdefault(slot, []), state.types.setdefault(slot, [])
    before = len(uses)
    if p.accept("("):
        uses += p.uses()
        p.expect(":")
        types += p.types()
        p.expect(")")
    return len(uses) - before


def _print_edge(p: Printer, op: Operation, position: int) -> str:
    block, values = edges(op)[position]
    return p.names.blocks[block] + (f"({p.typed_values(values)})" if values else "")


def _edge(slot: str, position: int) -> Syntax:
    def parse(p: Parser, state: OpState) -> None:
        _parse_edge(p, state, slot)

    return Syntax(parse, lambda p, op: " " + _print_edge(p, op, position))


_WEIGHTS = {"branch_weights": fields.integers(I32).maybe()}
_LOOP = {"loop_annotation": fields.ANY.maybe()}

define(
    "llvm.br",
    "custom(dest) attr-dict",
    operands="destOperands*:llvm",
    attributes=_LOOP,
    successors=("dest",),
    traits=Trait.TERMINATOR,
    custom={"dest": _edge("destOperands", 0)},
    verify=_verify_edges,
)
define(
    "llvm.cond_br",
    "$condition (`weights` `(` $branch_weights^ `)`)? `,` custom(true) `,` custom(false) attr-dict",
    operands="condition:i1 trueDestOperands*:llvm falseDestOperands*:llvm",
    attributes=_WEIGHTS | _LOOP,
    successors=("trueDest", "falseDest"),
    traits=Trait.TERMINATOR,
    custom={"true": _edge("trueDestOperands", 0), "false": _edge("falseDestOperands", 1)},
    verify=_verify_edges,
)


def _parse_cases(p: Parser, state: OpState) -> None:
    (type,) = state.types["value"]

    def case() -> tuple[int, int]:
        value = p.number(type).value
        p.expect(":")
        return int(value), _parse_edge(p, state, "caseOperands")

    cases = p.enclosed("[]", case)
    state.attributes["case_operand_segments"] = i32_array(count for _, count in cases)
    if cases:
        values = np.array([value for value, _ in cases]).astype(dtype_of(type))
        state.attributes["case_values"] = DenseElements(VectorType((len(cases),), type), values)


def case_values(op: Operation) -> list[int]:
    values = op.attributes.get("case_values")
    return [] if values is None else [int(value) for value in values.data.flat]


def _print_cases(p: Printer, op: Operation) -> str:
    cases = [
        f"\n{p.indent}  {n}: {_print_edge(p, op, i)}" for i, n in enumerate(case_values(op), 1)
    ]
    return f" [{','.join(cases)}\n{p.indent}]" if cases else " []"


def _verify_switch(op: Operation) -> None:
    counts = op.attributes["case_operand_segments"].values
    if not len(counts) == len(case_values(op)) == len(op.successors) - 1:
        raise op.error("expects number of case values to match number of case destinations")
    _verify_edges(op)


define(
    "llvm.switch",
    "$value `:` type($value) `,` custom(default) custom(cases) attr-dict",
    operands="value:fixed defaultOperands*:llvm caseOperands*:llvm",
    attributes={
        "case_values": fields.ELEMENTS.maybe(),
        "case_operand_segments": fields.integers(I32),
        **_WEIGHTS,
    },
    successors=("default", "cases*"),
    traits=Trait.TERMINATOR,
    custom={
        "default": _edge("defaultOperands", 0),
        "cases": Syntax(_parse_cases, _print_cases, ("case_values", "case_operand_segments")),
    },
    verify=_verify_switch,
)
