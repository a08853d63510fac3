"""Every candidate is right, whichever the cost model prefers, and ordinary shapes get the usual."""

import itertools
import re
from unittest import mock

import numpy as np
import pytest
from backends.cpu.test_attention import program
from backends.cpu.test_contraction import einsum_program
from backends.cuda.kernels.test_attention import with_sizes
from backends.cuda.kernels.test_plans import lowered
from support.gpu.emulated import Emulated
from support.programs import assert_same, random_array, tensor

import tilewright
from tilewright.backends.cuda import generator


def with_each_plan(text, chip):
    """Compiles once for each candidate of the first group that has several."""
    plans = {}

    class Forced(generator.CudaGenerator):
        is_done = False

        def ranked(self, group):
            ranking = super().ranked(group)
            if len(ranking) == 1 or self.is_done:
                return ranking
            plans[number], self.is_done = ranking[number].plan, True
            Forced.count = len(ranking)
            return ranking[number:]

    for number in itertools.count():
        with mock.patch.object(generator, "CudaGenerator", Forced):
            function = Emulated(f"{text}\n// candidate {number}", chip=chip)
        yield plans[number], function
        if number + 1 == Forced.count:
            return


def check_each(text, chip, arrays, tolerance):
    expected, plans = tilewright.compile(text, target="interpreter")["f"](*arrays), []
    for plan, function in with_each_plan(text, chip):
        assert_same(function(*arrays), expected, tolerance)
        function.assert_no_spills()
        plans.append(plan)
    return plans


def test_every_instruction_placement_and_tiling_multiplies():
    text = einsum_program("mk,kn->mn", {"m": 70, "n": 24, "k": 40}, False, "f16")
    rng = np.random.default_rng(1)
    arrays = [random_array(rng, shape, "f16") for shape in ((70, 40), (40, 24), (70, 24))]
    plans = check_each(text, "sm_90a", arrays, 2e-3)
    found = {(plan.instruction, plan.placement.first) for plan in plans}
    assert found == set(itertools.product(("wgmma", "mma.sync", "fma"), (0, 1)))
    assert len(set(plans)) == 16


def test_every_instruction_and_tile_attends():
    sizes = {"m": 20, "s": 70, "d": 16, "n": 8}
    text, operands = program("msdn", "md sd sn mn", element="f16")
    rng = np.random.default_rng(2)
    arrays = [random_array(rng, [sizes[x] for x in axes], of) for axes, of in operands]
    plans = check_each(with_sizes(text, operands, sizes), "sm_90a", arrays, 2e-3)
    assert len(set(plans)) == 7


def unary(op, shape, result=None):
    x, y = tensor(shape), tensor(result or shape)
    return f"""func.func @f(%x: {x}) -> {y} {{
      %empty = tensor.empty() : {y}
      %r = {op.format(operands=f"ins(%x : {x}) outs(%empty : {y})", type=y)}
      return %r : {y}
    }}"""


SOFTMAX = "linalg.softmax dimension(1) {operands} -> {type}"
TRANSPOSE = "linalg.transpose {operands} permutation = [1, 0]"


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        (unary(SOFTMAX, (20, 70)), ["RowsPlan", "ReductionPlan"]),
        (unary(TRANSPOSE, (20, 70), (70, 20)), ["TransposePlan", "PointwisePlan"]),
    ],
    ids=["softmax", "transpose"],
)
def test_loops_are_right_together_or_apart_and_turned_or_not(text, kinds):
    plans = check_each(text, "sm_80", [random_array(np.random.default_rng(3), (20, 70))], 1e-5)
    assert [type(plan).__name__ for plan in plans] == kinds


@pytest.mark.parametrize(
    ("chip", "element", "side", "words"),
    [
        ("sm_80", "f32", 256, "fma .* 64x64x8"),
        ("sm_80", "f32", 4096, "fma .* 128x128x8"),
        ("sm_80", "f16", 256, "mma.sync .* 64x64x32"),
        ("sm_80", "f16", 4096, "mma.sync .* 128x128x32"),
        ("sm_90a", "bf16", 256, "wgmma .* 64x64x64"),
        ("sm_90a", "bf16", 4096, "wgmma .* 128x256x64"),
    ],
)
def test_ordinary_products_get_the_usual_tile(chip, element, side, words):
    text = einsum_program("mk,kn->mn", dict.fromkeys("mnk", side), False, element)
    (launch,) = (x for x in lowered(text, "f", chip)[1] if x.name.startswith("contraction"))
    assert re.match(words, launch.summary) and "rows d1, columns d2" in launch.summary


@pytest.mark.parametrize(
    ("shape", "is_fused"),
    [((4096, 1024), True), ((100_000, 8), True), ((2, 4096), True), ((16, 1 << 20), False)],
)
def test_only_a_few_long_rows_get_a_kernel_for_each_op(shape, is_fused):
    names = [launch.name for launch in lowered(unary(SOFTMAX, shape), "f", "sm_80")[1]]
    assert len(names) == 1 if is_fused else not any(name.startswith("rows") for name in names)
