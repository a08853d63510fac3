"""Common subexpression elimination.

%a = arith.addi %x, %y          %a = arith.addi %x, %y
%b = arith.addi %y, %x    ->    use(%a, %a)
use(%a, %b)
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tilewright.dialects.common import constant_integer
from tilewright.ir import Block, Operation, Region, Trait, Value

_Known = dict[Hashable, Operation]


def cse(op: Operation) -> None:
    """Merge ops that compute the same value, and drop those that are unused."""
    for region in op.regions:
        _merge_in_region(region, {})


def _merge_in_region(region: Region, known: _Known) -> None:
    """`known` holds the ops that dominate the region, and is left as it was found."""
    if not region.blocks:
        return
    entry, *others = region.blocks
    from_entry = _merge_in_block(entry, known)
    for block in others:
        for key in _merge_in_block(block, known):
            del known[key]
    for key in from_entry:
        del known[key]


def _merge_in_block(block: Block, known: _Known) -> list[Hashable]:
    """Gives the keys that the block added to `known`."""
    added: list[Hashable] = []
    reads: _Known = {}  # since the last op that may have written
    settled = set(block.arguments)  # values that no merge can give more users
    for op in block:
        if op.is_dead:
            op.erase()
            continue
        if op.name == "tilewright.require":  # a condition that has been checked holds from then on
            key: Hashable = op["condition"]
            if constant_integer(op["condition"]) or known.setdefault(key, op) is not op:
                op.erase()
            else:
                added.append(key)
            reads = {}
            continue
        is_apart = op.name == "vector.mask"  # its op means less than the same one outside
        for region in op.regions:
            _merge_in_region(region, {} if is_apart or op.may_be_isolated else known)
        if _is_only_user(op, settled):  # it has no twin, and needs no signature
            settled.update(op.results)
            if reads and op.may_write:
                reads = {}
            continue
        if op.is_pure:
            table = known
        elif op.has(Trait.READS):
            table = reads
        else:
            if reads and op.may_write:
                reads = {}
            continue
        if not op.results:
            continue
        key = (op.parent if op.has(Trait.PINNED) else None, signature(op, {}))
        if (twin := table.setdefault(key, op)) is not op:
            op.replace_with(twin.results)
        elif table is known:
            added.append(key)
    return added


def _is_only_user(op: Operation, values: set[Value]) -> bool:
    """Whether one of `values` is an operand of this op and of no other."""
    return any(len(value.users) == 1 and value in values for value in op.operands)


def signature(op: Operation, local: dict[Value, Any]) -> Hashable:
    """Equal for ops that compute the same. `local` numbers the values defined inside the op."""
    operands = [local.get(value, value) for value in op.operands]
    bodies = []
    for region in op.regions:
        for block in region.blocks:
            for argument in block.arguments:
                local[argument] = len(local)
            types = tuple(argument.type for argument in block.arguments)
            bodies.append((types, tuple(signature(inner, local) for inner in block)))
    for result in op.results:
        local[result] = len(local)
    return (
        op.name,
        frozenset(operands) if op.has(Trait.COMMUTATIVE) else tuple(operands),
        frozenset(op.attributes.items()),
        tuple([result.type for result in op.results]),
        tuple(bodies),
        op.successors,
    )
