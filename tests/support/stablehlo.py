"""Comparing StableHLO programs with JAX's results, and with how its own MLIR reads them."""

import numpy as np
from support import outside

from tilewright import dialects
from tilewright.text import print_ir

jax = outside.module("jax")

_TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def assert_matches(found, expected):
    """Integers are equal. Floats are near, also as measured by the middle one."""
    found, expected = (jax.tree.leaves(each) for each in (found, expected))
    for actual, wanted in zip(found, map(np.asarray, expected), strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if tolerance := _TOLERANCES.get(wanted.real.dtype.name):
            actual, wanted = (x.astype(np.result_type(x.dtype, float)) for x in (actual, wanted))
            scale = np.median(abs(wanted[np.isfinite(wanted)]).tolist() or [0])
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance * (scale + 0.1))
        else:
            np.testing.assert_array_equal(actual, wanted)


def as_jax_reads(text):
    from jax.interpreters.mlir import ir, make_ir_context

    with make_ir_context():
        return ir.Module.parse(text).operation.get_asm(print_generic_op_form=True)


def assert_prints_back(text):
    """Each form that JAX prints, printed by us in each form, is the same program to both."""
    generic = as_jax_reads(text)
    for module in map(dialects.parse, (text, generic)):
        for printed in (print_ir(module), print_ir(module, generic=True)):
            assert as_jax_reads(printed) == generic
            assert print_ir(dialects.parse(printed), generic=True) == print_ir(module, generic=True)
