"""Shardy's dialect, in which JAX says how arrays lie on a mesh. Its attributes stay text."""

from __future__ import annotations

import re
from functools import partial

from tilewright.dialects import common
from tilewright.dialects.stablehlo import elementwise, rules
from tilewright.dialects.stablehlo.syntax import SAME, declare, signature
from tilewright.ir import Operation, Trait, symbols
from tilewright.ir.attributes import Attribute, DialectAttr, SymbolRef
from tilewright.ir.types import I32
from tilewright.text import fields
from tilewright.text.fields import TextField
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

_AXIS = re.compile(r'("(?:[^"\\]|\\.)*")\s*=\s*([0-9]{1,19})')


def _bracketed(p: Parser) -> str:
    """The text from an opening bracket to its partner."""
    start, depth = p.start, 0
    if p.token not in ("[", "{"):
        raise p.expected("'[' or '{'")
    while p.kind != "end" and (depth or p.start == start):
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(p.advance(), 0)
    return p.text[start : p.previous_end]


def _attribute(name: str, head: str = "", is_bare: bool = False) -> TextField:
    """`#name<head body>`, which a custom form writes as `<body>`, or as the bare body."""

    def accepts(value: Attribute) -> bool:
        is_named = isinstance(value, DialectAttr) and value.name == name
        return is_named and value.body is not None and value.body.startswith(head)

    def parse(p: Parser) -> Attribute:
        if p.kind == "hash":
            return p.attribute()
        return DialectAttr(name, head + (_bracketed(p) if is_bare else p.bracketed_text()))

    def print(p: Printer, value: Attribute) -> str:
        return str(value.body.removeprefix(head)) if is_bare else f"<{value.body}>"

    return TextField(f"#{name}<{head}...>", accepts, parse=parse, print=print)


_SHARDING = _attribute("sdy.sharding")
_SHARDINGS = _attribute("sdy.sharding_per_value", is_bare=True)

define(
    "sdy.mesh",
    "$sym_name `=` $mesh attr-dict",
    attributes={"sym_name": fields.SYMBOL_NAME, "mesh": _attribute("sdy.mesh")},
)
common.define_yield("sdy.return")
elementwise.declare_constant("sdy.constant")


def _meshes(op: Operation) -> list[Operation]:
    found = []
    for reference in symbols.references_of(op):
        mesh = symbols.lookup(op, SymbolRef(reference.name))
        if mesh is None or mesh.name != "sdy.mesh":
            raise op.error(f"names @{reference.name}, which is no mesh")
        found.append(mesh)
    return found


def is_on_one_device(op: Operation) -> bool:
    """Whether every manual axis of a `manual_computation` has size 1."""
    own = (op.attributes[name].body for name in ("in_shardings", "out_shardings"))
    texts = [*own, *(mesh.attributes["mesh"].body for mesh in _meshes(op))]
    manual = op.attributes["manual_axes"].body
    return all(int(n) == 1 for text in texts for axis, n in _AXIS.findall(text) if axis in manual)


def _verify_annotation(op: Operation) -> None:
    _meshes(op)
    common.require_types(op, "a result", op.results, [op.operands[0].type])


_DIRECTION = fields.keyword(("NONE", "FORWARD", "BACKWARD", "BOTH"), I32)
_annotation = partial(declare, count=1, verify=_verify_annotation, types=signature(SAME))
for _name in ("sharding_constraint", "reshard"):
    _annotation(f"sdy.{_name}", attributes={"sharding": _SHARDING}, head="$inputs $sharding")
_annotation(
    "sdy.data_flow_edge",
    attributes={"sharding": _SHARDING.maybe()},
    head="$inputs (`sharding` `` `=` `` $sharding^)?",
)
_annotation(
    "sdy.propagation_barrier",
    attributes={"allowed_direction": _DIRECTION},
    head="$inputs `allowed_direction` `` `=` `` $allowed_direction",
)
define(
    "sdy.sharding_group",
    "$input `group_id` `` `=` `` $group_id attr-dict `:` type($input)",
    operands="input:tensor",
    attributes={"group_id": fields.I64},
)


def _parse_body(p: Parser, state: OpState) -> None:
    state.regions["body"] = p.region(state.definition.name, p.enclosed("()", p.argument))


def _print_body(p: Printer, op: Operation) -> str:
    arguments = ", ".join(map(p.argument, op.body.arguments))
    return f" ({arguments}) {p.region(op.regions[0], arguments=False)}"


def _verify_computation(op: Operation) -> None:
    """A manual computation's region has one device's shards, and any other's the whole arrays."""
    _meshes(op)
    rules.require(op, op.regions[0].blocks, "needs a body")
    if "manual_axes" not in op.attributes or is_on_one_device(op):
        rules.expect_region(op, 0, common.types_of(op.operands), common.types_of(op.results))


_computation = partial(
    declare,
    count=None,
    verify=_verify_computation,
    parts=[Syntax(_parse_body, _print_body)],
    results=None,
    on_tensors=False,
    regions="body",
    terminator="sdy.return",
    traits=Trait.RECURSIVE | Trait.ISOLATED,
)
_IN, _OUT, _MANUAL = (
    f"`{x}` `` `=` `` ${x}" for x in ("in_shardings", "out_shardings", "manual_axes")
)
_computation(
    "sdy.manual_computation",
    attributes={
        "in_shardings": _SHARDINGS,
        "out_shardings": _SHARDINGS,
        "manual_axes": _attribute("sdy", "manual_axes", is_bare=True),
    },
    head=f"`(` $inputs `)` {_IN} {_OUT} {_MANUAL}",
)
_computation(
    "sdy.named_computation",
    attributes={
        "name": fields.STRING,
        "in_shardings": _SHARDINGS.maybe(),
        "out_shardings": _SHARDINGS.maybe(),
    },
    head=f"`<` $name `>` `(` $inputs `)` ({_IN}^)? ({_OUT}^)?",
)
