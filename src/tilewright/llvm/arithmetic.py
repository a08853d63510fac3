"""The arith and math ops, on scalars and vectors alike."""

from __future__ import annotations

from tilewright.dialects.arith import predicate
from tilewright.dialects.tilewright import ROUNDED
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation
from tilewright.ir.attributes import DenseElements, DenseResource, array_of, element_attribute
from tilewright.ir.types import F16, F32, F64, MemRefType, Type, VectorType, bit_width, element_of
from tilewright.llvm.writer import Typed, Writer, literal, llvm_type, mangled, translates


def _table(dialect: str, text: str) -> dict[str, str]:
    """`ours=theirs` words; a lone word is the same in both."""
    return {f"{dialect}.{w.split('=')[0]}": w.split("=")[-1] for w in text.split()}


_INSTRUCTIONS = _table(
    "arith",
    """addi=add subi=sub muli=mul divsi=sdiv divui=udiv remsi=srem remui=urem andi=and ori=or
    xori=xor shli=shl shrsi=ashr shrui=lshr addf=fadd subf=fsub mulf=fmul divf=fdiv remf=frem
    negf=fneg""",
)
_INTRINSICS = {
    **_table("arith", "maxsi=smax minsi=smin maxui=umax minui=umin"),
    **_table("arith", "maximumf=maximum minimumf=minimum maxnumf=maximumnum minnumf=minimumnum"),
    **_table("math", "absf=fabs ceil floor round roundeven trunc sqrt copysign fma ctpop"),
    **_table("math", "absi=abs ctlz cttz"),
    "vector.fma": "fmuladd",
}
_DEFINED_AT_THE_EDGE = ("abs", "ctlz", "cttz")  # these take a flag that would make it poison
_LIBRARY = _table("math", "cos sin tan")  # what `expand-maths` leaves, for huge f64 angles
_CASTS = _table("arith", "extsi=sext extui=zext trunci=trunc sitofp uitofp bitcast")
_CASTS["tilewright.reinterpret"] = "bitcast"


@translates("arith.constant")
def _constant(w: Writer, op: Operation) -> None:
    value = op.attributes["value"]
    if isinstance(value, DenseElements | DenseResource):
        element = value.type.element
        items = (literal(element_attribute(item, element)) for item in array_of(value))
        w[op.result] = f"<{', '.join(f'{llvm_type(element)} {item}' for item in items)}>"
    else:
        w[op.result] = literal(value)


@translates(*_INSTRUCTIONS)
def _instruction(w: Writer, op: Operation) -> None:
    may_fuse = (
        op.name in ("arith.addf", "arith.subf", "arith.mulf") and ROUNDED not in op.attributes
    )
    fused = " contract" if may_fuse else ""
    operands = ", ".join([w.values[value] for value in op.operands])
    w[op.result] = w.let(f"{_INSTRUCTIONS[op.name]}{fused} {llvm_type(op.result.type)} {operands}")


@translates(*_INTRINSICS)
def _intrinsic(w: Writer, op: Operation) -> None:
    name, type = _INTRINSICS[op.name], op.result.type
    flags = ["i1 false"] if name in _DEFINED_AT_THE_EDGE else []
    arguments = (w[value] for value in op.operands)
    w[op.result] = w.call(llvm_type(type), f"llvm.{name}.{mangled(type)}", *arguments, *flags)


@translates(*_LIBRARY)
def _library_call(w: Writer, op: Operation) -> None:
    """The C library works on one number at a time."""
    type = op.result.type
    scalar = llvm_type(element_of(type))
    name = _LIBRARY[op.name]

    def call(*arguments: str) -> str:
        typed = (Typed(scalar, argument) for argument in arguments)
        return w.call(scalar, name, *typed, hints="nounwind willreturn memory(none)")

    if not isinstance(type, VectorType):
        w[op.result] = call(*(w.values[value] for value in op.operands))
        return
    vector = "poison"
    for lane in range(type.lanes):
        result = call(*(w.let(f"extractelement {w[value]}, i32 {lane}") for value in op.operands))
        vector = w.let(f"insertelement {llvm_type(type)} {vector}, {scalar} {result}, i32 {lane}")
    w[op.result] = vector


@translates("arith.cmpi", "arith.cmpf")
def _compare(w: Writer, op: Operation) -> None:
    lhs, rhs = op.operands
    w[op.result] = w.let(f"{op.name[-1]}cmp {predicate(op)} {w[lhs]}, {w.values[rhs]}")


@translates("arith.select")
def _select(w: Writer, op: Operation) -> None:
    condition, a, b = op.operands
    if isinstance(a.type, MemRefType):
        pairs = zip(w.parts(a), w.parts(b))
        w.bind(op.results, [w.let(f"select {w[condition]}, {x}, {y}") for x, y in pairs])
    else:
        w[op.result] = w.let(f"select {w[condition]}, {w[a]}, {w[b]}")


@translates(*_CASTS)
def _cast(w: Writer, op: Operation) -> None:
    w[op.result] = w.let(f"{_CASTS[op.name]} {w[op.operands[0]]} to {llvm_type(op.result.type)}")


@translates("arith.index_cast", "arith.index_castui")
def _index_cast(w: Writer, op: Operation) -> None:
    before, after = bit_width(op.operands[0].type), bit_width(op.result.type)
    extend = "zext" if op.name.endswith("ui") else "sext"
    how = "bitcast" if before == after else "trunc" if before > after else extend
    w[op.result] = w.let(f"{how} {w[op.operands[0]]} to {llvm_type(op.result.type)}")


@translates("arith.fptosi", "arith.fptoui")
def _saturate(w: Writer, op: Operation) -> None:
    (source,), type = op.operands, op.result.type
    how, bits, integers = op.name.removeprefix("arith."), bit_width(type), llvm_type(type)
    if not isinstance(type, VectorType) or element_of(source.type) not in (F32, F64) or bits == 1:
        name = f"llvm.{how}.sat.{mangled(type)}.{mangled(source.type)}"
        w[op.result] = w.call(integers, name, w[source])
        return
    # On x86, LLVM's own saturating conversion takes the lanes one at a time.
    low = -(1 << (bits - 1)) if how == "fptosi" else 0
    beyond, result = low + (1 << bits), w.let(f"{how} {w[source]} to {integers}")
    floats, lanes = llvm_type(element_of(source.type)), llvm_type(type.element)
    cases = ("oge", beyond, beyond - 1), ("ole", low, low), ("uno", 0, 0)
    for test, edge, value in cases:
        holds = w.let(f"fcmp {test} {w[source]}, splat ({floats} {edge}.0)")
        chosen = f"{integers} splat ({lanes} {value}), {integers} {result}"
        result = w.let(f"select <{type.lanes} x i1> {holds}, {chosen}")
    w[op.result] = result


def _as_float(type: Type) -> str:
    """The LLVM type in which the chip's own conversions take and give this float."""
    return llvm_type(type).replace("i16", "half") if element_of(type) == F16 else llvm_type(type)


@translates("arith.extf", "arith.truncf")
def _resize_float(w: Writer, op: Operation) -> None:
    """Only among f16, f32 and f64: an earlier pass has spelt out the other conversions."""
    (source,), type = op.operands, op.result.type
    if "roundingmode" in op.attributes and op.attributes["roundingmode"].value:
        raise op.error("with this rounding mode is not supported", UnsupportedError)
    value = w.let(f"bitcast {w[source]} to {_as_float(source.type)}")
    how = "fpext" if op.name == "arith.extf" else "fptrunc"
    value = w.let(f"{how} {_as_float(source.type)} {value} to {_as_float(type)}")
    w[op.result] = w.let(f"bitcast {_as_float(type)} {value} to {llvm_type(type)}")
