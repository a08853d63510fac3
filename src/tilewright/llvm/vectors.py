"""The vector ops that touch no memory."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.dialects.vector import reduction_kind
from tilewright.ir import Operation
from tilewright.ir.types import FloatType, VectorType
from tilewright.llvm.writer import Typed, Writer, llvm_type, mangled, translates
from tilewright.text.format import mixed

_REDUCTIONS = {
    "minui": "umin",
    "minsi": "smin",
    "maxui": "umax",
    "maxsi": "smax",
    "minnumf": "fmin",
    "maxnumf": "fmax",
    "minimumf": "fminimum",
    "maximumf": "fmaximum",
}


def _constants(type: str, numbers: Iterable[int]) -> Typed:
    items = [f"{type} {number}" for number in numbers]
    return Typed(f"<{len(items)} x {type}>", f"<{', '.join(items)}>")


def _lanes(op: Operation) -> int:
    return op.result.shaped.count or 0


def _splat(w: Writer, scalar: Typed, lanes: int) -> str:
    if not scalar.name.startswith("%"):
        return f"splat ({scalar})"
    type = f"<{lanes} x {scalar.type}>"
    first = w.let(f"insertelement {type} poison, {scalar}, i32 0")
    return w.let(f"shufflevector {type} {first}, {type} poison, <{lanes} x i32> zeroinitializer")


@translates("vector.broadcast")
def _broadcast(w: Writer, op: Operation) -> None:
    source = op["source"]
    if source.type == op.result.type:
        w[op.result] = w.values[source]
    elif isinstance(source.type, VectorType):
        order = _constants("i32", [0] * _lanes(op))
        w[op.result] = w.let(f"shufflevector {w[source]}, {w[source]}, {order}")
    else:
        w[op.result] = _splat(w, w[source], _lanes(op))


@translates("vector.extract")
def _extract(w: Writer, op: Operation) -> None:
    source, position = w[op["source"]], mixed(op, "position")
    if not position:
        w[op.result] = source.name
        return
    lane = w.let(f"extractelement {source}, i64 {w.number(position[0])}")
    w[op.result] = w.let(
        f"bitcast {llvm_type(op['source'].shaped.element)} {lane} to {llvm_type(op.result.type)}"
    )


@translates("vector.insert")
def _insert(w: Writer, op: Operation) -> None:
    value, position = w[op["value"]], mixed(op, "position")
    if not position:
        w[op.result] = value.name
        return
    w[op.result] = w.let(f"insertelement {w[op['dest']]}, {value}, i64 {w.number(position[0])}")


@translates("vector.from_elements")
def _from_elements(w: Writer, op: Operation) -> None:
    vector = "poison"
    for lane, element in enumerate(op.operands):
        vector = w.let(
            f"insertelement {llvm_type(op.result.type)} {vector}, {w[element]}, i32 {lane}"
        )
    w[op.result] = vector


@translates("vector.shuffle")
def _shuffle(w: Writer, op: Operation) -> None:
    """LLVM wants both vectors of one length, so a shorter one is stretched first."""
    lengths = [value.shaped.count or 0 for value in op.operands]
    longest, vectors = max(lengths), []
    for value, length in zip(op.operands, lengths):
        vector = w[value]
        if length < longest:
            order = _constants("i32", [min(lane, length - 1) for lane in range(longest)])
            type = llvm_type(value.shaped.with_shape([longest]))
            vector = Typed(type, w.let(f"shufflevector {vector}, {vector}, {order}"))
        vectors.append(vector)
    lanes = (
        max(i, 0) if i < lengths[0] else i - lengths[0] + longest
        for i in op.attributes["mask"].values
    )
    w[op.result] = w.let(f"shufflevector {vectors[0]}, {vectors[1]}, {_constants('i32', lanes)}")


@translates("vector.step")
def _step(w: Writer, op: Operation) -> None:
    w[op.result] = _constants("i64", range(_lanes(op))).name


@translates("vector.create_mask")
def _create_mask(w: Writer, op: Operation) -> None:
    """Compares in 32 bits, which is the width of the lanes that masks mostly serve."""
    lanes = _lanes(op)
    count = w.call("i64", "llvm.smin.i64", w[op.operands[0]], f"i64 {lanes}")
    count = w.call("i64", "llvm.smax.i64", f"i64 {count}", "i64 0")
    limit = _splat(w, Typed("i32", w.let(f"trunc i64 {count} to i32")), lanes)
    w[op.result] = w.let(f"icmp slt {_constants('i32', range(lanes))}, {limit}")


@translates("vector.reduction")
def _reduction(w: Writer, op: Operation) -> None:
    vector, type = w[op["vector"]], op["vector"].shaped
    if start := op.optional("acc"):  # the accumulator is one more lane
        order = _constants("i32", range(type.count or 0, -1, -1))
        first = w.let(f"insertelement {vector.type} poison, {w[start]}, i32 0")
        type = type.with_shape([(type.count or 0) + 1])
        vector = Typed(
            llvm_type(type), w.let(f"shufflevector {vector}, {vector.type} {first}, {order}")
        )
    kind, scalar, arguments = reduction_kind(op), llvm_type(type.element), [vector]
    if isinstance(type.element, FloatType) and kind in ("add", "mul"):
        arguments.insert(0, Typed(scalar, "-0.0" if kind == "add" else "1.0"))
        kind = f"f{kind}"
    name = f"llvm.vector.reduce.{_REDUCTIONS.get(kind, kind)}.{mangled(type)}"
    w[op.result] = w.call(scalar, name, *arguments)


# For each dot product: the LLVM type of its narrow numbers, and its intrinsic for each width.
_DOTS = {
    "vdpbf16ps": ("bfloat", {512: "x86.avx512bf16.dpbf16ps.512"}),
    "vpdpbusd": ("i32", {256: "x86.avx512.vpdpbusd.256", 512: "x86.avx512.vpdpbusd.512"}),
    "vpdpwssd": ("i32", {256: "x86.avx512.vpdpwssd.256", 512: "x86.avx512.vpdpwssd.512"}),
    "vpmaddwd": ("i16", {256: "x86.avx2.pmadd.wd", 512: "x86.avx512.pmaddw.d.512"}),
    "vpmaddubsw": ("i8", {256: "x86.avx2.pmadd.ub.sw", 512: "x86.avx512.pmaddubs.w.512"}),
    "sdot": ("i8", {128: "aarch64.neon.sdot.v4i32.v16i8"}),
}


@translates("tilewright.dot")
def _dot(w: Writer, op: Operation) -> None:
    instruction, bits, total = op.attributes["instruction"], 32 * _lanes(op), w[op["acc"]]
    element, intrinsics = _DOTS[instruction]
    type = f"<{bits // int(element.replace('bfloat', 'i16')[1:])} x {element}>"
    factors = [Typed(type, w.let(f"bitcast {w[value]} to {type}")) for value in op.operands[1:]]
    if instruction == "vpmaddubsw":  # it adds pairs, and then pairs of those are added
        type = f"<{bits // 16} x i16>"
        pairs = w.call(type, f"llvm.{intrinsics[bits]}", *factors)
        instruction, factors = "vpmaddwd", [Typed(type, pairs), Typed(type, "splat (i16 1)")]
        intrinsics = _DOTS[instruction][1]
    if instruction == "vpmaddwd":  # it only multiplies
        products = w.call(total.type, f"llvm.{intrinsics[bits]}", *factors)
        w[op.result] = w.let(f"add {total}, {products}")
    else:
        w[op.result] = w.call(total.type, f"llvm.{intrinsics[bits]}", total, *factors)


@translates("tilewright.lookup")
def _lookup(w: Writer, op: Operation) -> None:
    table, kind = w[op["table"]], "sf" if isinstance(op.result.shaped.element, FloatType) else "si"
    w[op.result] = w.call(
        table.type, f"llvm.x86.avx512.permvar.{kind}.512", table, w[op["indices"]]
    )
