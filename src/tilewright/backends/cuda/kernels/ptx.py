"""The instructions that kernels use and that MLIR's portable dialects lack, as inline PTX.

Addresses in shared memory are i32 values. A *word* is an i32 that holds two 16-bit floats.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.dialects.llvm.types import struct
from tilewright.ir.attributes import UNIT, DenseArray
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import F32, F64, I1, I32, I64, INDEX, IntegerType, Type, bit_width

CHUNK_BYTES = 16
"""The most that one thread moves with one instruction."""

_CONSTRAINTS: dict[Type, str] = {I1: "b", I32: "r", I64: "l", F32: "f", F64: "d"}
_SUFFIXES: dict[Type, str] = {I32: "b32", I64: "b64", F32: "f32", F64: "f64"}


def asm(
    e: Emitter,
    text: str,
    inputs: Sequence[Val] = (),
    results: Sequence[Type] = (),
    updated: Sequence[Val] = (),
    pure: bool = False,
) -> list[Val]:
    """`$n` counts the results and then the inputs. `updated` are results that start with a value.

    Unless it is `pure`, the instruction keeps its place among the accesses to memory.
    """
    types = [*(value.type for value in updated), *results]
    constraints = [f"={_CONSTRAINTS[type]}" for type in types]
    constraints += [_CONSTRAINTS[value.type] for value in inputs]
    constraints += [*map(str, range(len(updated))), *([] if pure else ["~{memory}"])]
    op = e.op(
        "llvm.inline_asm",
        [e.values([*inputs, *updated])],
        [struct(types)] if len(types) > 1 else types,
        {"asm_string": text, "constraints": ",".join(constraints)}
        | ({} if pure else {"has_side_effects": UNIT}),
    )
    if len(types) < 2:
        return [e.val(result) for result in op.results]
    return [
        e.make("llvm.extractvalue", [op.result], type, position=DenseArray((position,)))
        for position, type in enumerate(types)
    ]


def registers(first: int, count: int) -> str:
    return f"{{{', '.join(f'${number}' for number in range(first, first + count))}}}"


def barrier(e: Emitter) -> None:
    e.op("gpu.barrier")


def warp_barrier(e: Emitter) -> None:
    asm(e, "bar.warp.sync -1;")


def keep_rolled(e: Emitter) -> None:
    """First in a loop's body. Unrolled, a loop that fills the registers would spill."""
    asm(e, '.pragma "nounroll";')


def address_of(buffer: Val) -> Val:
    return buffer.e.make("memref.extract_aligned_pointer_as_index", [buffer], INDEX)


def load_shared(e: Emitter, address: Val, type: Type, count: int = 1) -> list[Val]:
    if count == 1:
        return asm(e, f"ld.shared.{_SUFFIXES[type]} $0, [$1];", [address], [type])
    text = f"ld.shared.v{count}.{_SUFFIXES[type]} {registers(0, count)}, [${count}];"
    return asm(e, text, [address], [type] * count)


def store_shared(e: Emitter, address: Val, values: Sequence[Val]) -> None:
    count, suffix = len(values), _SUFFIXES[values[0].type]
    shape, source = ("", "$1") if count == 1 else (f".v{count}", registers(1, count))
    asm(e, f"st.shared{shape}.{suffix} [$0], {source};", [address, *values])


def copy_chunk(e: Emitter, target: Val, source: Val, exists: Val) -> None:
    """Starts a copy to shared memory. A source that does not exist is not read, and gives 0."""
    text = f"cp.async.cg.shared.global [$0], [$1], {CHUNK_BYTES}, $2;"
    asm(e, text, [target, source.to(I64), ~exists])


def commit_copies(e: Emitter) -> None:
    asm(e, "cp.async.commit_group;")


def await_copies(e: Emitter, pending: int) -> None:
    """Waits for all but the `pending` latest groups of this thread's copies."""
    asm(e, f"cp.async.wait_group {pending};")


def pack(e: Emitter, low: Val, high: Val, element: Type) -> Val:
    """Two f32 values, rounded to `element`, as a word."""
    return asm(e, f"cvt.rn.{element}x2.f32 $0, $1, $2;", [high, low], [I32], pure=True)[0]


def exp2(e: Emitter, x: Val) -> Val:
    """For f32, the hardware's: within 2 ULP, and 0 below 2**-126."""
    if x.type != F32:
        return e.apply("math.exp2", x)
    return asm(e, "ex2.approx.ftz.f32 $0, $1;", [x], [F32], pure=True)[0]


def fused(a: Val, b: Val, c: Val) -> Val:
    """`a * b + c`, of `a` as it was rounded. LLVM would fuse a plain `a + c` with a's product."""
    return asm(a.e, f"fma.rn.{a.type} $0, $1, $2, $3;", [a, b, c], [a.type], pure=True)[0]


def register_type(type: Type) -> Type:
    """The integer that `to_bits` makes of a value."""
    return I64 if byte_size(type) > 4 else I32


def to_bits(x: Val) -> Val:
    bits = x.bitcast(IntegerType(bit_width(x.type))) if x.is_float else x
    return bits.to(register_type(x.type), unsigned=True)


def from_bits(bits: Val, type: Type) -> Val:
    if isinstance(type, IntegerType) or type == INDEX:
        return bits.to(type)
    return bits.to(IntegerType(bit_width(type))).bitcast(type)


def exchange(x: Val, distance: int) -> Val:
    """`x` of the lane whose number is this one's XOR `distance`. The whole warp must take part."""
    e = x.e

    def moved(word: Val) -> Val:
        text = f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;"
        return asm(e, text, [word], [I32])[0]

    bits = to_bits(x)
    if bits.type == I32:
        return from_bits(moved(bits), x.type)
    low, high = (moved(half.to(I32)).to(I64, unsigned=True) for half in (bits, bits >> 32))
    return from_bits(low | high << 32, x.type)


def uniform(x: Val) -> Val:
    """An i32 that all lanes agree on. Taken from lane 0, ptxas keeps it in a uniform register."""
    return asm(x.e, "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", [x], [I32])[0]


def in_any_lane(condition: Val) -> Val:
    return asm(condition.e, "vote.sync.any.pred $0, $1, -1;", [condition], [I1])[0]


def across_lanes(x: Val, distances: Sequence[int], combine: Callable[[Val, Val], Val]) -> Val:
    """Combines `x` over the lanes that these distances span. Each of them gets the result."""
    for distance in distances:
        x = combine(x, exchange(x, distance))
    return x
