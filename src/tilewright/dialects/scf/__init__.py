"""The scf dialect: structured control flow."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects import common
from tilewright.dialects.common import require_body, require_types, require_yield, types_of
from tilewright.ir import Operation, Region, Trait, Value
from tilewright.ir.attributes import UNIT, DenseArray
from tilewright.ir.types import INDEX, Type
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import Argument, OpState, Parser
from tilewright.text.printer import Printer

ARROW = common.arrow_results(parentheses=True)


def parse_assignments(p: Parser, state: OpState) -> list[Argument]:
    """`(%a = %x, ...)`. The arguments get their types later."""
    arguments: list[Argument] = []

    def assignment() -> None:
        arguments.append(p.argument(INDEX))
        p.expect("=")
        state.uses.setdefault("inits", []).append(p.use())

    p.enclosed("()", assignment)
    return arguments


def typed(p: Parser, arguments: list[Argument], types: Sequence[Type]) -> list[Argument]:
    if len(arguments) != len(types):
        raise p.error("mismatch in number of loop-carried values and their types")
    return [argument._replace(type=type) for argument, type in zip(arguments, types)]


def assignments(p: Printer, arguments: Sequence[Value], values: Sequence[Value]) -> str:
    return f"({', '.join(f'{p.value(a)} = {p.value(v)}' for a, v in zip(arguments, values))})"


def _parse_for(p: Parser, state: OpState) -> None:
    if p.accept("unsigned"):
        state.attributes["unsignedCmp"] = UNIT
    counter = p.argument(INDEX)
    for word, slot in (("=", "lowerBound"), ("to", "upperBound"), ("step", "step")):
        p.expect(word)
        state.uses[slot] = [p.use()]
    carried = parse_assignments(p, state) if p.accept("iter_args") else []
    ARROW.parse(p, state)
    type = p.type() if p.accept(":") else INDEX
    state.types.update(lowerBound=[type], inits=state.types["results"])
    arguments = [counter._replace(type=type), *typed(p, carried, state.types["results"])]
    state.regions["body"] = parse_body(p, state, arguments)


def _print_for(p: Printer, op: Operation) -> str:
    counter, *carried = op.body.arguments
    lower, upper, step = map(p.value, op.operands[:3])
    text = " unsigned" if "unsignedCmp" in op.attributes else ""
    text += f" {p.value(counter)} = {lower} to {upper} step {step}"
    if carried:
        text += f" iter_args{assignments(p, carried, op.group('inits'))}{ARROW.print(p, op)}"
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


def parse_body(p: Parser, state: OpState, arguments: Sequence[Argument] = ()) -> Region:
    """A region whose terminator may be left out."""
    region = p.region(state.definition.name, arguments)
    return common.end_with(region, state.definition.terminator or "", state)


def _parse_branches(p: Parser, state: OpState) -> None:
    state.regions["then"] = parse_body(p, state)
    if p.accept("else"):
        state.regions["else"] = parse_body(p, state)


def _print_branches(p: Printer, op: Operation) -> str:
    regions = (p.region(r, terminator=bool(op.results)) for r in op.regions if r.blocks)
    return " " + " else ".join(regions)


BRANCHES = Syntax(_parse_branches, _print_branches)


def verify_if(op: Operation) -> None:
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
    custom={"results": ARROW, "branches": BRANCHES},
    verify=verify_if,
)


def _parse_while(p: Parser, state: OpState) -> None:
    carried = parse_assignments(p, state) if p.token == "(" else []
    p.expect(":")
    type = p.function_type()
    state.types.update(inits=list(type.inputs), results=list(type.results))
    state.regions["before"] = p.region("scf.while", typed(p, carried, type.inputs))


def _print_while(p: Printer, op: Operation) -> str:
    head = f" {assignments(p, op.body.arguments, op.operands)}" if op.operands else ""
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


def _parse_cases(p: Parser, state: OpState) -> None:
    cases = []
    while p.accept("case"):
        cases.append(p.size())
        state.more_regions.append(parse_body(p, state))
    p.expect("default")
    state.regions["default"] = parse_body(p, state)
    state.attributes["cases"] = DenseArray(tuple(cases))


def _print_cases(p: Printer, op: Operation) -> str:
    pairs = zip(op.attributes["cases"].values, op.regions[1:])
    lines = [f"case {case} {p.region(region)}" for case, region in pairs]
    lines.append(f"default {p.region(op.regions[0], terminator=bool(op.results))}")
    return " " + "".join(f"\n{p.indent}{line}" for line in lines)


def _verify_switch(op: Operation) -> None:
    cases = op.attributes["cases"].values
    if len(set(cases)) != len(cases) or len(cases) != len(op.regions) - 1:
        raise op.error("expects a case value of its own for each case region")
    for position in range(len(op.regions)):
        require_yield(require_body(op, [], position), types_of(op.results))


def _verify_execute(op: Operation) -> None:
    require_body(op, [])
    for block in op.regions[0].blocks:
        if not block.terminator.successors and block.terminator.name != "ub.unreachable":
            if block.terminator.name != "scf.yield":
                raise op.error(f"cannot be left by '{block.terminator.name}'")
            require_yield(block, types_of(op.results))


define(
    "scf.index_switch",
    "$arg attr-dict (`->` type($results)^)? custom(cases)",
    operands="arg:index",
    results="results*",
    attributes={"cases": fields.INTEGERS},
    regions="default cases*",
    traits=Trait.RECURSIVE,
    terminator="scf.yield",
    custom={"cases": Syntax(_parse_cases, _print_cases, ("cases",))},
    verify=_verify_switch,
)
define(
    "scf.execute_region",
    "custom(results) (`no_inline` $no_inline^)? $body attr-dict",
    results="results*",
    attributes={"no_inline": fields.UNIT},
    regions="body",
    traits=Trait.RECURSIVE | Trait.MANY_BLOCKS,
    custom={"results": common.arrow_results()},
    verify=_verify_execute,
)
common.define_yield(
    "scf.yield", "scf.for", "scf.if", "scf.while", "scf.index_switch", "scf.execute_region"
)
