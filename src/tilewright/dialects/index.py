"""The index dialect, each of whose ops means what one of arith's does."""

from __future__ import annotations

from tilewright.dialects.arith import INTEGER_PREDICATES
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DialectAttr, IntegerAttr
from tilewright.ir.types import INDEX, IndexType, IntegerType
from tilewright.text import fields
from tilewright.text.format import define
from tilewright.text.parser import Parser

_BINARY = {
    **{name: f"{name}i" for name in ("add", "sub", "mul", "shl", "and", "or", "xor")},
    **{
        f"{stem}{sign}": f"{stem}{sign}i"
        for stem in ("div", "ceildiv", "rem", "max", "min", "shr")
        for sign in "su"
    },
    "floordivs": "floordivsi",
}
_OTHERS = {"casts": "index_cast", "castu": "index_castui", "cmp": "cmpi"}
_CONSTANTS = dict.fromkeys(("constant", "bool.constant", "sizeof"), "constant")
ARITH_NAMES = {f"index.{k}": f"arith.{v}" for k, v in (_BINARY | _OTHERS | _CONSTANTS).items()}
_PREDICATES = {name: DialectAttr("index", f"cmp_predicate {name}") for name in INTEGER_PREDICATES}


def arith_attributes(op: Operation) -> dict[str, IntegerAttr]:
    """Those of the arith op that means the same."""
    if op.name == "index.cmp":
        return {"predicate": IntegerAttr(list(_PREDICATES.values()).index(op.attributes["pred"]))}
    if op.operands:
        return {}
    return {
        "value": IntegerAttr(64, INDEX) if op.name == "index.sizeof" else op.attributes["value"]
    }


def _parse_predicate(p: Parser) -> DialectAttr:
    if p.token not in _PREDICATES:
        raise p.expected(f"one of {', '.join(_PREDICATES)}")
    return _PREDICATES[p.advance()]


def _verify_cast(op: Operation) -> None:
    if {type(op["input"].type), type(op.result.type)} != {IndexType, IntegerType}:
        raise op.error("must convert between index and an integer type")


for _name in _BINARY:
    define(
        f"index.{_name}",
        "$lhs `,` $rhs attr-dict",
        operands="lhs:index rhs:index",
        results="result:index",
        traits=Trait.PURE,
    )
for _name in ("casts", "castu"):
    define(
        f"index.{_name}",
        "$input attr-dict `:` type($input) `to` type($output)",
        operands="input:int",
        results="output:int",
        traits=Trait.PURE,
        verify=_verify_cast,
    )
define(
    "index.cmp",
    "$pred `` `(` $lhs `,` $rhs `)` attr-dict",
    operands="lhs:index rhs:index",
    results="result:i1",
    attributes={
        "pred": fields.TextField(
            "index comparison predicate",
            lambda value: value in _PREDICATES.values(),
            parse=_parse_predicate,
            print=lambda _, value: value.body.split()[1],
        )
    },
    traits=Trait.PURE,
)
define("index.sizeof", "attr-dict", results="result:index", traits=Trait.PURE)
define(
    "index.constant",
    "attr-dict $value",
    results="result:index",
    attributes={"value": fields.number(INDEX)},
    traits=Trait.PURE,
    result_names=lambda op: f"idx{op.attributes['value'].value}",
)
define(
    "index.bool.constant",
    "attr-dict $value",
    results="result:i1",
    attributes={"value": fields.BOOL},
    traits=Trait.PURE,
    result_names=lambda op: "true" if op.attributes["value"].value else "false",
)
