"""A slice of a broadcast computes only what it holds."""

import numpy as np
import pytest
from support.programs import affine_maps
from support.twice import function

import tilewright
from tilewright.errors import RunError

HUGE = 1 << 40  # rows that no machine could hold


@pytest.mark.parametrize(
    ("cut", "type", "index"),
    [
        ("[%at, 1] [3, %count] [5, 2]", "tensor<3x?xi64>", np.ix_([7, 12, 17], [1, 3])),
        ("[%at, 2] [1, %count] [1, 1]", "tensor<?xi64>", (7, np.array([2, 3]))),
        ("[%at, 4] [%count, 1] [1, 1]", "tensor<?xi64>", (np.array([7, 8]), 4)),
    ],
)
def test_a_slice_of_a_broadcast_is_all_that_is_written(cut, type, index):
    body = f"""%c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : tensor<?xi64>
      %e = tensor.empty(%rows, %n) : tensor<?x?xi64>
      %t = linalg.generic {{indexing_maps = [{affine_maps("ij", "i", "j, i")}],
                            iterator_types = ["parallel", "parallel"]}}
          ins(%x : tensor<?xi64>) outs(%e : tensor<?x?xi64>) {{
        ^bb0(%in: i64, %unused: i64):
          %j = linalg.index 1 : index
          %row = arith.index_cast %j : index to i64
          %sum = arith.addi %in, %row : i64
          linalg.yield %sum : i64
      }} -> tensor<?x?xi64>
      %s = tensor.extract_slice %t{cut} : tensor<?x?xi64> to {type}"""
    text = function(
        "%x: tensor<?xi64>, %rows: index, %at: index, %count: index", body, {"%s": type}
    )
    compiled, x = tilewright.compile(text)["f"], np.arange(0, 500, 100)
    np.testing.assert_array_equal(compiled(x, HUGE, 7, 2), index[0] + x[index[1]])
    with pytest.raises(RunError, match="runs outside dimension 0"):
        compiled(x, 7, 7, 2)
