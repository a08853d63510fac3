"""The func dialect. IREE's `util.func` shares its syntax, so the declarations are a function."""

from __future__ import annotations

from collections.abc import Collection

from tilewright.dialects.common import define_yield, require_body
from tilewright.ir import Operation, Trait, symbols
from tilewright.ir.attributes import DictAttr
from tilewright.ir.spelling import name_text
from tilewright.ir.types import FunctionType, Type
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import DEFAULT_DIALECTS, Argument, OpState, Parser
from tilewright.text.printer import Printer

FUNCTIONS = ("func.func", "util.func")
CALLS = ("func.call", "util.call")
RETURNS = ("func.return", "util.return")

NAME = "iree.abi.name"
"""The attribute that names an argument or a result."""

_SIGNATURE = ("sym_name", "function_type", "arg_attrs", "res_attrs")


def function_type(function: Operation) -> FunctionType:
    type: FunctionType = function.attributes["function_type"]
    return type


def names(function: Operation, key: str, count: int) -> list[str]:
    """Of its `arg_attrs` or `res_attrs`. It is "" where there is none, or one that others have."""
    dictionaries = function.attributes.get(key) or [DictAttr()] * count
    found = [dict(each.entries).get(NAME) for each in dictionaries]
    return [name if isinstance(name, str) and found.count(name) == 1 else "" for name in found]


def is_declaration(function: Operation) -> bool:
    return not function.regions[0].blocks


def functions(module: Operation) -> dict[str, Operation]:
    """The functions directly inside a module, by name."""
    return {name: op for name, op in symbols.symbol_table(module).items() if op.name in FUNCTIONS}


def callee(call: Operation) -> Operation:
    function = symbols.lookup(call, call.attributes["callee"])
    if function is None or function.name not in FUNCTIONS:
        raise call.error(f"'{call.attributes['callee'].name}' does not reference a valid function")
    return function


def parse_signature(p: Parser, state: OpState, may_vary: bool = False) -> list[Argument]:
    """`@name(%a: f32 {...}) -> f32`. A `...`, where it may be, sets the attribute `variadic`."""
    state.attributes["sym_name"] = p.symbol()
    arguments: list[Argument] = []

    def annotated() -> tuple[Type, DictAttr]:
        return p.type(), DictAttr.of(p.dictionary() if p.token == "{" else {})

    def parameter() -> tuple[Type, DictAttr] | None:
        if may_vary and p.text.startswith("...", p.start):
            p.seek(p.start + 3)
            state.attributes["variadic"] = True
            return None
        if p.kind != "value":
            return annotated()
        named = p.argument(Type())
        p.expect(":")
        type, attributes = annotated()
        p.locations.trailing(named.location)
        arguments.append(named._replace(type=type))
        return type, attributes

    inputs, results = list(filter(None, p.enclosed("()", parameter))), []
    if p.accept("->"):
        results = p.enclosed("()", annotated) if p.token == "(" else [(p.type(), DictAttr())]
    state.attributes["function_type"] = FunctionType(
        tuple(type for type, _ in inputs), tuple(type for type, _ in results)
    )
    for key, items in (("arg_attrs", inputs), ("res_attrs", results)):
        if any(attributes.entries for _, attributes in items):
            state.attributes[key] = tuple(attributes for _, attributes in items)
    return arguments


def parse_definition(p: Parser, state: OpState, arguments: list[Argument]) -> None:
    """What ends a function: `attributes {...}` and the body, either of which may be missing."""
    if p.accept("attributes"):
        state.attributes = {**p.dictionary(), **state.attributes}
    if p.token == "{":
        start = p.start
        state.regions["body"] = p.region(state.definition.name, arguments)
        if not state.regions["body"].blocks:
            raise p.error("expected non-empty function body", start)


def _parse_function(p: Parser, state: OpState) -> None:
    if p.token in ("public", "private", "nested"):
        state.attributes["sym_visibility"] = p.advance()
    parse_definition(p, state, parse_signature(p, state))


def print_signature(p: Printer, op: Operation, type: FunctionType, varies: bool = False) -> str:
    def annotations(key: str, count: int) -> list[str]:
        dictionaries = op.attributes.get(key) or [DictAttr()] * count
        return [f" {p.attribute(d)}" if d.entries else "" for d in dictionaries]

    notes = annotations("arg_attrs", len(type.inputs))
    if is_declaration(op):
        inputs = [p.type(input) + note for input, note in zip(type.inputs, notes)]
    else:
        inputs = [p.argument(value, note) for value, note in zip(op.body.arguments, notes)]
    text = f" @{name_text(op.attributes['sym_name'])}({', '.join(inputs + ['...'] * varies)})"
    if any(notes := annotations("res_attrs", len(type.results))):
        text += f" -> ({', '.join(p.type(r) + note for r, note in zip(type.results, notes))})"
    elif type.results:
        text += f" -> {p.result_types(type.results)}"
    return text


def print_definition(p: Printer, op: Operation, shown: Collection[str] = ()) -> str:
    text = p.attribute_dict(op, (*_SIGNATURE, *shown), keyword=True)
    return text if is_declaration(op) else f"{text} {p.region(op.regions[0], arguments=False)}"


def _print_function(p: Printer, op: Operation) -> str:
    text = f" {op.attributes['sym_visibility']}" if "sym_visibility" in op.attributes else ""
    text += print_signature(p, op, function_type(op))
    return text + print_definition(p, op, ["sym_visibility"])


def require_annotations(op: Operation, type: FunctionType) -> None:
    for key, types in (("arg_attrs", type.inputs), ("res_attrs", type.results)):
        if key in op.attributes and len(op.attributes[key]) != len(types):
            raise op.error(f"expects '{key}' to have {len(types)} entries")
        for name in (name for each in op.attributes.get(key, ()) for name, _ in each.entries):
            if "." not in name:
                raise op.error(
                    f"arguments and results may only have dialect attributes, not '{name}'"
                )


def _verify_function(op: Operation) -> None:
    type = function_type(op)
    require_annotations(op, type)
    if is_declaration(op):
        if symbols.is_public(op):
            raise op.error("symbol declaration cannot have public visibility")
        return
    require_body(op, type.inputs)
    for block in op.regions[0].blocks:
        if (last := block.terminator).name not in RETURNS:
            continue
        name = op.attributes["sym_name"]
        if len(last.operands) != len(type.results):
            raise last.error(
                f"has {len(last.operands)} operands, "
                f"but enclosing function (@{name}) returns {len(type.results)}"
            )
        for position, (value, expected) in enumerate(zip(last.operands, type.results)):
            if value.type != expected:
                raise last.error(
                    f"type of return operand {position} ('{value.type}') doesn't match "
                    f"function result type ('{expected}') in function @{name}"
                )


def _verify_call(op: Operation) -> None:
    type = function_type(callee(op))
    for side, values, types in (
        ("operand", op.operands, type.inputs),
        ("result", op.results, type.results),
    ):
        if len(values) != len(types):
            raise op.error(
                f"incorrect number of {side}s for callee: {len(values)}, expected {len(types)}"
            )
        for position, (value, expected) in enumerate(zip(values, types)):
            if value.type != expected:
                raise op.error(
                    f"{side} type mismatch: expected {side} type '{expected}', "
                    f"but provided '{value.type}' for {side} number {position}"
                )


def define_functions(dialect: str, *other_holders: str) -> None:
    """`other_holders` are ops beside the function that its `return` may end."""
    annotations = {
        "arg_attrs": fields.DICTIONARIES.maybe(),
        "res_attrs": fields.DICTIONARIES.maybe(),
        "no_inline": fields.UNIT,
    }
    define(
        f"{dialect}.func",
        "custom(function)",
        attributes={
            "sym_name": fields.STRING,
            "sym_visibility": fields.STRING.maybe(),
            "function_type": fields.TextField(
                "function type", lambda v: isinstance(v, FunctionType)
            ),
            **annotations,
        },
        regions="body",
        traits=Trait.ISOLATED | Trait.MANY_BLOCKS,
        custom={"function": Syntax(_parse_function, _print_function)},
        verify=_verify_function,
    )
    define(
        f"{dialect}.call",
        "$callee `(` $operands `)` attr-dict `:` functional-type($operands, $results)",
        operands="operands*",
        results="results*",
        attributes={"callee": fields.SYMBOL, **annotations},
        verify=_verify_call,
    )
    define_yield(f"{dialect}.return", f"{dialect}.func", *other_holders)


define_functions("func")
DEFAULT_DIALECTS["func.func"] = "func"
