"""The gpu dialect's ops inside a kernel, for both vendors."""

from __future__ import annotations

from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu.device import CLUSTER_OPS
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary import chips, hints
from tilewright.gpu.binary.writer import DeviceWriter, on_device
from tilewright.ir import Operation, Value
from tilewright.ir.types import F64, FloatType, bit_width
from tilewright.llvm.writer import Typed

_NVIDIA_REGISTERS = {
    "thread_id": "tid",
    "block_id": "ctaid",
    "block_dim": "ntid",
    "grid_dim": "nctaid",
    "cluster_id": "clusterid",
    "cluster_dim": "nclusterid",
    "cluster_block_id": "cluster.ctaid",
    "cluster_dim_blocks": "cluster.nctaid",
}
_AMD_REGISTERS = {"thread_id": "workitem.id", "block_id": "workgroup.id"}
# In AMD's dispatch packet: three u16 for a block's sizes, and three u32 for the grid's, in threads.
_PACKET_BLOCK, _PACKET_GRID = 4, 12
_PACKET_SHARED = 28  # a u32 with all the bytes of workgroup memory
_AMD_ARGUMENTS = 7  # that one call appends to a printf


def _from_packet(w: DeviceWriter, type: str, offset: int) -> str:
    packet = Typed("ptr addrspace(4)", w.intrinsic("ptr addrspace(4)", "amdgcn.dispatch.ptr"))
    return w.let(f"load {type}, {packet.type} {w.let(f'getelementptr i8, {packet}, i64 {offset}')}")


def coordinate(w: DeviceWriter, what: str, axis: str) -> str:
    """An id or a size, as an i32."""
    known = hints.known_sizes(w.function, "block" if what in ("thread_id", "block_dim") else "grid")
    position = "xyz".index(axis)
    if known and what in ("block_dim", "grid_dim"):
        return str(known[position])
    bound = f"range(i32 0, {known[position]})" if known and what in _AMD_REGISTERS else ""
    if w.module.is_nvidia:
        return w.intrinsic(
            "i32", f"nvvm.read.ptx.sreg.{_NVIDIA_REGISTERS[what]}.{axis}", flags=bound
        )
    if what in _AMD_REGISTERS:
        return w.intrinsic("i32", f"amdgcn.{_AMD_REGISTERS[what]}.{axis}", flags=bound)
    threads = w.let(f"zext i16 {_from_packet(w, 'i16', _PACKET_BLOCK + 2 * position)} to i32")
    if what == "block_dim":
        return threads
    return w.let(f"udiv i32 {_from_packet(w, 'i32', _PACKET_GRID + 4 * position)}, {threads}")


def dynamic_shared_bytes(w: DeviceWriter) -> str:
    if w.module.is_nvidia:
        return _index(w, w.intrinsic("i32", "nvvm.read.ptx.sreg.dynamic_smem_size"))
    static = w.intrinsic("i32", "amdgcn.groupstaticsize")
    return _index(w, w.let(f"sub i32 {_from_packet(w, 'i32', _PACKET_SHARED)}, {static}"))


def _index(w: DeviceWriter, number: str) -> str:
    return w.let(f"zext i32 {number} to i64") if number.startswith("%") else number


@on_device(*(f"gpu.{name}" for name in _NVIDIA_REGISTERS))
def _coordinate(w: DeviceWriter, op: Operation) -> None:
    what, chip = op.name.removeprefix("gpu."), w.module.target.chip
    if what in CLUSTER_OPS and not (w.module.is_nvidia and chips.generation(chip) >= 90):
        raise op.error(f"needs sm_90 or later, but the chip is {chip}", UnsupportedError)
    w[op.result] = _index(w, coordinate(w, what, g.word_of(op.attributes["dimension"])))


@on_device("gpu.global_id")
def _global_id(w: DeviceWriter, op: Operation) -> None:
    axis, names = g.word_of(op.attributes["dimension"]), ("block_id", "block_dim", "thread_id")
    block, size, thread = (_index(w, coordinate(w, name, axis)) for name in names)
    w[op.result] = w.add(w.multiply(block, size), thread)


def lane(w: DeviceWriter) -> str:
    if w.module.is_nvidia:
        return w.intrinsic("i32", "nvvm.read.ptx.sreg.laneid")
    low = w.intrinsic("i32", "amdgcn.mbcnt.lo", "i32 -1", "i32 0")
    return w.intrinsic("i32", "amdgcn.mbcnt.hi", "i32 -1", f"i32 {low}")


@on_device("gpu.lane_id")
def _lane_id(w: DeviceWriter, op: Operation) -> None:
    w[op.result] = _index(w, lane(w))


@on_device("gpu.subgroup_size")
def _subgroup_size(w: DeviceWriter, op: Operation) -> None:
    w[op.result] = w.module.warp_size


@on_device("gpu.subgroup_id", "gpu.num_subgroups")
def _subgroup(w: DeviceWriter, op: Operation) -> None:
    """Threads fill subgroups in order, with x the fastest."""
    is_id = op.name == "gpu.subgroup_id"
    count = "0" if is_id else "1"
    for axis in "zyx":
        count = w.let(f"mul i32 {count}, {coordinate(w, 'block_dim', axis)}")
        count = w.let(f"add i32 {count}, {coordinate(w, 'thread_id', axis)}") if is_id else count
    count = count if is_id else w.let(f"add i32 {count}, {w.module.warp_size - 1}")
    w[op.result] = _index(w, w.let(f"udiv i32 {count}, {w.module.warp_size}"))


@on_device("gpu.barrier")
def barrier(w: DeviceWriter, op: Operation) -> None:
    if w.module.is_nvidia:
        w.intrinsic("void", "nvvm.barrier.cta.sync.aligned.all", "i32 0")
        return
    w.do('fence syncscope("workgroup") release')
    w.intrinsic("void", "amdgcn.s.barrier")
    w.do('fence syncscope("workgroup") acquire')


def resize(w: DeviceWriter, name: str, before: int, after: int) -> str:
    how = "bitcast" if before == after else "zext" if before < after else "trunc"
    return w.let(f"{how} i{before} {name} to i{after}")


def _promoted(w: DeviceWriter, value: Value) -> Typed:
    """As C passes it to a variadic function."""
    if isinstance(value.type, FloatType):
        name = w.values[value] if value.type == F64 else w.let(f"fpext {w.native(value)} to double")
        return Typed("double", name)
    bits = bit_width(value.type)
    if bits in (32, 64):
        return w[value]
    type = "i32" if bits < 32 else "i64"
    return Typed(type, w.let(f"{'zext' if bits == 1 else 'sext'} {w[value]} to {type}"))


@on_device("gpu.printf")
def _printf(w: DeviceWriter, op: Operation) -> None:
    format, values = op.attributes["format"], [_promoted(w, value) for value in op.operands]
    text = f"ptr {w.string(format)}"
    if w.module.is_nvidia:
        type = f"{{{', '.join(value.type for value in values)}}}"
        record = w.on_stack(type) if values else "null"
        for position, value in enumerate(values):
            field = w.let(f"getelementptr {type}, ptr {record}, i32 0, i32 {position}")
            w.do(f"store {value}, ptr {field}")
        w.library("i32", "vprintf", text, f"ptr {record}")
        return
    size = len(format.encode("utf-8", "surrogateescape")) + 1
    state = w.library("i64", "__ockl_printf_begin", "i64 0")
    rest = (text, f"i64 {size}", f"i32 {int(not values)}")
    state = w.library("i64", "__ockl_printf_append_string_n", f"i64 {state}", *rest)
    words = [w.let(f"{'zext' if v.type == 'i32' else 'bitcast'} {v} to i64") for v in values]
    while words:
        some, words = words[:_AMD_ARGUMENTS], words[_AMD_ARGUMENTS:]
        padded = (f"i64 {word}" for word in (some + ["0"] * _AMD_ARGUMENTS)[:_AMD_ARGUMENTS])
        arguments = (f"i64 {state}", f"i32 {len(some)}", *padded, f"i32 {int(not words)}")
        state = w.library("i64", "__ockl_printf_append_args", *arguments)


@on_device("cf.assert")
def _assert(w: DeviceWriter, op: Operation) -> None:
    message = op.attributes["msg"].replace("{", "{{").replace("}", "}}")
    w.require(w.values[op.operands[0]], op, message if w.reports else op.attributes["msg"])


@on_device("tilewright.unless_failed")
def _unless_failed(w: DeviceWriter, op: Operation) -> None:
    """A call has no record until it launches a kernel that can fail."""
    recorded, failed, good = w.fresh("recorded"), w.fresh("failed"), w.fresh("ok")
    w.do(f"br i1 {w.let('icmp ne ptr %frame, null')}, label %{recorded}, label %{good}")
    w.start(recorded)
    fault = w.let("load atomic i64, ptr %frame monotonic, align 8")
    w.do(f"br i1 {w.let(f'icmp ne i64 {fault}, 0')}, label %{failed}, label %{good}")
    w.start(failed)
    w.do("ret void")
    w.start(good)
