"""The tensor dialect."""

from __future__ import annotations

from tilewright.dialects import common, views
from tilewright.ir import Operation, Trait
from tilewright.ir.slots import CONSTRAINTS
from tilewright.ir.types import (
    INDEX,
    FloatType,
    IntegerType,
    Shape,
    ShapedType,
    bit_width,
    element_of,
    shapes_agree,
)
from tilewright.text import fields
from tilewright.text.format import define

RESHAPE_MISMATCH = "cannot reshape {} elements into {}"
SLICES_MISMATCH = (
    "dimension {} of the source has size {}, but the indices and the destination need {}"
)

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


def _verify_bitcast(op: Operation) -> None:
    source, result = op["source"].type, op.result.type
    numbers = all(isinstance(element_of(t), IntegerType | FloatType) for t in (source, result))
    ranked = isinstance(source, ShapedType) and isinstance(result, ShapedType)
    if (
        not numbers
        or bit_width(source) != bit_width(result)
        or (ranked and not shapes_agree(op["source"].shaped.shape, op.result.shaped.shape))
    ):
        raise op.error(f"operand type '{source}' and result type '{result}' are cast incompatible")


define(
    "tensor.bitcast",
    "$source attr-dict `:` type($source) `to` type($dest)",
    operands="source:anytensor",
    results="dest:anytensor",
    traits=Trait.PURE,
    verify=_verify_bitcast,
)


def _holds_indices(type: ShapedType) -> bool:
    return CONSTRAINTS["int"].accepts(type.element)


def _verify_reshape(op: Operation) -> None:
    source, shape, result = op["source"].type, op["shape"].shaped, op.result.type
    if shape.rank != 1 or not _holds_indices(shape):
        raise op.error(f"expects a shape of rank 1 that holds integers, but got '{shape}'")
    if element_of(source) != element_of(result):
        raise op.error("element types of source and destination tensor types should be the same")
    if not isinstance(result, ShapedType):
        return
    if shape.count != result.rank:
        raise op.error("length of shape operand differs from the result's tensor rank")
    count = source.count if isinstance(source, ShapedType) else None
    if None not in (count, result.count) and count != result.count:
        raise op.error(RESHAPE_MISMATCH.format(count, result.count))


define(
    "tensor.reshape",
    "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)",
    operands="source:anytensor shape:tensor",
    results="result:anytensor",
    traits=Trait.PURE,
    named="reshape",
    verify=_verify_reshape,
)


def indexed_axes(op: Operation) -> tuple[int, ...]:
    """The axes of the whole tensor that a gather's or a scatter's coordinates are on."""
    axes: tuple[int, ...] = op.attributes[f"{op.name.removeprefix('tensor.')}_dims"].values
    return axes


def _verify_indexing(op: Operation, whole: ShapedType, slices: ShapedType) -> None:
    axes, indices = indexed_axes(op), op["indices"].shaped
    if not axes or list(axes) != sorted(set(axes)) or not 0 <= axes[0] <= axes[-1] < whole.rank:
        raise op.error(f"expects strictly increasing dimensions below {whole.rank}")
    if not _holds_indices(indices) or indices.shape[-1:] != (len(axes),):
        raise op.error(f"expects indices whose last dimension holds {len(axes)} integers")
    kept = [1 if axis in axes else size for axis, size in enumerate(whole.shape)]
    reduced = [size for axis, size in enumerate(whole.shape) if axis not in axes]
    types = [whole.with_shape([*indices.shape[:-1], *rest]) for rest in (kept, reduced)]
    if slices not in types:
        raise op.error(f"expects slices of type '{types[0]}' or '{types[1]}', but got '{slices}'")


def _verify_scatter(op: Operation) -> None:
    _verify_indexing(op, op["dest"].shaped, op["source"].shaped)
    if "unique" not in op.attributes:
        raise op.error("requires 'unique' attribute to be set")


define(
    "tensor.gather",
    "$source `[` $indices `]` `gather_dims` `(` $gather_dims `)` (`unique` $unique^)? attr-dict "
    "`:` functional-type(operands, results)",
    operands="source:tensor indices:tensor",
    results="result:tensor",
    attributes={"gather_dims": fields.INTEGERS, "unique": fields.UNIT},
    traits=Trait.PURE,
    named="gather",
    verify=lambda op: _verify_indexing(op, op["source"].shaped, op.result.shaped),
)
define(
    "tensor.scatter",
    "$source `into` $dest `[` $indices `]` `scatter_dims` `(` $scatter_dims `)` "
    "(`unique` $unique^)? attr-dict `:` functional-type(operands, results)",
    operands="source:tensor dest:tensor indices:tensor",
    results="result=dest",
    attributes={"scatter_dims": fields.INTEGERS, "unique": fields.UNIT},
    traits=Trait.PURE,
    named="scatter",
    verify=_verify_scatter,
)
