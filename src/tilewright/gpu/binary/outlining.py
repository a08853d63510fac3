"""gpu-kernel-outlining: the body of each gpu.launch becomes a kernel in a module of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from tilewright.dialects import common, func
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import device, host, modules
from tilewright.gpu.binary.passes import option_attribute
from tilewright.ir import Block, Builder, Operation, Region, Trait, Value, symbols
from tilewright.ir.attributes import UNIT, SymbolRef, i32_array
from tilewright.ir.types import INDEX, FunctionType
from tilewright.text import print_ir


def outline_kernels(root: Operation, *, data_layout_str: str = "") -> None:
    """Move the body of each gpu.launch into a gpu.module, and launch it with gpu.launch_func."""
    layout = {"dlti.dl_spec": option_attribute(data_layout_str)} if data_layout_str else {}
    for holder in [op for op in root.walk() if op.name == "builtin.module"]:
        numbers = itertools.count()
        for function in [op for op in holder.body if op.name != "builtin.module"]:
            after = Builder.after(function)
            for launch in launches(function):
                _outline(launch, after, numbers).attributes.update(layout)
                holder.attributes[modules.CONTAINER] = UNIT


def _inside_out(root: Operation) -> Iterator[Operation]:
    """The ops within `root`, each after those that it holds."""
    for op in root.children():
        yield from _inside_out(op)
        yield op


def launches(root: Operation) -> list[Operation]:
    """Inner ones come first."""
    return [op for op in (*_inside_out(root), root) if op.name == "gpu.launch"]


def captured(launch: Operation) -> list[Value]:
    """The values from outside that the body uses, in the order of upstream's parameters."""
    outside = set(launch.captures())
    return list({v: None for op in _inside_out(launch) for v in op.operands if v in outside})


def _fresh(stem: str, holder: Operation, numbers: Iterator[int]) -> str:
    taken = symbols.symbol_table(holder)
    names = itertools.chain([stem], (f"{stem}_{number}" for number in numbers))
    return next(name for name in names if name not in taken)


def _outline(launch: Operation, after: Builder, numbers: Iterator[int]) -> Operation:
    """Gives the kernel's module. `numbers` tell apart the new modules that want one name."""
    around = next(filter(symbols.is_symbol, launch.ancestors()), None)
    stem = f"{around.attributes['sym_name'] if around else 'launch'}_kernel"
    stem = launch.attributes.get("function", SymbolRef(stem)).name
    module = _module_for(launch, stem, after, numbers)
    name, passed = _fresh(stem, module, itertools.count()), captured(launch)
    _copy_symbols(module.body.insert(_kernel(launch, name, passed)), module, launch)

    call = host.launch_func(
        Builder.before(launch),
        SymbolRef(module.attributes["sym_name"], (name,)),
        {word: host.sizes(launch, word) for word in host.SIZES},
        passed,
        launch.optional(host.SHARED),
        launch.group("asyncDependencies"),
        is_async=common.types_of(launch.results) == [g.TOKEN],
    )
    launch.replace_with(call.results)
    return module


def _module_for(
    launch: Operation, kernel: str, after: Builder, numbers: Iterator[int]
) -> Operation:
    """The one that the launch names, if that exists; else a new one."""
    holder, stem = after.block.op, launch.attributes.get("module", SymbolRef(kernel)).name
    assert holder is not None
    named = symbols.symbol_table(holder).get(stem) if "module" in launch.attributes else None
    if named is not None and named.name == "gpu.module":
        return named
    after.location = launch.location
    attributes = {"sym_name": _fresh(stem, holder, numbers)}
    return after.op("gpu.module", attributes=attributes, bodies=[Block()])


def _constant(size: Value) -> int:
    """-1 if it is none."""
    maker = size.made_by("arith.constant", "index.constant")
    return int(maker.attributes["value"].value) if maker else -1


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
    for word in ("threads", "blocks"):
        sizes = [_constant(value) for value in host.sizes(launch, word)]
        if all(0 <= size < 2**32 for size in sizes):
            attributes[modules.KNOWN_SIZES[word]] = i32_array([n - (n >> 31 << 32) for n in sizes])
    kernel = Operation("gpu.func", (), (), attributes, [region], (), launch.location)
    for op in kernel.walk():  # a block may use values of blocks that are written after it
        op.set_operands([mapping.get(value, value) for value in op.operands])
    return kernel


def _references(root: Operation) -> Iterator[SymbolRef]:
    """In upstream's order, which takes a region as a whole and then the last of those in it."""
    yield from symbols.references_of(root)
    pending = [] if root.has(Trait.SYMBOL_TABLE) else list(root.regions)
    while pending:
        for op in (op for block in pending.pop().blocks for op in block):
            yield from symbols.references_of(op)
            pending += [] if op.has(Trait.SYMBOL_TABLE) else op.regions


def _copy_symbols(kernel: Operation, module: Operation, launch: Operation) -> None:
    """The functions and globals that the kernel uses, and those that they use, if it lacks them.

    A copy gets a new name where the module has something else under its own.
    """
    holders = [op for op in launch.ancestors() if op.has(Trait.SYMBOL_TABLE)]
    outside = {k: op for each in holders[::-1] for k, op in symbols.symbol_table(each).items()}
    present, names = symbols.symbol_table(module), dict[str, str]()
    pending, users = [kernel], [kernel]
    while pending:
        for reference in _references(pending.pop()):
            name = (reference.name, *reference.nested)[-1]
            if name not in outside or name in names:
                continue
            if name in present and (reference.nested or _is_same(name, outside, present)):
                names[name] = name
                continue
            copy = outside[name].clone({})
            names[name] = copy.attributes["sym_name"] = _fresh(name, module, itertools.count())
            pending.append(module.body.insert(copy))
            users.append(copy)
    for op in (op for user in users for op in user.walk()):
        for key, value in op.attributes.items():
            if isinstance(value, SymbolRef) and not value.nested:
                op.attributes[key] = SymbolRef(names.get(value.name, value.name))


def _is_same(name: str, outside: dict[str, Operation], present: dict[str, Operation]) -> bool:
    """Whether the module's symbol of that name, with all that it uses, is what the launch meant."""
    reached = [name]
    for each in reached:
        wanted = outside[each]
        if "function_type" in wanted.attributes and func.is_declaration(wanted):
            continue
        if each not in present or print_ir(wanted) != print_ir(present[each]):
            return False
        used = {reference.name for reference in _references(wanted)}
        reached += (used & outside.keys()) - set(reached)
    return True
