"""Loops that write to computed places, against NumPy's loops in order."""

import numpy as np
import pytest
from support import outside
from support.gpu.emulated import Emulated
from support.gpu.traffic import RECORD, traffic
from support.sweeps import IS_FULL

import tilewright

SCATTER = """
func.func @f(%new: tensor<?x?xf32>, %at: tensor<?x1xi32>, %table: tensor<?x?xf32>)
    -> tensor<?x?xf32> {
  %r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
      ins(%new, %at : tensor<?x?xf32>, tensor<?x1xi32>) outs(%table : tensor<?x?xf32>) {
    ^bb0(%x: f32, %old: f32):
      BODY
  } -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}"""
UPDATES = {
    "iree_linalg_ext.yield %x : f32": lambda old, x: x,
    "%y = arith.subf %x, %old : f32\n iree_linalg_ext.yield %y : f32": lambda old, x: x - old,
}


@pytest.mark.parametrize("body", UPDATES, ids=["overwrite", "in order"])
def test_updates_of_one_place_keep_their_order(body):
    function, rng = Emulated(SCATTER.replace("BODY", body)), np.random.default_rng(0)
    for count, rows, width in ((40, 7, 1), (9, 5, 70), (33, 300, 3), (0, 2, 2), (3, 2, 0)):
        new, table = (rng.standard_normal((n, width), np.float32) for n in (count, rows))
        at, expected = rng.integers(rows, size=(count, 1), dtype=np.int32), table.copy()
        for (row,), x in zip(at, new):
            expected[row] = UPDATES[body](expected[row], x)
        with traffic(function.device) as seen:
            np.testing.assert_array_equal(function(new, at, table), expected)
        assert len(seen.reads) <= 2
        assert len(function.launched("scatter")) == 1 and not function.launched("serial")
    function(np.ones((1, 640), "f"), np.int32([[1]]), np.ones((2, 640), "f"))
    assert function.launched("scatter")[0].named("st.global").executions == 640 // 32
    for wrong in (-1, 5):
        with pytest.raises(tilewright.Error, match=f"index {wrong} is out of bounds"):
            function(np.ones((2, 70), "f"), np.int32([[0], [wrong]]), np.ones((5, 70), "f"))
    function.assert_no_spills()


LOOP = """
func.func @f(%at: memref<?xindex>, %from: memref<?xi32>, %to: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %three = arith.constant 3 : i32
  %n = memref.dim %at, %c0 : memref<?xindex>
  scf.for %i = %c0 to %n step %c1 {
    %start = memref.load %at[%i] : memref<?xindex>
    scf.for %j = %c0 to %c4 step %c1 {
      %place = arith.addi %start, %j : index
      %x = memref.load %from[%i] : memref<?xi32>
      %old = memref.load %to[READ] : memref<?xi32>
      %tripled = arith.muli %old, %three : i32
      %y = arith.addi %tripled, %x : i32
      memref.store %y, %to[%place] : memref<?xi32>
    }
  }
  return
}"""


@pytest.mark.parametrize(
    ("read", "is_shared", "kind"),
    [("%place", False, "scatter"), ("%place", True, "serial"), ("%j", False, "serial")],
)
def test_windows_may_overlap_but_a_loop_that_reads_elsewhere_runs_in_one_thread(
    read, is_shared, kind
):
    function, rng = Emulated(LOOP.replace("READ", read)), np.random.default_rng(1)
    at, memory = rng.integers(9, size=10), rng.integers(5, size=24, dtype=np.int32)
    expected, first = memory.copy(), 2 if is_shared else 12
    for i, start in enumerate(at):
        for j in range(4):
            old = expected[start + j if read == "%place" else j]
            expected[start + j] = 3 * old + expected[first + i]
    function(at, memory[first:], memory[:12])
    np.testing.assert_array_equal(memory, expected)
    assert [report.kernel.partition("_")[0] for report in function.reports] == [kind]


UPDATE_SLICE = """
func.func @f(%cache: tensor<2x9x8xf32>, %new: tensor<2x3x8xf32>, %at: tensor<i32>)
    -> tensor<2x9x8xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r = stablehlo.dynamic_update_slice %cache, %new, %zero, %at, %zero
    : (tensor<2x9x8xf32>, tensor<2x3x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>)
    -> tensor<2x9x8xf32>
  return %r : tensor<2x9x8xf32>
}"""


def test_the_host_does_not_read_the_position_of_an_update():
    function, rng = Emulated(UPDATE_SLICE), np.random.default_rng(2)
    cache, new = (rng.standard_normal((2, n, 8), np.float32) for n in (9, 3))
    for at in (-2, 0, 5, 8):
        expected, start = cache.copy(), np.clip(at, 0, 6)
        expected[:, start : start + 3] = new
        with traffic(function.device) as seen:
            np.testing.assert_array_equal(function(cache, new, np.int32(at)), expected)
        assert seen.reads == [RECORD, cache.nbytes]
        (report,) = function.launched("scatter")
        assert report.named("st.global").executions == -(-new.size // 32)  # whole warps


CHECKED = """
util.global private mutable @state = dense<0> : tensor<4xi32>
func.func @f(%ok: tensor<i1>) -> tensor<4xi32> {
  %holds = tensor.extract %ok[] : tensor<i1>
  cf.assert %holds, "refused"
  %old = util.global.load @state : tensor<4xi32>
  %one = arith.constant dense<1> : tensor<4xi32>
  %new = arith.addi %old, %one : tensor<4xi32>
  STORE
  return %new : tensor<4xi32>
}"""


@pytest.mark.parametrize("stores", [True, False])
def test_a_check_that_fails_leaves_the_state_as_it_was(stores):
    store = "util.global.store %new, @state : tensor<4xi32>" if stores else ""
    function = Emulated(CHECKED.replace("STORE", store))
    with pytest.raises(tilewright.Error, match="refused"):
        function(np.array(False))
    with traffic(function.device) as seen:
        assert function(np.array(True)).tolist() == [1] * 4
    assert (1 in seen.reads) == stores


@pytest.mark.skipif(not IS_FULL, reason="only in a full sweep")
@pytest.mark.parametrize("width", [3, 70])
def test_the_scatters_of_pytorch(width):
    torch = outside.module("torch")
    torch.manual_seed(0)
    x, new = torch.randn(6, width).double(), torch.randn(20, width).double()
    rows, each = torch.randint(6, (20,)), torch.randint(6, (20, width))
    for forward in (
        lambda x, new, rows, each: x.index_add(0, rows, new),
        lambda x, new, rows, each: x.scatter_add(0, each, new),
        lambda x, new, rows, each: x.scatter_reduce(0, each, new, "amax"),
        lambda x, new, rows, each: x.index_put((rows, each[:, 0] % 3), new[:, 0], accumulate=True),
    ):
        model = type("Model", (torch.nn.Module,), {"forward": staticmethod(forward)})()
        exported = torch.export.export(model, (x, new, rows, each))
        main = tilewright.compile(exported, target="cuda-emulator")["main"]
        reports = tilewright.backends.cuda.backend.emulator("sm_80").reports
        reports.clear()
        np.testing.assert_allclose(main(x, new, rows, each), model(x, new, rows, each), 1e-12)
        kinds = [report.kernel.partition("_")[0] for report in reports]
        assert kinds.count("scatter") == 1 and "serial" not in kinds
