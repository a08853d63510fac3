"""A gpu.module as LLVM's text: its globals, its functions and their blocks.

A memref parameter is spread as upstream does it, into two pointers, the offset, the sizes and the
strides, so that kernels and launchers from either side work together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.dialects import func
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import modules
from tilewright.dialects.llvm import functions as lf
from tilewright.dialects.llvm.types import spelled
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary import buffers, hints, kernel_ops, llvm_ops, shuffles  # noqa: F401
from tilewright.gpu.binary.writer import DeviceModule, DeviceWriter, global_name, on_device
from tilewright.ir import Block, Operation, Value, symbols
from tilewright.ir.types import MemRefType, Type
from tilewright.llvm import arithmetic, casts, control, vectors  # noqa: F401
from tilewright.llvm.interface import Fault
from tilewright.llvm.writer import Descriptor, Number, Typed, part_types

FUNCTIONS = ("gpu.func", "llvm.func", "func.func")


@dataclass(frozen=True)
class DeviceText:
    text: str | bytes  # or bitcode
    callers: dict[str, Operation]  # for each intrinsic and outside function, an op that needs it
    warp_size: int


def translate(module: Operation, target: g.Target, faults: list[Fault] | None = None) -> DeviceText:
    """`module` must have been through `lowering.lower`. See DeviceModule for `faults`."""
    writer = DeviceModule(module, target, faults)
    with symbols.frozen_symbols():
        for op in module.body:
            if op.name in FUNCTIONS:
                _write_function(DeviceWriter(writer, op), op)
            elif op.name == "llvm.mlir.global":
                writer.items.append(llvm_ops.global_text(op))
            elif op.name == "memref.global":
                writer.items.append(buffers.global_text(op))
            else:
                raise op.error("is not supported directly inside a gpu.module", UnsupportedError)
        own = symbols.symbol_table(module)
    declared = [text for name, text in writer.declarations.items() if name not in own]
    text = "\n".join([*writer.items, *declared, *hints.module_lines(writer), ""])
    return DeviceText(text, writer.callers, writer.warp_size)


# Signatures


def _spread_types(type: Type) -> list[str]:
    if isinstance(type, MemRefType):
        return ["ptr", "ptr", *["i64"] * (1 + 2 * type.rank)]
    return [spelled(type)]


def parameter_bytes(module: Operation) -> int:
    """About the most that one of its kernels takes: eight for each part."""
    kernels = (op for op in module.body if op.name in FUNCTIONS and modules.is_kernel(op))
    parts = (sum(len(_spread_types(type)) for type in lf.signature(op).inputs) for op in kernels)
    return 8 * max(parts, default=0)


def _spread(w: DeviceWriter, value: Value) -> list[Typed]:
    if not isinstance(value.type, MemRefType):
        return [w.native(value)]
    it = w.memrefs[value]
    names = (it.base, it.base, it.offset, *it.sizes, *it.strides)
    return [Typed(type, str(name)) for type, name in zip(_spread_types(value.type), names)]


def _gather(w: DeviceWriter, value: Value, names: Sequence[str]) -> None:
    """The inverse of `_spread`. What the type says is static is not read."""
    type = value.type
    if not isinstance(type, MemRefType):
        w.set_native(value, names[0])
        return
    assert type.strided is not None
    static = (type.strided.offset, *type.shape, *type.strided.strides)
    numbers: list[Number] = [name if n is None else n for name, n in zip(names[2:], static)]
    sizes, strides = tuple(numbers[1 : 1 + type.rank]), tuple(numbers[1 + type.rank :])
    w.memrefs[value] = Descriptor(names[1], numbers[0], sizes, strides)


def _result_type(types: Sequence[Type]) -> str:
    parts = [part for type in types for part in _spread_types(type)]
    return "void" if not parts else parts[0] if len(parts) == 1 else f"{{{', '.join(parts)}}}"


def _write_function(w: DeviceWriter, function: Operation) -> None:
    type, name = lf.signature(function), function.attributes["sym_name"]
    if modules.is_kernel(function) and type.results:
        raise function.error("is a kernel, so cannot have results", UnsupportedError)
    has_body = not func.is_declaration(function)
    parameters = []
    for position, input in enumerate(type.inputs):
        types = _spread_types(input)
        names, data = [w.fresh("%arg") for _ in types], min(1, len(types) - 1)
        types[data] += hints.parameter_text(function, position, types[data])
        parameters += [f"{type} {name}" for type, name in zip(types, names)]
        if has_body:
            _gather(w, function.body.arguments[position], names)
    parameters += ["ptr %frame"] * (w.reports and has_body)
    parameters += ["..."] * getattr(function.attributes["function_type"], "varies", False)
    head = f"{hints.prefix(w.module, function)} {_result_type(type.results)} {global_name(name)}"
    head += f"({', '.join(parameters)}) {hints.suffix(w.module, function)}"
    if not has_body:
        w.module.callers.setdefault(name, function)
        w.module.items.append(f"declare {head}")
        return
    buffers.bind_attributions(w, function, len(type.inputs))
    _write_blocks(w, function.body)
    w.module.items.append(w.text(head))


@on_device("gpu.return", "func.return", "llvm.return")
def _return(w: DeviceWriter, op: Operation) -> None:
    parts = [part for value in op.operands for part in _spread(w, value)]
    type = _result_type([value.type for value in op.operands])
    result = parts[0].name if len(parts) == 1 else "poison" if parts else ""
    for position, part in enumerate(parts if len(parts) > 1 else ()):
        result = w.let(f"insertvalue {type} {result}, {part}, {position}")
    w.do(f"ret {type} {result}")


@on_device("func.call", "llvm.call")
def _call(w: DeviceWriter, op: Operation) -> None:
    callee = symbols.lookup(op, op.attributes["callee"])
    assert callee is not None
    if modules.is_kernel(callee):
        raise op.error("calls a kernel, which only the host can launch", UnsupportedError)
    arguments: list[Typed | str] = [part for value in op.operands for part in _spread(w, value)]
    if w.module.faults is not None and callee.name != "llvm.func" and callee.regions[0].blocks:
        arguments.append("ptr %frame" if w.reports else "ptr null")
    type, name = _result_type([v.type for v in op.results]), callee.attributes["sym_name"]
    w.module.callers.setdefault(name, op)
    head, declared = global_name(name), callee.attributes["function_type"]
    if getattr(declared, "varies", False):
        head = f"({', '.join([*map(spelled, declared.signature.inputs), '...'])}) {head}"
    result = w.invoke(type, head, *arguments, flags=hints.convention(w.module, callee))
    counts = [len(_spread_types(value.type)) for value in op.results]
    parts = [result]
    if sum(counts) > 1:
        parts = [w.let(f"extractvalue {type} {result}, {i}") for i in range(sum(counts))]
    for value, count in zip(op.results, counts):
        _gather(w, value, parts[:count])
        del parts[:count]


# Blocks


def _in_order(entry: Block) -> list[Block]:
    """The blocks that can be reached, each after those that dominate it."""
    finished, seen = [], {entry}
    stack: list[tuple[Block, Iterator[Block]]] = [(entry, iter(entry.terminator.successors))]
    while stack:
        block = next((each for each in stack[-1][1] if each not in seen), None)
        if block is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(block)
            stack.append((block, iter(block.terminator.successors)))
    return finished[::-1]


def _write_blocks(w: DeviceWriter, entry: Block) -> None:
    """Each edge gets a block of its own, since two may join one pair with different values."""
    blocks = _in_order(entry)
    labels = {block: w.fresh("block") for block in blocks}
    phis: dict[Block, tuple[int, list[str]]] = {}
    arrivals: dict[Block, list[tuple[list[Typed], str]]] = {block: [] for block in blocks}
    for block in blocks:
        if block is not entry:
            w.start(labels[block])
            phis[block] = len(w.lines), [w.fresh() for _ in part_types(block.arguments)]
            w.do("")
            w.bind(block.arguments, phis[block][1])
        last = block.terminator
        w.translate(block.without_terminator() if last.successors else block)
        edges = [(w.fresh("edge"), *edge) for edge in lf.edges(last)] if last.successors else []
        if edges:
            w.do(_branch(w, last, [f"label %{label}" for label, _, _ in edges]))
        for label, target, values in edges:
            w.start(label)
            arrivals[target].append((w.all_parts(values), label))
            w.do(f"br label %{labels[target]}")
    for block, (position, names) in phis.items():
        w.lines[position] = "\n".join(
            f"{name} = phi {type} "
            + ", ".join(f"[{parts[i].name}, %{label}]" for parts, label in arrivals[block])
            for i, (name, type) in enumerate(zip(names, part_types(block.arguments)))
        )


def _branch(w: DeviceWriter, op: Operation, labels: Sequence[str]) -> str:
    if op.name.endswith(".br"):
        return f"br {labels[0]}"
    chooser = w[op.operands[0]]
    if op.name.endswith(".cond_br"):
        return f"br {chooser}, {labels[0]}, {labels[1]}"
    cases = (f"{chooser.type} {n}, {label}" for n, label in zip(lf.case_values(op), labels[1:]))
    return f"switch {chooser}, {labels[0]} [{' '.join(cases)}]"
