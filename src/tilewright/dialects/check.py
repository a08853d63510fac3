"""IREE's check dialect. A check that fails is recorded, and the program goes on."""

from __future__ import annotations

from tilewright.dialects import common
from tilewright.ir import Operation
from tilewright.ir.types import F32, FloatType, element_of
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

WRITTEN = "tilewright.written"
"""On a check that stands for another: the name that its messages give."""

ULPS = "tilewright.ulps"
"""On an `expect_eq` of floats: how many numbers apart they may be. Zeros are equal, as are NaNs."""

_TOLERANCES = {"atol": 1e-4, "rtol": 0.0}


def tolerances(op: Operation) -> tuple[float, float]:
    """The absolute and the relative tolerance of an `expect_almost_eq`."""
    given = {name: op.attributes[name].value for name in _TOLERANCES if name in op.attributes}
    return given.get("atol", _TOLERANCES["atol"]), given.get("rtol", _TOLERANCES["rtol"])


def _parse_tolerances(p: Parser, state: OpState) -> None:
    """Older releases have only an absolute tolerance, which is bare or follows `tolerance`."""
    while p.accept(","):
        if p.accept("tolerance") or p.kind == "float":
            name = "atol"
        elif p.token in _TOLERANCES:
            name = p.advance()
        else:
            raise p.expected("'atol' or 'rtol'")
        state.attributes[name] = p.number(F32)


def _print_tolerances(p: Printer, op: Operation) -> str:
    given = (name for name in _TOLERANCES if name in op.attributes)
    return "".join(f", {name} {fields.number(F32).print(p, op.attributes[name])}" for name in given)


def _parse_other_type(p: Parser, state: OpState) -> None:
    """Tensors of one type may become memrefs with different layouts, which are both written."""
    state.types["rhs"] = [p.type()] if p.accept(",") else state.types["lhs"]


def _print_other_type(p: Printer, op: Operation) -> str:
    return "" if op["lhs"].type == op["rhs"].type else f", {p.type(op['rhs'].type)}"


def _verify_comparison(op: Operation) -> None:
    if len({(type(v.type), v.shaped.shape, v.shaped.element) for v in op.operands}) > 1:
        raise op.error(
            f"compares values of one type, but got {common.listed(common.types_of(op.operands))}"
        )
    if "almost" in op.name and not isinstance(element_of(op["lhs"].type), FloatType):
        raise op.error(f"compares floating-point tensors, but got '{op['lhs'].type}'")
    if op.name.endswith("_const"):
        common.require_types(op, "an operand", op.operands, [op.attributes["value"].type])
        common.require_resource_size(op, op.attributes["value"])


for _name, _kind in (("true", "int"), ("false", "int"), ("all_true", "shaped")):
    define(
        f"check.expect_{_name}",
        "`(` $operand `)` attr-dict `:` type($operand)",
        operands=f"operand:{_kind}",
    )

for _name in ("eq", "almost_eq"):
    _near = {name: fields.number(F32).maybe() for name in _TOLERANCES if _name == "almost_eq"}
    _rest = f"{'custom(tolerances)' if _near else ''} `)` attr-dict `:` type($lhs)"
    _custom = {"tolerances": Syntax(_parse_tolerances, _print_tolerances, tuple(_TOLERANCES))}
    define(
        f"check.expect_{_name}",
        f"`(` $lhs `,` $rhs {_rest} custom(other)",
        operands="lhs:shaped rhs:shaped",
        attributes=_near,
        custom={**_custom, "other": Syntax(_parse_other_type, _print_other_type)},
        verify=_verify_comparison,
    )
    define(
        f"check.expect_{_name}_const",
        f"`(` $lhs `,` $value {_rest}",
        operands="lhs:tensor",
        attributes={"value": fields.ELEMENTS, **_near},
        custom=_custom,
        verify=_verify_comparison,
    )
