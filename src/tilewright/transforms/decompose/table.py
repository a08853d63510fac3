"""The table of decompositions, which each file of this package adds to."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.ir import Operation, Rewrites, Value
from tilewright.transforms.emitter import Emitter

DECOMPOSITIONS = Rewrites()
Decomposition = Callable[[Emitter, Operation], Sequence[Value] | None]
"""Gives the values that replace the op's results, or None to leave the op as it is."""


def on(*names: str) -> Callable[[Decomposition], Decomposition]:
    """Adds a decomposition. The ops that it makes are decomposed in their turn."""

    def add(rewrite: Decomposition) -> Decomposition:
        DECOMPOSITIONS.on(*names)(lambda _, op: rewrite(Emitter.before(op), op))
        return rewrite

    return add
