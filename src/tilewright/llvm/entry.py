"""The entry point: it unpacks the frame, calls the function, and describes the results."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.dialects import func
from tilewright.ir import Operation, Value
from tilewright.ir.types import MemRefType
from tilewright.llvm import control, memory
from tilewright.llvm.interface import ENTRY, Destination, Slot
from tilewright.llvm.writer import Descriptor, ModuleWriter, Writer
from tilewright.passes.bufferize.buffers import DESTINATIONS, entry_function

# A NumPy array object has its data pointer, its rank and its sizes right after Python's own header.
# Compiled extensions read them in place too, so NumPy cannot move them.
ARRAY_DATA = object.__basicsize__ // 8
ARRAY_SIZES = ARRAY_DATA + 2

_STACK_BYTES = 384 * 1024  # for recursion; the smallest usual stack of a thread has 512 KB

Unpack = Callable[[Writer, Sequence[Value]], int]
"""Reads the arguments from the frame, and gives the position that follows them."""


def write_entry(module: ModuleWriter, ir: Operation, unpack: Unpack) -> None:
    function, w = entry_function(ir), Writer(module)
    arguments = function.body.arguments
    limit = w.let(
        f"getelementptr i8, ptr {w.call('ptr', 'llvm.stacksave.p0')}, i64 -{_STACK_BYTES}"
    )
    w.do(f"store ptr {limit}, ptr {w.slot(Slot.STACK_LIMIT)}")
    position = unpack(w, arguments)
    results = [Value(type, None, 0) for type in func.function_type(function).results]
    control.call(w, function, arguments, results)
    for result in results:
        module.interface.returned.append(memory.describe(w, result, "%frame", position))
        position += module.interface.returned[-1].slots
    w.finish(f"@{ENTRY}", [], "")
    module.interface.global_places = [op.location.place for op in module.global_numbers]

    records = function.attributes[DESTINATIONS]
    for (result, *sizes), argument in zip(records, arguments[len(arguments) - len(records) :]):
        shape = tuple(size.values for size in sizes)
        module.interface.destinations.append(
            Destination(result.value, shape, argument.location.place)
        )


def unpack_numpy(w: Writer, arguments: Sequence[Value]) -> int:
    for position, argument in enumerate(arguments, Slot.ARGUMENTS):
        array = w.read("ptr", position)
        bind_argument(
            w, argument, w.read("ptr", ARRAY_DATA, array), w.read("ptr", ARRAY_SIZES, array)
        )
    return Slot.ARGUMENTS + len(arguments)


def bind_argument(w: Writer, argument: Value, data: str, table: str) -> None:
    """The caller has checked the element type and the static sizes, and the array is row-major."""
    if not isinstance(argument.type, MemRefType):
        w[argument] = memory.load(w, data, argument.type)
        return
    shape = argument.type.shape
    sizes = tuple(w.read("i64", axis, table) if n is None else n for axis, n in enumerate(shape))
    w.memrefs[argument] = Descriptor(data, 0, sizes, w.row_major(sizes))
