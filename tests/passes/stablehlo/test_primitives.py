"""Random uses of JAX's primitives give what XLA gives, and their text reads back."""

import os
import zlib

import numpy as np
import pytest
from support import outside
from support.jax_cases import CASES, WITHOUT_LAPACK, Draw, jax
from support.stablehlo import assert_matches, assert_prints_back

import tilewright

SEEDS = int(os.environ.get("TILEWRIGHT_TEST_SEEDS", "1"))
ON_THE_EMULATOR = {
    "gather",
    "scatter_add",
    "dot_general",
    "reduce_window",
    "cumsum",
    "sort",
    "loops",
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_it_gives_what_jax_gives(name, seed):
    with jax.enable_x64():
        f, arguments = CASES[name](Draw(seed, zlib.crc32(name.encode())))
        traced, expected = jax.jit(f).trace(*arguments), jax.jit(f)(*arguments)
        lowered = traced.lower(lowering_platforms=("tpu" if name in WITHOUT_LAPACK else "cpu",))
    if not seed:
        assert_prints_back(lowered.as_text())
    emulated = ["cuda-emulator"] if seed or name in ON_THE_EMULATOR else []
    for target in ("interpreter", "cpu", *emulated):
        assert_matches(tilewright.compile(lowered, target)["main"](*arguments), expected)


def test_erf_inv_of_f32_is_within_an_ulp_and_a_half():
    sizes = np.concatenate(
        [np.linspace(0, 1, 20001), 1 - np.arange(999) / 2**24, 0.1 ** np.arange(30)]
    )
    x = np.float32([*sizes, *-sizes, 1.5, np.nan])
    exact = outside.module("scipy.special").erfinv(x.astype(float))
    found = tilewright.compile(jax.jit(jax.lax.erf_inv).lower(x))["main"](x)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    ulps = abs(found[finite] - exact[finite]) / np.spacing(abs(found[finite]))
    assert ulps.max() < 1.5


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_large_complex_products_match(target):
    def f(a, b, image, kernel):
        return a @ b, jax.lax.conv(image, kernel, (1,), "SAME")

    shapes = (2, 9, 5), (2, 5, 17), (8, 3, 6), (9, 3, 2)
    arguments = [Draw(0).array(shape, "complex64") for shape in shapes]
    main = tilewright.compile(jax.jit(f).lower(*arguments), target)["main"]
    assert_matches(main(*arguments), f(*arguments))
