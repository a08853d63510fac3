"""The memref ops on a whole buffer: other views of it, its address, its lifetime, and hints."""

from __future__ import annotations

from dataclasses import replace

from tilewright.dialects import common
from tilewright.dialects.memref import layout_of
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import (
    I1,
    I8,
    I32,
    FloatType,
    ShapedType,
    Type,
    element_of,
)
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

VIEW_OUTSIDE = "a view of {} elements from byte {} runs outside a buffer of {} bytes"
VIEW_MISALIGNED = "byte {} is not a multiple of the size of an element, {}"


def _require_dense(op: Operation, *types: Type) -> None:
    for type in types:
        if getattr(type, "layout", None) is not None:
            raise op.error(f"requires a memref without a layout, but got '{type}'")


def _require_one_element_type(op: Operation) -> None:
    if element_of(op.operands[0].type) != element_of(op.result.type):
        raise op.error("expects the source and the result to have one element type")


def _verify_view(op: Operation) -> None:
    source = op["source"].shaped
    if (source.rank, source.element) != (1, I8):
        raise op.error(f"expects a 1-D memref of i8, but got '{source}'")
    _require_dense(op, source, op.result.type)
    common.require_dynamic_sizes(op, op.result.type, op.group("sizes"))


def _verify_reshape(op: Operation) -> None:
    shape, result = op["shape"].shaped, op.result.type
    _require_one_element_type(op)
    _require_dense(op, op["source"].type, result)
    if shape.rank != 1 or isinstance(shape.element, FloatType):
        raise op.error("expects the shape as a 1-D memref of integers")
    if isinstance(result, ShapedType) and shape.shape != (result.rank,):
        raise op.error("length of shape operand differs from the result's memref rank")


def _verify_transpose(op: Operation) -> None:
    source, result, order = (
        op["in"].shaped,
        op.result.shaped,
        op.attributes["permutation"].positions,
    )
    if order is None or sorted(order) != list(range(source.rank)):
        raise op.error("expected a permutation map of the same rank as the input")
    _require_one_element_type(op)
    layout = layout_of(op, source)
    layout = replace(layout, strides=tuple(layout.strides[axis] for axis in order))
    if (result.shape, layout_of(op, result)) != (tuple(source.shape[a] for a in order), layout):
        raise op.error(f"result type '{result}' is not the transpose of '{source}'")


def _verify_realloc(op: Operation) -> None:
    _require_one_element_type(op)
    _require_dense(op, op["source"].type, op.result.type)
    if (op["source"].shaped.rank, op.result.shaped.rank) != (1, 1):
        raise op.error("expects memrefs of rank 1")
    common.require_dynamic_sizes(op, op.result.type, op.group("dynamicSizes"))


def _verify_space_cast(op: Operation) -> None:
    source, result = op["source"].type, op.result.type
    if type(source) is not type(result) or any(
        getattr(source, part, None) != getattr(result, part, None)
        for part in ("element", "shape", "layout")
    ):
        raise op.error(f"operand type '{source}' and result type '{result}' are cast incompatible")


define(
    "memref.view",
    "$source `[` $byte_shift `]` `` `[` $sizes `]` attr-dict `:` type($source) `to` type($result)",
    operands="source:memref byte_shift:index sizes*:index",
    results="result:memref",
    traits=Trait.PURE,
    named="view",
    verify=_verify_view,
)
define(
    "memref.reshape",
    "$source `(` $shape `)` attr-dict `:` custom(types)",
    operands="source:anymemref shape:memref",
    results="result:anymemref",
    traits=Trait.READS,
    named="reshape",
    custom={"types": common.signature("source", "shape")},
    verify=_verify_reshape,
)
define(
    "memref.transpose",
    "$in $permutation attr-dict `:` type($in) `to` type($result)",
    operands="in:memref",
    results="result:memref",
    attributes={
        "permutation": replace(fields.MAP, parse=Parser.affine_map, print=lambda _, map: str(map))
    },
    traits=Trait.PURE,
    named="transpose",
    verify=_verify_transpose,
)
define(
    "memref.rank",
    "$memref attr-dict `:` type($memref)",
    operands="memref:anymemref",
    results="result:index",
    traits=Trait.PURE,
)
define(
    "memref.assume_alignment",
    "$memref `,` $alignment attr-dict `:` type($memref)",
    operands="memref:memref",
    results="result=memref",
    attributes={"alignment": fields.number(I32)},
    traits=Trait.PURE,
    named="assume_align",
)
define(
    "memref.distinct_objects",
    "$operands attr-dict `:` type($operands)",
    operands="operands*:memref",
    results="results*=operands",
    traits=Trait.PURE,
)
define(
    "memref.realloc",
    "$source (`(` $dynamicSizes^ `)`)? attr-dict `:` type($source) `to` type($result)",
    operands="source:memref dynamicSizes?:index",
    results="result:memref",
    attributes={"alignment": fields.ALIGNMENT},
    verify=_verify_realloc,
)
define(
    "memref.memory_space_cast",
    "$source attr-dict `:` type($source) `to` type($dest)",
    operands="source:anymemref",
    results="dest:anymemref",
    traits=Trait.PURE,
    named="memspacecast",
    verify=_verify_space_cast,
)
define(
    "memref.extract_aligned_pointer_as_index",
    "$source `:` type($source) `->` type($result) attr-dict",
    operands="source:anymemref",
    results="result:index",
    traits=Trait.PURE,
    named="intptr",
)


def _either(yes: str, no: str) -> fields.TextField:
    def parse(p: Parser) -> IntegerAttr:
        if p.token not in (yes, no):
            raise p.expected(f"'{yes}' or '{no}'")
        return IntegerAttr(int(p.advance() == yes), I1)

    return replace(fields.BOOL, parse=parse, print=lambda _, value: yes if value.value else no)


PREFETCH_FORMAT = (
    "`,` $isWrite `,` `locality` `<` $localityHint `>` `,` $isDataCache attr-dict `:` type($memref)"
)
PREFETCH_HINTS = {
    "isWrite": _either("write", "read"),
    "localityHint": fields.number(I32),
    "isDataCache": _either("data", "instr"),
}
define(
    "memref.prefetch",
    f"$memref `[` $indices `]` {PREFETCH_FORMAT}",
    operands="memref:memref indices*:index",
    attributes=PREFETCH_HINTS,
    verify=lambda op: common.require_indices(op, "memref"),
)


_ARROW = common.arrow_results(parentheses=True)


def _parse_scope(p: Parser, state: OpState) -> None:
    _ARROW.parse(p, state)
    body = p.region("memref.alloca_scope")
    state.regions["body"] = common.end_with(body, "memref.alloca_scope.return", state)


def _print_scope(p: Printer, op: Operation) -> str:
    return f" {_ARROW.print(p, op)} {p.region(op.regions[0], terminator=bool(op.results))}"


define(
    "memref.alloca_scope",
    "custom(scope) attr-dict",
    results="results*",
    regions="body",
    traits=Trait.RECURSIVE,
    terminator="memref.alloca_scope.return",
    custom={"scope": Syntax(_parse_scope, _print_scope)},
    verify=lambda op: common.require_yield(
        common.require_body(op, []), common.types_of(op.results)
    ),
)
common.define_yield("memref.alloca_scope.return", "memref.alloca_scope")
