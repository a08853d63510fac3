"""gpu-launch-sink-index-computations: a kernel computes what it would otherwise be passed."""

from __future__ import annotations

from typing import Any

from tilewright.gpu.binary.outlining import captured, launches
from tilewright.ir import Builder, Operation

_CHEAP = {
    *("memref.dim", "arith.select", "arith.cmpi", "ub.poison"),
    *(f"{dialect}.constant" for dialect in ("arith", "index", "index.bool", "complex")),
    *(f"llvm.mlir.{name}" for name in ("constant", "zero", "undef", "poison", "addressof")),
}


def sink_index_computations(root: Operation) -> None:
    """Copy constants, sizes, comparisons and selects into each gpu.launch that uses them."""
    for launch in launches(root):
        inside, b = set(launch.descendants()), Builder(launch.body, launch.body.first)
        mapping: dict[Any, Any] = {}
        for op in _to_sink(launch):
            copy = b.insert(op.clone(mapping))
            for old, new in zip(op.results, copy.results):
                old.replace_uses(new, [user for user in old.users if user in inside])


def _to_sink(launch: Operation) -> list[Operation]:
    """The cheap ops that need no value which the kernel does not get anyway, makers first."""
    values = captured(launch)
    passed, chosen = set(values), dict[Operation, None]()

    def sinks(op: Operation | None) -> bool:
        if op is None or op.name not in _CHEAP:
            return False
        if op not in chosen and all(sinks(value.op) or value in passed for value in op.operands):
            chosen[op] = None
        return op in chosen

    for value in values:
        sinks(value.op)
    return list(chosen)
