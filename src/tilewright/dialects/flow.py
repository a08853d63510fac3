"""IREE's flow dialect: its tensor ops."""

from __future__ import annotations

from tilewright.dialects import arith, common
from tilewright.ir import Operation, Trait
from tilewright.text import fields
from tilewright.text.format import define

RESHAPE_MISMATCH = "cannot reshape {} elements into {}"


def _verify_dynamic_constant(op: Operation) -> None:
    common.require_cast_compatible(op, op.attributes["value"].type, op.result.type)
    common.require_resource_size(op, op.attributes["value"])


define(
    "flow.tensor.constant",
    "attr-dict custom(value)",
    results="result:tensor",
    attributes={"value": fields.ELEMENTS},
    traits=Trait.PURE,
    custom={"value": arith.TYPED_VALUE},
    verify=arith.verify_constant,
)
define(
    "flow.tensor.dynamic_constant",
    "attr-dict $value `->` type($result)",
    results="result:tensor",
    attributes={"value": fields.ELEMENTS},
    verify=_verify_dynamic_constant,
)
define(
    "flow.tensor.tie_shape",
    "$operand attr-dict `:` type($result) custom(dims)",
    operands="operand=result dims*:index",
    results="result:tensor",
    traits=Trait.PURE,
    custom={"dims": common.dynamic_dims("dims")},
    verify=lambda op: common.require_dynamic_sizes(op, op.result.type, op.group("dims")),
)


def _verify_reshape(op: Operation) -> None:
    source, result = op["source"].shaped, op.result.shaped
    common.require_dynamic_sizes(op, source, op.group("source_dims"))
    common.require_dynamic_sizes(op, result, op.group("result_dims"))
    if source.element != result.element:
        raise op.error("element types must match")
    if None not in (source.count, result.count) and source.count != result.count:
        raise op.error(RESHAPE_MISMATCH.format(source.count, result.count))


define(
    "flow.tensor.reshape",
    "$source `:` type($source) custom(source) `->` type($result) custom(result) "
    "attr-dict-with-keyword",
    operands="source:tensor source_dims*:index result_dims*:index",
    results="result:tensor",
    traits=Trait.PURE,
    custom={
        "source": common.dynamic_dims("source_dims"),
        "result": common.dynamic_dims("result_dims"),
    },
    verify=_verify_reshape,
)
