"""The vector ops that rearrange lanes, and those that make masks or print."""

from __future__ import annotations

from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DialectAttr
from tilewright.ir.types import I1, Shape, ShapedType, VectorType, bit_width, element_of
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser

_LIST = fields.array_of(fields.I64, "64-bit integer array attribute")
_TO = "attr-dict `:` type($source) `to` type($result)"
PUNCTUATION = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}


def numbers(op: Operation, name: str) -> list[int]:
    """An attribute such as `offsets = [0, 2]`."""
    return [number.value for number in op.attributes[name]]


def _require_result(op: Operation, shape: Shape) -> None:
    expected = VectorType(tuple(shape), element_of(op.operands[0].type))
    for result in op.results:
        if (result.shaped.shape, result.shaped.element) != (expected.shape, expected.element):
            raise op.error(f"expected result type to be '{expected}', but got '{result.type}'")


def _verify_transpose(op: Operation) -> None:
    shape, order = op["source"].shaped.shape, op.attributes["permutation"].values
    if sorted(order) != list(range(len(shape))):
        raise op.error(f"expected a permutation of {len(shape)} dimensions, but got {list(order)}")
    _require_result(op, tuple(shape[axis] for axis in order))


def _verify_shape_cast(op: Operation) -> None:
    if op["source"].shaped.count != op.result.shaped.count:
        raise op.error("has different number of elements at source and result")
    _require_result(op, op.result.shaped.shape)


def _verify_bitcast(op: Operation) -> None:
    a, b = op["source"].shaped, op.result.shaped
    bits = {(type.count or 0) * bit_width(type) for type in (a, b)}
    if a.rank != b.rank or a.shape[:-1] != b.shape[:-1] or len(bits) > 1:
        raise op.error("source and result may differ only in how their last dimension is divided")


def _require_inside(op: Operation, sizes: Shape, whole: ShapedType, strides: int) -> None:
    offsets = numbers(op, "offsets")
    if len(offsets) != len(sizes) or len(sizes) > whole.rank:
        raise op.error(f"expected {min(len(sizes), whole.rank)} offsets")
    if numbers(op, "strides") != [1] * strides:
        raise op.error(f"expected {strides} strides, each of 1")
    for axis, (offset, size, extent) in enumerate(zip(offsets, sizes, whole.shape)):
        if offset < 0 or not 0 < (size or 0) <= (extent or 0) - offset:
            raise op.error(f"slice runs outside dimension {axis} of size {extent}")


def _verify_extract_slice(op: Operation) -> None:
    source, sizes = op["source"].shaped, tuple(numbers(op, "sizes"))
    _require_inside(op, sizes, source, len(sizes))
    _require_result(op, sizes + source.shape[len(sizes) :])


def _verify_insert_slice(op: Operation) -> None:
    part, whole = op["value"].shaped, op["dest"].shaped
    _require_inside(op, (1,) * (whole.rank - part.rank) + part.shape, whole, part.rank)
    _require_result(op, whole.shape)


def _verify_interleave(op: Operation) -> None:
    *outer, last = op["lhs"].shaped.shape or (1,)
    _require_result(op, (*outer, 2 * (last or 0)))


def _verify_deinterleave(op: Operation) -> None:
    *outer, last = op["source"].shaped.shape or (1,)
    if (last or 0) % 2:
        raise op.error("expects the last dimension of its source to be even")
    _require_result(op, (*outer, (last or 0) // 2))


def _infer_elements(p: Parser, state: OpState) -> None:
    (type,) = state.types["source"]
    if not isinstance(type, VectorType) or type.lanes > 1 << 16:
        raise p.error(f"cannot list the elements of '{type}'", state.start)
    state.types["elements"] = [type.element] * type.lanes


def _verify_to_elements(op: Operation) -> None:
    if len(op.results) != op["source"].shaped.count:
        raise op.error("expects one result for each element")


def _verify_constant_mask(op: Operation) -> None:
    type, sizes = op.result.shaped, op.attributes["mask_dim_sizes"].values
    shape = type.shape or (1,)
    if type.element != I1 or len(sizes) != len(shape):
        raise op.error("must give a vector of i1, with a size for each of its dimensions")
    if not all(0 <= size <= (extent or 0) for size, extent in zip(sizes, shape)):
        raise op.error("array attr of size out of bounds of vector result dimension size")


for _name, _format, _attributes, _verify in (
    ("transpose", "`,` $permutation", {"permutation": fields.INTEGERS}, _verify_transpose),
    ("shape_cast", "", {}, _verify_shape_cast),
    ("bitcast", "", {}, _verify_bitcast),
    (
        "extract_strided_slice",
        "",
        dict.fromkeys(("offsets", "sizes", "strides"), _LIST),
        _verify_extract_slice,
    ),
):
    define(
        f"vector.{_name}",
        f"$source {_format} {_TO}",
        operands="source:vector",
        results="result:vector",
        attributes=_attributes,
        traits=Trait.PURE,
        verify=_verify,
    )
define(
    "vector.insert_strided_slice",
    "$value `,` $dest attr-dict `:` type($value) `into` type($dest)",
    operands="value:vector dest:vector",
    results="result=dest",
    attributes={"offsets": _LIST, "strides": _LIST},
    traits=Trait.PURE,
    verify=_verify_insert_slice,
)
define(
    "vector.interleave",
    "$lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)",
    operands="lhs:vector rhs=lhs",
    results="result:vector",
    traits=Trait.PURE,
    verify=_verify_interleave,
)
define(
    "vector.deinterleave",
    "$source attr-dict `:` type($source) `->` type($res1)",
    operands="source:vector",
    results="res1:vector res2=res1",
    traits=Trait.PURE,
    result_names=lambda _: {"res1": 1, "res2": 1},
    verify=_verify_deinterleave,
)
define(
    "vector.to_elements",
    "$source attr-dict `:` type($source) custom(results)",
    operands="source:vector",
    results="elements*=element(source)",
    traits=Trait.PURE,
    custom={"results": Syntax(_infer_elements, lambda p, op: "")},
    verify=_verify_to_elements,
)
define(
    "vector.constant_mask",
    "$mask_dim_sizes attr-dict `:` type($result)",
    results="result:vector",
    attributes={"mask_dim_sizes": fields.INTEGERS},
    traits=Trait.PURE,
    verify=_verify_constant_mask,
)


def _verify_element_position(op: Operation) -> None:
    if op["vector"].shaped.rank != len(op.group("position")):
        raise op.error("expects a position for a vector of rank 1, and none for rank 0")


# These went in LLVM 21. They take a position of any integer type, which today's ops do not.
_POSITION = "$vector `[` ($position^ `:` type($position))? `]` attr-dict `:` type($vector)"
define(
    "vector.extractelement",
    _POSITION,
    operands="vector:vector position?:int",
    results="result=element(vector)",
    traits=Trait.PURE,
    verify=_verify_element_position,
)
define(
    "vector.insertelement",
    f"$value `,` {_POSITION}",
    operands="value=element(vector) vector:vector position?:int",
    results="result=vector",
    traits=Trait.PURE,
    verify=_verify_element_position,
)


def printed_text(op: Operation) -> str:
    """What a `vector.print` writes after its value, if it has one."""
    return str(op.attributes.get("stringLiteral", PUNCTUATION[op.attributes["punctuation"].body]))


def _verify_print(op: Operation) -> None:
    for value in op.operands:
        if isinstance(value.type, ShapedType) and not isinstance(value.type, VectorType):
            raise op.error(f"prints scalars and vectors, but got '{value.type}'")


define(
    "vector.print",
    "($source^ `:` type($source))? (`str` $stringLiteral^)? (`punctuation` $punctuation^)? "
    "attr-dict",
    operands="source?",
    attributes={
        "stringLiteral": fields.STRING.maybe(),
        "punctuation": fields.enumeration("vector.punctuation", tuple(PUNCTUATION)).maybe(
            DialectAttr("vector.punctuation", "newline")
        ),
    },
    verify=_verify_print,
)

# A `vector.print` for compiled code, whose caller takes values in buffers.
define(
    "tilewright.print",
    "($source^ `:` type($source))? attr-dict",
    operands="source?:memref",
    attributes={"text": fields.STRING},
)
