"""The affine dialect's index arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import DYNAMIC, UNIT, IntegerAttr
from tilewright.ir.types import I1
from tilewright.text import fields
from tilewright.text.format import Syntax, define, mixed, mixed_list
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer


def apply_map(op: Operation, operands: Sequence[Any]) -> tuple[Any, ...]:
    """The op's map over values that stand for its operands."""
    map = op.attributes["map"]
    return tuple(map.evaluate(operands[: map.num_dims], operands[map.num_dims :]))


def _parse_operands(p: Parser, state: OpState) -> None:
    start, dims = p.start, p.enclosed("()", p.use)
    state.uses["operands"] = dims + (p.enclosed("[]", p.use) if p.token == "[" else [])
    if getattr(state.attributes["map"], "num_dims", len(dims)) != len(dims):
        raise p.error("dimension or symbol index mismatch", start)


def _print_operands(p: Printer, op: Operation) -> str:
    split = op.attributes["map"].num_dims
    dims, symbols = p.values(op.operands[:split]), p.values(op.operands[split:])
    return f"({dims})[{symbols}]" if symbols else f"({dims})"


def _verify(op: Operation) -> None:
    map = op.attributes["map"]
    if len(op.operands) != map.num_dims + map.num_symbols:
        raise op.error("operand count and affine map dimension and symbol count must match")
    if not map.results or (op.name == "affine.apply" and len(map.results) != 1):
        raise op.error("mapping must produce one value")


for _name in ("apply", "min", "max"):
    define(
        f"affine.{_name}",
        "$map custom(operands) attr-dict",
        operands="operands*:index",
        results="result:index",
        attributes={"map": fields.MAP},
        traits=Trait.PURE,
        custom={"operands": Syntax(_parse_operands, _print_operands)},
        verify=_verify,
    )

BASIS_NOT_POSITIVE = "the basis must be positive, but has {}"


def _multi_index(op: Operation) -> Sequence[Value]:
    return op.results if op.name == "affine.delinearize_index" else op.group("multi_index")


def radices(op: Operation) -> list[Value | int]:
    """The bound of each index but the first, whose bound is only a hint."""
    basis = mixed(op, "dynamic_basis", "static_basis")
    return basis[len(basis) + 1 - len(_multi_index(op)) :]


def _verify_basis(op: Operation) -> None:
    basis, count = op.attributes["static_basis"].values, len(_multi_index(op))
    if not count or count - len(basis) not in (0, 1):
        raise op.error("expects a basis element for each index, except possibly the first")
    if basis.count(DYNAMIC) != len(op.group("dynamic_basis")):
        raise op.error(f"expected {basis.count(DYNAMIC)} dynamic values for the basis")
    if op.name == "affine.delinearize_index":
        for size in basis:
            if DYNAMIC < size <= 0:
                raise op.error(BASIS_NOT_POSITIVE.format(size))


def _parse_disjoint(p: Parser, state: OpState) -> None:
    state.attributes["disjoint"] = UNIT if p.accept("disjoint") else _FALSE


def _print_disjoint(p: Printer, op: Operation) -> str:
    return "" if op.attributes["disjoint"] == _FALSE else " disjoint"


_FALSE = IntegerAttr(0, I1)
_DISJOINT = fields.TextField("unit attribute, or false", lambda value: value in (UNIT, _FALSE))
_BASIS = {"basis": mixed_list("dynamic_basis", "static_basis", brackets="()")}
define(
    "affine.delinearize_index",
    "$linear_index `into` custom(basis) attr-dict `:` type($multi_index)",
    operands="linear_index:index dynamic_basis*:index",
    results="multi_index*:index",
    attributes={"static_basis": fields.INTEGERS},
    traits=Trait.PURE,
    custom=_BASIS,
    verify=_verify_basis,
)
define(
    "affine.linearize_index",
    "custom(disjoint) ` ` `[` $multi_index `]` `by` custom(basis) attr-dict "
    "`:` type($linear_index)",
    operands="multi_index*:index dynamic_basis*:index",
    results="linear_index:index",
    attributes={"static_basis": fields.INTEGERS, "disjoint": _DISJOINT.maybe(_FALSE)},
    traits=Trait.PURE,
    custom={**_BASIS, "disjoint": Syntax(_parse_disjoint, _print_disjoint, ("disjoint",))},
    verify=_verify_basis,
)
