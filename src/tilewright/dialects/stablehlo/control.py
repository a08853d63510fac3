"""StableHLO's loops, branches, calls, tuples and tokens, and a device's own number."""

from __future__ import annotations

from functools import partial

from tilewright.dialects import common, func
from tilewright.dialects.common import types_of
from tilewright.dialects.stablehlo.attributes import integer
from tilewright.dialects.stablehlo.rules import expect_region, expect_types, require, scalars
from tilewright.dialects.stablehlo.syntax import (
    PAIRWISE,
    RETURN,
    SAME,
    Shorthand,
    declare,
    signature,
)
from tilewright.ir import Operation, Trait, symbols
from tilewright.ir.attributes import SymbolRef
from tilewright.ir.types import I1, I32, IntegerType, OpaqueType, TupleType
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import Argument, OpState, Parser, Use
from tilewright.text.printer import Printer

TOKEN = OpaqueType("stablehlo.token")
_declare = partial(declare, on_tensors=False, results=None)

define(
    RETURN,
    "$values attr-dict (`:` type($values)^)?",
    operands="values*",
    traits=Trait.PURE | Trait.TERMINATOR,
)


def _parse_while(p: Parser, state: OpState) -> None:
    def carried() -> tuple[Use, Use]:
        name = p.use()
        p.expect("=")
        return name, p.use()

    pairs = p.enclosed("()", carried)
    types = p.types() if p.accept(":") else []
    if len(types) != len(pairs):
        raise p.error(f"expected {len(pairs)} types", state.start)
    state.uses["inputs"] = [use for _, use in pairs]
    state.types["inputs"] = state.types["results"] = types
    if p.accept("attributes"):
        state.attributes.update(p.dictionary())
    arguments = [Argument(name, type, state.location) for (name, _), type in zip(pairs, types)]
    for word, region in ("cond", "cond"), ("do", "body"):
        p.expect(word)
        state.regions[region] = p.region(state.definition.name, arguments)


def _print_while(p: Printer, op: Operation) -> str:
    """The two regions share the names of their arguments."""
    names = [p.value(argument) for argument in op.regions[1].blocks[0].arguments]
    p.names.values.update(zip(op.body.arguments, names))
    text = f"({', '.join(f'{name} = {p.value(v)}' for name, v in zip(names, op.operands))})"
    text += f" : {p.types_of(op.operands)}" if op.operands else ""
    cond, body = (p.region(region, arguments=False) for region in op.regions)
    return f"{text}{p.attribute_dict(op, keyword=True)}\n{p.indent}cond {cond} do {body}"


def _verify_while(op: Operation) -> None:
    types = types_of(op.operands)
    expect_types(op, "results", op.results, types)
    expect_region(op, 0, types, scalars([I1]))
    expect_region(op, 1, types, types)


def _verify_branches(op: Operation) -> None:
    expect_types(op, "an operand", op.operands, scalars([I1 if op.name.endswith("if") else I32]))
    require(op, op.regions, "needs a branch")
    for number in range(len(op.regions)):
        expect_region(op, number, [], types_of(op.results))


_declare(
    "while",
    None,
    _verify_while,
    types=Syntax(_parse_while, _print_while),
    format="custom(types)",
    regions="cond body",
    argument_names=lambda op, value: "iterArg",
)
_declare("if", 1, _verify_branches, types=None, regions="true_branch false_branch")
_declare("case", 1, _verify_branches, types=None, regions="branches*")


def called(op: Operation, reference: SymbolRef) -> Operation:
    function = symbols.lookup(op, reference)
    if function is None or function.name not in func.FUNCTIONS:
        raise op.error(f"names @{reference.name}, which is no function")
    return function


def _verify_composite(op: Operation) -> None:
    type = func.function_type(called(op, op.attributes["decomposition"]))
    common.require_types(op, "operands", op.operands, type.inputs)
    common.require_types(op, "results", op.results, type.results)


def _verify_custom_call(op: Operation) -> None:
    for reference in op.attributes.get("called_computations", ()):
        called(op, reference)


def _optional(names: str) -> dict[str, fields.TextField]:
    return dict.fromkeys(names.split(), fields.ANY.maybe())


_declare(
    "composite",
    None,
    _verify_composite,
    {
        "name": fields.STRING,
        "decomposition": fields.SYMBOL,
        **_optional("composite_attributes version"),
    },
    head="$name $inputs",
    traits=Trait.NONE,
)
_declare(
    "custom_call",
    None,
    _verify_custom_call,
    {
        "call_target_name": fields.SYMBOL_NAME,
        "called_computations": fields.array_of(fields.SYMBOL, "array of symbols").maybe(),
        "has_side_effect": fields.BOOL.maybe(),
        **_optional("backend_config api_version operand_layouts result_layouts"),
        **_optional("output_operand_aliases"),
    },
    head="$call_target_name `(` $inputs `)`",
    traits=Trait.NONE,
)


def _verify_tuple(op: Operation) -> None:
    expect_types(op, "a result", op.results, [TupleType(tuple(types_of(op.operands)))])


def _verify_member(op: Operation) -> None:
    members, index = getattr(op.operands[0].type, "members", ()), integer(op, "index")
    require(op, 0 <= index < len(members), f"finds no member {index} in '{op.operands[0].type}'")
    expect_types(op, "a result", op.results, [members[index]])


def _verify_tokens(op: Operation) -> None:
    expect_types(op, "operands", op.operands, [TOKEN] * len(op.operands))
    expect_types(op, "a result", op.results, [TOKEN])


def _verify_id(op: Operation) -> None:
    expect_types(op, "a result", op.results, scalars([IntegerType(32, "u")]))


def _parse_barrier(p: Parser, state: OpState) -> None:
    if p.accept("("):
        return p.expect(")")
    state.uses["inputs"] = p.uses()
    return signature(PAIRWISE).parse(p, state)


def _print_barrier(p: Printer, op: Operation) -> str:
    return f" {p.values(op.operands)}{signature(PAIRWISE).print(p, op)}" if op.operands else "()"


_MEMBERS = Shorthand(
    lambda types, _: (list(getattr(types[0], "members", ())), types), lambda _, results: results
)
_declare("tuple", None, _verify_tuple, types=signature(_MEMBERS))
_INDEX = {"index": fields.number(I32)}
_declare("get_tuple_element", 1, _verify_member, _INDEX, head="$inputs `[` $index `]`")
_declare("after_all", None, _verify_tokens, types=signature(SAME))
_declare("create_token", 0, _verify_tokens, types=signature(SAME))
_declare("replica_id", 0, _verify_id, types=signature(SAME))
_declare("partition_id", 0, _verify_id, types=signature(SAME))
_declare(
    "optimization_barrier",
    None,
    lambda op: expect_types(op, "results", op.results, types_of(op.operands)),
    types=Syntax(_parse_barrier, _print_barrier),
    format="attr-dict custom(types)",
    traits=Trait.NONE,
)
