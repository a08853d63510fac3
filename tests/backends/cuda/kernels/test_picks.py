"""Reductions that pick an element, against the interpreter, which takes the elements in order."""

import numpy as np
import pytest
from support.gpu.emulated import Emulated
from support.sweeps import sampled

import tilewright

PICK = """
func.func @f(%x: tensor<?x?xT>, %best: tensor<?xT>, %where: tensor<?xi32>)
    -> (tensor<?xT>, tensor<?xi32>) {
  %r:2 = linalg.generic {iterator_types = ["parallel", "reduction"], indexing_maps = [
        affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}
      ins(%x : tensor<?x?xT>) outs(%best, %where : tensor<?xT>, tensor<?xi32>) {
    ^bb0(%new: T, %old: T, %at: i32):
      %j = linalg.index 1 : index
      %place = arith.index_cast %j : index to i32
      %takes = TEST, %new, %old : T
      %key = KEY %new, %old : T
      %index = arith.select %takes, %place, %at : i32
      linalg.yield %key, %index : T, i32
  } -> (tensor<?xT>, tensor<?xi32>)
  return %r#0, %r#1 : tensor<?xT>, tensor<?xi32>
}"""
SELECT = "arith.select %takes,"
CASES = [
    ("f32", "arith.cmpf ogt", "arith.maximumf"),
    ("i8", "arith.cmpi ule", SELECT),
    ("f16", "arith.cmpf oge", SELECT),
    ("f64", "arith.cmpf ult", SELECT),
    ("f32", "arith.cmpf olt", "arith.minnumf"),
    ("i64", "arith.cmpi sgt", "arith.maxsi"),
]


@pytest.mark.parametrize(("type", "test", "key"), sampled(CASES[:2], CASES))
def test_a_block_gives_what_the_body_does_in_order(type, test, key):
    text = PICK.replace("TEST", test).replace("KEY", key).replace("T", type)
    ours, reference = Emulated(text), tilewright.compile(text, target="interpreter")["f"]
    dtype, rng = f"{type[0]}{int(type[1:]) // 8}", np.random.default_rng(0)
    for length in (0, 1, 37, 300):
        x, best = (rng.integers(-9, 9, shape).astype(dtype) for shape in ((6, length), 6))
        if type[0] == "f":
            x[0], best[0] = rng.choice([0.0, -0.0], length), -0.0
            x[1, length // 2 :: 40], best[2] = np.nan, np.nan
        arguments = x, best, np.full(6, -1, np.int32)
        found, expected = ours(*arguments), reference(*arguments)
        np.testing.assert_array_equal(found, expected)
        if "numf" not in key:  # which may give either zero
            assert np.signbit(found[0][0]) == np.signbit(expected[0][0])
        assert len(ours.launched("pick")) == 1
    ours.assert_no_spills()
