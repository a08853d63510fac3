"""The builtin dialect."""

from __future__ import annotations

from tilewright.dialects.common import require_body
from tilewright.ir import Block, Operation, Trait
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser


def _parse_body(p: Parser, state: OpState) -> None:
    region = state.regions["body"] = p.region("builtin.module")
    if not region.blocks:
        region.append(Block())


def _verify_module(op: Operation) -> None:
    require_body(op, [])
    for name in op.attributes:
        if "." not in name and name not in ("sym_name", "sym_visibility"):
            raise op.error(
                f"can only contain attributes with dialect-prefixed names, found: '{name}'"
            )


define(
    "builtin.module",
    "($sym_name^)? attr-dict-with-keyword custom(body)",
    attributes={"sym_name": fields.SYMBOL_NAME.maybe(), "sym_visibility": fields.STRING.maybe()},
    regions="body",
    traits=Trait.ISOLATED | Trait.SYMBOL_TABLE | Trait.NO_TERMINATOR,
    custom={"body": Syntax(_parse_body, lambda p, op: " " + p.region(op.regions[0]))},
    verify=_verify_module,
)

define(
    "builtin.unrealized_conversion_cast",
    "($inputs^ `:` type($inputs))? `to` type($outputs) attr-dict",
    operands="inputs*",
    results="outputs*",
    traits=Trait.PURE,
)
