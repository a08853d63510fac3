"""An op of another compiler is refused with a command, which gives a program that runs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import outside
from support.programs import assert_same, both_targets

import tilewright
from tilewright.errors import ParseError

TOSA = """
func.func @f(%x: tensor<1x6x6x3xi8>, %w: tensor<4x3x3x3xi8>) -> tensor<1x4x4x4xi8> {
  %zero = "tosa.const"() <{values = dense<3> : tensor<1xi8>}> : () -> tensor<1xi8>
  %none = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %one = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<37> : tensor<1xi8>}> : () -> tensor<1xi8>
  %0 = tosa.conv2d %x, %w, %none, %zero, %zero {acc_type = i32, dilation = array<i64: 1, 1>,
      pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}
    : (tensor<1x6x6x3xi8>, tensor<4x3x3x3xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>)
    -> tensor<1x4x4x4xi32>
  %1 = tosa.rescale %0, %one, %shift, %none, %zero {scale32 = true, rounding_mode = SINGLE_ROUND,
      per_channel = false, input_unsigned = false, output_unsigned = false}
    : (tensor<1x4x4x4xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>)
    -> tensor<1x4x4x4xi8>
  return %1 : tensor<1x4x4x4xi8>
}"""

TORCH = """!t = !torch.vtensor<[2,3],f32>
func.func @f(%x: !t) -> !t {
  %axis = torch.constant.int 1
  %none = torch.constant.none
  %0 = torch.aten.softmax.int %x, %axis, %none : !t, !torch.int, !torch.none -> !t
  return %0 : !t
}"""


def advised(text):
    with pytest.raises(ParseError, match=r":3:\d+: error: op '[\w.]+' is unknown") as refusal:
        tilewright.compile(text)
    return shlex.split(re.search("to linalg first, with `(.*)`", str(refusal.value))[1])


def lowered(text, tool):
    name, *flags = advised(text)
    assert Path(tool).name.startswith(name)
    done = subprocess.run([tool, *flags], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return both_targets(done.stdout)


def test_a_quantized_convolution_from_tosa():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-99, 99, shape, "i1") for shape in ((1, 6, 6, 3), (4, 3, 3, 3)))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(int) - 3, (3, 3), (1, 2))
    sums = np.einsum("nyxchw,fhwc->nyxf", windows, w.astype(int) - 3)
    expected = np.clip((sums + 64 >> 7) + 3, -128, 127).astype("i1")
    for target in lowered(TOSA, outside.tool("mlir-opt-22")):
        assert_same(target(x, w), expected)


def test_a_softmax_from_torch():
    tool = outside.tool(str(Path(sys.executable).with_name("torch-mlir-opt")), "torch-mlir-opt")
    x = np.float32([[1, 2, 3], [0, 0, 0]])
    for target in lowered(TORCH, tool):
        assert_same(target(x), np.exp(x) / np.exp(x).sum(1, keepdims=True))
