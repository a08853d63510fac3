"""The vector dialect's basic ops, whose forms of rank 1 generated kernels are written with."""

from __future__ import annotations

from dataclasses import replace

from tilewright.dialects import common
from tilewright.dialects.arith import FASTMATH, SCALAR
from tilewright.dialects.memref import ACCESS_HINTS, layout_of
from tilewright.dialects.tensor import verify_from_elements
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import DYNAMIC, DialectAttr
from tilewright.ir.types import (
    I1,
    INDEX,
    FloatType,
    TensorType,
    Type,
    VectorType,
    element_of,
    shape_of,
)
from tilewright.text import fields
from tilewright.text.attribute_parser import RESPELLINGS
from tilewright.text.format import Syntax, define
from tilewright.text.parser import RENAMED, OpState, Parser

MAX_LANES = 4096
"""The most elements of a vector in compiled code."""

_INTEGER_KINDS = ("minui", "minsi", "maxui", "maxsi", "and", "or", "xor")
_FLOAT_KINDS = ("minnumf", "maxnumf", "minimumf", "maximumf")
_KINDS = fields.enumeration("vector.kind", ("add", "mul", *_INTEGER_KINDS, *_FLOAT_KINDS))
_OLDER_KINDS = {"maxf": "maxnumf", "minf": "minnumf"}  # before LLVM 18
_respell_kind = RESPELLINGS["vector.kind"]
RESPELLINGS["vector.kind"] = lambda body: _respell_kind(_OLDER_KINDS.get(body, body))


def _parse_kind(p: Parser) -> DialectAttr:
    start = p.start
    if p.token == "<" and (body := p.bracketed_text()) in _OLDER_KINDS:
        return DialectAttr("vector.kind", _OLDER_KINDS[body])
    p.seek(start)
    kind: DialectAttr = _KINDS.parse(p)
    return kind


KIND = replace(_KINDS, parse=_parse_kind)
_ALIGNMENT = {"alignment": fields.ALIGNMENT}


def accessed(op: Operation) -> Value:
    """The vector that an op reads from its `base`, or writes to it."""
    assert op.definition
    return op["value"] if "value" in op.definition.slots else op.result


def _verify_access(op: Operation) -> None:
    common.require_indices(op, "base")
    base, vector = op["base"].shaped, accessed(op).shaped
    if accessed(op) not in op.results:
        common.require_types(op, "results", op.results, [base] * isinstance(base, TensorType))
    if base.element != vector.element:
        raise op.error("base and vector element types should match")
    if op.name in ("vector.load", "vector.store") and vector.count != 1:
        if base.rank < vector.rank:
            raise op.error("base memref has lower rank than the vector")
        if layout_of(op, base).strides[-1] != 1:
            raise op.error("most minor memref dim must have unit stride")
    if op.name in ("vector.expandload", "vector.compressstore") and not base.rank * vector.rank:
        raise op.error("expects a memref and a vector of rank 1 or more")
    if op.name in ("vector.gather", "vector.scatter"):
        offsets = op["offsets"].shaped
        if offsets.shape != vector.shape or isinstance(offsets.element, FloatType):
            raise op.error("expected one integer offset for each element")


define(
    "vector.load",
    "$base `[` $indices `]` attr-dict `:` type($base) `,` type($result)",
    operands="base:memref indices*:index",
    results="result:vector",
    attributes=ACCESS_HINTS,
    traits=Trait.READS,
    verify=_verify_access,
)
define(
    "vector.store",
    "$value `,` $base `[` $indices `]` attr-dict `:` type($base) `,` type($value)",
    operands="value:vector base:memref indices*:index",
    attributes=ACCESS_HINTS,
    verify=_verify_access,
)
for _load, _store in (
    ("vector.maskedload", "vector.maskedstore"),
    ("vector.expandload", "vector.compressstore"),
):
    define(
        _load,
        "$base `[` $indices `]` `,` $mask `,` $pass_thru attr-dict `:` "
        "type($base) `,` type($mask) `,` type($pass_thru) `into` type($result)",
        operands="base:memref indices*:index mask=bools(result) pass_thru=result",
        results="result:vector",
        attributes=_ALIGNMENT,
        traits=Trait.READS,
        verify=_verify_access,
    )
    define(
        _store,
        "$base `[` $indices `]` `,` $mask `,` $value attr-dict `:` "
        "type($base) `,` type($mask) `,` type($value)",
        operands="base:memref indices*:index mask=bools(value) value:vector",
        attributes=_ALIGNMENT,
        verify=_verify_access,
    )
define(
    "vector.gather",
    "$base `[` $indices `]` ` ` `[` $offsets `]` `,` $mask `,` $pass_thru attr-dict `:` "
    "type($base) `,` type($offsets) `,` type($mask) `,` type($pass_thru) `into` type($result)",
    operands="base:shaped indices*:index offsets:vector mask=bools(result) pass_thru=result",
    results="result:vector",
    attributes=_ALIGNMENT,
    traits=Trait.READS,
    verify=_verify_access,
)
define(
    "vector.scatter",
    "$base `[` $indices `]` ` ` `[` $offsets `]` `,` $mask `,` $value attr-dict `:` "
    "type($base) `,` type($offsets) `,` type($mask) `,` type($value) (`->` type($result)^)?",
    operands="base:shaped indices*:index offsets:vector mask=bools(value) value:vector",
    results="result?:tensor",
    traits=Trait.PURE_ON_TENSORS,
    attributes=_ALIGNMENT,
    verify=_verify_access,
)


def _verify_broadcast(op: Operation) -> None:
    source, result = op["source"].type, op.result.shaped
    shape = shape_of(source)
    fits = all(size in (1, wanted) for size, wanted in zip(shape[::-1], result.shape[::-1]))
    is_shaped = not isinstance(source, VectorType) and element_of(source) != source
    if is_shaped or element_of(source) != result.element or len(shape) > result.rank or not fits:
        raise op.error(f"cannot broadcast '{source}' to '{result}'")


def _parse_broadcast_types(p: Parser, state: OpState) -> None:
    """`vector.splat`, which went in LLVM 22, gave only its result's type."""
    first = p.type()
    source, result = (first, p.type()) if p.accept("to") else (element_of(first), first)
    state.types.update(source=[source], vector=[result])


RENAMED["vector.splat"] = "vector.broadcast"
define(
    "vector.broadcast",
    "$source attr-dict `:` custom(types)",
    custom={
        "types": Syntax(
            _parse_broadcast_types,
            lambda p, op: f" {p.type(op['source'].type)} to {p.type(op.result.type)}",
        )
    },
    operands="source",
    results="vector:vector",
    traits=Trait.PURE,
    verify=_verify_broadcast,
)


def _verify_position(op: Operation, whole: Type, part: Type) -> None:
    position, shape = op.attributes["static_position"].values, shape_of(whole)
    common.require_mixed(op, "position", min(len(position), len(shape)))
    for axis, (index, size) in enumerate(zip(position, shape)):
        if index != DYNAMIC and not -1 <= index < (size or 0):
            raise op.error(f"position #{axis + 1} must be smaller than the vector's dimension")
    rest = shape[len(position) :]
    if part != VectorType(rest, element_of(whole)) and (rest or part != element_of(whole)):
        raise op.error(f"type '{part}' is not the part of '{whole}' at this position")


def _parse_extract_types(p: Parser, state: OpState) -> None:
    """Before LLVM 18 only the source's type was written."""
    part = whole = p.type()
    if p.accept("from"):
        whole = p.type()
    else:
        rest = shape_of(whole)[len(state.attributes["static_position"].values) :]
        part = VectorType(rest, element_of(whole)) if rest else element_of(whole)
    state.types.update(source=[whole], result=[part])


define(
    "vector.extract",
    "$source `` mixed($position, $static_position) attr-dict `:` custom(types)",
    custom={
        "types": Syntax(
            _parse_extract_types,
            lambda p, op: f" {p.type(op.result.type)} from {p.type(op['source'].type)}",
        )
    },
    operands="source:vector position*:index",
    results="result",
    attributes={"static_position": fields.INTEGERS},
    traits=Trait.PURE,
    verify=lambda op: _verify_position(op, op["source"].type, op.result.type),
)
define(
    "vector.insert",
    "$value `,` $dest mixed($position, $static_position) attr-dict `:` "
    "type($value) `into` type($dest)",
    operands="value dest:vector position*:index",
    results="result=dest",
    attributes={"static_position": fields.INTEGERS},
    traits=Trait.PURE,
    verify=lambda op: _verify_position(op, op["dest"].type, op["value"].type),
)
define(
    "vector.from_elements",
    "$elements attr-dict `:` type($dest)",
    operands="elements*=element(dest)",
    results="dest:vector",
    traits=Trait.PURE,
    verify=verify_from_elements,
)


def _verify_fma(op: Operation) -> None:
    if not isinstance(op.result.shaped.element, FloatType):
        raise op.error("operands must be vectors of floating-point values")


define(
    "vector.fma",
    "$lhs `,` $rhs `,` $acc attr-dict `:` type($lhs)",
    operands="lhs:vector rhs=lhs acc=lhs",
    results="result=lhs",
    traits=SCALAR,
    verify=_verify_fma,
)


def reduction_kind(op: Operation) -> str:
    return str(op.attributes["kind"].body)


def combining_op(op: Operation) -> str:
    """The name of the arith op that the op's `kind` stands for, on its result's elements."""
    kind, is_float = reduction_kind(op), isinstance(element_of(op.results[0].type), FloatType)
    if kind in ("add", "mul", "and", "or", "xor"):
        kind += "f" if is_float else "i"
    return f"arith.{kind}"


def verify_kind(op: Operation) -> None:
    kind, element = reduction_kind(op), element_of(op.results[0].type)
    if kind in (_INTEGER_KINDS if isinstance(element, FloatType) else _FLOAT_KINDS):
        raise op.error(f"unsupported reduction type '{element}' for kind '{kind}'")


def _verify_reduction(op: Operation) -> None:
    if (rank := op["vector"].shaped.rank) > 1:
        raise op.error(f"unsupported reduction rank: {rank}")
    verify_kind(op)


define(
    "vector.reduction",
    f"$kind `,` $vector (`,` $acc^)? {FASTMATH[0]} attr-dict `:` type($vector) `into` type($dest)",
    operands="vector:vector acc?=element(vector)",
    results="dest=element(vector)",
    attributes={"kind": KIND, **FASTMATH[1]},
    traits=Trait.PURE,
    verify=_verify_reduction,
)


def _shuffled_type(first: Type, length: int) -> VectorType:
    return VectorType((length, *shape_of(first)[1:]), element_of(first))


def _verify_shuffle(op: Operation) -> None:
    first, second, mask = op["v1"].shaped, op["v2"].shaped, op.attributes["mask"].values
    if not mask or {_shuffled_type(t, len(mask)) for t in (first, second)} != {op.result.type}:
        raise op.error("operands and result must differ only in their leading size")
    total = sum((type.shape or (1,))[0] or 0 for type in (first, second))
    if not all(-1 <= index < total for index in mask):
        raise op.error("mask index out of range")


def _infer_shuffle(p: object, state: OpState) -> None:
    length = len(state.attributes["mask"].values)
    state.types["vector"] = [_shuffled_type(state.types["v1"][0], length)]


define(
    "vector.shuffle",
    "$v1 `,` $v2 $mask attr-dict `:` type($v1) `,` type($v2) custom(result)",
    operands="v1:vector v2:vector",
    results="vector:vector",
    attributes={"mask": fields.INTEGERS},
    traits=Trait.PURE,
    custom={"result": Syntax(_infer_shuffle, lambda p, op: "")},
    verify=_verify_shuffle,
)


def _verify_step(op: Operation) -> None:
    if (op.result.shaped.rank, op.result.shaped.element) != (1, INDEX):
        raise op.error("result must be a vector of index values of rank 1")


def _verify_create_mask(op: Operation) -> None:
    if op.result.shaped.element != I1 or len(op.operands) != max(op.result.shaped.rank, 1):
        raise op.error("must give a vector of i1, with an operand for each of its dimensions")


define(
    "vector.step",
    "attr-dict `:` type($result)",
    results="result:vector",
    traits=Trait.PURE,
    verify=_verify_step,
)
define(
    "vector.create_mask",
    "$operands attr-dict `:` type($result)",
    operands="operands*:index",
    results="result:vector",
    traits=Trait.PURE,
    verify=_verify_create_mask,
)
