"""Vector maths."""

from __future__ import annotations

from tilewright.codegen.expansions import EXPANSIONS
from tilewright.ir import Operation


def expand_maths(module: Operation) -> None:
    """Replace math functions, and the ops that LLVM lacks, by plain arithmetic."""
    EXPANSIONS.apply(module)
