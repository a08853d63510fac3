"""Gives a program the one object of each gpu.module or gpu.binary that its device will load."""

from __future__ import annotations

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tilewright.backends.base import Cached
from tilewright.backends.cuda.host.sequence import host_ops
from tilewright.dialects import func, runner
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import modules
from tilewright.dialects.llvm.functions import signature
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary import tools
from tilewright.gpu.binary.objects import Request, ptx_from_bitcode
from tilewright.gpu.binary.passes import objects_of, to_binary
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, Attribute
from tilewright.ir.types import MemRefType
from tilewright.llvm.interface import Compiled, Fault, Interface
from tilewright.passes.decompose import decompose
from tilewright.passes.guards import insert_guards
from tilewright.passes.lowering import lower_dialects
from tilewright.runtime.resources import usable_cores

REPORTS = "tilewright.reports"  # on a launch: the kernel's last parameter is the fault record
CAN_FAULT = "tilewright.can_fault"  # on a launch: some kernel of its module writes that record
BARE = "tilewright.bare"  # on a launch: the kernel takes each memref as one pointer
IS_UNIT = "tilewright.unit"  # on a gpu.module that is named by its content, and cannot fault


def guard_kernels(module: Operation) -> None:
    """Give the program's own kernels the run-time checks that its host code gets."""
    for op in module.body:
        if op.name == "gpu.module":
            _refuse_host_calls(op)
            lower_dialects(op)
            decompose(op)
            insert_guards(op)


def _refuse_host_calls(module: Operation) -> None:
    for op in module.walk():
        if op.name in func.CALLS and (function := runner.library_function(op)):
            message = f"calls @{function.name} in a kernel, but only the host has it"
            raise op.error(f"{message}; a kernel prints with gpu.printf", UnsupportedError)


@dataclass
class Embedder:
    """A pass. It may run again for modules that later passes have made."""

    chip: str
    assembles: bool  # whether the device takes cubins, and not only PTX
    cached: Cached | None = None
    faults: list[Fault] = field(default_factory=list)

    def __call__(self, module: Operation) -> None:
        found = {op.attributes["sym_name"]: op for op in module.body if op.name == "gpu.module"}
        launches: defaultdict[str, list[Operation]] = defaultdict(list)  # by module
        for op in host_ops(module):
            if op.name == "gpu.launch_func" and op.attributes["kernel"].name in found:
                reference = op.attributes["kernel"]
                launches[reference.name].append(op)
                _fit(op, symbols.symbol_table(found[reference.name])[reference.nested[0]])
        units = [op for op in found.values() if IS_UNIT in op.attributes]
        # LLVM and ptxas are other processes, so threads keep them busy side by side.
        with ThreadPoolExecutor(usable_cores()) as pool:
            made = dict(zip(units, pool.map(self._unit, units)))
        for name, op in found.items():
            earlier = len(self.faults)
            to_binary(op, (made.get(op) or self._object(op, self.faults),), g.FIRST_OBJECT)
            for launch in launches[name] if len(self.faults) > earlier else ():
                launch.attributes[CAN_FAULT] = UNIT

    def _unit(self, module: Operation) -> g.Object:
        def build() -> Compiled:
            faults: list[Fault] = []
            made = self._object(module, faults)
            assert not faults
            return Compiled([made.format.encode(), made.data], Interface())

        key = repr((self.chip, self.assembles, module.attributes["sym_name"]))
        format, data = (self.cached(key, build) if self.cached else build()).objects
        return g.Object.of(self._target(module), format.decode(), data, None)

    def _target(self, module: Operation) -> g.Target:
        """That which the handler selects, since no other can run."""
        targets = module.attributes.get("targets") or [g.target(g.NVVM, chip=self.chip)]
        handler = module.attributes.get("offloadingHandler", g.FIRST_OBJECT)
        return _nvidia(module, targets[modules.chosen(module, handler, targets)])

    def _object(self, module: Operation, faults: list[Fault]) -> g.Object:
        targets, count = [self._target(module)], len(faults)
        # A cubin alone has no PTX for the driver to fall back on, so it must be for this chip.
        format = "fatbin" if tools.find_nvfatbin() or targets[0].chip != self.chip else "bin"
        if self.assembles:
            try:
                return objects_of(module, targets, Request(format), faults)[0]
            except tools.MissingToolError:  # the driver compiles PTX itself
                del faults[count:]
        return objects_of(module, targets, Request("assembly"), faults)[0]


def _nvidia(op: Operation, target: Attribute) -> g.Target:
    if not isinstance(target, g.Target) or target.name != g.NVVM:
        message = f"selects its #{target.name}, but the cuda targets run only NVIDIA's code"
        raise op.error(message, UnsupportedError)
    return target


def _fit(launch: Operation, kernel: Operation) -> None:
    if kernel.name == "llvm.func":
        require_parameters(launch, len(signature(kernel).inputs))
    else:
        launch.attributes[REPORTS] = UNIT


def require_parameters(launch: Operation, count: int) -> None:
    """A kernel that is not a gpu.func takes its memrefs in either of upstream's conventions."""
    types = [value.type for value in launch.group("kernelOperands")]
    spread = sum(3 + 2 * type.rank if isinstance(type, MemRefType) else 1 for type in types)
    if count == len(types) != spread:
        launch.attributes[BARE] = UNIT
    elif count != spread:
        raise launch.error(f"passes {spread} parameters, but its kernel takes {count}")


def image_for(launch: Operation) -> bytes:
    """What the device loads for a launch: the object that its binary's handler selects."""
    reference = launch.attributes["kernel"]
    binary = symbols.resolve(launch, reference)[0]
    chosen = modules.selected_object(binary)
    target, data = _nvidia(binary, chosen.target), chosen.data
    if chosen.format == "offload":
        data = ptx_from_bitcode(binary, data, target)
    if chosen.format in ("offload", "assembly") and REPORTS not in launch.attributes:
        name = re.escape(reference.nested[0].encode("utf-8", "surrogateescape"))
        entry = re.search(rb"\.entry\s+%b(?![\w$])\s*(?:\(([^)]*)\))?" % name, data)
        if entry is None:
            raise launch.error(f"names '{reference.nested[0]}', which the selected object lacks")
        require_parameters(launch, (entry[1] or b"").count(b".param"))
    return data
