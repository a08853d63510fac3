"""Assertions and checks, in the forms that the targets know."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.emitter import Emitter
from tilewright.dialects.check import WRITTEN
from tilewright.ir import Operation, Value
from tilewright.passes.decompose.table import on


@on("cf.assert")
def _assert(e: Emitter, op: Operation) -> Sequence[Value]:
    e.require(e.val(op["arg"]), op.attributes["msg"].replace("{", "{{").replace("}", "}}"))
    return []


@on("check.expect_eq_const", "check.expect_almost_eq_const")
def _check_constant(e: Emitter, op: Operation) -> Sequence[Value]:
    attributes = dict(op.attributes)
    expected = e.value("arith.constant", [], op["lhs"].type, value=attributes.pop("value"))
    attributes[WRITTEN] = op.name
    e.op(op.name.removesuffix("_const"), [op["lhs"], expected], (), attributes)
    return []
