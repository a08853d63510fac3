"""The ops that move values among the lanes of a subgroup, for both vendors."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.dialects.gpu import attributes as g
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary.kernel_ops import lane, resize
from tilewright.gpu.binary.writer import DeviceWriter, on_device
from tilewright.ir import Operation, Value
from tilewright.ir.types import VectorType, bit_width
from tilewright.llvm.writer import Typed, llvm_type

_NVIDIA_SHUFFLES = {"xor": "bfly", "up": "up", "down": "down", "idx": "idx"}


def _by_words(w: DeviceWriter, value: Value, move: Callable[[str], str]) -> str:
    """The value, each 32 bits of which have gone through `move`."""
    bits = bit_width(value.type) * (value.type.lanes if isinstance(value.type, VectorType) else 1)
    count = -(-bits // 32)
    whole, vector = resize(w, w.let(f"bitcast {w[value]} to i{bits}"), bits, 32 * count), "poison"
    words = Typed(f"<{count} x i32>", w.let(f"bitcast i{32 * count} {whole} to <{count} x i32>"))
    for position in range(count):
        moved = move(w.let(f"extractelement {words}, i32 {position}"))
        vector = w.let(f"insertelement {words.type} {vector}, i32 {moved}, i32 {position}")
    whole = resize(w, w.let(f"bitcast {words.type} {vector} to i{32 * count}"), 32 * count, bits)
    return w.let(f"bitcast i{bits} {whole} to {llvm_type(value.type)}")


def _shfl(w: DeviceWriter, value: Value, kind: str, members: str, where: str) -> str:
    def move(word: str) -> str:
        arguments = (members, word, where, 0 if kind == "up" else 31)
        return w.intrinsic("i32", f"nvvm.shfl.sync.{kind}.i32", *(f"i32 {a}" for a in arguments))

    return _by_words(w, value, move)


def _from_lane(w: DeviceWriter, value: Value, source: str, width: str) -> str:
    """Among the first `width` lanes. Any other lane that gets here keeps its own value."""
    own, members = lane(w), "-1"
    if width != str(w.module.warp_size):
        takes_part = w.let(f"icmp ult i32 {own}, {width}")
        source = w.let(f"select i1 {takes_part}, i32 {source}, i32 {own}")
        first, alone = w.let(f"lshr i32 -1, {w.let(f'sub i32 32, {width}')}"), f"shl i32 1, {own}"
        members = w.let(f"select i1 {takes_part}, i32 {first}, i32 {w.let(alone)}")
    if w.module.is_nvidia:
        return _shfl(w, value, "idx", members, source)
    address = f"i32 {w.let(f'shl i32 {source}, 2')}"
    return _by_words(
        w, value, lambda word: w.intrinsic("i32", "amdgcn.ds.bpermute", address, f"i32 {word}")
    )


@on_device("gpu.shuffle")
def _shuffle(w: DeviceWriter, op: Operation) -> None:
    """A lane whose source lies outside the first `width` keeps its own value."""
    value, mode = op["value"], g.word_of(op.attributes["mode"])
    offset, width, own = w.values[op["offset"]], w.values[op["width"]], lane(w)
    if width != str(w.module.warp_size):
        width = w.intrinsic("i32", "umin", f"i32 {width}", f"i32 {w.module.warp_size}")
    how = {"xor": "xor", "up": "sub", "down": "add"}.get(mode)
    source = w.let(f"{how} i32 {own}, {offset}") if how else offset
    valid = w.let(f"icmp ult i32 {source}, {width}")
    w[op.results[1]] = w.let(f"and i1 {valid}, {w.let(f'icmp ult i32 {own}, {width}')}")
    if w.module.is_nvidia and width == "32" and offset.isdigit() and int(offset) < 32:
        w[op.results[0]] = _shfl(w, value, _NVIDIA_SHUFFLES[mode], "-1", offset)
    else:
        source = w.let(f"select i1 {valid}, i32 {source}, i32 {own}")
        w[op.results[0]] = _from_lane(w, value, source, width)


@on_device("gpu.rotate")
def _rotate(w: DeviceWriter, op: Operation) -> None:
    offset, width = (op.attributes[name].value for name in ("offset", "width"))
    if width > w.module.warp_size:
        message = f"has a width of {width}, but a subgroup has {w.module.warp_size} lanes"
        raise op.error(message, UnsupportedError)
    own = lane(w)
    source = w.let(f"and i32 {w.let(f'add i32 {own}, {offset}')}, {width - 1}")
    w[op.results[0]] = _from_lane(w, op["value"], source, str(width))
    w[op.results[1]] = w.let(f"icmp ult i32 {own}, {width}")


@on_device("tilewright.broadcast_among")
def _nvidia_broadcast(w: DeviceWriter, op: Operation) -> None:
    members, chosen = w.values[op["members"]], op.optional("lane")
    first = w.intrinsic("i32", "cttz", f"i32 {members}", "i1 true")
    w[op.result] = _shfl(w, op["src"], "idx", members, w.values[chosen] if chosen else first)


@on_device("gpu.subgroup_broadcast")
def _amd_broadcast(w: DeviceWriter, op: Operation) -> None:
    value, chosen = op["src"], op.optional("lane")
    name, rest = ("readlane", [w[chosen]]) if chosen else ("readfirstlane", [])
    w[op.result] = _by_words(
        w, value, lambda word: w.intrinsic("i32", f"amdgcn.{name}", f"i32 {word}", *rest)
    )
