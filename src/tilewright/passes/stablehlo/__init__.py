"""Rewrites StableHLO as structured ops, slices and loops. Each module adds rules to one table."""

from __future__ import annotations

from tilewright.errors import Error
from tilewright.ir import Operation
from tilewright.passes.inline import inline
from tilewright.passes.stablehlo import (
    calls,
    collectives,  # noqa: F401
    control,  # noqa: F401
    fourier,  # noqa: F401
    indexing,  # noqa: F401
    matrices,  # noqa: F401
    norms,  # noqa: F401
    orderings,  # noqa: F401
    pointwise,  # noqa: F401
    products,  # noqa: F401
    quantized,  # noqa: F401
    random_bits,  # noqa: F401
    reductions,  # noqa: F401
    shapes,  # noqa: F401
    shardings,  # noqa: F401
    windows,  # noqa: F401
)
from tilewright.passes.stablehlo.lowering import lower_inside


def lower_each(module: Operation) -> dict[Operation, Error]:
    """Lowers each function of a module that can be. Gives the error of each that cannot."""
    calls.spell_calls(module)
    inline(module)  # so that a rule sees the constants and the sizes that its operands are
    errors = {}
    for op in module.children():
        try:
            lower_inside(op)
        except Error as error:
            errors[op] = error
    return errors
