"""Written programs give what XLA gives, and damaged ones get a located error."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
from support.jax_cases import Draw, jax
from support.mutants import mutate
from support.stablehlo import assert_matches, assert_prints_back

import tilewright
from tilewright import dialects
from tilewright.dialects import func
from tilewright.ir import verify
from tilewright.ir.dtypes import dtype_of
from tilewright.passes.lowering import lower_stablehlo
from tilewright.text import print_ir

PROGRAMS = Path(__file__).with_name("ops.mlir").read_text().split("// -----")
SEEDS = int(os.environ.get("TILEWRIGHT_TEST_SEEDS", "1"))

each_program = pytest.mark.parametrize("text", PROGRAMS, ids=range(len(PROGRAMS)))


def by_xla(text, arguments):
    from jax.extend.backend import get_compile_options

    device, options = jax.devices("cpu")[0], get_compile_options(num_replicas=1, num_partitions=1)
    with jax.enable_x64():
        executable = device.client.compile_and_load(text, [device], options)
        return executable.execute([jax.device_put(x, device) for x in arguments])


@each_program
def test_it_gives_what_xla_gives(text):
    inputs = func.function_type(func.functions(dialects.parse(text))["main"]).inputs
    programs = [tilewright.compile(text, x) for x in ("interpreter", "cpu", "cuda-emulator")]
    for r in map(Draw, range(3)):
        arguments = [r.array(type.shape, dtype_of(type.element)) for type in inputs]
        expected = by_xla(text, arguments)
        for program in programs:
            assert_matches(program["main"](*arguments), expected)


@each_program
def test_it_reads_back(text):
    assert_prints_back(text)


@each_program
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_mutant_is_refused_with_a_place_or_lowered(text, seed):
    r, texts = random.Random(seed), [text, print_ir(dialects.parse(text), generic=True)]
    for mutant in (mutate(r.choice(texts), r) for _ in range(40)):
        try:
            module = dialects.parse(mutant)
            printed = print_ir(module)
            lower_stablehlo(module)
        except tilewright.Error as error:
            assert error.place, mutant
        else:
            assert print_ir(dialects.parse(printed)) == printed
            verify(module)


QUANTIZED = """
!a = tensor<2x3x!quant.uniform<u8:f32, 0.05:120>>
!b = tensor<3x2x!quant.uniform<i8<-127:127>:f32:1, {0.5, 0.25:3}>>
!c = tensor<2x2x!quant.uniform<i8:f32, 1.0:-7>>
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %a = stablehlo.uniform_quantize %x : (tensor<2x3xf32>) -> !a
  %b = stablehlo.constant() {value = dense<[[1, -2], [30, 4], [-50, 6]]> : tensor<3x2xi8>}
    : () -> !b
  %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (!a, !b) -> !c
  %t = stablehlo.transpose %c, dims = [1, 0] : (!c) -> !c
  %y = stablehlo.uniform_dequantize %t : (!c) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}"""


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_quantized_ops_compute_on_the_numbers_that_they_stand_for(target):
    x = np.float32([[0.33, -1.01, 2.02], [9.0, 7.0, -9.0]])
    a = (np.clip(np.rint(x / 0.05 + 120), 0, 255) - 120) * 0.05
    b = (np.array([[1, -2], [30, 4], [-50, 6]]) - [0, 3]) * [0.5, 0.25]
    expected = np.clip(np.rint(a @ b - 7), -128, 127) + 7
    np.testing.assert_array_equal(tilewright.compile(QUANTIZED, target)["main"](x), expected.T)


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_a_reduction_is_as_wide_as_its_region(target):
    text = """func.func @main(%x: tensor<?xui8>, %start: tensor<ui8>) -> tensor<ui32> {
      %0 = stablehlo.reduce(%x init: %start) across dimensions = [0]
        : (tensor<?xui8>, tensor<ui8>) -> tensor<ui32>
      reducer(%a: tensor<ui32>, %b: tensor<ui32>) {
        %sum = stablehlo.add %a, %b : tensor<ui32>
        stablehlo.return %sum : tensor<ui32>
      }
      return %0 : tensor<ui32>
    }"""
    assert tilewright.compile(text, target)["main"](np.uint8([200] * 9), np.uint8(0)) == 1800


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_shardings_are_printed_and_change_nothing(target):
    assert_prints_back(text := Path(__file__).with_name("shardings.mlir").read_text())
    x = Draw(0).array((4, 2), "float32")
    assert_matches(tilewright.compile(text, target)["main"](x), -2 * x)


M = "tensor<?x?xf32>"
MISFITS = {
    f"concatenate %a, %b, dim = 0 : ({M}, {M})": "sizes 4 and 2 in dimension 1",
    f"pad %b, %zero, low = [0, -2], high = [0, -1], interior = [0, 0] : ({M}, tensor<f32>)": (
        "more than all 2 elements"
    ),
}


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
@pytest.mark.parametrize("op", MISFITS)
def test_sizes_that_do_not_fit_are_refused_when_run(target, op):
    text = f"""func.func @main(%a: {M}, %b: {M}, %zero: tensor<f32>) -> {M} {{
      %0 = stablehlo.{op} -> {M}
      return %0 : {M}
    }}"""
    main = tilewright.compile(text, target)["main"]
    with pytest.raises(tilewright.Error, match=f":2:12: error: .*{MISFITS[op]}"):
        main(np.ones((3, 4), "f4"), np.ones((5, 2), "f4"), np.float32(0))
