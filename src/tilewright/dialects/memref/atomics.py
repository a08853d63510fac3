"""Atomic updates, and the kinds of update that they share with affine's reductions."""

from __future__ import annotations

import math

from tilewright.dialects import common
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import FloatAttr, IntegerAttr, number
from tilewright.ir.types import (
    FloatType,
    IntegerType,
    Type,
    bit_width,
)
from tilewright.text import fields
from tilewright.text.format import define

ATOMIC_KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu"),
    *("minimumf", "minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
)


def atomic_op(kind: IntegerAttr) -> str | None:
    """The arith op that an atomic update or an affine reduction applies; None to assign."""
    name = ATOMIC_KINDS[kind.value]
    return None if name == "assign" else f"arith.{name}{'i' * name.endswith(('s', 'u'))}"


def neutral(name: str, type: Type) -> IntegerAttr | FloatAttr:
    """The number that the arith op of this name leaves any other unchanged by."""
    kind, top = name.removeprefix("arith."), 1 << (bit_width(type) - 1)
    extremes = {"maximumf": -math.inf, "minimumf": math.inf, "maxsi": top, "minsi": top - 1}
    others = {"addf": -0.0, "mulf": 1, "muli": 1, "andi": -1, "minui": -1}
    return number(math.nan if "numf" in kind else (extremes | others).get(kind, 0), type)


def reduction_start(kind: IntegerAttr, type: Type) -> IntegerAttr | FloatAttr:
    """What a reduction of `affine.parallel` gives if there are no trips."""
    name = atomic_op(kind)
    return number(0, type) if name in (None, "arith.addf") else neutral(name or "", type)


def require_kind_fits(op: Operation, kind: IntegerAttr, type: Type) -> None:
    name = ATOMIC_KINDS[kind.value]
    if name != "assign" and not isinstance(type, FloatType if name[-1] == "f" else IntegerType):
        raise op.error(f"with kind '{name}' cannot take a value of type '{type}'")


def _verify_atomic(op: Operation) -> None:
    common.require_indices(op, "memref")
    if op.regions:
        common.require_yield(common.require_body(op, [op.result.type]), [op.result.type])
    else:
        require_kind_fits(op, op.attributes["kind"], op.result.type)


define(
    "memref.atomic_rmw",
    "$kind $value `,` $memref `[` $indices `]` attr-dict `:` custom(types)",
    operands="value=element(memref) memref:memref indices*:index",
    results="result=element(memref)",
    attributes={"kind": fields.keyword(ATOMIC_KINDS)},
    custom={"types": common.signature("value", "memref")},
    verify=_verify_atomic,
)
define(
    "memref.generic_atomic_rmw",
    "$memref `[` $indices `]` `:` type($memref) $body attr-dict",
    operands="memref:memref indices*:index",
    results="result=element(memref)",
    regions="body",
    terminator="memref.atomic_yield",
    verify=_verify_atomic,
)
define(
    "memref.atomic_yield",
    "$value attr-dict `:` type($value)",
    operands="value",
    traits=Trait.PURE | Trait.TERMINATOR,
    parents=("memref.generic_atomic_rmw",),
)
