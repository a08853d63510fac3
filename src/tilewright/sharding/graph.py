"""The program as propagation sees it: nodes with a rule each, joined by tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.dialects import func
from tilewright.dialects.structured import structured
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.sharding.lookups import lookups
from tilewright.sharding.rules import Rule, alike, is_tensor, rule_of, tensors

CONTROL = ("scf.for", "scf.if", "scf.while")


class Use(NamedTuple):
    op: Operation
    position: int

    @property
    def value(self) -> Value:
        return self.op.operands[self.position]


@dataclass(frozen=True, eq=False)
class Node:
    """An op, or one tensor's way through a loop, a branch, a call or a global: all that flow in
    and out."""

    op: Operation
    rule: Rule
    uses: tuple[Use, ...]
    values: tuple[Value, ...]


def uses_of(value: Value) -> Iterator[Use]:
    for user in value.users:
        yield from (Use(user, i) for i, operand in enumerate(user.operands) if operand is value)


def programs(root: Operation) -> list[list[Operation]]:
    """The functions within `root`, each with all those that calls connect it to."""
    groups: list[list[Operation]] = []
    members: dict[Operation, list[Operation]] = {}
    for function in (op for op in root.walk() if _has_body(op)):
        if function not in members and function.parent is not None:
            members |= _connected(function.parent)
        if not any(members[function] is group for group in groups):
            groups.append(members[function])
    return groups


def _has_body(op: Operation) -> bool:
    return op.name in func.FUNCTIONS and not func.is_declaration(op)


def _connected(module: Operation) -> dict[Operation, list[Operation]]:
    groups = {op: [op] for op in module.children() if _has_body(op)}
    for caller in list(groups):
        for callee in (func.callee(op) for op in caller.walk() if op.name in func.CALLS):
            if callee in groups and groups[callee] is not groups[caller]:
                merged = groups[caller] + groups[callee]
                groups |= dict.fromkeys(merged, merged)
    return groups


def ops_of(holder: Operation) -> Iterator[Operation]:
    """The ops that work on whole tensors, in order. The bodies of other ops are left out."""
    if any(len(region.blocks) > 1 for region in holder.regions):
        raise holder.error("with more than one block cannot be sharded", UnsupportedError)
    for op in holder.children():
        yield op
        if op.name in CONTROL:
            yield from ops_of(op)


def tensor_uses(op: Operation) -> tuple[Use, ...]:
    """Of its operands, and then of the tables that its body looks up."""
    view = structured(op)
    tables = (Use(lookup.op, 0) for lookup in (lookups(view) if view else ()))
    return (*(Use(op, i) for i, value in enumerate(op.operands) if is_tensor(value)), *tables)


def nodes_of(functions: Sequence[Operation]) -> list[Node]:
    ops = {function: list(ops_of(function)) for function in functions}
    calls: dict[Operation, list[Operation]] = {function: [] for function in functions}
    for call in (op for each in ops.values() for op in each if op.name in func.CALLS):
        calls.get(func.callee(call), []).append(call)
    nodes: list[Node] = []
    for function, sites in calls.items():
        if sites:
            nodes += _ties(function, [(c, 0) for c in sites], [function.body.arguments])
        for op in ops[function]:
            if op.name in CONTROL:
                nodes += _control(op)
            elif rule := rule_of(op):
                nodes.append(Node(op, rule, tensor_uses(op), tuple(tensors(op.results))))
        if sites:
            nodes += _ties(function, [(function.body.terminator, 0)], [c.results for c in sites])
    return nodes


def _ties(
    op: Operation, sources: Sequence[tuple[Operation, int]], targets: Sequence[Sequence[Value]]
) -> Iterator[Node]:
    """The operands of each source, from its given position on, flow into each list of targets."""
    for position, values in enumerate(zip(*targets)):
        if is_tensor(values[0]):
            uses = tuple(Use(source, first + position) for source, first in sources)
            yield Node(op, alike(values[0].shaped.shape, len(uses), len(values)), uses, values)


def _control(op: Operation) -> Iterator[Node]:
    blocks = [block for region in op.regions for block in region.blocks]
    ends = [(block.terminator, 0) for block in blocks]
    if op.name == "scf.if":
        yield from _ties(op, ends, [op.results])
    elif op.name == "scf.for":
        yield from _ties(op, [(op, 3), *ends], [op.body.arguments[1:], op.results])
    else:
        yield from _ties(op, [(op, 0), ends[1]], [blocks[0].arguments])
        yield from _ties(op, [(blocks[0].terminator, 1)], [blocks[1].arguments, op.results])
