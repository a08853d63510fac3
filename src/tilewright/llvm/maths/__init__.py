"""The functions of the math dialect in f32 and f64, as arithmetic that runs on whole vectors.

docs/numerics.md gives their bounds, which hold whether or not the chip fuses `e.fma`. A product
that feeds a sum is exact or is written as `e.fma`, so LLVM has no choice that changes the bits.
Each module imported here adds its functions to the one table.
"""

from __future__ import annotations

from tilewright.ir import Operation, Rewrites
from tilewright.llvm.complex_vectors import COMPLEX_VECTORS
from tilewright.llvm.expansions import EXPANSIONS
from tilewright.llvm.maths import (
    arcs,  # noqa: F401
    circular,  # noqa: F401
    error_functions,  # noqa: F401
    exponentials,  # noqa: F401
    logarithms,  # noqa: F401
    powers,  # noqa: F401
    remainders,  # noqa: F401
)
from tilewright.llvm.maths.table import APPROXIMATIONS


def expand_maths(module: Operation) -> None:
    """Replace math functions, and the ops that LLVM lacks, by plain arithmetic."""
    Rewrites(EXPANSIONS, COMPLEX_VECTORS, APPROXIMATIONS).apply(module)
