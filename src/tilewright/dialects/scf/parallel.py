"""The scf dialect's loops whose trips may run at once."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects import common, scf, views
from tilewright.dialects.common import require_body, require_types, types_of
from tilewright.ir import Block, Operation, Region, Trait, Value
from tilewright.ir.attributes import DYNAMIC, DenseArray
from tilewright.ir.types import INDEX
from tilewright.text import fields
from tilewright.text.format import Syntax, define, mixed, mixed_list
from tilewright.text.parser import Argument, OpState, Parser
from tilewright.text.printer import Printer

_STATIC = {"lower": "staticLowerBound", "upper": "staticUpperBound", "step": "staticStep"}
_LISTS = {slot: mixed_list(slot, static, brackets="()") for slot, static in _STATIC.items()}


def bounds(op: Operation) -> list[Sequence[Value | int]]:
    """The lower bounds, the upper bounds and the steps of a `forall` or a `parallel`."""
    if op.name == "scf.parallel":
        return [op.group(slot) for slot in _STATIC]
    return [mixed(op, slot, static) for slot, static in _STATIC.items()]


def _counters(p: Parser) -> list[Argument]:
    return p.enclosed("()", lambda: p.argument(INDEX))


def _parse_forall(p: Parser, state: OpState) -> None:
    counters = _counters(p)
    if p.accept("in"):
        _LISTS["upper"].parse(p, state)
        for slot, number in (("lower", 0), ("step", 1)):
            state.attributes[_STATIC[slot]] = DenseArray((number,) * len(counters))
    else:
        for word, syntax in zip(("=", "to", "step"), _LISTS.values()):
            p.expect(word)
            syntax.parse(p, state)
    shared = scf.parse_assignments(p, state) if p.accept("shared_outs") else []
    scf.ARROW.parse(p, state)
    types = state.types["inits"] = state.types["results"]
    region = state.regions["body"] = scf.parse_body(
        p, state, counters + scf.typed(p, shared, types)
    )
    last = region.blocks[-1].terminator
    if last.name == "scf.forall.in_parallel" and not last.regions:
        last.regions = (Region(Block()),)
        last.regions[0].op = last


def _print_forall(p: Printer, op: Operation) -> str:
    lower, _, steps = bounds(op)
    counters, shared = op.body.arguments[: len(lower)], op.body.arguments[len(lower) :]
    lists = [syntax.print(p, op) for syntax in _LISTS.values()]
    is_normal = all(n == 0 for n in lower) and all(n == 1 for n in steps)
    text = f" ({p.values(counters)})"
    text += f" in{lists[1]}" if is_normal else " ={} to{} step{}".format(*lists)
    if shared:
        text += f" shared_outs{scf.assignments(p, shared, op.group('inits'))}"
    region = p.region(op.regions[0], arguments=False, terminator=bool(shared))
    return f"{text}{scf.ARROW.print(p, op)} {region}"


def _verify_forall(op: Operation) -> None:
    rank, shared = len(op.attributes["staticStep"].values), types_of(op.group("inits"))
    for slot, static in _STATIC.items():
        numbers = op.attributes[static].values
        if len(numbers) != rank or numbers.count(DYNAMIC) != len(op.group(slot)):
            raise op.error("expects a lower bound, an upper bound and a step for each counter")
    require_types(op, "results", op.results, shared)
    body = require_body(op, [INDEX] * rank + shared)
    for inner in require_body(body.terminator, []):
        if inner.name != "tensor.parallel_insert_slice":
            raise inner.error("cannot stand in 'scf.forall.in_parallel'")
        if inner["dest"] not in body.arguments[rank:]:
            raise inner.error("may only insert into an output block argument")


def _parse_in_parallel(p: Parser, state: OpState) -> None:
    region = p.region("scf.forall.in_parallel")
    state.regions["body"] = region if region.blocks else Region(Block())


define(
    "scf.forall",
    "custom(loop) attr-dict",
    operands="lower*:index upper*:index step*:index inits*:tensor",
    results="results*",
    attributes={**dict.fromkeys(_STATIC.values(), fields.INTEGERS), "mapping": fields.ANY.maybe()},
    regions="body",
    traits=Trait.RECURSIVE,
    terminator="scf.forall.in_parallel",
    custom={"loop": Syntax(_parse_forall, _print_forall, tuple(_STATIC.values()))},
    verify=_verify_forall,
)
define(
    "scf.forall.in_parallel",
    "custom(body) attr-dict",
    regions="body",
    traits=Trait.PURE | Trait.TERMINATOR | Trait.NO_TERMINATOR,
    parents=("scf.forall",),
    custom={"body": Syntax(_parse_in_parallel, lambda p, op: f" {p.region(op.regions[0])}")},
)
define(
    "tensor.parallel_insert_slice",
    f"$source `into` $dest {views.SLICE_FORMAT} attr-dict `:` type($source) `into` type($dest)",
    operands=f"source:tensor dest:tensor {views.SLICE_OPERANDS}",
    attributes=views.SLICE_ATTRIBUTES,
    parents=("scf.forall.in_parallel",),
    verify=lambda op: views.verify_slice(op, op["dest"].shaped, op["source"].shaped),
)


def _parse_parallel(p: Parser, state: OpState) -> None:
    counters = _counters(p)
    for word, slot in zip(("=", "to", "step"), _STATIC):
        p.expect(word)
        state.uses[slot] = p.enclosed("()", p.use)
    state.uses["inits"] = p.enclosed("()", p.use) if p.accept("init") else []
    scf.ARROW.parse(p, state)
    state.types["inits"] = state.types["results"]
    state.regions["body"] = scf.parse_body(p, state, counters)


def _print_parallel(p: Printer, op: Operation) -> str:
    lower, upper, step, inits = map(p.values, op.operand_groups())
    text = f" ({p.values(op.body.arguments)}) = ({lower}) to ({upper}) step ({step})"
    text += f" init ({inits})" if inits else ""
    return f"{text}{common.arrow_results().print(p, op)} {p.region(op.regions[0], arguments=False)}"


def _verify_parallel(op: Operation) -> None:
    lower, upper, step, inits = op.operand_groups()
    if not 0 < len(lower) == len(upper) == len(step):
        raise op.error("expects a lower bound, an upper bound and a step for each counter")
    require_types(op, "results", op.results, types_of(inits))
    common.require_yield(require_body(op, [INDEX] * len(step)), types_of(inits))


def _parse_reductions(p: Parser, state: OpState) -> None:
    if p.token == "{" and state.uses.get("operands"):
        state.more_regions = p.separated(lambda: p.region("scf.reduce"))


def _verify_reduce(op: Operation) -> None:
    if len(op.regions) != len(op.operands):
        raise op.error("expects one region for each operand")
    for position, value in enumerate(op.operands):
        common.require_yield(require_body(op, [value.type] * 2, position), [value.type])


define(
    "scf.parallel",
    "custom(loop) attr-dict",
    operands="lower*:index upper*:index step*:index inits*",
    results="results*",
    regions="body",
    traits=Trait.RECURSIVE,
    terminator="scf.reduce",
    custom={"loop": Syntax(_parse_parallel, _print_parallel)},
    verify=_verify_parallel,
)
define(
    "scf.reduce",
    "(`(` $operands^ `:` type($operands) `)`)? custom(reductions) attr-dict",
    operands="operands*",
    regions="reductions*",
    traits=Trait.RECURSIVE | Trait.TERMINATOR,
    parents=("scf.parallel",),
    terminator="scf.reduce.return",
    custom={
        "reductions": Syntax(
            _parse_reductions, lambda p, op: " " + ", ".join(map(p.region, op.regions))
        )
    },
    verify=_verify_reduce,
)
define(
    "scf.reduce.return",
    "$value attr-dict `:` type($value)",
    operands="value",
    traits=Trait.PURE | Trait.TERMINATOR,
    parents=("scf.reduce",),
)
