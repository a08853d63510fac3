"""Globals that hold a tensor, which stay split among the ranks from one call to the next.

Compiled code knows only `memref.global`. One that is only ever loaded and stored as a whole becomes
a `util.global` again while it is planned, since the type of a rank's part may be dynamic.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from tilewright.dialects import func, global_values
from tilewright.dialects.parameters import STARTS_AS
from tilewright.ir import Builder, Operation, symbols
from tilewright.ir.attributes import UNIT, SymbolRef
from tilewright.ir.types import MemRefType, TensorType
from tilewright.sharding.graph import Node, Use, ops_of
from tilewright.sharding.rules import alike

_LOAD, _STORE = "bufferization.to_tensor", "bufferization.materialize_in_destination"


def _is_variable(op: Operation) -> bool:
    return op.name == "memref.global" and "constant" not in op.attributes


def partners(module: Operation, name: str) -> list[str]:
    """The other public functions that share globals with one, directly or through each other."""
    table = symbols.symbol_table(module)
    if not any(map(_is_variable, table.values())):
        return []
    named = {key: {r.name for r in symbols.references(op)} & {*table} for key, op in table.items()}

    def variables(function: str) -> set[str]:
        found, pending = {function}, [function]
        while pending:
            pending += (more := named[pending.pop()] - found)
            found |= more
        return {each for each in found if _is_variable(table[each])}

    public = (n for n, op in func.functions(module).items() if symbols.is_public(op))
    others = {n: variables(n) for n in public if n != name and not func.is_declaration(table[n])}
    shared, joined = variables(name), list[str]()
    while more := [n for n, own in others.items() if own & shared]:
        shared = shared.union(*map(others.pop, more))
        joined += more
    return sorted(joined)


def raise_variables(module: Operation, functions: Sequence[Operation]) -> None:
    plain = {op for function in functions for op in ops_of(function)}
    buffers: dict[str, list[Operation]] = defaultdict(list)
    for op in module.walk():
        if op.name == "memref.get_global":
            buffers[op.attributes["name"].name].append(op)
    for definition in filter(_is_variable, module.children()):
        name, memory = definition.attributes["sym_name"], definition.attributes["type"]
        type = TensorType(memory.shape, memory.element)
        users = [user for buffer in buffers[name] for user in buffer.result.users]
        is_plain = memory == MemRefType(type.shape, type.element) and plain.issuperset(users)
        if type.rank and users and is_plain and all(_moves_all(user, type) for user in users):
            _raise(definition, type, users)
            for op in (*buffers[name], definition):
                op.erase()


def _moves_all(op: Operation, type: TensorType) -> bool:
    if op.name == _LOAD:
        return op.result.type == type and "writable" not in op.attributes
    return op.name == _STORE and op.operands[0].type == type


def _raise(definition: Operation, type: TensorType, accesses: Sequence[Operation]) -> None:
    own = definition.attributes
    attributes = {"sym_name": own["sym_name"], "sym_visibility": "private", "is_mutable": UNIT}
    if (value := own.get("initial_value", own.get(STARTS_AS, UNIT))) is not UNIT:
        attributes["initial_value"] = value
    Builder.before(definition).op("util.global", attributes={**attributes, "type": type})
    for op in accesses:
        b, named = Builder.before(op), {"global": SymbolRef(own["sym_name"])}
        if op.name == _LOAD:
            op.replace_with(b.op("util.global.load", [], [type], named).results)
        else:
            b.op("util.global.store", [op.operands[0]], [], named)
            op.erase()


def accesses_of(module: Operation, split: Collection[str] = ()) -> dict[Operation, list[Operation]]:
    """The loads and the stores of each `util.global` that is a static tensor, or is `split`."""
    found: dict[Operation, list[Operation]] = {}
    for op in module.children():
        type = op.attributes.get("type") if op.name == "util.global" else None
        if isinstance(type, TensorType) and (
            type.count is not None or op.attributes["sym_name"] in split
        ):
            found[op] = []
    with symbols.frozen_symbols():
        for op in module.walk() if found else ():
            if op.name in global_values.LOADS + global_values.STORES:
                found.get(global_values.global_of(op), []).append(op)
    return found


def variable_nodes(module: Operation, functions: Sequence[Operation]) -> list[Node]:
    """In an order that does not depend on which function was asked for."""
    order = {op: n for n, op in enumerate(op for f in functions for op in ops_of(f))}
    nodes = []
    for definition, accesses in accesses_of(module).items():
        ops = sorted(accesses, key=order.__getitem__)
        stores = tuple(Use(op, 0) for op in ops if not op.results)
        loads = tuple(op.result for op in ops if op.results)
        rule = alike(definition.attributes["type"].shape, len(stores), len(loads))
        nodes.append(Node(definition, rule, stores, loads))
    return sorted(nodes, key=lambda node: node.op.attributes["sym_name"])
