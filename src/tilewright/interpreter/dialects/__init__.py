"""The meaning of each op, dialect by dialect. Importing this package registers them."""

from tilewright.interpreter.dialects import (  # noqa: F401
    affine,
    arith,
    bufferization,
    builtin,
    cf,
    check,
    complex,
    flow,
    func,
    global_values,
    index,
    linalg,
    linalg_ext,
    math,
    memref,
    scf,
    tensor,
    tilewright,
    tm_tensor,
    util,
    vector,
)
from tilewright.interpreter.dialects.affine import loops  # noqa: F401
from tilewright.interpreter.dialects.linalg import tiles  # noqa: F401
from tilewright.interpreter.dialects.linalg_ext import compound, convolutions, indexed, rows  # noqa: F401
from tilewright.interpreter.dialects.memref import buffers  # noqa: F401
from tilewright.interpreter.dialects.scf import parallel  # noqa: F401
from tilewright.interpreter.dialects.vector import compute, shapes  # noqa: F401
