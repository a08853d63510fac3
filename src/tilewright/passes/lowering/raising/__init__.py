"""Raises a program's own simple loops to structured ops, so that they get the ordinary kernels.

    for i, j:                                   t = fill(0)
        s = 0                                   t = generic (i, j, k) -> t[i, j] + a[i, k] * b[k, j]
        for k: s += a[i, k] * b[k, j]     ->    c = generic (i, j) -> t[i, j]
        c[i, j] = s

`reading` cuts a nest into statements, `legality` tells whether each may run all its trips before
the next, and `building` makes a generic of each. What only the run can tell, such as whether all
indices are in bounds, chooses between those and the loop itself, which keeps its own errors.
"""

from __future__ import annotations

from tilewright.ir import Operation

_HOLDERS = ("builtin.", "func.", "util.", "scf.", "tilewright.parallel")


def raise_loops(module: Operation) -> None:
    """Rewrite nests of `scf.for` over the elements of arrays as structured ops."""
    for op in module.children():
        if op.name == "scf.for" and _raised(op):
            continue
        if op.name.startswith(_HOLDERS):
            raise_loops(op)


def _raised(op: Operation) -> bool:
    from tilewright.passes.lowering.raising import building, legality, reading  # few need them

    nest = reading.nest_of(op)
    if nest is None or not legality.can_distribute(nest) or not building.pays(nest):
        return False
    building.replace(nest)
    return True
