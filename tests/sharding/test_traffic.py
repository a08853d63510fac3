"""Annotated programs that move less than a gather would: tables, partial sums and several grids."""

import numpy as np
import pytest
from support.sharding import ranks as support

from tilewright.errors import Error, RunError

RANDOM = np.random.default_rng(0)


def split(value, type, axes="[[0]]", grid="g", more=""):
    return (
        f"{value}_s = shard.sharding @{grid} split_axes = {axes} : !shard.sharding\n"
        f"{value}_split = shard.shard {value} to {value}_s {more} : {type}\n"
    )


def moved(text, ranks):
    return [(x["name"], x["received_bytes"]) for x in support.report(text, ranks)["collectives"]]


def check(text, ranks, *arguments, tolerance=0):
    found = support.in_process(text, ranks)["f"](*arguments)
    expected = support.on_one_device(text)["f"](*arguments)
    if tolerance:
        support.assert_same(found, expected, tolerance)
    else:
        assert found.tobytes() == expected.tobytes()


def lookup(element):
    table, rows = f"tensor<1001x3x{element}>", f"tensor<4x3x{element}>"
    return f"""shard.grid @g(shape = ?)
    func.func @f(%table: {table}, %ids: tensor<4xi64>) -> {rows} {{
      {split("%table", table)}
      %e = tensor.empty() : {rows}
      %r = linalg.generic {{
          indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}} ins(%ids : tensor<4xi64>) outs(%e : {rows}) {{
      ^bb0(%id: i64, %o: {element}):
        %row = arith.index_cast %id : i64 to index
        %column = linalg.index 1 : index
        %v = tensor.extract %table_split[%row, %column] : {table}
        linalg.yield %v : {element}
      }} -> {rows}
      return %r : {rows}
    }}"""


@pytest.mark.parametrize("element", ["f32", "f16", "i8", "i1"])
def test_a_look_up_in_a_split_table_gives_the_very_elements(element):
    dtype = {"f32": np.float32, "f16": np.float16, "i8": np.int8, "i1": bool}[element]
    table = (RANDOM.standard_normal((1001, 3)) * 9).astype(int).astype(dtype)
    if element[0] == "f":
        table[1000], table[1:999:2] = [-0.0, np.inf, 0.0], np.nan
    check(lookup(element), 3, table, np.array([0, 1000, 334, 332]))
    assert [name for name, _ in moved(lookup(element), 3)] == ["all_reduce"]


def test_a_negated_look_up_keeps_the_sign_of_zero():
    text = lookup("f32").replace("return %r", "%n = arith.negf %r : tensor<4x3xf32>\nreturn %n")
    for seed in range(12):
        with support.any_plan(seed):
            check(text, 3, np.zeros((1001, 3), np.float32), np.arange(4))


TABLE, ROWS = "tensor<1001x3xf32>", "tensor<4x3xf32>"
SCATTER = f"""shard.grid @g(shape = ?)
func.func @f(%table: {TABLE}, %ids: tensor<4x1xi64>, %rows: {ROWS}) -> {TABLE} {{
  {split("%table", TABLE)}
  %r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
      ins(%rows, %ids : {ROWS}, tensor<4x1xi64>) outs(%table_split : {TABLE}) {{
  ^bb0(%new: f32, %old: f32):
    iree_linalg_ext.yield %new : f32
  }} -> {TABLE}
  return %r : {TABLE}
}}"""


def test_a_scatter_into_a_split_table_moves_nothing():
    table, rows = (RANDOM.standard_normal((n, 3), np.float32) for n in (1001, 4))
    check(SCATTER, 3, table, np.array([[1000], [0], [333], [1000]]), rows)
    assert not moved(SCATTER, 3)


@pytest.mark.parametrize("index", [-1, 1001])
def test_an_index_outside_a_split_table_is_still_an_error(index):
    table, ids = np.zeros((1001, 3), np.float32), np.array([0, index, 2, 3])
    message = f"index {index} is out of bounds for dimension 0 of size 1001"
    with pytest.raises(RunError, match=message):
        support.in_process(lookup("f32"), 3)["f"](table, ids)
    with pytest.raises(RunError, match=message):
        support.in_process(SCATTER, 3)["f"](table, ids[:, None], table[:4])


T = "tensor<8x8xf32>"


@pytest.mark.parametrize(
    ("ops", "rows"),
    [
        (f"%r = arith.addf %p, %q : {T}", 8),
        (f"%r = linalg.matmul ins(%a, %b_split : {T}, {T}) outs(%q : {T}) -> {T}", 8),
        (
            f"%s = arith.addf %p, %q : {T}\n"
            f"%r = tensor.extract_slice %s[3, 0] [2, 8] [1, 1] : {T} to tensor<2x8xf32>",
            2,
        ),
        (f"%s = math.tanh %p : {T}\n%r = arith.addf %s, %q : {T}", 12),
    ],
)
def test_partial_sums_wait_through_linear_ops_only(ops, rows):
    result = "tensor<2x8xf32>" if rows == 2 else T
    text = f"""shard.grid @g(shape = 2)
    func.func @f(%a: {T}, %b: {T}, %c: {T}, %d: {T}) -> {result} {{
      {split("%b", T)}{split("%d", T)}
      %z = arith.constant dense<1.0> : {T}
      %p = linalg.matmul ins(%a, %b_split : {T}, {T}) outs(%z : {T}) -> {T}
      %q = linalg.matmul ins(%c, %d_split : {T}, {T}) outs(%z : {T}) -> {T}
      {ops}
      return %r : {result}
    }}"""
    check(text, 2, *RANDOM.standard_normal((4, 8, 8), np.float32), tolerance=1e-5)
    assert sum(size for _, size in moved(text, 2)) == rows * 8 * 4


def two_grids(first, second, type="tensor<6x7xf32>"):
    return f"""shard.grid @g(shape = {first})
    shard.grid @h(shape = {second})
    func.func @f(%x: {type}) -> {type} {{
      {split("%x", type)}
      %y = math.exp %x_split : {type}
      {split("%y", type, "[[1], [0]]", "h", "annotate_for_users")}
      return %y_split : {type}
    }}"""


@pytest.mark.parametrize(
    ("first", "second", "ranks"), [("4", "2x2", 4), ("?", "2x4", 8), ("4x2", "2x4", 8)]
)
def test_two_grids_over_the_same_ranks(first, second, ranks):
    check(two_grids(first, second), ranks, RANDOM.standard_normal((6, 7), np.float32))


def test_an_argument_is_cut_as_its_own_grid_says():
    """6 over 4 is 1, 1, 2 and 2, where 6 over 2x2 is 1, 2, 1 and 2."""
    argument = support.report(two_grids("4", "2x2"), 4)["values"][0]
    assert argument["splits"][0]["offsets"] == (0, 1, 2, 4, 6)


@pytest.mark.parametrize(
    ("second", "message"), [("3x2", "do not nest"), ("2x2", "different numbers")]
)
def test_grids_that_cannot_share_their_ranks(second, message):
    with pytest.raises(Error, match=rf":8:.*{message}"):
        support.report(two_grids("2x3", second), None)


def test_a_sharding_is_still_known_after_partitioning():
    text = f"""shard.grid @g(shape = 2)
    func.func @f(%x: tensor<7xf32>) -> index {{
      {split("%x", "tensor<7xf32>")}
      %t = shard.get_sharding %x_split : tensor<7xf32> -> !shard.sharding
      %c1 = arith.constant 1 : index
      %n = shard.shard_shape dims = [7] sharding = %t device = [%c1] : index
      return %n : index
    }}"""
    assert support.in_process(text, 2)["f"](np.zeros(7, np.float32)) == 4
