"""The builtin dialect."""

from __future__ import annotations

from tilewright.dialects.common import require_body
from tilewright.ir import Block, Operation, Trait
from tilewright.ir.types import IntegerType, MemRefType, element_of, shaped_like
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


def changes_only_sign(cast: Operation) -> bool:
    """Whether a conversion cast takes one value of integers to another of the same width."""
    if (len(cast.operands), len(cast.results)) != (1, 1):
        return False
    before, after = cast.operands[0].type, cast.result.type
    a, b = element_of(before), element_of(after)
    return (
        isinstance(a, IntegerType)
        and isinstance(b, IntegerType)
        and a.width == b.width
        and shaped_like(before, b) == after
        and not isinstance(before, MemRefType)
    )
