"""Rewrites a program's gpu and async ops for one stream, on which every buffer is device memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.dialects import func, tasks
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import host, modules
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import I1, INDEX, FunctionType, Type
from tilewright.passes.lowering.table import splice
from tilewright.passes.symbol_dce import unused_symbols


def host_ops(module: Operation) -> Iterator[Operation]:
    """The ops outside gpu.modules."""
    return (op for top in list(module.body) if top.name != "gpu.module" for op in top.walk())


def sequence_gpu_ops(module: Operation) -> None:
    """Leave only launches, without tokens. The order of the text satisfies every dependency."""
    module.attributes[modules.CONTAINER] = UNIT
    for op in unused_symbols(module):
        if op.name in func.FUNCTIONS:  # only kernels called it, and their modules have copies
            op.erase()
    for op in list(host_ops(module)):
        if op.name in ("async.execute", "async.await"):
            op.replace_with(_at_once(Emitter.before(op), op))
        elif op.name.startswith("gpu.") and op.name != "gpu.binary":
            e = Emitter.before(op)
            values = _in_order(e, op)
            op.replace_with([*values, *(e.constant(0, I1) for _ in op.results[len(values) :])])
    for op in host_ops(module):  # a token may still be passed along, as an i1 that nothing reads
        arguments = (v for region in op.regions for block in region.blocks for v in block.arguments)
        for value in (*op.results, *arguments):
            value.type = _untokened(value.type)
        if isinstance(type := op.attributes.get("function_type"), FunctionType):
            sides = (tuple(map(_untokened, side)) for side in (type.inputs, type.results))
            op.attributes["function_type"] = FunctionType(*sides)


def _untokened(type: Type) -> Type:
    if isinstance(type, tasks.Future):
        return _untokened(type.held)
    return I1 if type in (g.TOKEN, tasks.TOKEN) else type


def _at_once(e: Emitter, op: Operation) -> Sequence[Value]:
    """A task runs where it is written, so its values are there when they are awaited."""
    if op.name == "async.await":
        return op.operands[: len(op.results)]
    return [e.constant(0, I1), *splice(e, op.body, op.group("inputs"))]


def _in_order(e: Emitter, op: Operation) -> list[Value]:
    """Emits what stands for `op`, and gives its results but for the token."""
    match op.name.removeprefix("gpu."):
        case "alloc":
            operands = [op.group("dynamicSizes"), op.group("symbolOperands")]
            return [e.value("memref.alloc", operands, op.results[0].type)]
        case "memcpy":
            e.op("memref.copy", [op["src"], op["dst"]])
        case "memset":
            compute(e, [], op["dst"], lambda _: e.val(op["value"]))
        case "launch_func":
            if host.sizes(op, "clusters"):
                raise op.error("with clusters is not supported", UnsupportedError)
            sizes = {word: host.sizes(op, word) for word in host.SIZES}
            arguments, shared = op.group("kernelOperands"), op.optional(host.SHARED)
            host.launch_func(e, op.attributes["kernel"], sizes, arguments, shared)
        case "set_default_device":
            number = e.val(op["devIndex"])
            message = "cannot choose device {}: a program has one device, whose number is 0"
            e.require(number.eq(0), message, number.to(INDEX))
        case "dealloc" | "wait" | "host_register" | "host_unregister":
            pass  # buffers are freed after their last use, and the host waits when it reads one
        case _:
            raise op.error("can only run inside a kernel", UnsupportedError)
    return []
