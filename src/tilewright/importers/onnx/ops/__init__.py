"""The lowerings of ONNX's ops. Each module imported here adds its own to the one table."""

from tilewright.importers.onnx.ops import (
    attention,  # noqa: F401
    control,  # noqa: F401
    detection,  # noqa: F401
    indexing,  # noqa: F401
    older,  # noqa: F401
    pointwise,  # noqa: F401
    products,  # noqa: F401
    quantised,  # noqa: F401
    random,  # noqa: F401
    recurrent,  # noqa: F401
    reductions,  # noqa: F401
    resizing,  # noqa: F401
    shapes,  # noqa: F401
    signals,  # noqa: F401
    windows,  # noqa: F401
)
