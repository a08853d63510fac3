"""gpu-kernel-outlining: the body of each gpu.launch becomes a kernel in a module of its own."""

from __future__ import annotations

import itertools
from typing import Any

from tilewright.dialects import common
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import device, host, modules
from tilewright.gpu.binary.passes import option_attribute
from tilewright.ir import Block, Builder, Operation, Region, Value, symbols
from tilewright.ir.attributes import UNIT, SymbolRef, i32_array
from tilewright.ir.types import INDEX, FunctionType


def outline_kernels(root: Operation, *, data_layout_str: str = "") -> None:
    """Move the body of each gpu.launch into a gpu.module, and launch it with gpu.launch_func."""
    layout = {"dlti.dl_spec": option_attribute(data_layout_str)} if data_layout_str else {}
    for holder in [op for op in root.walk() if op.name == "builtin.module"]:
        for function in list(holder.body):
            is_host = function.name not in ("builtin.module", "gpu.module")
            after = Builder.after(function)
            for launch in (op for op in function.walk() if is_host and op.name == "gpu.launch"):
                module = _outline(launch, function.attributes.get("sym_name", "launch"), after)
                module.attributes.update(layout)
                holder.attributes[modules.CONTAINER] = UNIT


def _outline(launch: Operation, around: str, after: Builder) -> Operation:
    holder = after.block.op
    assert holder is not None
    name = launch.attributes.get("function", SymbolRef(f"{around}_kernel")).name
    stem, taken = (
        launch.attributes.get("module", SymbolRef(name)).name,
        symbols.symbol_table(holder),
    )
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count()))
    module_name = next(each for each in names if each not in taken)

    passed, body = launch.captures(), Block()
    body.insert(kernel := _kernel(launch, name, passed))
    after.location = launch.location
    module = after.op("gpu.module", attributes={"sym_name": module_name}, bodies=[body])
    _copy_symbols(kernel, module, taken)

    call = host.launch_func(
        Builder.before(launch),
        SymbolRef(module_name, (name,)),
        {word: host.sizes(launch, word) for word in host.SIZES},
        passed,
        launch.optional(host.SHARED),
        launch.group("asyncDependencies"),
        is_async=common.types_of(launch.results) == [g.TOKEN],
    )
    launch.replace_with(call.results)
    return module


def _kernel(launch: Operation, name: str, passed: list[Value]) -> Operation:
    count, region = host.index_count(launch), Region()
    mapping: dict[Any, Any] = {block: region.append(Block()) for block in launch.regions[0].blocks}
    entry, b = region.blocks[0], Builder(region.blocks[0], None, launch.location)
    for value in (*passed, *launch.body.arguments[count:]):
        mapping[value] = entry.add_argument(value.type, value.location)
    queries = itertools.product(host.BODY_ARGUMENTS, "xyz")
    for value, (what, axis) in zip(launch.body.arguments[:count], queries):
        mapping[value] = b.value(f"gpu.{what}", [], INDEX, dimension=device.dimension(axis))
    for block in launch.regions[0].blocks:
        for value in block.arguments if block is not launch.body else ():
            mapping[value] = mapping[block].add_argument(value.type, value.location)
        for op in block:
            ends = op.name == "gpu.terminator"
            copy = Operation("gpu.return", location=op.location) if ends else op.clone(mapping)
            mapping[block].insert(copy)

    attributes = {k: v for k, v in launch.attributes.items() if k in modules.ATTRIBUTION_NAMES}
    attributes |= {"sym_name": name, modules.KERNEL: UNIT}
    attributes["function_type"] = FunctionType(tuple(common.types_of(passed)), ())
    for word, what in (("threads", "block"), ("blocks", "grid")):
        sizes = [common.constant_integer(value) or 0 for value in host.sizes(launch, word)]
        if all(0 < size < 2**31 for size in sizes):
            attributes[f"known_{what}_size"] = i32_array(sizes)
    kernel = Operation("gpu.func", (), (), attributes, [region], (), launch.location)
    for op in kernel.walk():  # a block may use values of blocks that are written after it
        op.set_operands([mapping.get(value, value) for value in op.operands])
    return kernel


def _copy_symbols(kernel: Operation, module: Operation, outside: dict[str, Operation]) -> None:
    """The functions and globals that the kernel uses, and those that they use."""
    pending, copied = [kernel], set()
    while pending:
        for reference in symbols.references(pending.pop()):
            if reference.name in outside and reference.name not in copied:
                copied.add(reference.name)
                pending.append(module.body.insert(outside[reference.name].clone({})))
