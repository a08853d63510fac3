"""The special functions in f64, against SciPy."""

import numpy as np
import pytest
from support import outside

from tilewright.backends.base import Options
from tilewright.build import special
from tilewright.build.elementwise import each
from tilewright.compiler.program import compile_module
from tilewright.importers.main import Main
from tilewright.ir.types import F64, TensorType

scipy = outside.module("scipy.special")
RANDOM = np.random.default_rng(0)
WIDE = np.concatenate([RANDOM.normal(size=60) * scale for scale in (1e-9, 1, 30)] + [[1e9, 1e200]])
SHARES = np.concatenate([RANDOM.random(60), 10.0 ** -RANDOM.uniform(0, 300, 60), [0, 1, 2, np.nan]])
SIZES = 10.0 ** RANDOM.uniform(-3, 4, (2, 90))
NEAR = SIZES[0], SIZES[0] * RANDOM.uniform(0.9, 1.1, 90)

CASES = {
    "lgamma": (special.lgamma, scipy.gammaln, [[*WIDE, 0, -3, 1, 2, np.inf]]),
    "digamma": (special.digamma, scipy.digamma, [[*WIDE, 0, -3, np.inf]]),
    "trigamma": (special.trigamma, lambda x: scipy.polygamma(1, x), [abs(WIDE)]),
    "zeta": (special.zeta, scipy.zeta, [1 + SIZES[0] / 500, SIZES[1]]),
    "erfcx": (special.erfcx, scipy.erfcx, [WIDE]),
    "erfinv": (special.erfinv, scipy.erfinv, [[*SHARES, *(SHARES - 1)]]),
    "quantile": (special.normal_quantile, scipy.ndtri, [SHARES]),
    "i0e": (lambda x: special.scaled_bessel_i(0, x), scipy.i0e, [WIDE]),
    "i1e": (lambda x: special.scaled_bessel_i(1, x), scipy.i1e, [WIDE]),
    "lower gamma": (
        lambda *x: special.incomplete_gammas(*x)[0],
        scipy.gammainc,
        np.hstack([SIZES, NEAR]),
    ),
    "upper gamma": (
        lambda *x: special.incomplete_gammas(*x)[1],
        scipy.gammaincc,
        np.hstack([SIZES, NEAR]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_function(name):
    ours, theirs, inputs = CASES[name]
    main, inputs = Main(), [np.array(x, np.float64) for x in inputs]
    first, *rest = (main.argument(TensorType(x.shape, F64)) for x in inputs)
    module = main.finish([each(main.e, first, ours, *rest)])
    found = compile_module(module, Options())["main"](*inputs)
    np.testing.assert_allclose(found, theirs(*inputs), rtol=1e-9, atol=1e-300)
