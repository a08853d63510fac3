"""torch-mlir's tm_tensor dialect. All its ops but attention mean what IREE's namesakes do."""

from __future__ import annotations

from tilewright.dialects import common
from tilewright.dialects.linalg_ext import indexed, rows
from tilewright.dialects.linalg_ext.operands import (
    INS_OUTS,
    RESULTS,
    Labelled,
    axis_labels,
    define_with_outs,
    ins_of,
    outs_of,
    require_counts,
)
from tilewright.ir import Operation
from tilewright.ir.types import F64, I1, FloatType
from tilewright.text import fields

ATTENTION = "tm_tensor.attention"

common.define_yield("tm_tensor.yield")

define_with_outs(
    "tm_tensor.scan",
    f"{rows.DIMENSION} `inclusive` `(` $inclusive `)` attr-dict {INS_OUTS} {rows.BODY}",
    attributes={"dimension": fields.I64, "inclusive": fields.BOOL},
    check=rows.check_scan,
    labels=rows.scan_labels,
)
define_with_outs(
    "tm_tensor.sort",
    f"attr-dict {rows.DIMENSION} {INS_OUTS} {rows.BODY}",
    attributes={"dimension": fields.I64},
    check=rows.check_sort,
    labels=rows.sort_labels,
)
define_with_outs(
    "tm_tensor.topk",
    f"attr-dict {rows.DIMENSION} {INS_OUTS} {rows.BODY}",
    attributes={"dimension": fields.I64},
    check=rows.check_selection,
    labels=rows.selection_labels,
)
define_with_outs(
    "tm_tensor.scatter",
    f"attr-dict {indexed.UNIQUE} {INS_OUTS} {rows.BODY}",
    attributes=indexed.SCATTER_ATTRIBUTES,
    check=indexed.check_indexed,
    labels=indexed.indexed_labels,
)


def _check_attention(op: Operation) -> None:
    require_counts(op, [3, 4], [1])
    if op.operands[0].shaped.rank < 2:
        raise op.error("expects a query of rank 2 or more")
    for operand in _attention_labels(op):
        if operand.value is not None:
            element = operand.value.shaped.element
            if not isinstance(element, FloatType) and (operand.role, element) != ("the mask", I1):
                raise op.error(f"{operand.role} cannot have elements of type {element}")


def _attention_labels(op: Operation) -> list[Labelled]:
    (query, key, value, *mask), (output,) = ins_of(op), outs_of(op)
    batch = axis_labels("b", query.shaped.rank - 2)
    return [
        Labelled("the query", query, [*batch, "m", "d"]),
        Labelled("the key", key, [*batch, "j", "d"]),
        Labelled("the value", value, [*batch, "j", "n"]),
        Labelled("the mask", next(iter(mask), None), [*batch, "m", "j"]),
        Labelled("the output", output, [*batch, "m", "n"]),
    ]


# Without a `scale`, scores are divided by the square root of the head size.
define_with_outs(
    ATTENTION,
    f"attr-dict {INS_OUTS} {RESULTS}",
    attributes={"scale": fields.number(F64).maybe()},
    check=_check_attention,
    labels=_attention_labels,
)
