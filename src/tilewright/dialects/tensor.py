"""The tensor dialect."""

from __future__ import annotations

from tilewright.dialects import common, views
from tilewright.ir import Operation, Trait
from tilewright.ir.types import INDEX, Shape, shapes_agree
from tilewright.text import fields
from tilewright.text.format import define

define(
    "tensor.empty",
    "`(` $dynamicSizes `)` attr-dict `:` type($result)",
    operands="dynamicSizes*:index",
    results="result:tensor",
    traits=Trait.PURE,
    verify=lambda op: common.require_dynamic_sizes(op, op.result.type, op.operands),
)
define(
    "tensor.dim",
    "attr-dict $source `,` $index `:` type($source)",
    operands="source:anytensor index:index",
    results="result:index",
    traits=Trait.PURE,
    named="dim",
    verify=common.verify_dim,
)
define(
    "tensor.rank",
    "$tensor attr-dict `:` type($tensor)",
    operands="tensor:anytensor",
    results="result:index",
    traits=Trait.PURE,
    named="rank",
)
define(
    "tensor.cast",
    "$source attr-dict `:` type($source) `to` type($dest)",
    operands="source:anytensor",
    results="dest:anytensor",
    traits=Trait.PURE,
    named="cast",
    verify=lambda op: common.require_cast_compatible(op, op["source"].type, op.result.type),
)
define(
    "tensor.extract",
    "$tensor `[` $indices `]` attr-dict `:` type($tensor)",
    operands="tensor:tensor indices*:index",
    results="result=element(tensor)",
    traits=Trait.PURE,
    named="extracted",
    verify=lambda op: common.require_indices(op, "tensor"),
)
define(
    "tensor.insert",
    "$scalar `into` $dest `[` $indices `]` attr-dict `:` type($dest)",
    operands="scalar=element(dest) dest:tensor indices*:index",
    results="result=dest",
    traits=Trait.PURE,
    named="inserted",
    verify=lambda op: common.require_indices(op, "dest"),
)
define(
    "tensor.splat",
    "$input (`[` $dynamicSizes^ `]`)? attr-dict `:` type($aggregate)",
    operands="input=element(aggregate) dynamicSizes*:index",
    results="aggregate:tensor",
    traits=Trait.PURE,
    named="splat",
    verify=lambda op: common.require_dynamic_sizes(op, op.result.type, op.group("dynamicSizes")),
)


def verify_from_elements(op: Operation) -> None:
    if op.result.shaped.count != len(op.operands):
        raise op.error(f"has {len(op.operands)} elements, which do not fill '{op.result.type}'")


define(
    "tensor.from_elements",
    "$elements attr-dict `:` type($result)",
    operands="elements*=element(result)",
    results="result:tensor",
    traits=Trait.PURE,
    named="from_elements",
    verify=verify_from_elements,
)
define(
    "tensor.extract_slice",
    f"$source {views.SLICE_FORMAT} attr-dict `:` type($source) `to` type($result)",
    operands=f"source:tensor {views.SLICE_OPERANDS}",
    results="result:tensor",
    attributes=views.SLICE_ATTRIBUTES,
    traits=Trait.PURE,
    named="extracted_slice",
    verify=lambda op: views.verify_slice(op, op["source"].shaped, op.result.shaped),
)
define(
    "tensor.insert_slice",
    f"$source `into` $dest {views.SLICE_FORMAT} attr-dict `:` type($source) `into` type($dest)",
    operands=f"source:tensor dest:tensor {views.SLICE_OPERANDS}",
    results="result=dest",
    attributes=views.SLICE_ATTRIBUTES,
    traits=Trait.PURE,
    named="inserted_slice",
    verify=lambda op: views.verify_slice(op, op["dest"].shaped, op["source"].shaped),
)
views.define_reshapes("tensor", "expanded", "collapsed")


def _verify_element_region(op: Operation) -> None:
    type = op.result.shaped
    common.require_yield(common.require_body(op, [INDEX] * type.rank), [type.element])


def _require_inferred(op: Operation, shape: Shape, exactly: bool = False) -> None:
    """With `exactly`, the result's type may not forget a size that is inferred."""
    inferred, result = op.operands[0].shaped.with_shape(shape), op.result.shaped
    forgets = exactly and any(a is not None and b is None for a, b in zip(shape, result.shape))
    if inferred.element != result.element or not shapes_agree(shape, result.shape) or forgets:
        raise op.error(
            f"specified type '{op.result.type}' does not match the inferred type '{inferred}'"
        )


def _verify_generate(op: Operation) -> None:
    common.require_dynamic_sizes(op, op.result.type, op.operands)
    _verify_element_region(op)


def _total(sizes: Shape) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _verify_pad(op: Operation) -> None:
    source = op["source"].shaped
    for side in ("low", "high"):
        common.require_mixed(op, side, source.rank)
    parts = zip(source.shape, common.static_sizes(op, "low"), common.static_sizes(op, "high"))
    _require_inferred(op, tuple(map(_total, parts)), exactly=True)
    _verify_element_region(op)


def _verify_concat(op: Operation) -> None:
    axis, result = op.attributes["dim"].value, op.result.shaped
    types = [value.shaped for value in op.operands]
    if not types or any((t.rank, t.element) != (result.rank, result.element) for t in types):
        raise op.error("requires one or more inputs with the rank and element type of the result")
    if not 0 <= axis < result.rank:
        raise op.error("concatenation dim must be less than the tensor rank")
    shape: list[int | None] = []
    for position, sizes in enumerate(zip(*(type.shape for type in types))):
        known = {size for size in sizes if size is not None}
        if position != axis and len(known) > 1:
            raise op.error(f"static concatenation size mismatch along dimension {position}")
        shape.append(_total(sizes) if position == axis else min(known, default=None))
    _require_inferred(op, tuple(shape))


define(
    "tensor.generate",
    "$dynamicExtents $body attr-dict `:` type($result)",
    operands="dynamicExtents*:index",
    results="result:tensor",
    regions="body",
    traits=Trait.RECURSIVE,
    terminator="tensor.yield",
    named="generated",
    verify=_verify_generate,
)
define(
    "tensor.pad",
    "$source (`nofold` $nofold^)? `low` `` mixed($low, $static_low) "
    "`high` `` mixed($high, $static_high) $region attr-dict `:` type($source) `to` type($result)",
    operands="source:tensor low*:index high*:index",
    results="result:tensor",
    attributes={
        "static_low": fields.INTEGERS,
        "static_high": fields.INTEGERS,
        "nofold": fields.UNIT,
    },
    regions="region",
    traits=Trait.RECURSIVE,
    terminator="tensor.yield",
    named="padded",
    verify=_verify_pad,
)
define(
    "tensor.yield",
    "$value attr-dict `:` type($value)",
    operands="value",
    traits=Trait.PURE | Trait.TERMINATOR,
    parents=("tensor.generate", "tensor.pad"),
)
define(
    "tensor.concat",
    "`dim` `(` $dim `)` $inputs attr-dict `:` functional-type($inputs, $result)",
    operands="inputs*:tensor",
    results="result:tensor",
    attributes={"dim": fields.I64},
    traits=Trait.PURE,
    named="concat",
    verify=_verify_concat,
)
