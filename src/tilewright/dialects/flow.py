"""IREE's ops on whole tensors: the flow dialect, and their kin in its smaller dialects.

Each carries the sizes of its tensors as operands, written `tensor<?x4xf32>{%rows}`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tilewright.dialects import arith, common
from tilewright.dialects.parameters import Deferred
from tilewright.dialects.tensor import RESHAPE_MISMATCH
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.core import split
from tilewright.ir.types import I1, FloatType, IndexType, IntegerType, Type, bit_width, shape_of
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser, Use
from tilewright.text.printer import Printer

BITCAST_MISMATCH = "cannot read {} bits as {}"
_SIZED = re.compile(r"sized\(\$(\w+)\)")


def sized_values(op: Operation) -> list[tuple[Value, Sequence[Value]]]:
    """Each operand or result whose sizes the op states, with those of them that its type lacks."""
    assert op.definition
    names = [s.name.removesuffix("_dims") for s in op.definition.operands if "_dims" in s.name]
    return [
        (op.result if name == "result" else op[name], op.group(f"{name}_dims"))
        for name in names
        if name in op.definition.slots
    ]


def _define(
    name: str,
    format: str,
    operands: str,
    results: str = "result:tensor",
    check: Callable[[Operation], None] = lambda op: None,
    custom: dict[str, Syntax] | None = None,
    **more: Any,
) -> None:
    """`sized($x)` in the format is the type of `x`, with the operands `x_dims` after it."""

    def verify(op: Operation) -> None:
        for value, sizes in sized_values(op):
            common.require_dynamic_sizes(op, value.type, sizes)
        check(op)

    sizes = {slot: common.dynamic_dims(f"{slot}_dims") for slot in _SIZED.findall(format)}
    define(
        name,
        _SIZED.sub(r"type($\1) custom(\1)", format),
        operands=operands.replace("_dims", "_dims*:index"),
        results=results,
        traits=Trait.PURE,
        custom={**sizes, **(custom or {})},
        verify=verify,
        **more,
    )


_VALUE = fields.TextField(
    "dense elements attribute or parameter",
    lambda value: fields.ELEMENTS.accepts(value) or isinstance(value, Deferred),
)


def _verify_dynamic_constant(op: Operation) -> None:
    common.require_cast_compatible(op, op.attributes["value"].type, op.result.type)
    common.require_resource_size(op, op.attributes["value"])


def _parse_constant(p: Parser, state: OpState) -> None:
    """Older releases wrote `dynamic_constant` under this name too."""
    start, value = p.start, p.attribute()
    if not _VALUE.accepts(value):
        raise p.error("expected a dense constant or a parameter", start)
    state.attributes["value"], state.types["result"] = value, [value.type]
    if p.accept("->"):
        state.definition, state.types["result"] = _DYNAMIC_CONSTANT, [p.type()]


define(
    "flow.tensor.constant",
    "attr-dict custom(value)",
    results="result:tensor",
    attributes={"value": _VALUE},
    traits=Trait.PURE,
    custom={"value": replace(arith.TYPED_VALUE, parse=_parse_constant)},
    verify=arith.verify_constant,
)
_DYNAMIC_CONSTANT = define(
    "flow.tensor.dynamic_constant",
    "attr-dict $value `->` type($result)",
    results="result:tensor",
    attributes={"value": _VALUE},
    verify=_verify_dynamic_constant,
)

_REST = "attr-dict-with-keyword"
for _name in ("empty", "alloca"):
    _define(f"flow.tensor.{_name}", f"`:` sized($result) {_REST}", "result_dims")
_define(
    "flow.tensor.splat", f"$value `:` sized($result) {_REST}", "value=element(result) result_dims"
)


def _verify_same(op: Operation) -> None:
    common.require_cast_compatible(op, op["source"].type, op.result.type)


_SOURCE, _BOTH = "source:tensor source_dims", "source:tensor source_dims result_dims"
_CONVERSION = f"$source `:` sized($source) `->` sized($result) {_REST}"
_ENCODING_SIZES = "(`encoding_dims` `` `{` $encoding^ `}`)?"
_TARGET = {"attributes": {"target": fields.ANY}}
_SAME: dict[str, tuple[str, str, dict[str, Any]]] = {
    "flow.tensor.tie_shape": ("$source attr-dict `:` sized($source)", _SOURCE, {}),
    "flow.tensor.clone": (f"$source `:` sized($source) {_REST}", _SOURCE, {}),
    "flow.tensor.barrier": (f"$source `:` sized($source) `on` $target {_REST}", _SOURCE, _TARGET),
    "flow.tensor.transfer": (f"$source `:` sized($source) `to` $target {_REST}", _SOURCE, _TARGET),
    "flow.tensor.encode": (_CONVERSION, _BOTH, {}),
    "iree_encoding.set_encoding": (
        f"attr-dict $source {_ENCODING_SIZES} `:` type($source) `->` type($result)",
        "source:tensor encoding*:index",
        {},
    ),
    "iree_encoding.unset_encoding": (
        f"attr-dict $source {_ENCODING_SIZES} `:` type($source) `->` sized($result)",
        "source:tensor result_dims encoding*:index",
        {},
    ),
    **{
        f"iree_tensor_ext.compute_barrier.{end}": (
            "$source `:` sized($source) `->` type($result) attr-dict",
            _SOURCE,
            {},
        )
        for end in ("start", "end")
    },
}
IDENTITIES = tuple(_SAME)
"""These give their operand's elements. What else they say is about IREE's own storage."""
for _name, (_format, _operands, _more) in _SAME.items():
    _result = "result:tensor" if "$result" in _format else "result=source"
    _define(_name, _format, _operands, _result, _verify_same, **_more)


def _require_one_element_type(op: Operation, a: Value, b: Value) -> None:
    if a.shaped.element != b.shaped.element:
        raise op.error("element types must match")


def _verify_reshape(op: Operation) -> None:
    source, result = op["source"].shaped, op.result.shaped
    _require_one_element_type(op, op["source"], op.result)
    if None not in (source.count, result.count) and source.count != result.count:
        raise op.error(RESHAPE_MISMATCH.format(source.count, result.count))


def stored_widths(op: Operation) -> tuple[int, int]:
    """The bits that an element of a bitcast's source takes, and one of its result.

    Elements are packed, the first in the lowest bits. IREE can also give an i1 a whole byte, which
    is taken to be meant where only that makes the static sizes agree.
    """
    a, b = op["source"].shaped, op.result.shaped
    in_bytes = [8 if type.element == I1 else bit_width(type) for type in (a, b)]
    if a.count and b.count and a.count * in_bytes[0] == b.count * in_bytes[1]:
        return in_bytes[0], in_bytes[1]
    return bit_width(a), bit_width(b)


def _verify_bitcast(op: Operation) -> None:
    types = op["source"].shaped, op.result.shaped
    if not all(isinstance(t.element, IntegerType | IndexType | FloatType) for t in types):
        raise op.error("expects elements that are integers or floats")
    bits = [t.count * w for t, w in zip(types, stored_widths(op)) if t.count is not None]
    if len(set(bits)) > 1:
        raise op.error(BITCAST_MISMATCH.format(*bits))


BITCASTS = ("flow.tensor.bitcast", "iree_tensor_ext.bitcast")
_define("flow.tensor.reshape", _CONVERSION, _BOTH, check=_verify_reshape)
for _name in BITCASTS:
    _define(_name, _CONVERSION, _BOTH, check=_verify_bitcast)

_INDICES = "(`[` $indices^ `]`)?"
_define(
    "flow.tensor.load",
    f"$source {_INDICES} `:` sized($source) {_REST}",
    f"{_SOURCE} indices*:index",
    "result=element(source)",
    lambda op: common.require_indices(op, "source"),
)
_define(
    "flow.tensor.store",
    f"$value `,` $target {_INDICES} `:` sized($target) {_REST}",
    "value=element(target) target:tensor target_dims indices*:index",
    "result=target",
    lambda op: common.require_indices(op, "target"),
)


def _verify_part(op: Operation, whole: str, part: Value) -> None:
    common.require_indices(op, whole)
    _require_one_element_type(op, op[whole], part)
    if part.shaped.rank != op[whole].shaped.rank:
        raise op.error("expects the part to have the rank of the whole")


def _verify_slice(op: Operation) -> None:
    _verify_part(op, "source", op.result)
    if len(op.group("lengths")) != op.result.shaped.rank:
        raise op.error("expects a length for each dimension")


def _parse_tie(p: Parser, state: OpState) -> None:
    if p.kind == "value":
        p.use()
        p.expect("as")


_define(
    "flow.tensor.slice",
    f"$source `[` $indices `for` $lengths `]` `:` sized($source) `->` sized($result) {_REST}",
    f"{_SOURCE} indices*:index lengths*:index result_dims",
    check=_verify_slice,
)
_define(
    "flow.tensor.update",
    f"$update `,` $target `[` $indices `]` `:` sized($update) `->` "
    f"custom(tie) sized($target) {_REST}",
    "target:tensor target_dims indices*:index update:tensor update_dims",
    "result=target",
    lambda op: _verify_part(op, "target", op["update"]),
    {"tie": Syntax(_parse_tie, lambda p, op: f" {p.value(op['target'])} as")},
)


def _parse_sized_type(p: Parser, sizes: list[Use]) -> Type:
    type = p.type()
    sizes += p.enclosed("{}", p.use) if None in shape_of(type) else []
    return type


def _sized_types(p: Printer, values: Sequence[Value], sizes: Sequence[Value]) -> list[str]:
    groups = split(sizes, (shape_of(value.type).count(None) for value in values))
    return [p.type(v.type) + (f"{{{p.values(g)}}}" if g else "") for v, g in zip(values, groups)]


def _require_all_sizes(op: Operation, values: Sequence[Value]) -> None:
    if sum(shape_of(value.type).count(None) for value in values) != len(op.group("sizes")):
        raise op.error("has an incorrect number of dynamic sizes")


def _parse_traced(p: Parser, state: OpState) -> None:
    def item() -> Type:
        state.uses.setdefault("values", []).append(p.use())
        p.expect(":")
        return _parse_sized_type(p, state.uses.setdefault("sizes", []))

    state.types["values"] = p.enclosed("[]", item)


def _print_traced(p: Printer, op: Operation) -> str:
    values = op.group("values")
    types = _sized_types(p, values, op.group("sizes"))
    return f" [{', '.join(f'{p.value(value)} : {type}' for value, type in zip(values, types))}]"


define(
    "flow.tensor.trace",
    f"$key `=` custom(values) {_REST}",
    operands="values*:tensor sizes*:index",
    attributes={"key": fields.STRING},
    custom={"values": Syntax(_parse_traced, _print_traced)},
    verify=lambda op: _require_all_sizes(op, op.group("values")),
)


def _parse_region_results(p: Parser, state: OpState) -> None:
    sizes = state.uses["sizes"] = []
    if p.accept("->"):
        state.types["results"] = p.enclosed("()", lambda: _parse_sized_type(p, sizes))


def _print_region_results(p: Printer, op: Operation) -> str:
    return f" -> ({', '.join(_sized_types(p, op.results, op.group('sizes')))})"


def _parse_count(p: Parser, state: OpState) -> None:
    if p.accept("count"):
        arguments = p.enclosed("()", p.argument)
        p.expect("->")
        p.result_types()
        state.regions["count"] = p.region(state.definition.name, arguments)


def _print_count(p: Printer, op: Operation) -> str:
    if not (region := op.regions[1]).blocks:
        return ""
    arguments = ", ".join(map(p.argument, region.blocks[0].arguments))
    types = p.types_of(region.blocks[0].terminator.operands)
    return f" count({arguments}) -> ({types}) {p.region(region, arguments=False)}"


def _verify_region(op: Operation) -> None:
    _require_all_sizes(op, op.results)
    common.require_yield(common.require_body(op, []), common.types_of(op.results))


define(
    "flow.dispatch.region",
    f"(`[` $workload^ `]`)? custom(results) {_REST} $body custom(count)",
    operands="sizes*:index workload*:index",
    results="results*",
    regions="body count",
    traits=Trait.RECURSIVE,
    terminator="flow.return",
    custom={
        "results": Syntax(_parse_region_results, _print_region_results),
        "count": Syntax(_parse_count, _print_count),
    },
    verify=_verify_region,
)
common.define_yield("flow.return", "flow.dispatch.region")
