"""The lowerings of ATen's ops. Each module imported here adds its own to the one table."""

from tilewright.importers.pytorch.ops import (
    attention,  # noqa: F401
    control,  # noqa: F401
    convolutions,  # noqa: F401
    counting,  # noqa: F401
    factories,  # noqa: F401
    indexing,  # noqa: F401
    layers,  # noqa: F401
    orderings,  # noqa: F401
    pointwise,  # noqa: F401
    pooling,  # noqa: F401
    products,  # noqa: F401
    quantised,  # noqa: F401
    recurrent,  # noqa: F401
    reductions,  # noqa: F401
    resizing,  # noqa: F401
    special,  # noqa: F401
    views,  # noqa: F401
)
