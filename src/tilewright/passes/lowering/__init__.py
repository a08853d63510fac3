"""Early rewrites of whole dialects into the few ops that the later passes know.

Each pass looks through the program once, and loads its rewrites only if they have work to do.
"""

from __future__ import annotations

from tilewright.ir import Operation
from tilewright.ir.types import UnrankedType, VectorType

_LOOPS = {
    *(f"scf.{name}" for name in ("forall", "parallel", "index_switch", "execute_region")),
    *(f"affine.{name}" for name in ("for", "parallel", "if", "load", "store", "prefetch")),
    *("affine.vector_load", "affine.vector_store"),
}
_DIALECTS = ("index.", "ub.", "memref.", "bufferization.", "func.call", "util.call")


def has_stablehlo(module: Operation) -> bool:
    return any(op.name.startswith(("stablehlo.", "chlo.", "sdy.")) for op in module.walk())


def lower_stablehlo(module: Operation) -> None:
    """Rewrite stablehlo and chlo as structured ops, slices and loops, and drop sdy's hints."""
    if has_stablehlo(module):
        from tilewright.passes.stablehlo import lower_each

        for error in lower_each(module).values():
            raise error


def import_shardings(module: Operation) -> None:
    """Lower StableHLO for ranks: Shardy's ops and the collectives become the shard dialect's."""
    if has_stablehlo(module):
        from tilewright.passes.stablehlo.for_ranks import lower_for_ranks

        lower_for_ranks(module)


def lift_branches(module: Operation) -> None:
    """Turn branches into `scf.if` and `scf.while`, so that each region has one block."""
    ends = [op for op in module.walk() if op.successors or op.name == "ub.unreachable"]
    holders = [op for op in module.walk() if op.regions and len(op.regions[0].blocks) > 1]
    if ends or holders:
        from tilewright.passes.lowering.branches import lift

        for holder in dict.fromkeys([*holders, *(op.parent for op in ends if op.parent)]):
            lift(holder)


def lower_dialects(module: Operation, threaded: bool = False) -> None:
    """Rewrite other loops as `scf.for`, vectors as rank 1, and the rarer memref and index ops.

    Unranked arrays get their ranks first.

    With `threaded`, parallel loops are shared among the cpu target's threads.
    """
    ops = list(module.walk())
    if any(isinstance(value.type, UnrankedType) for op in ops for value in op.results):
        from tilewright.passes.lowering.unranked import infer_ranks

        infer_ranks(module)
        ops = list(module.walk())
    names = {op.name for op in ops}
    if names & _LOOPS or any(name.startswith(_DIALECTS) for name in names):
        from tilewright.passes.lowering import (
            library,  # noqa: F401
            loops,  # noqa: F401
            memrefs,  # noqa: F401
            parallel,
            scalars,  # noqa: F401
        )
        from tilewright.passes.lowering.table import LOWERINGS

        parallel.lower_parallel_loops(module, threaded)
        LOWERINGS.apply(module, drop_dead=False)
        ops = list(module.walk())
    if any(op.name.startswith("vector.") or _has_vectors(op) for op in ops):
        from tilewright.passes.lowering.vectors import flatten_vectors

        flatten_vectors(module)


def _has_vectors(op: Operation) -> bool:
    arguments = (v for region in op.regions for block in region.blocks for v in block.arguments)
    return any(isinstance(value.type, VectorType) for value in (*op.results, *arguments))
