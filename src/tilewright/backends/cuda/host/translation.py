"""The host's code as LLVM's text. It never touches a buffer itself, but asks runtime.ll to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.backends.cuda.host import embedding
from tilewright.backends.cuda.host.runtime import Word
from tilewright.backends.cuda.host.sequence import host_ops
from tilewright.dialects import func
from tilewright.dialects.gpu import host
from tilewright.dialects.shard.collectives import COMMUNICATE
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Trait, Value, symbols
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import MemRefType, Type, VectorType, bit_width, element_of, shape_of
from tilewright.llvm import memory
from tilewright.llvm import translation as llvm
from tilewright.llvm.entry import bind_argument
from tilewright.llvm.interface import Fault, Interface, Launch
from tilewright.llvm.writer import Translation, Typed, Writer, llvm_type, translation_of

TENSOR_MAP = "tilewright.tensor_map"
_OVERRIDES: dict[str, Translation] = {}


def translate(module: Operation, attributes: str, faults: list[Fault]) -> tuple[str, Interface]:
    """`faults` are those of the module's kernels."""
    overrides = dict(_OVERRIDES)
    for op in host_ops(module):
        if op.name.startswith(("check.", "tilewright.print", "tilewright.library_call")):
            overrides[op.name] = _check
        elif _touches_memory(op):
            raise op.error("on a buffer is not supported by the cuda targets", UnsupportedError)
    with symbols.frozen_symbols():
        text, interface = llvm.translate(module, attributes, overrides, _unpack)
    interface.device_faults = faults
    return text, interface


def _unpack(w: Writer, arguments: Sequence[Value]) -> int:
    table, first = w.read("ptr", Word.SHAPES), 0
    for position, argument in enumerate(arguments):
        bind_argument(w, argument, w.read("ptr", Word.ADDRESSES + position), w.slot(first, table))
        if None in (shape := shape_of(argument.type)):
            w.module.interface.open_arrays.append(position)
            first += len(shape)
    return Word.ADDRESSES + len(arguments)


def _require_uncaptured(w: Writer, op: Operation, what: str) -> None:
    is_direct = w.let(f"icmp eq i64 {w.read('i64', Word.IS_CAPTURED)}, 0")
    w.require(is_direct, op, f"{what}, so a CUDA graph cannot capture the call")


def _touches_memory(op: Operation) -> bool:
    if op.name in _OVERRIDES or op.name in func.CALLS or op.regions:
        return False
    has_buffer = any(isinstance(value.type, MemRefType) for value in op.operands)
    return has_buffer and not op.has(Trait.PURE | Trait.TERMINATOR)


def _size(type: Type) -> int:
    return byte_size(element_of(type)) * (type.lanes if isinstance(type, VectorType) else 1)


def _load(w: Writer, op: Operation) -> None:
    type, source = op.result.type, memory.address(w, op.operands[0], op.operands[1:])
    copy = w.on_stack(llvm_type(memory.stored_type(type)))
    _require_uncaptured(w, op, "the host needs this value from the device")
    _transfer(w, "tw_read", copy, source, type)
    w[op.result] = memory.load(w, copy, type)


def _store(w: Writer, op: Operation) -> None:
    type, target = op.operands[0].type, memory.address(w, op.operands[1], op.operands[2:])
    copy = w.on_stack(llvm_type(memory.stored_type(type)))
    memory.store(w, op.operands[0], copy)
    _transfer(w, "tw_write", target, copy, type)


def _transfer(w: Writer, function: str, target: str, source: str, type: Type) -> None:
    arguments = "ptr %frame", f"ptr {target}", f"ptr {source}", f"i64 {_size(type)}"
    w.propagate(w.call("i32", function, *arguments))


def _free(w: Writer, op: Operation) -> None:
    w.call("void", "tw_release", "ptr %frame", f"ptr {w.memrefs[op.operands[0]].base}")


def _communicate(w: Writer, op: Operation) -> None:
    _require_uncaptured(w, op, "ranks exchange their arrays on the host")
    translation_of(op)(w, op)


def _check(w: Writer, op: Operation) -> None:
    _require_uncaptured(w, op, "this runs on the host")
    translation_of(op)(w, op)
    checks = w.module.interface.checks
    kinds = (not isinstance(value.type, MemRefType) for value in (*op.operands, *op.results))
    operands = (replace(each, on_stack=kind) for each, kind in zip(checks[-1].operands, kinds))
    checks[-1] = replace(checks[-1], operands=tuple(operands))


def _parameters(w: Writer, op: Operation, value: Value) -> list[tuple[Typed, int]]:
    """What a kernel gets for one argument, each part with its size in bytes."""
    if map := value.made_by(TENSOR_MAP):
        value = map.operands[0]
    if not isinstance(value.type, MemRefType):
        if isinstance(value.type, VectorType) and bit_width(value.type) % 8:
            raise op.error(f"cannot pass a {value.type} to a kernel", UnsupportedError)
        return [(memory.to_memory(w, value), 1 << (_size(value.type) - 1).bit_length())]
    if embedding.BARE in op.attributes:
        return [(Typed("ptr", memory.address(w, value)), 8)]
    it = w.memrefs[value]
    numbers = (Typed("i64", str(number)) for number in (it.offset, *it.sizes, *it.strides))
    return [(part, 8) for part in (*[Typed("ptr", it.base)] * 2, *numbers)]


def _launch(w: Writer, op: Operation) -> None:
    interface, image = w.module.interface, embedding.image_for(op)
    if image not in interface.images:
        interface.images.append(image)
    sizes = [w[value] for word in ("blocks", "threads") for value in host.sizes(op, word)]
    sizes += [w[value] for value in op.group(host.SHARED)] or [Typed("i64", "0")]
    parts = [(s if s.type == "i64" else Typed("i64", w.let(f"sext {s} to i64")), 8) for s in sizes]
    maps = []
    for value in op.group("kernelOperands"):
        if value.made_by(TENSOR_MAP):
            maps.append(len(parts) - len(sizes))
        parts += _parameters(w, op, value)
    table, position = w.on_stack(f"[{sum(size for _, size in parts)} x i8]"), 0
    for part, size in parts:
        w.do(
            f"store {part}, ptr {w.let(f'getelementptr i8, ptr {table}, i64 {position}')}, align 1"
        )
        position += size
    name, widths = op.attributes["kernel"].nested[0], tuple(size for _, size in parts[len(sizes) :])
    reports, can_fault = (key in op.attributes for key in (embedding.REPORTS, embedding.CAN_FAULT))
    site = f"i64 {len(interface.launches)}"
    interface.launches.append(
        Launch(
            interface.images.index(image),
            name,
            widths,
            reports,
            can_fault,
            op.location.place,
            tuple(maps),
        )
    )
    w.propagate(w.call("i32", "tw_launch", "ptr %frame", site, f"ptr {table}"))


_OVERRIDES.update(
    {
        **dict.fromkeys(("memref.load", "vector.load"), _load),
        **dict.fromkeys(("memref.store", "vector.store"), _store),
        "memref.alloca": lambda w, op: translation_of(op, "memref.alloc")(w, op),
        "tilewright.prefetch": lambda w, op: None,
        TENSOR_MAP: lambda w, op: None,  # the launch makes it
        "memref.dealloc": _free,
        COMMUNICATE: _communicate,
        "gpu.launch_func": _launch,
    }
)
