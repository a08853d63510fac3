"""Passes a gpu.launch the globals that can change, of which outlining would give it copies."""

from __future__ import annotations

from tilewright.dialects import func
from tilewright.dialects.gpu import attributes as g
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary.outlining import launches
from tilewright.ir import Builder, Operation, symbols
from tilewright.passes.inline import inline
from tilewright.passes.lowering import lift_branches


def pass_globals(module: Operation) -> None:
    found = _host_launches(module)
    if any(map(_uses_in_callees, found)):
        lift_branches(module)
        inline(module)
        found = _host_launches(module)
    for launch in found:
        for use in _uses_in_callees(launch):
            raise use.error(
                "is in a function that a gpu.launch calls and that cannot be inlined: "
                "pass the memref as an argument, or make the global constant",
                UnsupportedError,
            )
        for use in list(filter(_is_shared, launch.walk())):
            use.replace_with(Builder.before(launch).insert(use.clone({})).results)


def _host_launches(module: Operation) -> list[Operation]:
    return [launch for op in func.functions(module).values() for launch in launches(op)]


def _is_shared(op: Operation) -> bool:
    """Whether it gets a global that the host or another kernel may change or read."""
    if op.name != "memref.get_global" or g.in_workgroup(op.result.type):
        return False
    definition = symbols.lookup(op, op.attributes["name"])
    return definition is not None and "constant" not in definition.attributes


def _uses_in_callees(launch: Operation) -> list[Operation]:
    reached = [launch]
    for caller in reached:
        callees = {func.callee(op): None for op in caller.walk() if op.name in func.CALLS}
        reached += [callee for callee in callees if callee not in reached]
    return [op for callee in reached[1:] for op in callee.walk() if _is_shared(op)]
