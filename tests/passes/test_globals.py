"""Globals keep their values between calls, and initializers run once, in order."""

import numpy as np
import pytest

import tilewright
from tilewright.backends.base import Options
from tilewright.compiler.program import Program
from tilewright.compiler.reading import read
from tilewright.errors import UnsupportedError, VerifyError

each_target = pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-emulator"])

COUNTER = """
!t = tensor<2xf32>
util.global private mutable @total = dense<[1.0, 2.0]> : !t
util.global private mutable @calls : i32
util.global private @step : !t
ml_program.global private @factor(dense<3.0> : !t) : tensor<?xf32>
util.initializer {
  %total = func.call @peek() : () -> !t
  %factor = ml_program.global_load_const @factor : tensor<?xf32>
  %cast = tensor.cast %factor : tensor<?xf32> to !t
  %step = arith.mulf %total, %cast : !t
  util.global.store %step, @step : !t
  util.return
}
util.initializer {
  %step = util.global.load @step : !t
  %twice = arith.addf %step, %step : !t
  util.global.store %twice, @total : !t
  util.return
}
func.func @peek() -> !t {
  %total = util.global.load @total : !t
  return %total : !t
}
func.func @advance() -> (!t, !t, i32) {
  %old = call @peek() : () -> !t
  %step = util.global.load immutable @step : !t
  %sum = arith.addf %old, %step : !t
  util.global.store %sum, @total : !t
  %new = util.global.load @total : !t
  %one = arith.constant 1 : i32
  %calls = util.global.load @calls : i32
  %more = arith.addi %calls, %one : i32
  util.global.store %more, @calls : i32
  %negated = arith.negf %old : !t
  return %negated, %new, %more : !t, !t, i32
}"""


@each_target
def test_functions_share_the_globals_of_their_program(target):
    program = tilewright.compile(COUNTER, target=target)
    assert list(program) == ["peek", "advance"]
    assert [x.tolist() for x in program["advance"]()] == [[-6, -12], [9, 18], 1]
    assert [x.tolist() for x in program["advance"]()] == [[-9, -18], [12, 24], 2]
    assert program["peek"]().tolist() == [12, 24]
    assert tilewright.compile(COUNTER, target=target)["peek"]().tolist() == [6, 12]


SWAP = """
ml_program.global private mutable @kept(dense<7> : tensor<2xi8>) : tensor<SIZExi8>
func.func @swap(%new: tensor<SIZExi8>) -> tensor<SIZExi8> {
  %old = ml_program.global_load @kept : tensor<SIZExi8>
  ml_program.global_store @kept = %new : tensor<SIZExi8>
  return %old : tensor<SIZExi8>
}
func.func @other() { return }"""


@pytest.mark.parametrize(("target", "size"), [("cpu", "2"), ("interpreter", "?")])
def test_a_global_holds_a_copy(target, size):
    swap, mine = (
        tilewright.compile(SWAP.replace("SIZE", size), target=target)["swap"],
        np.int8([1, 2]),
    )
    assert swap(mine).tolist() == [7, 7]
    mine[:] = 0
    assert swap(mine).tolist() == [1, 2]


def test_compiled_variables_have_static_shapes():
    program = tilewright.compile(SWAP.replace("SIZE", "?"))
    assert program["other"]() is None
    with pytest.raises(UnsupportedError, match=r":2:1: .*static shape"):
        program["swap"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mutable @calls", "@calls", "cannot store to an immutable global"),
        ("@calls : i32", "@calls : i64", "cast incompatible"),
        ("private @step", "private @stride", "undefined global: @step"),
        ("private @factor", "private mutable @factor", "as const from a mutable"),
    ],
)
def test_faults(old, new, message):
    with pytest.raises(VerifyError, match=message):
        tilewright.compile(COUNTER.replace(old, new, 1))


@each_target
def test_an_initializer_may_fill_a_memref(target):
    text = """memref.global "private" @table : memref<2xi32> = dense<0>
    util.initializer {
      %t = memref.get_global @table : memref<2xi32>
      %c = arith.constant 21 : i32
      linalg.fill ins(%c : i32) outs(%t : memref<2xi32>)
      util.return
    }
    func.func @get(%i: index) -> i32 {
      %t = memref.get_global @table : memref<2xi32>
      %v = memref.load %t[%i] : memref<2xi32>
      return %v : i32
    }"""
    assert tilewright.compile(text, target=target)["get"](1) == 21


def test_interpreted_ranks_initialize_a_global_of_any_size():
    text = """util.global private mutable @g : tensor<?xf32>
    util.initializer {
      %c = arith.constant dense<7.0> : tensor<2xf32>
      %d = tensor.cast %c : tensor<2xf32> to tensor<?xf32>
      util.global.store %d, @g : tensor<?xf32>
      util.return
    }
    func.func @get() -> tensor<?xf32> {
      %v = util.global.load @g : tensor<?xf32>
      return %v : tensor<?xf32>
    }"""
    program = Program(read(text), Options("interpreter", ranks=2))
    assert program["get"]().tolist() == [7, 7]
