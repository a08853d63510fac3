"""Writing device functions: what differs from the host's Writer, whose translations they share.

A memref's base is a generic pointer whatever its memory space. LLVM infers the spaces again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module

from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.llvm.types import spelled
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary import chips
from tilewright.ir import Operation, Value
from tilewright.ir.spelling import quoted
from tilewright.llvm.interface import Fault
from tilewright.llvm.writer import ModuleWriter, Number, Typed, Writer, llvm_type

SHARED_SPACE = 3

Translation = Callable[["DeviceWriter", Operation], None]
_TRANSLATIONS: dict[str, Translation] = {}
_HOST_ONLY = ("check.", "tilewright.", "memref.alloc", "memref.dealloc", "memref.realloc")
_VENDORS = {"nvvm": g.NVVM, "rocdl": g.ROCDL}


def on_device(*names: str) -> Callable[[Translation], Translation]:
    """Adds a translation, which comes before any that the host has for the same op."""

    def add(translation: Translation) -> Translation:
        _TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return add


def global_name(name: str) -> str:
    return f"@{quoted(name)}"


class DeviceModule(ModuleWriter):
    """With `faults`, requirements are listed there and report to the host. Else they trap."""

    def __init__(self, module: Operation, target: g.Target, faults: list[Fault] | None):
        super().__init__(module, "")
        self.target = target
        self.is_nvidia = target.name == g.NVVM
        self.warp_size = chips.warp_size(target)
        self.faults = faults
        self.items: list[str] = []  # globals and functions
        self.callers: dict[str, Operation] = {}  # of intrinsics and libraries, to place errors

    def add_global(self, prefix: str, rest: str) -> str:
        self.items.append(f"{(name := f'@__{prefix}_{len(self.items)}')} = {rest}")
        return name


class DeviceWriter(Writer):
    """One function of a gpu.module. Where faults are recorded, `%frame` points at the record."""

    module: DeviceModule

    def __init__(self, module: DeviceModule, function: Operation):
        super().__init__(module)
        self.function = self.op = function
        self.reports = module.faults is not None and function.name != "llvm.func"

    def translate(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            self.op = op
            if vendor := _VENDORS.get(op.name.partition(".")[0]):
                import_module("tilewright.gpu.binary.vendor_ops")
                if vendor != self.module.target.name:
                    message = f"is another vendor's, and cannot run on {self.module.target.chip}"
                    raise op.error(message, UnsupportedError)
            if op.name in _TRANSLATIONS:
                _TRANSLATIONS[op.name](self, op)
            elif op.name.startswith((*_HOST_ONLY, "gpu.")) and op.name != "tilewright.require":
                raise op.error("is not supported in device code", UnsupportedError)
            else:
                super().translate([op])

    def text(self, head: str) -> str:
        return "\n".join([f"define {head} {{", "entry:", *self._stack, *self.lines, "}"])

    def on_stack(self, type: str, alignment: int = 16) -> str:
        name = self.fresh()
        if self.module.is_nvidia:
            self._stack.append(f"{name} = alloca {type}, align {alignment}")
        else:
            self._stack.append(f"{name}.own = alloca {type}, align {alignment}, addrspace(5)")
            self._stack.append(f"{name} = addrspacecast ptr addrspace(5) {name}.own to ptr")
        return name

    def generic(self, address: str, space: int) -> str:
        return (
            self.let(f"addrspacecast ptr addrspace({space}) {address} to ptr") if space else address
        )

    def string(self, text: str) -> str:
        """The address of a C string."""
        size = len(text.encode("utf-8", "surrogateescape")) + 1
        rest = f"internal addrspace(1) constant [{size} x i8] c{quoted(text + chr(0))}"
        return self.generic(self.module.add_global("string", rest), 1)

    # Calls

    def invoke(
        self, result: str, callee: str, *arguments: Typed | str, flags: str = "", hints: str = ""
    ) -> str:
        instruction = f"call {flags} {result} {callee}({', '.join(map(str, arguments))}) {hints}"
        if result != "void":
            return self.let(instruction)
        self.do(instruction)
        return ""

    def intrinsic(self, result: str, name: str, *arguments: Typed | str, flags: str = "") -> str:
        """LLVM's reader declares it, and adds the types to its name if it is overloaded."""
        self.module.callers.setdefault(f"llvm.{name}", self.op)
        return self.invoke(result, global_name(f"llvm.{name}"), *arguments, flags=flags)

    def library(self, result: str, name: str, *arguments: Typed | str) -> str:
        self.module.callers.setdefault(name, self.op)
        return super().call(result, name, *arguments)

    def call(self, result: str, function: str, *arguments: Typed | str, hints: str = "") -> str:
        """What the host takes from the C library comes from the vendor's."""
        if function.startswith("llvm."):
            self.module.callers.setdefault(function, self.op)
            return super().call(result, function, *arguments, hints=hints)
        if function.startswith("tw_"):
            raise self.op.error("is not supported in device code", UnsupportedError)
        if self.module.is_nvidia:
            return self.library(result, f"__nv_{function}", *arguments)
        name = f"{function[:-1]}_f32" if result == "float" else f"{function}_f64"
        return self.library(result, f"__ocml_{name}", *arguments)

    # Narrow floats are carried as their bits, but LLVM's own ops take them as floats.

    def native(self, value: Value) -> Typed:
        type = spelled(value.type)
        is_same = type == llvm_type(value.type)
        return self[value] if is_same else Typed(type, self.let(f"bitcast {self[value]} to {type}"))

    def set_native(self, value: Value, name: str) -> None:
        type, carried = spelled(value.type), llvm_type(value.type)
        self[value] = name if type == carried else self.let(f"bitcast {type} {name} to {carried}")

    # Errors

    def require(
        self, holds: str, op: Operation, message: str, shown: Sequence[Number] = ()
    ) -> None:
        good, bad = self.fresh("ok"), self.fresh("fault")
        self.do(f"br i1 {holds}, label %{good}, label %{bad}")
        self.start(bad)
        if self.reports:
            self._record(Fault(message, op.location.place, op.location.notes), shown)
        else:
            self._trap(op, message)
        self.start(good)

    def _record(self, fault: Fault, shown: Sequence[Number]) -> None:
        """The first thread to fail fills the record. Each that fails ends."""
        assert self.module.faults is not None
        self.module.faults.append(fault)
        number, first, end = len(self.module.faults), self.fresh("first"), self.fresh("end")
        swap = self.let(f"cmpxchg ptr %frame, i64 0, i64 {number} monotonic monotonic")
        self.do(
            f"br i1 {self.let(f'extractvalue {{i64, i1}} {swap}, 1')}, label %{first}, label %{end}"
        )
        self.start(first)
        for position, value in enumerate(shown, 1):
            self.do(f"store i64 {value}, ptr {self.slot(position)}")
        self.do(f"br label %{end}")
        self.start(end)
        if "gpu.kernel" in self.function.attributes:
            self.do("ret void")
        else:
            self.intrinsic("void", "nvvm.exit")
            self.do("unreachable")

    def _trap(self, op: Operation, message: str) -> None:
        if self.module.is_nvidia:
            place, name = op.location.place, self.function.attributes["sym_name"]
            texts = (message.replace("{}", "?"), place.file if place else "", name)
            what, file, where = (f"ptr {self.string(text)}" for text in texts)
            line = f"i32 {place.line if place else 0}"
            self.library("void", "__assertfail", what, file, line, where, "i64 1")
        self.intrinsic("void", "trap")
        self.do("unreachable")
