"""Choosing the names of values and blocks as MLIR does, since FileCheck lines rely on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tilewright.ir import Block, Operation, Region, Value
from tilewright.ir.core import split


@dataclass
class _Counters:
    value: int = 0
    argument: int = 0
    conflict: int = 0
    taken: tuple[set[str], ...] = field(default_factory=tuple)  # by this region and those around


class Names:
    """In custom form sibling regions reuse numbers. In generic form all numbers are unique."""

    def __init__(self, root: Operation, generic: bool):
        self.values: dict[Value, str] = {}
        self.results: dict[Operation, str] = {}  # what stands before the `=`
        self.blocks: dict[Block, str] = {}
        self._generic = generic
        counters = _Counters(taken=(set(),))
        self._name_results(root, counters)
        pending = [(region, counters) for region in root.regions]
        while pending:
            region, outer = pending.pop()
            if not generic:
                counters = replace(outer, taken=(*outer.taken, set()))
            self._name_region(region, counters)
            inner = (inner for block in region.blocks for op in block for inner in op.regions)
            pending += [(region, counters) for region in inner]

    def _name_region(self, region: Region, counters: _Counters) -> None:
        holder = region.op
        hint = holder and holder.definition and holder.definition.argument_names
        for position, block in enumerate(region.blocks):
            self.blocks[block] = f"^bb{position}"
            for argument in block.arguments:
                name = hint(holder, argument) if holder and hint and not self._generic else None
                if name is None and position == 0:
                    name = f"arg{counters.argument}"
                    counters.argument += 1
                self.values[argument] = self._fresh(name, counters)
            for op in block:
                self._name_results(op, counters)

    def _name_results(self, op: Operation, counters: _Counters) -> None:
        if not op.results:
            return
        naming = None if self._generic or not op.definition else op.definition.result_names
        hint = naming(op) if naming else None
        if hint is None or isinstance(hint, str):
            self.results[op] = self._name_group(op.results, hint, counters)
            return
        groups = zip(split(op.results, hint.values()), hint)
        names = [self._name_group(group, name, counters) for group, name in groups if group]
        self.results[op] = ", ".join(names)

    def _name_group(self, values: Sequence[Value], hint: str | None, counters: _Counters) -> str:
        name = self._fresh(hint, counters)
        if len(values) == 1:
            self.values[values[0]] = name
            return name
        self.values.update((value, f"{name}#{i}") for i, value in enumerate(values))
        return f"{name}:{len(values)}"

    def _fresh(self, hint: str | None, counters: _Counters) -> str:
        if hint is None:
            counters.value += 1
            return f"%{counters.value - 1}"
        name = hint
        while any(name in taken for taken in counters.taken):
            name = f"{hint}_{counters.conflict}"
            counters.conflict += 1
        counters.taken[-1].add(name)
        return f"%{name}"
