"""The memref dialect."""

from __future__ import annotations

from tilewright.dialects import common, views
from tilewright.ir import Operation, Trait, symbols
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import (
    INDEX,
    MemRefType,
    Shape,
    ShapedType,
    StridedLayout,
    TensorType,
    shapes_agree,
)
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

ACCESS_HINTS = {
    "nontemporal": fields.BOOL.maybe(),
    "alignment": fields.I64.maybe(),
}


def layout_of(op: Operation, type: ShapedType) -> StridedLayout:
    assert isinstance(type, MemRefType)
    if type.strided is None:
        raise op.error(f"requires a strided layout, but got '{type}'")
    return type.strided


for _name in ("alloc", "alloca"):
    define(
        f"memref.{_name}",
        "`(` $dynamicSizes `)` (`[` $symbolOperands^ `]`)? attr-dict `:` type($memref)",
        operands="dynamicSizes*:index symbolOperands*:index",
        results="memref:memref",
        attributes={"alignment": fields.I64.maybe()},
        traits=Trait.ALLOCATES,
        named=_name,
        verify=lambda op: common.require_dynamic_sizes(
            op, op.result.type, op.group("dynamicSizes")
        ),
    )

define("memref.dealloc", "$memref attr-dict `:` type($memref)", operands="memref:anymemref")
define(
    "memref.load",
    "$memref `[` $indices `]` attr-dict `:` type($memref)",
    operands="memref:memref indices*:index",
    results="result=element(memref)",
    attributes=ACCESS_HINTS,
    traits=Trait.READS,
    verify=lambda op: common.require_indices(op, "memref"),
)
define(
    "memref.store",
    "$value `,` $memref `[` $indices `]` attr-dict `:` type($memref)",
    operands="value=element(memref) memref:memref indices*:index",
    attributes=ACCESS_HINTS,
    verify=lambda op: common.require_indices(op, "memref"),
)
define(
    "memref.dim",
    "attr-dict $source `,` $index `:` type($source)",
    operands="source:anymemref index:index",
    results="result:index",
    traits=Trait.PURE,
    named="dim",
    verify=common.verify_dim,
)
define(
    "memref.copy",
    "$source `,` $target attr-dict `:` type($source) `to` type($target)",
    operands="source:anymemref target:anymemref",
    verify=lambda op: common.require_cast_compatible(op, op["source"].type, op["target"].type),
)


def _flat(layout: StridedLayout) -> Shape:
    return (*layout.strides, layout.offset)


def _verify_cast(op: Operation) -> None:
    source, result = op["source"].type, op.result.type
    common.require_cast_compatible(op, source, result)
    if isinstance(source, MemRefType) and isinstance(result, MemRefType):
        before, after = layout_of(op, source), layout_of(op, result)
        sizes = (*(s if s is not None else r for s, r in zip(source.shape, result.shape)), None)
        pairs = zip(sizes, _flat(before), _flat(after))
        if not all(size == 1 or shapes_agree((a,), (b,)) for size, a, b in pairs):
            raise op.error(
                f"operand type '{source}' and result type '{result}' are cast incompatible"
            )


define(
    "memref.cast",
    "$source attr-dict `:` type($source) `to` type($dest)",
    operands="source:anymemref",
    results="dest:anymemref",
    traits=Trait.PURE,
    named="cast",
    verify=_verify_cast,
)


def _times(a: int | None, b: int | None) -> int | None:
    return 0 if 0 in (a, b) else None if a is None or b is None else a * b


def sliced_layout(source: StridedLayout, offsets: Shape, strides: Shape) -> StridedLayout:
    """The layout of a subview, before any axis is dropped."""
    terms = [source.offset, *map(_times, offsets, source.strides)]
    offset = None if None in terms else sum(term or 0 for term in terms)
    return StridedLayout(tuple(map(_times, strides, source.strides)), offset)


def subview_axes(op: Operation) -> list[int] | None:
    """The axes of the source that the result keeps. Strides tell axes of size 1 apart."""
    sizes, result = common.static_sizes(op, "sizes"), op.result.shaped
    offsets, strides = common.static_sizes(op, "offsets"), common.static_sizes(op, "strides")
    full = sliced_layout(layout_of(op, op["source"].shaped), offsets, strides)
    layout = layout_of(op, result)
    wanted, kept = list(zip(result.shape, layout.strides)), list[int]()
    for axis, entry in enumerate(zip(sizes, full.strides)):
        if len(kept) < len(wanted) and entry == wanted[len(kept)]:
            kept.append(axis)
        elif entry[0] != 1:
            return None
    return kept if len(kept) == len(wanted) and full.offset == layout.offset else None


def _verify_subview(op: Operation) -> None:
    views.verify_slice(op, op["source"].shaped, op.result.shaped)
    if subview_axes(op) is None:
        raise op.error(f"the layout of the result type '{op.result.type}' does not match the slice")


define(
    "memref.subview",
    f"$source {views.SLICE_FORMAT} attr-dict `:` type($source) `to` type($result)",
    operands=f"source:memref {views.SLICE_OPERANDS}",
    results="result:memref",
    attributes=views.SLICE_ATTRIBUTES,
    traits=Trait.PURE,
    named="subview",
    verify=_verify_subview,
)
views.define_reshapes("memref", "expand_shape", "collapse_shape")


def _verify_reinterpret_cast(op: Operation) -> None:
    result = op.result.shaped
    for slot, length in (("offsets", 1), ("sizes", result.rank), ("strides", result.rank)):
        common.require_mixed(op, slot, length)
    layout = layout_of(op, result)
    declared = (*result.shape, *_flat(layout))
    given = (n for slot in ("sizes", "strides", "offsets") for n in common.static_sizes(op, slot))
    if getattr(op["source"].type, "element", None) != result.element:
        raise op.error("different element types specified for the source and the result")
    if any(size is not None and size != number for size, number in zip(declared, given)):
        raise op.error(f"sizes, strides and offset do not match the result type '{result}'")


define(
    "memref.reinterpret_cast",
    "$source `to` `offset` `:` mixed($offsets, $static_offsets) `,` "
    "`sizes` `:` mixed($sizes, $static_sizes) `,` `strides` `:` mixed($strides, $static_strides) "
    "attr-dict `:` type($source) `to` type($result)",
    operands=f"source:anymemref {views.SLICE_OPERANDS}",
    results="result:memref",
    attributes=views.SLICE_ATTRIBUTES,
    traits=Trait.PURE,
    named="reinterpret_cast",
    verify=_verify_reinterpret_cast,
)


def _verify_metadata(op: Operation) -> None:
    source = op["source"].shaped
    assert isinstance(source, MemRefType)
    layout_of(op, source)
    base = MemRefType((), source.element, None, source.memory_space)
    common.require_types(op, "results", op.results, [base] + [INDEX] * (1 + 2 * source.rank))


define(
    "memref.extract_strided_metadata",
    "$source `:` type($source) `->` type($results) attr-dict",
    operands="source:memref",
    results="results*",  # the base, the offset, the sizes and the strides
    traits=Trait.PURE,
    verify=_verify_metadata,
)


def _parse_global_value(p: Parser, state: OpState) -> None:
    start, type = p.start, p.type()
    if not isinstance(type, MemRefType) or type.static_shape is None:
        raise p.error(f"type should be static shaped memref, but got '{type}'", start)
    state.attributes["type"] = type
    if p.accept("="):
        tensor = TensorType(type.shape, type.element)
        state.attributes["initial_value"] = (
            UNIT if p.accept("uninitialized") else p.attribute(tensor)
        )


def _print_global_value(p: Printer, op: Operation) -> str:
    text, value = f" {p.type(op.attributes['type'])}", op.attributes.get("initial_value")
    if value is None:
        return text
    return (
        f"{text} = {'uninitialized' if value is UNIT else p.attribute(value).rpartition(' : ')[0]}"
    )


def _verify_global(op: Operation) -> None:
    type, value = op.attributes["type"], op.attributes.get("initial_value", UNIT)
    if not isinstance(type, MemRefType) or type.static_shape is None:
        raise op.error(f"type should be static shaped memref, but got '{type}'")
    expected = TensorType(type.shape, type.element)
    if value is not UNIT and (not fields.ELEMENTS.accepts(value) or value.type != expected):
        raise op.error(f"initial value expected to be of type '{expected}'")
    common.require_resource_size(op, value)


def global_of(op: Operation) -> Operation:
    """The `memref.global` that a `memref.get_global` names."""
    found = symbols.lookup(op, op.attributes["name"])
    if found is None or found.name != "memref.global":
        raise op.error(f"'{op.attributes['name'].name}' does not reference a valid global memref")
    return found


define(
    "memref.global",
    "($sym_visibility^)? (`constant` $constant^)? $sym_name `:` custom(value) attr-dict",
    attributes={
        "sym_name": fields.SYMBOL_NAME,
        "sym_visibility": fields.STRING.maybe(),
        "type": fields.TYPE,
        "initial_value": fields.ANY.maybe(),
        "constant": fields.UNIT,
        "alignment": fields.I64.maybe(),
    },
    custom={"value": Syntax(_parse_global_value, _print_global_value, ("type", "initial_value"))},
    verify=_verify_global,
)
define(
    "memref.get_global",
    "$name `:` type($result) attr-dict",
    results="result:memref",
    attributes={"name": fields.SYMBOL},
    traits=Trait.PURE,
    verify=lambda op: common.require_types(
        op, "a result", op.results, [global_of(op).attributes["type"]]
    ),
)
