"""A read that moves to the device still sees what it would have seen in its own place."""

import numpy as np
import pytest
from support.gpu.emulated import Emulated

import tilewright

ARRAY, SLICE = "memref<1x4x1xf32>", "memref<1x2x1xf32, strided<[4, 1, 1], offset: ?>>"
CONSTANTS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %seven = arith.constant 7.0 : f32
"""
WRITERS = {  # each fills %a with 7
    "launch": f"""
      gpu.launch blocks(%i, %j, %k) in (%l = %c1, %m = %c1, %n = %c1)
          threads(%x, %y, %z) in (%sx = %c4, %sy = %c1, %sz = %c1) {{
        memref.store %seven, %a[%c0, %x, %c0] : {ARRAY}
        gpu.terminator
      }}""",
    "call": f"func.call @fill(%a, %c4) : ({ARRAY}, index) -> ()",
    "attention": f"""
      %q = memref.alloc() : {ARRAY}
      linalg.fill ins(%seven : f32) outs(%q : {ARRAY})
      iree_linalg_ext.attention {{indexing_maps = [
          affine_map<(b, m, h, k, n) -> (b, m, h)>, affine_map<(b, m, h, k, n) -> (b, k, h)>,
          affine_map<(b, m, h, k, n) -> (b, k, n)>, affine_map<(b, m, h, k, n) -> ()>,
          affine_map<(b, m, h, k, n) -> (b, m, n)>]}}
          ins(%q, %q, %q, %seven : {ARRAY}, {ARRAY}, {ARRAY}, f32) outs(%a : {ARRAY}) {{
        ^bb0(%score: f32):
          iree_linalg_ext.yield %score : f32
      }}""",
}
FILL = f"""func.func private @fill(%a: {ARRAY}, %n: index) {{
  {CONSTANTS}
  %more = arith.cmpi sgt, %n, %c0 : index
  scf.if %more {{
    %last = arith.subi %n, %c1 : index
    memref.store %seven, %a[%c0, %last, %c0] : {ARRAY}
    func.call @fill(%a, %last) : ({ARRAY}, index) -> ()
  }}
  return
}}"""
READERS = f"""func.func @f(%a: {ARRAY}, %at: tensor<index>) -> (tensor<2xf32>, tensor<1x2x1xf32>) {{
  {CONSTANTS}
  %old = memref.load %a[%c0, %c1, %c0] : {ARRAY}
  %start = tensor.extract %at[] : tensor<index>
  %cut = memref.subview %a[0, %start, 0] [1, 2, 1] [1, 1, 1] : {ARRAY} to {SLICE}
  WRITER
  %before = memref.alloc() : memref<2xf32>
  scf.for %place = %c0 to %c2 step %c1 {{
    memref.store %old, %before[%place] : memref<2xf32>
  }}
  %after = memref.alloc() : memref<1x2x1xf32>
  linalg.add ins(%cut, %cut : {SLICE}, {SLICE}) outs(%after : memref<1x2x1xf32>)
  %r = bufferization.to_tensor %before restrict : memref<2xf32> to tensor<2xf32>
  %s = bufferization.to_tensor %after restrict : memref<1x2x1xf32> to tensor<1x2x1xf32>
  return %r, %s : tensor<2xf32>, tensor<1x2x1xf32>
}}"""
CHECKED = f"""func.func @f(%a: {ARRAY}, %ok: tensor<i1>) {{
  {CONSTANTS}
  %holds = tensor.extract %ok[] : tensor<i1>
  cf.assert %holds, "refused"
  WRITER
  return
}}"""


@pytest.mark.parametrize("writer", WRITERS)
def test_no_read_or_check_moves_across_a_write(writer):
    readers, checked = (
        Emulated(FILL + text.replace("WRITER", WRITERS[writer])) for text in (READERS, CHECKED)
    )
    a = np.arange(4, dtype=np.float32).reshape(1, 4, 1)
    before, after = readers(a.copy(), np.array(1))
    assert (before.tolist(), after.ravel().tolist()) == ([1, 1], [14, 14])
    with pytest.raises(tilewright.Error, match="refused"):
        checked(a, np.array(False))
    assert a.ravel().tolist() == [0, 1, 2, 3]


INNER_LOOPS = {
    "sort": f"""iree_linalg_ext.sort dimension(1) outs(%a : {ARRAY}) {{
      ^bb0(%x: f32, %y: f32):
        %keeps = arith.cmpf ogt, %x, %y : f32
        iree_linalg_ext.yield %keeps : i1
    }}""",
    "body": f"""%own = memref.alloc() : memref<2xf32>
    linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
        outs(%own : memref<2xf32>) {{
      ^bb0(%old: f32):
        scf.for %place = %c0 to %c4 step %c1 {{
          memref.store %seven, %a[%c0, %place, %c0] : {ARRAY}
        }}
        linalg.yield %seven : f32
    }}""",
}


@pytest.mark.parametrize("holder", INNER_LOOPS)
def test_a_failed_check_stops_loops_inside_other_kernels(holder):
    a = np.arange(4, dtype=np.float32).reshape(1, 4, 1)
    function = Emulated(CHECKED.replace("WRITER", INNER_LOOPS[holder]))
    with pytest.raises(tilewright.Error, match="refused"):
        function(a, np.array(False))
    assert a.ravel().tolist() == [0, 1, 2, 3]
    function(a, np.array(True))
    assert a.ravel().tolist() == ([3, 2, 1, 0] if holder == "sort" else [7] * 4)


LOOKUP = """util.global private mutable @total = dense<0.0> : tensor<4xf32>
func.func @f(%at: tensor<4xindex>, %table: tensor<4xf32>, %sums: memref<4xf32>) -> tensor<4xf32> {
  %found = tensor.generate {
    ^bb0(%i: index):
      %place = tensor.extract %at[%i] : tensor<4xindex>
      %x = tensor.extract %table[%place] : tensor<4xf32>
      tensor.yield %x : f32
  } : tensor<4xf32>
  %own = bufferization.to_buffer %found read_only : tensor<4xf32> to memref<4xf32>
  linalg.add ins(%own, %sums : memref<4xf32>, memref<4xf32>) outs(%sums : memref<4xf32>)
  %old = util.global.load @total : tensor<4xf32>
  %new = arith.addf %old, %found : tensor<4xf32>
  util.global.store %new, @total : tensor<4xf32>
  return %new : tensor<4xf32>
}"""


def test_kernels_after_a_fault_leave_memrefs_and_globals_as_they_were():
    function, table, sums = Emulated(LOOKUP), np.float32([1, 2, 3, 4]), np.zeros(4, np.float32)
    with pytest.raises(tilewright.Error, match="index 9 is out of bounds"):
        function(np.array([0, 1, 9, 2]), table, sums)
    total = function(np.arange(4), table, sums)
    assert total.tolist() == sums.tolist() == [1, 2, 3, 4]
