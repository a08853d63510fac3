"""The core of the async dialect, with which programs for GPUs say what may overlap."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.dialects import common
from tilewright.ir import Operation
from tilewright.ir.slots import CONSTRAINTS, Constraint
from tilewright.ir.types import OpaqueType, Type
from tilewright.text.attribute_parser import READERS, AttributeParser
from tilewright.text.format import Syntax, define
from tilewright.text.parser import Argument, OpState, Parser
from tilewright.text.printer import Printer

TOKEN = OpaqueType("async.token")


@dataclass(frozen=True, slots=True)
class Future(OpaqueType):
    """`!async.value<held>`."""

    held: Type


def _read_future(p: AttributeParser) -> Future:
    p.expect("<")
    held = p.type()
    p.expect(">")
    return Future(f"async.value<{held}>", held)


READERS["!async.value"] = _read_future
CONSTRAINTS.update(
    task=Constraint("async token type", lambda found: found == TOKEN, TOKEN),
    future=Constraint("async value type", lambda found: isinstance(found, Future)),
    awaited=Constraint(
        "async value type or async token type",
        lambda found: found == TOKEN or isinstance(found, Future),
    ),
)


def _held(*types: Type) -> list[Type]:
    return [type.held for type in types if isinstance(type, Future)]


def _parse_execute(p: Parser, state: OpState) -> None:
    state.uses["dependencies"] = p.enclosed("[]", p.use) if p.token == "[" else []
    uses, types = state.uses.setdefault("inputs", []), state.types.setdefault("inputs", [])

    def unwrapped() -> Argument:
        uses.append(p.use())
        p.expect("as")
        start, argument = p.start, p.argument()
        if not isinstance(argument.type, Future):
            raise p.error(f"expected an !async.value, but got '{argument.type}'", start)
        types.append(argument.type)
        return argument._replace(type=argument.type.held)

    arguments = p.enclosed("()", unwrapped) if p.token == "(" else []
    state.types["bodyResults"] = p.result_types() if p.accept("->") else []
    state.attributes.update(p.dictionary() if p.accept("attributes") else {})
    state.regions["body"] = p.region("async.execute", arguments)


def _print_execute(p: Printer, op: Operation) -> str:
    after, pairs = op.group("dependencies"), zip(op.group("inputs"), op.body.arguments)
    inputs = ", ".join(f"{p.value(a)} as {p.value(b)}: {p.type(a.type)}" for a, b in pairs)
    text = (f" [{p.values(after)}]" if after else "") + (f" ({inputs})" if inputs else "")
    text += f" -> {p.result_types(common.types_of(op.results[1:]))}" if op.results[1:] else ""
    text += p.attribute_dict(op, (), keyword=True)
    return f"{text} {p.region(op.regions[0], arguments=False)}"


def _verify_execute(op: Operation) -> None:
    body = common.require_body(op, _held(*common.types_of(op.group("inputs"))))
    common.require_yield(body, _held(*common.types_of(op.results)))


define(
    "async.execute",
    "custom(execute)",
    operands="dependencies*:task inputs*:future",
    results="token:task bodyResults*:future",
    regions="body",
    terminator="async.yield",
    custom={"execute": Syntax(_parse_execute, _print_execute)},
    result_names=lambda op: {"token": 1, "bodyResults": len(op.results) - 1},
    verify=_verify_execute,
)
common.define_yield("async.yield", "async.execute")


def _parse_awaited(p: Parser, state: OpState) -> None:
    type = p.type()
    state.types.update(operand=[type], result=_held(type))


define(
    "async.await",
    "$operand `:` custom(type) attr-dict",
    operands="operand:awaited",
    results="result?",
    custom={"type": Syntax(_parse_awaited, lambda p, op: f" {p.type(op['operand'].type)}")},
    verify=lambda op: common.require_types(op, "results", op.results, _held(op["operand"].type)),
)
