"""Memrefs: allocation, views, loads and stores."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.dialects import memref, views
from tilewright.dialects.complex import part_of
from tilewright.dialects.encodings import encoding_of
from tilewright.dialects.parameters import STARTS_AS, Computed, Deferred, NamedParameter
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import Attribute, DenseResource, array_of
from tilewright.ir.dtypes import Array, byte_size, dtype_of
from tilewright.ir.types import (
    F32,
    I1,
    IntegerType,
    MemRefType,
    Type,
    VectorType,
    bit_width,
    element_of,
    shape_of,
    shaped_like,
)
from tilewright.llvm.interface import Derived, Described, Named, Slot
from tilewright.llvm.writer import Descriptor, Number, Typed, Writer, llvm_type, mangled, translates
from tilewright.text.format import mixed


def stored_type(type: Type) -> Type:
    """How a scalar or a vector lies in memory, where each element takes whole bytes."""
    bits = 8 * byte_size(element_of(type))
    return type if bits == bit_width(type) else shaped_like(type, IntegerType(bits))


def from_memory(w: Writer, name: str, type: Type) -> str:
    stored = stored_type(type)
    if stored is type:
        return name
    if element_of(type) == I1:
        return w.let(f"icmp ne {llvm_type(stored)} {name}, zeroinitializer")
    return w.let(f"trunc {llvm_type(stored)} {name} to {llvm_type(type)}")


def to_memory(w: Writer, value: Value) -> Typed:
    """NumPy's signed integers hold a narrower one sign-extended. The rest keep the low bits."""
    stored = stored_type(value.type)
    if stored is value.type:
        return w[value]
    how = "sext" if dtype_of(element_of(value.type)).kind == "i" else "zext"
    return Typed(llvm_type(stored), w.let(f"{how} {w[value]} to {llvm_type(stored)}"))


def load(w: Writer, address: str, type: Type) -> str:
    alignment = byte_size(part_of(element_of(type)))
    name = w.let(f"load {llvm_type(stored_type(type))}, ptr {address}, align {alignment}")
    return from_memory(w, name, type)


def store(w: Writer, value: Value, address: str) -> None:
    alignment = byte_size(part_of(element_of(value.type)))
    w.do(f"store {to_memory(w, value)}, ptr {address}, align {alignment}")


def _offset(w: Writer, source: Descriptor, indices: Iterable[Value | int]) -> Number:
    offset = source.offset
    for index, stride in zip(indices, source.strides):
        offset = w.add(offset, w.multiply(w.number(index), stride))
    return offset


def address(w: Writer, buffer: Value, indices: Iterable[Value | int] = ()) -> str:
    source, element = w.memrefs[buffer], llvm_type(stored_type(buffer.shaped.element))
    return w.let(f"getelementptr {element}, ptr {source.base}, i64 {_offset(w, source, indices)}")


def describe(w: Writer, value: Value, table: str, position: int) -> Described:
    """Write a memref's address, sizes and strides for the caller. A scalar goes on the stack."""
    if isinstance(value.type, MemRefType):
        source = w.memrefs[value]
        first, numbers = address(w, value), (*source.sizes, *source.strides)
    else:
        first, numbers = w.on_stack(llvm_type(stored_type(value.type))), ()
        store(w, value, first)
    for at, item in enumerate([f"ptr {first}", *(f"i64 {n}" for n in numbers)], position):
        w.do(f"store {item}, ptr {w.slot(at, table)}")
    return Described(dtype_of(element_of(value.type)).name, len(shape_of(value.type)))


def _set(w: Writer, result: Value, view: Descriptor) -> None:
    """What the type says is static becomes a constant, which guards have shown it to equal."""
    type = result.type
    assert isinstance(type, MemRefType) and type.strided is not None

    def refined(numbers: Sequence[Number], static: Sequence[int | None]) -> tuple[Number, ...]:
        return tuple(number if n is None else n for number, n in zip(numbers, static))

    sizes = refined(view.sizes, type.shape)
    strides = refined(view.strides, type.strided.strides) if type.layout else w.row_major(sizes)
    (offset,) = refined([view.offset], [type.strided.offset])
    w.memrefs[result] = Descriptor(view.base, offset, sizes, strides)


@translates("memref.alloc", "memref.alloca")
def _allocate(w: Writer, op: Operation) -> None:
    type, dynamic = op.result.shaped, iter(op.operands)
    if getattr(type, "layout", None) is not None:
        raise op.error("with a layout is not supported", UnsupportedError)
    sizes = tuple(w.number(next(dynamic)) if size is None else size for size in type.shape)
    count, width = w.row_major((1, *sizes))[0], byte_size(type.element)
    base = w.call("ptr", "tw_allocate", "ptr %frame", f"i64 {count}", f"i64 {width}")
    message = f"cannot allocate {{}} elements of {type.element}: out of memory"
    w.require(w.let(f"icmp ne ptr {base}, null"), op, message, [count])
    w.memrefs[op.result] = Descriptor(base, 0, sizes, w.row_major(sizes))


@translates("memref.dealloc")
def _free(w: Writer, op: Operation) -> None:
    w.call("void", "tw_free", f"ptr {w.memrefs[op.operands[0]].base}")


@translates("memref.get_global")
def _global(w: Writer, op: Operation) -> None:
    definition, numbers = memref.global_of(op), w.module.global_numbers
    if definition not in numbers:
        numbers[definition] = len(numbers)
        w.module.interface.globals.append(_global_entry(op, definition))
    base = w.read("ptr", numbers[definition], w.read("ptr", Slot.GLOBALS))
    w.bind(op.results, [base])


def _global_entry(user: Operation, definition: Operation) -> str | Array | Named | Derived:
    value = definition.attributes.get("initial_value", definition.attributes.get(STARTS_AS))
    if value is None or definition.attributes["type"].layout is not None:
        raise user.error("needs a global with a value and no layout", UnsupportedError)
    if isinstance(value, DenseResource) and value.resource.data is None:
        name = value.resource.name
        raise user.error(f"needs the resource '{name}', which this file lacks", UnsupportedError)
    if "tilewright.literal" not in definition.attributes:
        return str(definition.attributes["sym_name"])
    if isinstance(value, Deferred):
        return _weight(value)
    encoding = encoding_of(definition.attributes["type"])
    return encoding.encoded(array_of(value)) if encoding else array_of(value)


def _weight(value: Attribute) -> Array | Named | Derived:
    if isinstance(value, NamedParameter):
        return Named.of(value)
    if not isinstance(value, Computed):
        return array_of(value)
    dtype, shape = dtype_of(value.memory.element).name, list(value.memory.static_shape or ())
    return Derived(value.text, list(map(_weight, value.inputs)), dtype, shape, value.part)


@translates("memref.dim")
def _dim(w: Writer, op: Operation) -> None:
    w[op.result] = w.memrefs[op["source"]].sizes[int(w.number(op["index"]))]


@translates("memref.cast")
def _cast(w: Writer, op: Operation) -> None:
    _set(w, op.result, w.memrefs[op["source"]])


@translates("memref.extract_strided_metadata")
def _metadata(w: Writer, op: Operation) -> None:
    source = w.memrefs[op["source"]]
    w.memrefs[op.results[0]] = Descriptor(source.base, 0, (), ())
    for result, number in zip(op.results[1:], (source.offset, *source.sizes, *source.strides)):
        w[result] = number


@translates("memref.reinterpret_cast")
def _reinterpret(w: Writer, op: Operation) -> None:
    new = views.Slice.of(op)
    sizes, strides = tuple(map(w.number, new.sizes)), tuple(map(w.number, new.strides))
    base = w.memrefs[op["source"]].base
    _set(w, op.result, Descriptor(base, w.number(new.offsets[0]), sizes, strides))


@translates("memref.subview")
def _subview(w: Writer, op: Operation) -> None:
    source, slice, kept = w.memrefs[op["source"]], views.Slice.of(op), memref.subview_axes(op) or []
    sizes = tuple(w.number(slice.sizes[axis]) for axis in kept)
    strides = tuple(w.multiply(w.number(slice.strides[i]), source.strides[i]) for i in kept)
    _set(w, op.result, Descriptor(source.base, _offset(w, source, slice.offsets), sizes, strides))


@translates("memref.expand_shape")
def _expand(w: Writer, op: Operation) -> None:
    source, sizes = w.memrefs[op["src"]], tuple(map(w.number, mixed(op, "output_shape")))
    strides: tuple[Number, ...] = () if source.sizes else (1,) * len(sizes)
    for group, stride in zip(views.reassociation(op), source.strides):
        strides += w.row_major([sizes[axis] for axis in group], stride)
    _set(w, op.result, Descriptor(source.base, source.offset, sizes, strides))


@translates("memref.collapse_shape")
def _collapse(w: Writer, op: Operation) -> None:
    source, sizes, strides = w.memrefs[op["src"]], [], []
    for group in views.reassociation(op):
        sizes.append(w.row_major([1, *(source.sizes[axis] for axis in group)])[0])
        stride = source.strides[group[0]]
        for axis in group[1:]:  # that of the innermost axis that is longer than 1
            is_long = w.let(f"icmp sgt i64 {source.sizes[axis]}, 1")
            stride = w.let(f"select i1 {is_long}, i64 {source.strides[axis]}, i64 {stride}")
        strides.append(stride)
    _set(w, op.result, Descriptor(source.base, source.offset, tuple(sizes), tuple(strides)))


@translates("memref.load", "vector.load")
def _load(w: Writer, op: Operation) -> None:
    w[op.result] = load(w, address(w, op.operands[0], op.operands[1:]), op.result.type)


@translates("memref.store", "vector.store")
def _store(w: Writer, op: Operation) -> None:
    store(w, op.operands[0], address(w, op.operands[1], op.operands[2:]))


def _masked_address(w: Writer, op: Operation, type: Type) -> tuple[str, Typed]:
    """The end of the intrinsic's name, and its argument: one address, or one for each lane."""
    assert isinstance(type, VectorType)
    first, aligned = address(w, op["base"], op.group("indices")), f"align {byte_size(type.element)}"
    if op.name.startswith("vector.masked"):
        return f"{mangled(type)}.p0", Typed("ptr", f"{aligned} {first}")
    each = w.let(f"getelementptr {llvm_type(type.element)}, ptr {first}, {w[op['offsets']]}")
    return f"{mangled(type)}.v{type.lanes}p0", Typed(f"<{type.lanes} x ptr>", f"{aligned} {each}")


@translates("vector.maskedload", "vector.gather")
def _masked_load(w: Writer, op: Operation) -> None:
    type = stored_type(op.result.type)
    suffix, where = _masked_address(w, op, type)
    name = f"llvm.masked.{'gather' if op.name == 'vector.gather' else 'load'}.{suffix}"
    loaded = w.call(llvm_type(type), name, where, w[op["mask"]], to_memory(w, op["pass_thru"]))
    w[op.result] = from_memory(w, loaded, op.result.type)


@translates("vector.maskedstore", "vector.scatter")
def _masked_store(w: Writer, op: Operation) -> None:
    suffix, where = _masked_address(w, op, stored_type(op["value"].type))
    name = f"llvm.masked.{'scatter' if op.name == 'vector.scatter' else 'store'}.{suffix}"
    value, element = to_memory(w, op["value"]), op["value"].shaped.element
    if op.name == "vector.maskedstore" and element != F32 and bit_width(element) < 64:
        value = _opaque(w, value)
    w.call("void", name, value, where, w[op["mask"]])


def _opaque(w: Writer, value: Typed) -> Typed:
    """Hides from LLVM where a vector of integers came from.

    With AVX-512 it folds a truncation into a masked store. If it then finds that one lane is live,
    it stores that lane at its width before the truncation, past the end of the array.
    """
    slot = w.on_stack(value.type)
    w.do(f"store volatile {value}, ptr {slot}")
    return Typed(value.type, w.let(f"load volatile {value.type}, ptr {slot}"))


@translates("tilewright.prefetch")
def _prefetch(w: Writer, op: Operation) -> None:
    where = f"ptr {address(w, op['memref'], op.group('indices'))}"
    nearness = 2 if "distant" in op.attributes else 3  # L2 or L1
    purpose = int("to_write" in op.attributes)
    w.call("void", "llvm.prefetch.p0", where, f"i32 {purpose}", f"i32 {nearness}", "i32 1")  # data


@translates("tilewright.fence")
def _fence(w: Writer, op: Operation) -> None:
    w.module.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
    for value in op.operands:
        w.do(f"call void (...) @llvm.fake.use({w[value]})")
    w.do('fence syncscope("singlethread") acq_rel')


@translates("tilewright.retype")
def _retype(w: Writer, op: Operation) -> None:
    w.memrefs[op.result] = w.memrefs[op["source"]]


@translates("tilewright.advance")
def _advance(w: Writer, op: Operation) -> None:
    w.memrefs[op.result] = Descriptor(address(w, op["source"], [op["index"]]), 0, (0,), (1,))


@translates("tilewright.memory_at")
def _memory_at(w: Writer, op: Operation) -> None:
    base = w.let(f"inttoptr {w[op['address']]} to ptr")
    w.memrefs[op.result] = Descriptor(base, 0, (0,), (1,))
