"""Small integer weights get a kernel whose instruction would saturate for larger ones."""

import numpy as np
import pytest
from support.chips import compiled
from support.guarded import call_guarded
from support.programs import affine_maps, tensor
from support.weights import with_weights

from tilewright.backends.function import profile

ROWS, DEPTH, COLUMNS = 131, 301, 109


def product(cast, rows):
    a, w, y = tensor([rows, DEPTH], "i8"), tensor([DEPTH, COLUMNS], "i8"), [rows, COLUMNS]
    y = tensor(y, "i32")
    return f"""func.func @f(%a: {a}, %start: {y}) -> {y} {{
      LOAD
      %y = linalg.generic {{indexing_maps = [{affine_maps("mnk", "m, k", "k, n", "m, n")}],
                            iterator_types = ["parallel", "parallel", "reduction"]}}
          ins(%a, %w : {a}, {w}) outs(%start : {y}) {{
        ^bb0(%u: i8, %v: i8, %sum: i32):
          %left = arith.{cast} %u : i8 to i32
          %right = arith.extsi %v : i8 to i32
          %p = arith.muli %left, %right : i32
          %s = arith.addi %sum, %p : i32
          linalg.yield %s : i32
      }} -> {y}
      return %y : {y}
    }}"""


@pytest.mark.parametrize("outlier", [64, 65, -65, -128])
@pytest.mark.parametrize(("cast", "dtype"), [("extui", np.uint8), ("extsi", np.int8)])
def test_the_bound_weights_choose_the_kernel(cast, dtype, outlier):
    """One text, and so one compilation, serves all weights. The values are those that saturate."""
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a = rng.choice(np.array([limits.min, limits.max, limits.max, 1], dtype), (ROWS, DEPTH))
    w = rng.choice(np.int8([-64, -64, 64, 64, 3]), (DEPTH, COLUMNS))
    w[-3:, -1] = outlier
    text = with_weights(product(cast, ROWS), {"w": w})
    function = compiled(text, chip="haswell", threads=3, parameters={"w": w})
    arrays = a.view(np.int8), rng.integers(-9, 9, (ROWS, COLUMNS), np.int32)
    expected = (a.astype(float) @ w + arrays[1]).astype(np.int32)
    for found in call_guarded(function, arrays, expected):
        np.testing.assert_array_equal(found, expected)
    ran = " ".join(kernel.plan for kernel in profile(function, arrays) if kernel.launches)
    assert ("vpmaddubsw" in ran, "vpmaddwd" in ran) == (outlier == 64, outlier != 64)
