"""The scf dialect: structured control flow."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects import common
from tilewright.dialects.common import require_body, require_types, require_yield, types_of
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import INDEX, Type
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import Argument, OpState, Parser
from tilewright.text.printer import Printer

_ARROW = common.arrow_results(parentheses=True)


def _parse_assignments(p: Parser, state: OpState) -> list[Argument]:
    """`(%a = %x, ...)`. The arguments get their types later."""
    arguments: list[Argument] = []

    def assignment() -> None:
        arguments.append(p.argument(INDEX))
        p.expect("=")
        state.uses.setdefault("inits", []).append(p.use())

    p.enclosed("()", assignment)
    return arguments


def _typed(p: Parser, arguments: list[Argument], types: Sequence[Type]) -> list[Argument]:
    if len(arguments) != len(types):
        raise p.error("mismatch in number of loop-carried values and their types")
    return [argument._replace(type=type) for argument, type in zip(arguments, types)]


def _assignments(p: Printer, arguments: Sequence[Value], values: Sequence[Value]) -> str:
    return f"({', '.join(f'{p.value(a)} = {p.value(v)}' for a, v in zip(arguments, values))})"


def _parse_for(p: Parser, state: OpState) -> None:
    if p.accept("unsigned"):
        state.attributes["unsignedCmp"] = UNIT
    counter = p.argument(INDEX)
    for word, slot in (("=", "lowerBound"), ("to", "upperBound"), ("step", "step")):
        p.expect(word)
        state.uses[slot] = [p.use()]
    carried = _parse_assignments(p, state) if p.accept("iter_args") else []
    _ARROW.parse(p, state)
    type = p.type() if p.accept(":") else INDEX
    state.types.update(lowerBound=[type], inits=state.types["results"])
    arguments = [counter._replace(type=type), *_typed(p, carried, state.types["results"])]
    state.regions["body"] = common.end_with(p.region("scf.for", arguments), "scf.yield", state)


def _print_for(p: Printer, op: Operation) -> str:
    counter, *carried = op.body.arguments
    lower, upper, step = map(p.value, op.operands[:3])
    text = " unsigned" if "unsignedCmp" in op.attributes else ""
    text += f" {p.value(counter)} = {lower} to {upper} step {step}"
    if carried:
        text += f" iter_args{_assignments(p, carried, op.group('inits'))}{_ARROW.print(p, op)}"
    if counter.type != INDEX:
        text += f"  : {p.type(counter.type)}"
    return f"{text} {p.region(op.regions[0], arguments=False, terminator=bool(carried))}"


def _verify_for(op: Operation) -> None:
    carried = types_of(op.group("inits"))
    require_types(op, "results", op.results, carried)
    require_yield(require_body(op, [op["step"].type, *carried]), carried)


define(
    "scf.for",
    "custom(loop) attr-dict",
    operands="lowerBound:int upperBound=lowerBound step=lowerBound inits*",
    results="results*",
    attributes={"unsignedCmp": fields.UNIT},
    regions="body",
    traits=Trait.RECURSIVE,
    terminator="scf.yield",
    custom={"loop": Syntax(_parse_for, _print_for, ("unsignedCmp",))},
    verify=_verify_for,
)


def _parse_branches(p: Parser, state: OpState) -> None:
    state.regions["then"] = common.end_with(p.region("scf.if"), "scf.yield", state)
    if p.accept("else"):
        state.regions["else"] = common.end_with(p.region("scf.if"), "scf.yield", state)


def _print_branches(p: Printer, op: Operation) -> str:
    regions = (p.region(r, terminator=bool(op.results)) for r in op.regions if r.blocks)
    return " " + " else ".join(regions)


def _verify_if(op: Operation) -> None:
    if op.results and not op.regions[1].blocks:
        raise op.error("must have an else block if defining values")
    for position in range(1 + len(op.regions[1].blocks)):
        require_yield(require_body(op, [], position), types_of(op.results))


define(
    "scf.if",
    "$condition custom(results) custom(branches) attr-dict",
    operands="condition:i1",
    results="results*",
    regions="then else",
    traits=Trait.RECURSIVE,
    terminator="scf.yield",
    custom={"results": _ARROW, "branches": Syntax(_parse_branches, _print_branches)},
    verify=_verify_if,
)


def _parse_while(p: Parser, state: OpState) -> None:
    carried = _parse_assignments(p, state) if p.token == "(" else []
    p.expect(":")
    type = p.function_type()
    state.types.update(inits=list(type.inputs), results=list(type.results))
    state.regions["before"] = p.region("scf.while", _typed(p, carried, type.inputs))


def _print_while(p: Printer, op: Operation) -> str:
    head = f" {_assignments(p, op.body.arguments, op.operands)}" if op.operands else ""
    type = p.functional_type(op.operands, op.results)
    return f"{head} : {type} {p.region(op.regions[0], arguments=False)}"


def _verify_while(op: Operation) -> None:
    carried, results = types_of(op.operands), types_of(op.results)
    before, after = require_body(op, carried, 0), require_body(op, results, 1)
    if before.terminator.name != "scf.condition" or after.terminator.name != "scf.yield":
        raise op.error("expects its regions to end with 'scf.condition' and 'scf.yield'")
    require_types(before.terminator, "forwarded values", before.terminator.operands[1:], results)
    require_yield(after, carried)


define(
    "scf.while",
    "custom(before) `do` $after attr-dict-with-keyword",
    operands="inits*",
    results="results*",
    regions="before after",
    traits=Trait.RECURSIVE,
    custom={"before": Syntax(_parse_while, _print_while)},
    verify=_verify_while,
)
define(
    "scf.condition",
    "`(` $condition `)` attr-dict ($args^ `:` type($args))?",
    operands="condition:i1 args*",
    traits=Trait.PURE | Trait.TERMINATOR,
    parents=("scf.while",),
)
common.define_yield("scf.yield", "scf.for", "scf.if", "scf.while")
