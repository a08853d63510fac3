"""The stablehlo dialect, which JAX and XLA write. `passes/stablehlo` gives its ops a meaning."""

from tilewright.dialects.stablehlo import (  # noqa: F401
    collectives,
    control,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    transforms,
)
