"""Control flow, calls, checks, our own ops, and the table of meanings itself."""

import numpy as np
import pytest
from support.interpreted import assert_agrees_with_mlir_runner, function, interpret

from tilewright import dialects
from tilewright.dialects.linalg.retired import RETIRED
from tilewright.errors import CheckError, RunError, UnsupportedError
from tilewright.interpreter import Interpreter
from tilewright.interpreter.frame import MEANINGS
from tilewright.ir.definition import REGISTRY


def test_every_op_has_a_meaning():
    respelt = RETIRED | {
        "iree_linalg_ext.pack",
        "iree_linalg_ext.unpack",
    }  # the parser renames these
    never_run = {
        "tilewright.manual",
        "tilewright.manual_yield",
        "shard.grid",
        "tilewright.communicate",
    }  # a declaration, and compiled MPI code's
    never_run |= {"tensor.parallel_insert_slice", "vector.yield"}  # read by the op around them
    in_cpu_kernels = ("advance", "dot", "fence", "lookup", "memory_at", "retype")
    never_run |= {f"tilewright.{name}" for name in in_cpu_kernels}
    for_gpus = ("broadcast_among", "tensor_map", "unless_failed")
    never_run |= {f"tilewright.{name}" for name in for_gpus}
    never_run |= {
        name for name in REGISTRY if name.startswith(("async.", "gpu.", "llvm.", "nvvm.", "rocdl."))
    }
    respelt |= {name for name in REGISTRY if name.startswith(("stablehlo.", "chlo.", "sdy."))}
    assert set(REGISTRY) - respelt - never_run == set(MEANINGS)


LOOPS = """
func.func @loops(%t: tensor<3xi8>) -> tensor<3xi8> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %from = tensor.extract %t[%c0] : tensor<3xi8>
  %to = tensor.extract %t[%c1] : tensor<3xi8>
  %step = tensor.extract %t[%c2] : tensor<3xi8>
  %pair:2 = scf.for %i = %from to %to step %step iter_args(%a = %to, %b = %step) -> (i8, i8) : i8 {
    %sum = arith.addi %a, %i : i8
    scf.yield %b, %sum : i8, i8
  }
  %unsigned = scf.for unsigned %i = %to to %from step %step iter_args(%a = %to) -> i8 : i8 {
    %mixed = arith.xori %a, %i : i8
    scf.yield %mixed : i8
  }
  %left = scf.while (%x = %to) : (i8) -> i8 {
    %next = arith.subi %x, %step : i8
    %is_big = arith.cmpi sgt, %next, %step : i8
    scf.condition(%is_big) %next : i8
  } do {
    ^bb0(%y: i8):
      %half = arith.divsi %y, %step : i8
      scf.yield %half : i8
  }
  %r = tensor.from_elements %pair#0, %unsigned, %left : tensor<3xi8>
  return %r : tensor<3xi8>
}"""


def test_loops_agree_with_mlir_runner():
    assert_agrees_with_mlir_runner(LOOPS, {"loops": [np.array([-20, 90, 3], np.int8)]})


def test_a_step_below_1_is_an_error():
    with pytest.raises(RunError, match=r":9:13: .* has step 0"):
        interpret(LOOPS, np.array([0, 5, 0], np.int8), name="loops")


TRIANGLE = function(
    "%n: i32",
    """%zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %is_done = arith.cmpi eq, %n, %zero : i32
    %r = scf.if %is_done -> i32 { scf.yield %zero : i32 } else {
      %less = arith.subi %n, %one : i32
      %rest = func.call @f(%less) : (i32) -> i32
      %sum = arith.addi %rest, %n : i32
      scf.yield %sum : i32
    }""",
    "i32",
)


def test_recursion_may_be_deeper_than_pythons():
    assert interpret(TRIANGLE, 2000) == 2000 * 2001 // 2


def test_endless_recursion_is_an_error():
    with pytest.raises(RunError, match=r":7:15: .* recursion is too deep"):
        interpret(TRIANGLE, -1)
    through_a_body = """%r = linalg.map ins(%t : tensor<f32>) outs(%t : tensor<f32>) (%x: f32) {
        %again = func.call @f(%t) : (tensor<f32>) -> tensor<f32>
        linalg.yield %x : f32 }"""
    with pytest.raises(RunError, match="recursion is too deep"):
        interpret(function("%t: tensor<f32>", through_a_body, "tensor<f32>"), 1.0)


def test_calling_a_declaration():
    text = function("", "call @g() : () -> ()") + "func.func private @g()"
    with pytest.raises(UnsupportedError, match=r":2:1: .* @g, which has no body"):
        interpret(text)


def test_assert():
    text = function("%ok: i1", 'cf.assert %ok, "must hold"')
    assert interpret(text, True) is None
    with pytest.raises(RunError, match=r":2:1: .* must hold"):
        interpret(text, False)


def test_failed_checks_let_the_function_finish():
    body = """check.expect_true(%x) : i32
        check.expect_false(%x) : i32
        check.expect_true(%x) : i32
        memref.store %x, %m[] : memref<i32>"""
    stored = np.array(5, np.int32)
    with pytest.raises(CheckError) as caught:
        interpret(function("%x: i32, %m: memref<i32>", body), 0, stored)
    assert [failure.place.line for failure in caught.value.failures] == [2, 4]
    assert stored == 0


def test_casts_may_only_change_signedness():
    def cast(to):
        body = f"%r = builtin.unrealized_conversion_cast %x : ui8 to {to}"
        return interpret(function("%x: ui8", body, to), 255)

    assert cast("i8") == -1
    with pytest.raises(UnsupportedError, match=":2:6: "):
        cast("f32")


def test_our_own_ops():
    body = """%c0 = arith.constant 0 : index
        %size = memref.dim %m, %c0 : memref<?xindex>
        %fits = arith.cmpi ule, %tasks, %size : index
        tilewright.require %fits, "has {} tasks for {} places" (%tasks, %size)
        %threads = tilewright.threads
        tilewright.kernel "numbering" work(%tasks) {
          tilewright.parallel %tasks on %threads {
            ^bb0(%task: index, %thread: index):
              tilewright.outline {
                tilewright.prefetch %m[%size] : memref<?xindex>
                memref.store %thread, %m[%task] : memref<?xindex>
              }
          }
        }"""
    module = dialects.parse(function("%m: memref<?xindex>, %tasks: index", body))
    executable, threads, times = Interpreter(module, threads=3).executable("f"), np.full(5, 9), []
    executable.run([threads, np.array(4)], profile=times)
    assert threads.tolist() == [0, 1, 2, 0, 9]
    assert [(kernel.name, kernel.work) for kernel in times] == [("numbering", 4)]
    with pytest.raises(RunError, match="has 6 tasks for 5 places"):
        executable.run([threads, np.array(6)])
