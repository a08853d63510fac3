"""IREE's util dialect: functions, and the ops that hide values from the optimiser."""

from __future__ import annotations

from tilewright.dialects.arith import TYPED_VALUE, verify_constant
from tilewright.dialects.common import require_types, types_of
from tilewright.dialects.func import define_functions
from tilewright.text import fields
from tilewright.text.format import define

define_functions("util")

define(
    "util.optimization_barrier",
    "attr-dict ($operands^ `:` type($operands))?",
    operands="operands*",
    results="results*=operands",
    verify=lambda op: require_types(op, "results", op.results, types_of(op.operands)),
)
define(
    "util.unfoldable_constant",
    "attr-dict custom(value)",
    results="result",
    attributes={"value": fields.TYPED},
    custom={"value": TYPED_VALUE},
    verify=verify_constant,
)
