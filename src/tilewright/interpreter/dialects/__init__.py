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
    linalg_ext_indexed,
    linalg_ext_rows,
    math,
    memref,
    scf,
    tensor,
    tilewright,
    tm_tensor,
    util,
    vector,
    affine_loops, bufferization, complex, index, memref_more, parallel_loops, vector_more,
)
