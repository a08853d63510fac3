"""Memrefs on the device: workgroup and private buffers, globals, and aligned accesses."""

from __future__ import annotations

import numpy as np

from tilewright.dialects import memref
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import modules
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary import chips, kernel_ops
from tilewright.gpu.binary.writer import SHARED_SPACE, DeviceWriter, global_name, on_device
from tilewright.ir import Operation, Value, symbols
from tilewright.ir.attributes import UNIT, Attribute, DenseResource, IntegerAttr, array_of
from tilewright.ir.dtypes import byte_size
from tilewright.ir.spelling import quoted
from tilewright.ir.types import ComplexType, MemRefType, bit_width, element_of
from tilewright.llvm import memory
from tilewright.llvm.writer import Descriptor, llvm_type

_GLOBAL_SPACE = 1
_ALIGNMENT = 16  # of the widest access


def _bytes_type(op: Operation, type: MemRefType) -> str:
    """An array of bytes that holds a static memref."""
    layout = type.strided
    assert layout is not None
    numbers = (layout.offset, *type.shape, *layout.strides)
    if any(number is None or number < 0 for number in numbers):
        raise op.error(f"needs static sizes and strides in device code: {type}", UnsupportedError)
    reach = sum(((size or 0) - 1) * (step or 0) for size, step in zip(type.shape, layout.strides))
    count = (layout.offset or 0) + reach + 1 if type.count else 0
    return f"[{count * byte_size(type.element)} x i8]"


def _aligned(given: Attribute) -> int:
    return max(_ALIGNMENT, given.value if isinstance(given, IntegerAttr) else 0)


def _declare(w: DeviceWriter, op: Operation, value: Value, shared: bool, alignment: int) -> None:
    assert isinstance(value.type, MemRefType)
    type = _bytes_type(op, value.type)
    if shared:
        rest = f"internal addrspace({SHARED_SPACE}) global {type} undef, align {alignment}"
        w.bind([value], [w.generic(w.module.add_global("workgroup", rest), SHARED_SPACE)])
    else:
        w.bind([value], [w.on_stack(type, alignment)])


def bind_attributions(w: DeviceWriter, function: Operation, first: int) -> None:
    for label, buffers in modules.attributions(function, first).items():
        for value, notes in buffers:
            alignment = _aligned(dict(notes.entries).get("llvm.align"))
            _declare(w, function, value, label == "workgroup", alignment)


@on_device("memref.alloca")
def _alloca(w: DeviceWriter, op: Operation) -> None:
    alignment = _aligned(op.attributes.get("alignment"))
    _declare(w, op, op.result, g.in_workgroup(op.result.type), alignment)


@on_device("gpu.dynamic_shared_memory")
def _dynamic_shared(w: DeviceWriter, op: Operation) -> None:
    """It starts a row of banks, and from sm_90 on a whole pattern of wgmma's widest swizzle."""
    is_recent = w.module.is_nvidia and chips.generation(w.module.target.chip) >= 90
    w.module.declarations["__dynamic_shared"] = (
        f"@__dynamic_shared = external addrspace({SHARED_SPACE}) global [0 x i8], "
        f"align {1024 if is_recent else 128}"
    )
    sizes = (kernel_ops.dynamic_shared_bytes(w),)
    w.memrefs[op.result] = Descriptor(w.generic("@__dynamic_shared", SHARED_SPACE), 0, sizes, (1,))


def _space(definition: Operation) -> int:
    return SHARED_SPACE if g.in_workgroup(definition.attributes["type"]) else _GLOBAL_SPACE


def global_text(op: Operation) -> str:
    value, space = op.attributes.get("initial_value"), _space(op)
    type, linkage = _bytes_type(op, op.attributes["type"]), "internal"
    if value is None:
        linkage, content = "external", ""
    elif value is UNIT:
        content = "undef" if space == SHARED_SPACE else "zeroinitializer"
    elif space == SHARED_SPACE or (
        isinstance(value, DenseResource) and value.resource.data is None
    ):
        raise op.error("cannot have this initial value in device code", UnsupportedError)
    else:
        data = np.ascontiguousarray(array_of(value)).tobytes()
        content = "c" + quoted(data.decode("utf-8", "surrogateescape"))
    if content and symbols.is_public(op) and space != SHARED_SPACE:
        linkage = ""
    kind = "constant" if "constant" in op.attributes else "global"
    return (
        f"{global_name(op.attributes['sym_name'])} = {linkage} addrspace({space}) {kind} {type} "
        f"{content}, align {_aligned(op.attributes.get('alignment'))}"
    )


@on_device("memref.get_global")
def _get_global(w: DeviceWriter, op: Operation) -> None:
    definition = memref.global_of(op)
    name = global_name(definition.attributes["sym_name"])
    w.bind(op.results, [w.generic(name, _space(definition))])


@on_device("memref.extract_aligned_pointer_as_index")
def _pointer(w: DeviceWriter, op: Operation) -> None:
    """That of workgroup memory is its address in that space, as instructions take it."""
    pointer = f"ptr {w.memrefs[op.operands[0]].base}"
    if g.in_workgroup(op.operands[0].type):
        type = f"ptr addrspace({SHARED_SPACE})"
        pointer = f"{type} {w.let(f'addrspacecast {pointer} to {type}')}"
    w[op.result] = w.let(f"ptrtoint {pointer} to i64")


@on_device("tilewright.retype")
def _retype(w: DeviceWriter, op: Operation) -> None:
    w.memrefs[op.result] = w.memrefs[op["source"]]


def _alignment(op: Operation, value: Value) -> int:
    """A GPU splits a vector access into elements unless it is known to be aligned as a whole."""
    given = op.attributes.get("alignment")
    return int(given.value) if given else byte_size(element_of(value.type))


@on_device("vector.load")
def _load(w: DeviceWriter, op: Operation) -> None:
    address, type = memory.address(w, op.operands[0], op.operands[1:]), op.result.type
    stored = llvm_type(memory.stored_type(type))
    loaded = w.let(f"load {stored}, ptr {address}, align {_alignment(op, op.result)}")
    w[op.result] = memory.from_memory(w, loaded, type)


@on_device("vector.store")
def _store(w: DeviceWriter, op: Operation) -> None:
    value, address = op.operands[0], memory.address(w, op.operands[1], op.operands[2:])
    w.do(f"store {memory.to_memory(w, value)}, ptr {address}, align {_alignment(op, value)}")


@on_device("memref.generic_atomic_rmw")
def _exchange(w: DeviceWriter, op: Operation) -> None:
    """Runs the body on what it last saw, until no other thread has changed that meanwhile."""
    type, seen = op.result.type, op.body.arguments[0]
    if isinstance(type, ComplexType) or bit_width(type) not in (8, 16, 32, 64):
        raise op.error(f"on {type} is not supported in device code", UnsupportedError)
    bits, place = (
        f"i{bit_width(type)}",
        f"ptr {memory.address(w, op['memref'], op.group('indices'))}",
    )
    last, loop, after = f"ptr {w.on_stack(bits)}", w.fresh("loop"), w.fresh("after")
    first = w.let(f"load atomic {bits}, {place} monotonic, align {byte_size(type)}")
    w.do(f"store {bits} {first}, {last}")
    w.do(f"br label %{loop}")
    w.start(loop)
    old = w.let(f"load {bits}, {last}")
    w[seen] = w[op.result] = w.let(f"bitcast {bits} {old} to {llvm_type(type)}")
    new = w.let(f"bitcast {w[w.body(op.body)[0]]} to {bits}")
    pair = w.let(f"cmpxchg {place}, {bits} {old}, {bits} {new} acq_rel monotonic")
    found, is_done = (w.let(f"extractvalue {{{bits}, i1}} {pair}, {i}") for i in (0, 1))
    w.do(f"store {bits} {found}, {last}")
    w.do(f"br i1 {is_done}, label %{after}, label %{loop}")
    w.start(after)
