"""The affine dialect's loops, conditions and memory accesses.

Any index may be a dimension or a symbol: only polyhedral analyses need upstream's stricter rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from tilewright.affine import AffineMap, Const, Symbol
from tilewright.dialects import common, scf
from tilewright.dialects.affine.syntax import (
    Expressions,
    IntegerSet,
    expressions_text,
    integer_set,
    operands_text,
    parse_operands,
)
from tilewright.dialects.common import require_body, require_types, require_yield, types_of
from tilewright.dialects.memref import atomics, buffers
from tilewright.dialects.memref.atomics import ATOMIC_KINDS
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import DenseElements, IntegerAttr
from tilewright.ir.types import I32, INDEX, TensorType
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

_SIDES = {"lower": "max", "upper": "min"}
_ONE_SYMBOL = AffineMap(0, (Symbol(0),), 1)
_KIND = fields.keyword(ATOMIC_KINDS)


@dataclass(frozen=True)
class Bound:
    """The largest of the map's results for a lower bound, and the smallest for an upper one."""

    map: AffineMap
    operands: Sequence[Value]


def bounds(op: Operation, side: str) -> list[Bound]:
    """The "lower" or the "upper" bound of each counter of an `affine.for` or `affine.parallel`."""
    if op.name == "affine.for":
        return [Bound(op.attributes[f"{side}BoundMap"], op.group(side))]
    map, lower = op.attributes[f"{side}BoundsMap"], _inputs(op.attributes["lowerBoundsMap"])
    operands = op.operands[:lower] if side == "lower" else op.operands[lower:]
    ends = accumulate(op.attributes[f"{side}BoundsGroups"].data.tolist(), initial=0)
    return [Bound(replace(map, results=map.results[a:b]), operands) for a, b in pairwise(ends)]


def steps(op: Operation) -> list[int]:
    found = [op.attributes["step"]] if op.name == "affine.for" else op.attributes["steps"]
    return [step.value for step in found]


def condition(op: Operation) -> IntegerSet:
    found = integer_set(op.attributes["condition"])
    assert found is not None
    return found


def _inputs(map: AffineMap) -> int:
    return map.num_dims + map.num_symbols


def _require_operands(op: Operation, map: AffineMap, operands: Sequence[Value]) -> None:
    if len(operands) != _inputs(map):
        raise op.error("operand count and affine map dimension and symbol count must match")


def _verify_bounds(op: Operation) -> None:
    if min(steps(op), default=1) < 1:
        raise op.error("expected each step to be positive")
    for bound in (bound for side in _SIDES for bound in bounds(op, side)):
        _require_operands(op, bound.map, bound.operands)
        if not bound.map.results:
            raise op.error("expected each bound to have at least one result")


def _parse_bound(p: Parser, state: OpState, side: str) -> None:
    start, has_word = p.start, p.accept(_SIDES[side])
    if p.kind == "value":
        map, state.uses[side] = _ONE_SYMBOL, [p.use()]
    elif p.kind == "integer" or p.token == "-":
        map = AffineMap(0, (Const(p.size()),))
    else:
        if not isinstance(map := p.attribute(), AffineMap):
            raise p.error("expected valid affine map representation for loop bounds", start)
        if len(map.results) > 1 and not has_word:
            raise p.error(f"a bound with multiple results requires '{_SIDES[side]}'", start)
        state.uses[side] = parse_operands(p, map)
    state.attributes[f"{side}BoundMap"] = map


def _bound_text(p: Printer, op: Operation, side: str) -> str:
    map, operands = op.attributes[f"{side}BoundMap"], op.group(side)
    if map == _ONE_SYMBOL:
        return p.value(operands[0])
    if len(map.results) == 1 and isinstance(map.results[0], Const) and not operands:
        return str(map.results[0])
    word = f"{_SIDES[side]} " if len(map.results) > 1 else ""
    return f"{word}{p.attribute(map)}{operands_text(p, map, operands)}"


def _parse_for(p: Parser, state: OpState) -> None:
    counter = p.argument(INDEX)
    p.locations.trailing(counter.location)
    for word, side in zip(("=", "to"), _SIDES):
        p.expect(word)
        _parse_bound(p, state, side)
    state.attributes["step"] = IntegerAttr(p.size() if p.accept("step") else 1, INDEX)
    carried = scf.parse_assignments(p, state) if p.accept("iter_args") else []
    scf.ARROW.parse(p, state)
    types = state.types["inits"] = state.types["results"]
    state.regions["body"] = scf.parse_body(p, state, [counter, *scf.typed(p, carried, types)])


def _print_for(p: Printer, op: Operation) -> str:
    (counter, *carried), (step,) = op.body.arguments, steps(op)
    text = f" {p.value(counter)}{p.location(counter.location)}"
    text += f" = {_bound_text(p, op, 'lower')} to {_bound_text(p, op, 'upper')}"
    text += f" step {step}" if step != 1 else ""
    if carried:
        text += (
            f" iter_args{scf.assignments(p, carried, op.group('inits'))}{scf.ARROW.print(p, op)}"
        )
    return f"{text} {p.region(op.regions[0], arguments=False, terminator=bool(carried))}"


def _verify_for(op: Operation) -> None:
    carried = types_of(op.group("inits"))
    _verify_bounds(op)
    require_types(op, "results", op.results, carried)
    require_yield(require_body(op, [INDEX, *carried]), carried)


_FOR = {"lowerBoundMap": fields.MAP, "upperBoundMap": fields.MAP, "step": fields.number(INDEX)}
define(
    "affine.for",
    "custom(loop) attr-dict",
    operands="lower*:index upper*:index inits*",
    results="results*",
    attributes=_FOR,
    regions="body",
    traits=Trait.RECURSIVE,
    terminator="affine.yield",
    custom={"loop": Syntax(_parse_for, _print_for, tuple(_FOR))},
    verify=_verify_for,
)


def _parse_groups(p: Parser, state: OpState, side: str) -> None:
    start, found = p.start, Expressions(p)

    def group() -> int:
        found.names = {}  # a value may be a dimension in one group and a symbol in the next
        if p.accept(_SIDES[side]):
            return len(p.enclosed("()", found.read))
        found.read()
        return 1

    sizes = np.array(p.enclosed("()", group), np.int32)
    state.attributes[f"{side}BoundsGroups"] = DenseElements(TensorType(sizes.shape, I32), sizes)
    state.attributes[f"{side}BoundsMap"], uses = found.finish(start)
    state.uses.setdefault("operands", []).extend(uses)


def _groups_text(p: Printer, op: Operation, side: str) -> str:
    def group(bound: Bound) -> str:
        text = expressions_text(p, bound.map.results, bound.map.num_dims, bound.operands)
        return f"{_SIDES[side]}({text})" if len(bound.map.results) > 1 else text

    return f"({', '.join(map(group, bounds(op, side)))})"


def _parse_parallel(p: Parser, state: OpState) -> None:
    counters = p.enclosed("()", lambda: p.argument(INDEX))
    for word, side in zip(("=", "to"), _SIDES):
        p.expect(word)
        _parse_groups(p, state, side)
    sizes = p.enclosed("()", p.size) if p.accept("step") else [1] * len(counters)
    state.attributes["steps"] = tuple(map(IntegerAttr, sizes))
    kinds = p.enclosed("()", lambda: _KIND.parse(p)) if p.accept("reduce") else []
    state.attributes["reductions"] = tuple(kinds)
    scf.ARROW.parse(p, state)
    state.regions["body"] = scf.parse_body(p, state, counters)


def _print_parallel(p: Printer, op: Operation) -> str:
    lower, upper = (_groups_text(p, op, side) for side in _SIDES)
    text = f" ({p.values(op.body.arguments)}) = {lower} to {upper}"
    if any(step != 1 for step in steps(op)):
        text += f" step ({', '.join(map(str, steps(op)))})"
    if op.results:
        kinds = ", ".join(f'"{_KIND.print(p, kind)}"' for kind in op.attributes["reductions"])
        text += f" reduce ({kinds}){scf.ARROW.print(p, op)}"
    return f"{text} {p.region(op.regions[0], arguments=False, terminator=bool(op.results))}"


def _verify_parallel(op: Operation) -> None:
    rank, kinds = len(steps(op)), op.attributes["reductions"]
    for side in _SIDES:
        sizes, map = op.attributes[f"{side}BoundsGroups"].data, op.attributes[f"{side}BoundsMap"]
        if sizes.shape != (rank,) or sizes.sum() != len(map.results) or (sizes < 1).any():
            raise op.error("expects a lower bound, an upper bound and a step for each counter")
    _verify_bounds(op)
    if len(kinds) != len(op.results):
        raise op.error("a reduction must be specified for each output")
    for kind, result in zip(kinds, op.results):
        atomics.require_kind_fits(op, kind, result.type)
    require_yield(require_body(op, [INDEX] * rank), types_of(op.results))


_GROUPS = fields.TextField(
    "32-bit integer elements attribute",
    lambda value: isinstance(value, DenseElements) and value.type.element == I32,
)
_PARALLEL = {
    **{f"{side}BoundsMap": fields.MAP for side in _SIDES},
    **{f"{side}BoundsGroups": _GROUPS for side in _SIDES},
    "steps": fields.array_of(fields.I64, "64-bit integer array attribute"),
    "reductions": fields.array_of(_KIND, "array of reduction kinds"),
}
define(
    "affine.parallel",
    "custom(loop) attr-dict",
    operands="operands*:index",
    results="results*",
    attributes=_PARALLEL,
    regions="body",
    traits=Trait.RECURSIVE,
    terminator="affine.yield",
    custom={"loop": Syntax(_parse_parallel, _print_parallel, tuple(_PARALLEL))},
    verify=_verify_parallel,
)


def _parse_condition(p: Parser, state: OpState) -> None:
    start, found = p.start, integer_set(p.attribute())
    if found is None:
        raise p.error("expected an integer set", start)
    state.attributes["condition"] = found.attribute()
    state.uses["operands"] = parse_operands(p, found.map)


def _print_condition(p: Printer, op: Operation) -> str:
    operands = operands_text(p, condition(op).map, op.operands)
    return f" {p.attribute(op.attributes['condition'])}{operands}"


def _verify_if(op: Operation) -> None:
    _require_operands(op, condition(op).map, op.operands)
    scf.verify_if(op)


define(
    "affine.if",
    "custom(condition) custom(results) custom(branches) attr-dict",
    operands="operands*:index",
    results="results*",
    attributes={"condition": fields.TextField("integer set", lambda a: bool(integer_set(a)))},
    regions="then else",
    traits=Trait.RECURSIVE,
    terminator="affine.yield",
    custom={
        "condition": Syntax(_parse_condition, _print_condition, ("condition",)),
        "results": common.arrow_results(),
        "branches": scf.BRANCHES,
    },
    verify=_verify_if,
)
common.define_yield("affine.yield", "affine.for", "affine.parallel", "affine.if")


def _parse_subscripts(p: Parser, state: OpState) -> None:
    start, found = p.start, Expressions(p)
    p.enclosed("[]", found.read)
    state.attributes["map"], state.uses["indices"] = found.finish(start)


def _print_subscripts(p: Printer, op: Operation) -> str:
    map = op.attributes["map"]
    return f"[{expressions_text(p, map.results, map.num_dims, op.group('indices'))}]"


def _verify_access(op: Operation) -> None:
    map, memref = op.attributes["map"], op["memref"].shaped
    _require_operands(op, map, op.group("indices"))
    if len(map.results) != memref.rank:
        raise op.error("affine map num results must equal memref rank")
    if "vector" in op.name:
        vector = (op.result if op.results else op["value"]).shaped
        if vector.element != memref.element or not 0 < vector.rank <= memref.rank:
            raise op.error(f"cannot access '{memref}' by '{vector}'")


_TYPED = "attr-dict `:` type($memref)"
for _name, _rest, _value, _result in (
    ("load", _TYPED, "", "result=element(memref)"),
    ("store", _TYPED, "value=element(memref)", ""),
    ("vector_load", f"{_TYPED} `,` type($result)", "", "result:vector"),
    ("vector_store", f"{_TYPED} `,` type($value)", "value:vector", ""),
    ("prefetch", buffers.PREFETCH_FORMAT, "", ""),
):
    define(
        f"affine.{_name}",
        f"{'$value `,`' if _value else ''} $memref custom(subscripts) {_rest}",
        operands=f"{_value} memref:memref indices*:index",
        results=_result,
        attributes={"map": fields.MAP} | (buffers.PREFETCH_HINTS if _name == "prefetch" else {}),
        traits=Trait.READS if _result else Trait.NONE,
        custom={"subscripts": Syntax(_parse_subscripts, _print_subscripts, ("map",))},
        verify=_verify_access,
    )
