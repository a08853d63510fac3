"""`!gpu.mma_matrix`, which the lanes of a subgroup hold among them, and the ops on it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilewright.affine import AffineMap, Const, Dim
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import device  # noqa: F401
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.slots import CONSTRAINTS, Constraint
from tilewright.ir.types import (
    F16,
    F32,
    F64,
    I8,
    I32,
    INDEX,
    IntegerType,
    MemRefType,
    OpaqueType,
    Type,
    VectorType,
    element_of,
)
from tilewright.text import fields
from tilewright.text.attribute_parser import READERS, AttributeParser
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser

ROLES = ("AOp", "BOp", "COp")
# For each kind of elementwise op, the arith op on the elements. "negates" subtracts from zero.
ELEMENTWISE = {
    **{kind: kind for kind in ("addf", "mulf", "subf", "divf", "addi", "muli", "subi", "extf")},
    "maxf": "maximumf",
    "minf": "minimumf",
    "divs": "divsi",
    "divu": "divui",
    "negatef": "negf",
    "negates": "subi",
}
_SIZE = re.compile(r"\s*([0-9]{1,18})\s*x")
_BYTES = (IntegerType(8, "s"), IntegerType(8, "u"))
_FLOATS = (F16, F32, F64)


@dataclass(frozen=True, slots=True)
class Matrix(OpaqueType):
    """`role` is its place in `A * B + C`."""

    rows: int
    columns: int
    element: Type
    role: str


def _read_matrix(p: AttributeParser) -> Matrix:
    start = p.start
    if p.token != "<":
        raise p.expected("'<'")
    shape, offset = [], p.end
    while size := _SIZE.match(p.text, offset):
        shape.append(int(size[1]))
        offset = size.end()
    p.seek(offset)
    element = p.type()
    p.expect(",")
    role = p.string()
    p.expect(">")
    if role not in ROLES:
        raise p.error("operand expected to be one of AOp, BOp or COp", start)
    if len(shape) != 2:
        raise p.error("MMAMatrixType must have exactly two dimensions", start)
    if element not in (*_BYTES, *_FLOATS) and not _is_word(element):
        raise p.error("MMAMatrixType elements must be SI8, UI8, I32, F16, F32, or F64", start)
    rows, columns = shape
    text = f'gpu.mma_matrix<{rows}x{columns}x{element}, "{role}">'
    return Matrix(text, rows, columns, element, role)


def _is_word(type: Type) -> bool:
    return isinstance(type, IntegerType) and type.width == 32


READERS["!gpu.mma_matrix"] = _read_matrix


def matrix_of(value: Value) -> Matrix:
    assert isinstance(value.type, Matrix)
    return value.type


def _matrix_with(elements: Sequence[Type]) -> Constraint:
    return Constraint(
        f"gpu.mma_matrix of {' or '.join(map(str, elements))} values",
        lambda found: isinstance(found, Matrix) and found.element in elements,
    )


def _holds_matrices(type: Type) -> bool:
    if not isinstance(type, MemRefType):
        return False
    is_flat = not isinstance(type.element, VectorType) or type.element.rank == 1
    return is_flat and element_of(type.element) in (I8, I32, *_FLOATS)


CONSTRAINTS.update(
    mma_matrix=Constraint("MMAMatrix type", lambda found: isinstance(found, Matrix)),
    mma_stored=_matrix_with((*_BYTES, I32, *_FLOATS)),
    mma_factor=_matrix_with((*_BYTES, *_FLOATS)),
    mma_sum=_matrix_with((I32, *_FLOATS)),
    mma_scalar=Constraint(
        "si8, ui8, i32, f16 or f32", lambda found: found in (*_BYTES, I32, F16, F32)
    ),
    mma_memref=Constraint(
        "memref of i8, i32, f16, f32 or f64, or of vectors of them of rank 1", _holds_matrices
    ),
)


# Memory


def _require_rows(op: Operation, slot: str, what: str) -> None:
    type = op[slot].type
    assert isinstance(type, MemRefType)
    if isinstance(map := type.layout, AffineMap) and map.num_symbols and len(map.results) == 1:
        dims = [Dim(axis) for axis in range(map.num_dims)]  # a symbol stands for no unit stride
        fixed = map.results[0].substitute(dims, [Const(2**31)] * map.num_symbols)
        type = replace(type, layout=AffineMap(map.num_dims, (fixed,)))
    if type.strided is None or type.strided.strides[-1:] not in ((), (1,)):
        raise op.error(f"expected {what} memref most minor dim must have unit stride")


def _verify_store(op: Operation) -> None:
    _require_rows(op, "dstMemref", "destination")
    if matrix_of(op["src"]).role != "COp":
        raise op.error("expected the operand matrix being stored to have 'COp' operand type")


def _parse_layout(p: Parser, state: OpState) -> None:
    """`leadDimension 16 transpose`, as releases after LLVM 22 write them."""
    if p.accept("leadDimension"):
        state.attributes["leadDimension"] = p.number(INDEX)
        if p.accept("transpose"):
            state.attributes["transpose"] = UNIT


_LATER = {"layout": Syntax(_parse_layout, lambda p, op: "")}
_LAYOUT = {"leadDimension": fields.number(INDEX), "transpose": fields.UNIT}

define(
    "gpu.subgroup_mma_load_matrix",
    "$srcMemref `[` $indices `]` custom(layout) attr-dict `:` type($srcMemref) `->` type($res)",
    operands="srcMemref:mma_memref indices*:index",
    results="res:mma_matrix",
    attributes=_LAYOUT,
    traits=Trait.READS,
    custom=_LATER,
    verify=lambda op: _require_rows(op, "srcMemref", "source"),
)
define(
    "gpu.subgroup_mma_store_matrix",
    "$src `,` $dstMemref `[` $indices `]` custom(layout) attr-dict `:` "
    "type($src) `,` type($dstMemref)",
    operands="src:mma_stored dstMemref:mma_memref indices*:index",
    attributes=_LAYOUT,
    custom=_LATER,
    verify=_verify_store,
)


# Arithmetic


def _verify_compute(op: Operation) -> None:
    a, b, c = map(matrix_of, op.operands)
    if (a.role, b.role, c.role) != ROLES:
        raise op.error("operands must be in the order AOp, BOp, COp")
    if (a.columns, a.rows, b.columns) != (b.rows, c.rows, c.columns):
        raise op.error("operand shapes do not satisfy matmul constraints")


define(
    "gpu.subgroup_mma_compute",
    "$opA `,` $opB `,` $opC attr-dict `:` type($opA) `,` type($opB) `->` type($res)",
    operands="opA:mma_factor opB:mma_factor opC=res",
    results="res:mma_sum",
    attributes={"a_transpose": fields.UNIT, "b_transpose": fields.UNIT},
    traits=Trait.PURE,
    verify=_verify_compute,
)
define(
    "gpu.subgroup_mma_elementwise",
    "$opType $args attr-dict `:` functional-type($args, $res)",
    operands="args*:mma_matrix",
    results="res:mma_matrix",
    attributes={"opType": g.cases("gpu", "mma_element_wise", " ".join(ELEMENTWISE))},
    traits=Trait.PURE,
)


def _element_of(scalar: int, matrix: int) -> Callable[[Operation], None]:
    """Checks two values, which are counted through the operands and then the results."""

    def verify(op: Operation) -> None:
        values = (*op.operands, *op.results)
        if values[scalar].type != matrix_of(values[matrix]).element:
            raise op.error("failed to verify that value type matches element type of mma_matrix")

    return verify


def _parse_splat_type(p: Parser, state: OpState) -> None:
    start, type = p.start, p.type()
    if not isinstance(type, Matrix):
        raise p.error(f"'res' must be MMAMatrix type, but got '{type}'", start)
    state.types.update(res=[type], value=[type.element])


define(
    "gpu.subgroup_mma_constant_matrix",
    "$value attr-dict `:` custom(type)",
    operands="value:mma_scalar",
    results="res:mma_matrix",
    traits=Trait.PURE,
    custom={"type": Syntax(_parse_splat_type, lambda p, op: f" {p.type(op.result.type)}")},
    verify=_element_of(scalar=0, matrix=-1),
)
define(
    "gpu.subgroup_mma_extract_thread_local",
    "$matrix `[` $indices `]` attr-dict `:` type($matrix) `->` type($res)",
    operands="matrix:mma_matrix indices*:index",
    results="res:gpu_scalar",
    traits=Trait.PURE,
    verify=_element_of(scalar=-1, matrix=0),
)
define(
    "gpu.subgroup_mma_insert_thread_local",
    "$value `,` $matrix `[` $indices `]` attr-dict `:` type($value) `,` type($matrix) "
    "`->` type($res)",
    operands="value:gpu_scalar matrix:mma_matrix indices*:index",
    results="res:mma_matrix",
    traits=Trait.PURE,
    verify=_element_of(scalar=0, matrix=1),
)
