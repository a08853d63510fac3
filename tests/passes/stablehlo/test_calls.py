"""The custom calls that check results, and what is refused."""

import numpy as np
import pytest

import tilewright
from tilewright.errors import CheckError, UnsupportedError

each_target = pytest.mark.parametrize("target", ["interpreter", "cpu"])

CHECKS = [  # the call, the element type, a number, one that passes for it, and one that does not
    ("expect_eq", "f32", "0.0", "-0.0", "0x00000001"),
    ("expect_eq", "ui8", "200", "200", "201"),
    ("expect_close", "f32", "0x3F800000", "0x3F7FFFFD", "0x3F800004"),
    ("expect_close", "bf16", "0x0001", "0x8002", "0x8003"),
    ("expect_close", "f64", "0x7FF8000000000000", "0xFFF8000000000001", "1.0"),
    ("expect_close", "f16", "0x7C00", "0x7C00", "0x7BFF"),
    ("expect_close", "complex<f32>", "(1.0, 1.0)", "(1.0, 1.0000002)", "(1.0, 1.000001)"),
    ("expect_almost_eq", "f32", "1.0", "1.0009", "1.0011"),
]


@each_target
@pytest.mark.parametrize(("call", "element", "number", "near", "far"), CHECKS)
def test_a_check_fails_just_beyond_its_bound(target, call, element, number, near, far):
    type = f"tensor<2x{element}>"
    text = f"""func.func @main() {{
      %a = stablehlo.constant dense<{number}> : {type}
      %b = stablehlo.constant dense<[{near}, {far}]> : {type}
      stablehlo.custom_call @check.{call}(%a, %b) : ({type}, {type}) -> ()
      return
    }}"""
    with pytest.raises(CheckError, match=rf":4:7: .*check.{call} failed: at index \[1\].*1 of 2"):
        tilewright.compile(text, target)["main"]()


T = "tensor<2xf32>"
REFUSED = {
    f"stablehlo.custom_call @acme(%x) : ({T}) -> {T}": "calls 'acme', which is code outside",
    f'"stablehlo.recv"(%x) : ({T}) -> {T}': "talks to other devices",
    f"stablehlo.constant dense_resource<__elided__> : {T}": "has no data",
}


@each_target
@pytest.mark.parametrize("op", REFUSED)
def test_only_the_function_with_an_unsupported_op_is_refused(target, op):
    text = f"""func.func @bad(%x: {T}) -> {T} {{
      %y = {op}
      return %y : {T}
    }}
    func.func @good(%x: {T}) -> {T} {{
      %y = stablehlo.negate %x : {T}
      %z = arith.addf %y, %y : {T}
      return %z : {T}
    }}"""
    program = tilewright.compile(text, target)
    with pytest.raises(UnsupportedError, match=f":2:12: error: .*{REFUSED[op]}"):
        program["bad"]
    assert program["good"](np.float32([1, 2])).tolist() == [-2, -4]
