"""Weights that a program names, and that are bound when it is compiled."""

import numpy as np
import pytest

import tilewright

each_target = pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-emulator"])

FORMS = """
util.global private @a = #stream.parameter.named<"model"::"a"> : tensor<4xf32>
util.global private @b : tensor<4xf32> = #flow.parameter.named<"b", {note = "x"}> : tensor<4xf32>
util.global private @s = #flow.parameter.named<"s"> : f32
ml_program.global private mutable @sum(#stream.parameter.named<"model"::"a"> : tensor<4xf32>)
  : tensor<4xf32>
func.func @main() -> (tensor<4xf32>, tensor<?xf32>, f32, tensor<4xf32>) {
  %a = util.global.load @a : tensor<4xf32>
  %b = util.global.load @b : tensor<4xf32>
  %s = util.global.load @s : f32
  %c = flow.tensor.constant #flow.parameter.named<"model"::"c"> : tensor<4xf32>
  %d = flow.tensor.dynamic_constant #flow.parameter.named<"b"> : tensor<4xf32> -> tensor<?xf32>
  %ab = arith.mulf %a, %b : tensor<4xf32>
  %old = ml_program.global_load @sum : tensor<4xf32>
  %new = arith.addf %old, %c : tensor<4xf32>
  ml_program.global_store @sum = %new : tensor<4xf32>
  return %ab, %d, %s, %new : tensor<4xf32>, tensor<?xf32>, f32, tensor<4xf32>
}"""


@each_target
def test_every_form_of_parameter_gets_its_value(target):
    a, b, c = np.arange(12, dtype=np.float32).reshape(3, 4)
    given = {"a": a, "b": b, "c": c, "s": np.float32(7)}
    main = tilewright.compile(FORMS, target, parameters=given)["main"]
    for calls in (1, 2):
        for found, expected in zip(main(), (a * b, b, 7, a + calls * c), strict=True):
            np.testing.assert_array_equal(found, expected)
