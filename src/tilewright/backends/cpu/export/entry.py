"""The C function around a compiled one: it checks the arguments, and delivers the results."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.export.data import Address, Data
from tilewright.backends.cpu.export.header import Status
from tilewright.backends.cpu.export.signatures import Passed, Signature
from tilewright.backends.cpu.export.weight_file import BASE, InFile
from tilewright.dialects import func
from tilewright.dialects.global_access import Access
from tilewright.errors import Error, UnsupportedError
from tilewright.ir import Operation, Value, symbols
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import MemRefType, element_of
from tilewright.llvm import control, memory
from tilewright.llvm.interface import Fault, Interface, Slot
from tilewright.llvm.writer import Descriptor, ModuleWriter, Number, Typed, Writer
from tilewright.passes.bufferize.buffers import DESTINATIONS, entry_function
from tilewright.runtime.turns import REENTERED

_STACK_BYTES = 384 * 1024  # for recursion
_MAX_BYTES = 2**58  # of one array, so that no address can overflow


def placeholder(function: Signature) -> str:
    """The function's name until linking has shown that its own is free."""
    return f"export.{function.symbol}"


def translate(
    lowered: Operation,
    function: Signature,
    data: Data,
    chip: Chip,
    access: Access | None,
    loader: str,
) -> str:
    """The LLVM module for one exported function. Its constants and messages go into `data`.

    `loader` is the C function that loads the weights.
    """
    module = ModuleWriter(lowered, chip.function_attributes)
    with symbols.frozen_symbols():
        control.write_functions(module)
    _refuse_callbacks(module.interface)
    addresses = data.table(module.interface, list(module.global_numbers))
    call = _Call(module, entry_function(lowered), function)
    call.write(access, loader if any(isinstance(each, InFile) for each in addresses) else None)
    faults = enumerate(module.interface.faults)
    messages = b"".join(_message(f, call.statuses.get(n, Status.FAULT)) for n, f in faults)
    definition, filling = _table(addresses)
    texts = data.constant(np.frombuffer(messages, np.uint8), call.function)
    ending = f"call void @tw_end_turn(ptr %frame, i1 {int(access.initializes)})" if access else ""
    parameters = "".join(f", {each.llvm_type} %{each.name}" for each in function.parameters)
    frame = f"[{Slot.ARGUMENTS + len(function.results)} x i64]"
    return f"""{module.text()}{data.declarations()}
{definition}
declare void @tw_begin_call(ptr, ptr, ptr)
declare void @tw_end_turn(ptr, i1)
declare i32 @tw_end_call(ptr, ptr, ptr, i64)
define i32 @{placeholder(function)}(ptr %call{parameters}) #0 {{
  %frame = alloca {frame}
  store {frame} zeroinitializer, ptr %frame
  {filling}
  call void @tw_begin_call(ptr %frame, ptr %call, ptr %globals)
  call i32 @run(ptr %frame{parameters})
  {ending}
  %messages = getelementptr i8, ptr {texts}, i64 0
  %status = call i32 @tw_end_call(ptr %frame, ptr %call, ptr %messages, i64 {len(function.results)})
  ret i32 %status
}}
"""


def _table(addresses: Sequence[Address]) -> tuple[str, str]:
    """A definition, and the instructions that give `%globals`.

    With weights, each call makes its own table, whose last entry is `BASE` as the call found it.
    """
    if not any(isinstance(each, InFile) for each in addresses):
        entries = ", ".join(f"ptr {each}" for each in addresses)
        definition = f"@globals = internal constant [{len(addresses)} x ptr] [{entries}]"
        return definition, "%globals = getelementptr i8, ptr @globals, i64 0"
    lines = [
        f"%globals = alloca [{len(addresses) + 1} x ptr]",
        f"%base = load atomic ptr, ptr {BASE} acquire, align 8",
    ]
    for n, each in enumerate([*addresses, InFile(0)]):
        start, offset = ("%base", each.offset) if isinstance(each, InFile) else (each, 0)
        lines += [
            f"%array{n} = getelementptr i8, ptr {start}, i64 {offset}",
            f"%entry{n} = getelementptr ptr, ptr %globals, i64 {n}",
            f"store ptr %array{n}, ptr %entry{n}",
        ]
    return f"{BASE} = external global ptr", "\n  ".join(lines)


def _refuse_callbacks(interface: Interface) -> None:
    for site in interface.checks:
        raise UnsupportedError("ops that check or print cannot be exported", site.check.place)
    for collective in interface.collectives:
        raise UnsupportedError("collectives cannot be exported", collective.place)


def _message(fault: Fault, status: Status) -> bytes:
    """The status in one byte, then a format for `snprintf`."""
    number = "\0"  # stands for each value, since no C string can hold it
    pieces = string.Formatter().parse(fault.message.replace(number, " "))
    message = "".join(text + number * (field is not None) for text, field, _, _ in pieces)
    notes = [replace(note, message=note.message.replace(number, " ")) for note in fault.notes]
    text = Error(message, fault.place, notes).diagnostic().replace("%", "%%")
    return bytes([status]) + text.replace(number, "%lld").encode(errors="replace") + b"\0"


class _Call:
    """Writes `@run`, which takes the frame and then the parameters of the C function."""

    def __init__(self, module: ModuleWriter, function: Operation, signature: Signature):
        self.w, self.function, self.signature = Writer(module), function, signature
        self.statuses: dict[int, Status] = {}  # by fault, where that is not FAULT
        self.delivered: list[tuple[Passed, str, Sequence[Number]]] = []

    def write(self, access: Access | None, loader: str | None) -> None:
        """`loader` is given if the function needs weights."""
        w, signature, inputs = self.w, self.signature, self.function.body.arguments
        stack = w.call("ptr", "llvm.stacksave.p0")
        limit = w.let(f"getelementptr i8, ptr {stack}, i64 -{_STACK_BYTES}")
        w.do(f"store ptr {limit}, ptr {w.slot(Slot.STACK_LIMIT)}")
        if loader:
            base = w.read("ptr", len(w.module.interface.globals), w.read("ptr", Slot.GLOBALS))
            self.statuses[len(w.module.interface.faults)] = Status.BAD_WEIGHTS
            message = f"the weights are not loaded; call {loader} first"
            w.require(w.let(f"icmp ne ptr {base}, null"), self.function, message)
        if access:
            flags = f"i1 {int(access.stores)}", f"i1 {int(access.initializes)}"
            w.require(w.call("i1", "tw_take_turn", "ptr %frame", *flags), self.function, REENTERED)
        sizes = [self._take(*pair) for pair in zip(signature.arguments, inputs)]

        remaining = dict(enumerate(signature.results))
        records = self.function.attributes[DESTINATIONS]
        for (number, *rules), value in zip(records, inputs[len(sizes) :]):
            pairs = (rule.values for rule in rules)
            shape = [p[0] if len(p) == 1 else sizes[p[0]][p[1]] for p in pairs]
            self._bind(value, self._room(remaining.pop(number.value), shape), shape)
        returned = [Value(type, None, 0) for type in func.function_type(self.function).results]
        control.call(w, self.function, inputs, returned)
        for passed, value in zip(remaining.values(), returned, strict=True):
            self._copy_out(passed, value)

        # Nothing can fail from here on, so a call that fails changes no pointer and no size.
        for passed, buffer, made in self.delivered:
            w.do(f"store ptr {buffer}, ptr %{passed.name}")
            for axis, size in enumerate(made):
                w.do(f"store i64 {size}, ptr {w.slot(axis, f'%{passed.name}_sizes')}")
        parameters = [Typed(each.llvm_type, f"%{each.name}") for each in signature.parameters]
        w.finish("@run", parameters, "internal")

    def _expect(self, condition: str, message: str, *shown: Number) -> None:
        self.statuses[len(self.w.module.interface.faults)] = Status.BAD_ARGUMENT
        self.w.require(self.w.let(condition), self.function, message, shown)

    def _expect_pointer(self, name: str, unless_zero: Number = 1) -> None:
        is_set, is_empty = f"icmp ne ptr %{name}, null", f"icmp eq i64 {unless_zero}, 0"
        self._expect(f"or i1 {self.w.let(is_set)}, {self.w.let(is_empty)}", f"{name} is null")

    def _expect_type(self, passed: Passed, sizes: Sequence[Number]) -> None:
        for axis, (size, static) in enumerate(zip(sizes, passed.shape, strict=True)):
            head = f"dimension {axis} of {passed.name} has size {{}}"
            if static is None:
                self._expect(f"icmp sge i64 {size}, 0", f"{head}, which is negative", size)
            elif size != static:
                self._expect(
                    f"icmp eq i64 {size}, {static}", f"{head}, but its type says {static}", size
                )

    def _bytes(self, passed: Passed, sizes: Sequence[Number]) -> Number:
        """The size of an array. Even one with no elements must have strides that fit."""
        w = self.w
        exact: Number = byte_size(element_of(passed.type))
        bound = exact
        for size in sizes:
            exact = w.multiply(exact, size)
            bound = w.call("i64", "tw_span", f"i64 {bound}", f"i64 {size}")
        self._expect(f"icmp ult i64 {bound}, {_MAX_BYTES}", f"{passed.name} is too large")
        return exact

    def _bind(self, value: Value, data: str, sizes: Sequence[Number]) -> None:
        shape = value.shaped.shape
        known = tuple(sizes[axis] if size is None else size for axis, size in enumerate(shape))
        self.w.memrefs[value] = Descriptor(data, 0, known, self.w.row_major(known))

    def _take(self, passed: Passed, value: Value) -> Sequence[Number]:
        """Binds an argument, and gives its sizes."""
        w, data = self.w, f"%{passed.name}"
        sizes: list[Number] = [size or 0 for size in passed.shape]
        if passed.has_sizes:
            self._expect_pointer(f"{passed.name}_sizes")
            sizes = [w.read("i64", axis, f"{data}_sizes") for axis in range(len(sizes))]
            self._expect_type(passed, sizes)
        if passed.by_value:
            type = passed.parameters[0].llvm_type
            w.do(f"store {type} {data}, ptr {(data := w.on_stack(type))}")
        else:
            self._expect_pointer(passed.name, self._bytes(passed, sizes))
        if isinstance(value.type, MemRefType):
            self._bind(value, data, sizes)
        else:
            w[value] = memory.load(w, data, value.type)
        return sizes

    def _room(self, passed: Passed, sizes: Sequence[Number]) -> str:
        """Where a result of these sizes goes."""
        w, name = self.w, passed.name
        self._expect_type(passed, sizes)
        count = self._bytes(passed, sizes)
        self._expect_pointer(name, 1 if passed.has_sizes else count)
        if not passed.has_sizes:
            return f"%{name}"
        self._expect_pointer(f"{name}_sizes")
        offered = w.let(f"load ptr, ptr %{name}")
        is_ours = w.let(f"icmp eq ptr {offered}, null")
        for axis, size in enumerate(sizes):
            given = w.read("i64", axis, f"%{name}_sizes")  # which may be unset, if it is ours
            fits = f"select i1 {is_ours}, i1 true, i1 {w.let(f'icmp eq i64 {given}, {size}')}"
            message = f"dimension {axis} of {name} has size {{}}, but its buffer has {{}}"
            self._expect(fits, message, size, given)
        note = w.slot(Slot.ARGUMENTS + self.signature.results.index(passed))
        buffer = w.call("ptr", "tw_result", f"ptr {offered}", f"i64 {count}", f"ptr {note}")
        message = f"cannot allocate {{}} bytes for {name}: out of memory"
        w.require(w.let(f"icmp ne ptr {buffer}, null"), self.function, message, [count])
        self.delivered.append((passed, buffer, sizes))
        return buffer

    def _copy_out(self, passed: Passed, value: Value) -> None:
        w, sizes = self.w, self.w.memrefs[value].sizes[: len(passed.shape)]
        target, source = self._room(passed, sizes), memory.address(w, value)
        arguments = f"ptr {target}", f"ptr {source}", f"i64 {self._bytes(passed, sizes)}", "i1 0"
        w.call("void", "llvm.memmove.p0.p0.i64", *arguments)
