"""The memref dialect."""

from __future__ import annotations

from dataclasses import replace

from tilewright.dialects import common, views
from tilewright.dialects.parameters import STARTS_AS, Deferred
from tilewright.ir import Operation, Trait, symbols
from tilewright.ir.attributes import UNIT, IntegerAttr
from tilewright.ir.types import (
    I1,
    INDEX,
    MemRefType,
    Shape,
    ShapedType,
    StridedLayout,
    TensorType,
    row_major_strides,
    shapes_agree,
)
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

ACCESS_HINTS = {
    "nontemporal": replace(fields.BOOL.maybe(), assumed=IntegerAttr(0, I1)),
    "alignment": fields.ALIGNMENT,
}


def layout_of(op: Operation, type: ShapedType) -> StridedLayout:
    assert isinstance(type, MemRefType)
    if type.strided is None:
        raise op.error(f"requires a strided layout, but got '{type}'")
    return type.strided


def verify_allocation(op: Operation) -> None:
    type = op.results[0].type
    assert isinstance(type, MemRefType)
    common.require_dynamic_sizes(op, type, op.group("dynamicSizes"))
    if isinstance(type.layout, StridedLayout):
        expected = _flat(type.layout).count(None)
    else:
        expected = type.layout.num_symbols if type.layout else 0
    if (found := len(op.group("symbolOperands"))) != expected:
        raise op.error(
            f"symbol operand count does not equal memref symbol count: "
            f"expected {expected}, got {found}"
        )


def _require_one_memory_space(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    if getattr(source, "memory_space", None) != getattr(result, "memory_space", None):
        raise op.error(f"different memory spaces specified for '{source}' and '{result}'")


for _name in ("alloc", "alloca"):
    define(
        f"memref.{_name}",
        "`(` $dynamicSizes `)` (`` `[` $symbolOperands^ `]`)? attr-dict `:` type($memref)",
        operands="dynamicSizes*:index symbolOperands*:index",
        results="memref:memref",
        attributes={"alignment": fields.ALIGNMENT},
        traits=Trait.ALLOCATES,
        named=_name,
        verify=verify_allocation,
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
    _require_one_memory_space(op)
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
    _require_one_memory_space(op)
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


def _expanded_strides(op: Operation, strides: Shape) -> Shape:
    shape, groups = op.result.shaped.shape, views.reassociation(op)
    expanded = [
        _times(stride, step)
        for stride, group in zip(strides, groups)
        for step in row_major_strides(tuple(shape[axis] for axis in group))
    ]
    return tuple(expanded) or (1,) * len(shape)


def _collapsed_strides(op: Operation, strides: Shape) -> Shape:
    """Each group steps as its last axis that is not of size 1 does, if that is known."""
    shape, collapsed = op["src"].shaped.shape, []
    for group in views.reassociation(op):
        while len(group) > 1 and shape[group[-1]] == 1:
            group.pop()
        step = strides[group[-1]] if len(group) == 1 or shape[group[-1]] is not None else None
        steps = row_major_strides(tuple(shape[axis] for axis in group))
        for axis, factor in zip(group, steps):
            if shape[axis] != 1 and not shapes_agree((strides[axis],), (_times(step, factor),)):
                raise op.error("invalid source layout map or collapsing non-contiguous dims")
        collapsed.append(step)
    return tuple(collapsed)


def reshaped_layout(op: Operation, before: StridedLayout) -> StridedLayout:
    """The layout after an `expand_shape` or a `collapse_shape` of either dialect."""
    expanding = op.name.endswith("expand_shape")
    strides = (_expanded_strides if expanding else _collapsed_strides)(op, before.strides)
    return StridedLayout(strides, before.offset)


def _verify_reshaped_layout(op: Operation) -> None:
    source, result = op["src"].type, op.result.type
    assert isinstance(source, MemRefType) and isinstance(result, MemRefType)
    _require_one_memory_space(op)
    expanding, before = op.name == "memref.expand_shape", layout_of(op, source)
    after = reshaped_layout(op, before)
    layout = None if source.layout is None else after
    expected = replace(result, layout=layout)
    if expected.strided != result.strided:
        kind = "expanded" if expanding else "collapsed"
        raise op.error(f"expected {kind} type to be '{expected}' but found '{result}'")


views.define_reshapes("memref", "expand_shape", "collapse_shape", _verify_reshaped_layout)


def _verify_reinterpret_cast(op: Operation) -> None:
    result = op.result.shaped
    _require_one_memory_space(op)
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
    "$source `to` `offset` `` `:` mixed($offsets, $static_offsets) `,` "
    "`sizes` `` `:` mixed($sizes, $static_sizes) `,` "
    "`strides` `` `:` mixed($strides, $static_strides) attr-dict `:` "
    "type($source) `to` type($result)",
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


def _metadata_names(op: Operation) -> dict[str, int]:
    rank = op["source"].shaped.rank
    return {"base_buffer": 1, "offset": 1, "sizes": rank, "strides": rank}


define(
    "memref.extract_strided_metadata",
    "$source `:` type($source) `->` type($results) attr-dict",
    operands="source:memref",
    results="results*",  # the base, the offset, the sizes and the strides
    traits=Trait.PURE,
    verify=_verify_metadata,
    result_names=_metadata_names,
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
    if (start := op.attributes.get(STARTS_AS)) is not None and (
        not isinstance(start, Deferred)
        or start.tensor != expected
        or "initial_value" in op.attributes
    ):
        raise op.error(f"must start as a parameter of type '{expected}', and have no value")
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
        "alignment": fields.ALIGNMENT,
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
