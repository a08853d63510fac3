"""The affine dialect's index arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.ir import Operation, Trait
from tilewright.text import fields
from tilewright.text.format import Syntax, define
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
