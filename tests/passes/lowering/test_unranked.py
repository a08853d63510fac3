"""Unranked tensors and memrefs."""

from pathlib import Path

import numpy as np
import pytest
from support.printed import on_mlir_runner, on_target

import tilewright
from tilewright.errors import RunError, UnsupportedError

TARGETS = ("interpreter", "cpu")


def test_the_emulator_runs_them_as_mlir_runner_does(capsys):
    text = Path(__file__).with_name("unranked.mlir").read_text()
    assert on_target(text, "cuda-emulator", capsys) == on_mlir_runner(text)


def _function(kind, target, *lines, shape="?x?x"):
    """`%u` is the argument, unranked. The lines are the third and those after it."""
    text = f"""func.func @f(%x: KIND<{shape}f32>, %c: i1) -> index {{
      %u = KIND.cast %x : KIND<{shape}f32> to KIND<*xf32>
      {chr(10).join(lines)}
      return %n : index
    }}"""
    return tilewright.compile(text.replace("KIND", kind), target=target)["f"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize("shape", ["?x", "2x4x", "?x?x?x"])
def test_a_cast_to_a_wrong_rank_or_size_is_an_error(target, kind, shape):
    lines = (
        f"%r = KIND.cast %u : KIND<*xf32> to KIND<{shape}f32>",
        "%n = arith.constant 0 : index",
        f"%y = {'tensor.extract' if kind == 'tensor' else 'memref.load'} "
        f"%r[{', '.join(['%n'] * shape.count('x'))}] : KIND<{shape}f32>",
        "vector.print %y : f32",
    )
    with pytest.raises(RunError) as raised:
        _function(kind, target, *lines, shape="2x3x")(np.ones((2, 3), np.float32), True)
    assert raised.value.place.line == 3


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_dimension_beyond_the_rank_is_an_error(target, shape):
    line = "%i = arith.constant 1 : index %n = tensor.dim %u, %i : tensor<*xf32>"
    with pytest.raises(RunError, match="dimension 1") as raised:
        _function("tensor", target, line, shape="?x" * len(shape))(np.ones(shape, np.float32), True)
    assert raised.value.place.line == 3


@pytest.mark.parametrize("target", TARGETS)
def test_elementwise_ops_keep_the_rank(target):
    text = """func.func @f(%x: tensor<?x3xf32>) -> tensor<2x?xi32> {
      %u = tensor.cast %x : tensor<?x3xf32> to tensor<*xf32>
      %s = arith.mulf %u, %u : tensor<*xf32>
      %i = arith.fptosi %s : tensor<*xf32> to tensor<*xi32>
      %r = tensor.cast %i : tensor<*xi32> to tensor<2x?xi32>
      return %r : tensor<2x?xi32>
    }"""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(tilewright.compile(text, target=target)["f"](x), x * x)


def test_a_rank_that_is_chosen_at_run_time_needs_the_interpreter():
    lines = (
        "%one = arith.constant dense<1.0> : tensor<f32>",
        "%v = tensor.cast %one : tensor<f32> to tensor<*xf32>",
        "%w = scf.if %c -> tensor<*xf32> {",
        "scf.yield %u : tensor<*xf32> } else { scf.yield %v : tensor<*xf32> }",
        "%n = tensor.rank %w : tensor<*xf32>",
    )
    function, x = _function("tensor", "interpreter", *lines), np.ones((1, 1), np.float32)
    assert [function(x, True), function(x, False)] == [2, 0]
    with pytest.raises(UnsupportedError, match="rank 0 and rank 2") as raised:
        _function("tensor", "cpu", *lines)
    assert raised.value.place.line == 5


@pytest.mark.parametrize("target", TARGETS)
def test_a_reshape_keeps_the_offset_and_needs_a_row_major_source(target):
    view, open = (
        "memref<?x?xf32, strided<[4, 1], offset: 4>>",
        "memref<?xf32, strided<[?], offset: ?>>",
    )
    text = f"""func.func @f(%x: memref<3x4xf32>, %m: index, %n: index, %y: memref<?xf32>) {{
      %v = memref.subview %x[1, 0] [%m, %n] [1, 1] : memref<3x4xf32> to {view}
      %u = memref.cast %v : {view} to memref<*xf32>
      %zero = arith.constant 0 : index
      %count = arith.muli %m, %n : index
      %shape = memref.alloca() : memref<1xindex>
      memref.store %count, %shape[%zero] : memref<1xindex>
      %r = memref.reshape %u(%shape) : (memref<*xf32>, memref<1xindex>) -> memref<*xf32>
      %row = memref.cast %r : memref<*xf32> to {open}
      memref.copy %row, %y : {open} to memref<?xf32>
      return
    }}"""
    f, x = tilewright.compile(text, target=target)["f"], np.arange(12, dtype="f4").reshape(3, 4)
    for m, n in [(2, 4), (1, 3), (2, 0)]:
        f(x, m, n, y := np.zeros(m * n, "f4"))
        assert y.tolist() == x[1 : 1 + m, :n].ravel().tolist()
    with pytest.raises(RunError, match=r":8:\d+: .*not row-major"):
        f(x, 2, 3, np.zeros(6, "f4"))
