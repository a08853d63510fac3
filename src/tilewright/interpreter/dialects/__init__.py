"""The meaning of each op: one module for each dialect. Importing this package registers them."""

from tilewright.interpreter.dialects import (  # noqa: F401
    affine,
    arith,
    builtin,
    cf,
    check,
    flow,
    func,
    linalg,
    linalg_ext,
    math,
    memref,
    scf,
    tensor,
    tilewright,
    util,
    vector,
)
