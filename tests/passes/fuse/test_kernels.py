"""What ends up in one kernel, and that it still means the same."""

import math

import numpy as np
import pytest
from support.outside import ROOT
from support.programs import assert_same, both_targets, random_array, relative_error
from support.random_graphs import Graph
from support.rankings import following
from support.stages import lower

import tilewright
from tilewright.backends.cpu.chips import runnable_chip
from tilewright.backends.function import profile
from tilewright.compiler.reading import read
from tilewright.kernels.regrouping import Changes

WORKLOADS = ROOT / "benchmarks/workloads"


def kernels_of(g, *results, comment=""):
    """The plans of the kernels that run, once the results have been checked."""
    ours, reference = both_targets(comment + g.text(results))
    assert_same(ours(*g.arrays), reference(*g.arrays), 1e-4)
    return [kernel.plan for kernel in profile(ours, g.arrays)]


@pytest.fixture(params=[0, 1], ids=["static", "dynamic"])
def g(request):
    return Graph(0, dynamic=request.param, element="f32")


@pytest.mark.parametrize("name", ["softmax", "layernorm"])
def test_a_row_wise_workload_is_one_kernel(name):
    function, rng = tilewright.compile(WORKLOADS / "rowwise.mlir")[name], np.random.default_rng(0)
    reference = tilewright.compile(WORKLOADS / "rowwise.mlir", target="interpreter")[name]
    for rows in (0, 1, 3, 301):
        shapes = [(rows, 1024), *[(1024,)] * 2 * (name == "layernorm")]
        arrays = [random_array(rng, shape) for shape in shapes]
        assert_same(function(*arrays), reference(*arrays))
    assert len(profile(function, arrays)) == 1


def test_a_linear_layer_with_its_transpose_bias_and_activation_is_one_kernel(g):
    x, w, bias = g.input([3, 20, 40]), g.input([70, 40]), g.input([70])
    turned = g.generic([(w, "nk")], "kn", "%y = arith.negf %x0 : T")
    y = g.binary("add", g.product(x, "bmk", turned, "kn", "bmn"), "bmn", bias, "n")
    (plan,) = kernels_of(g, g.generic([(y, "bmn")], "bmn", "%y = math.tanh %x0 : T"))
    assert "register tile" in plan and "epilogue" in plan


def test_an_epilogue_does_not_write_over_a_factor_that_it_also_reads(g):
    x = g.generic([(g.input([200, 200]), "mk")], "mk", "%y = math.tanh %x0 : T")
    y = g.product(x, "mk", g.input([200, 200]), "kn", "mn")
    assert "register tile" in kernels_of(g, g.binary("add", x, "mn", y, "mn"), y)[1]


def test_a_product_spelt_as_a_multiplication_and_a_sum_reaches_the_register_tile(g):
    operands = [(g.input([30, 50]), "mk"), (g.input([50, 20]), "kn")]
    products = g.generic(operands, "mkn", "%y = arith.mulf %x0, %x1 : T")
    (plan,) = kernels_of(g, g.fold("add", products, "mkn", "mn", 0))
    assert "register tile" in plan


def with_no_other_kernel(ranking):
    return next(each for each in ranking if each.plan.changes == Changes())


@pytest.mark.parametrize("layout", ["nchw_fchw", "nhwc_hwcf"])
@pytest.mark.parametrize(("size", "stride"), [(7, 1), (14, 1), (23, 2), (11, 3), (99, 2)])
def test_a_convolution_takes_in_its_padding(layout, size, stride):
    g = Graph(size, dynamic=0, element="f32")
    margins = [0, 0, 1, 1] if layout == "nchw_fchw" else [0, 1, 1, 0]
    c = 70 if size < 99 else 3 if layout == "nchw_fchw" else 16
    x = g.input([1, c, size, size] if layout == "nchw_fchw" else [1, size, size, c])
    y = g.convolution(g.pad(x, margins, margins), layout, [3, 3], 20, stride, 1)
    y = g.generic([(y, "abcd")], "abcd", "%y = math.absf %x0 : T")
    with following(with_no_other_kernel) as comment:
        plans = kernels_of(g, y, comment=comment)
    (plan,) = (each for each in plans if not each.startswith("blocks transposed"))
    assert "padding" in plan and "epilogue" in plan


@pytest.mark.parametrize("weights", ["kn", "nk"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 130), (40, 64), (13, 257)])
def test_constant_weights_are_folded_and_packed_while_compiling(g, weights, rows, columns):
    x, size = g.input([rows, 600]), {"k": 600, "n": columns}
    w = g.constant(random_array(g.rng, [size[loop] for loop in weights]))
    halved = g.generic([(w, weights)], weights, f"%y = arith.mulf %x0, {g.number(0.5)} : T")
    (plan,) = kernels_of(g, g.product(x, "mk", halved, weights, "mn"))
    assert "prepacked" in plan


def test_a_chain_of_ops_reuses_its_buffers():
    g = Graph(0, dynamic=0, element="f32")
    x = g.input([300, 300])
    for axis in (0, 1) * 3:
        x = g.softmax(x, axis)
    module = lower(read(g.text([x])).parse(), "f", runnable_chip(None))
    allocations = (op.result.type for op in module.walk() if op.name == "memref.alloc")
    assert not any(type.shape == (300, 300) for type in allocations)


def test_a_fault_in_a_fused_op_is_reported_at_that_op():
    g = Graph(0, dynamic=1, element="i32")
    x, y = g.input([9, 40]), g.input([9, 40])
    quotient = g.generic([(x, "ab"), (y, "ab")], "ab", "%y = arith.divsi %x0, %x1 : T")
    line = len(g.lines) + 1
    function = tilewright.compile(g.text([g.fold("add", quotient, "ab", "a", 0)]))["f"]
    ones = np.ones((9, 40), np.int32)
    assert len(profile(function, [ones, ones])) == 1
    with pytest.raises(tilewright.Error, match="division by zero") as raised:
        function(ones, np.where(np.arange(40) == 37, 0, ones))
    assert raised.value.place.line == line


def test_the_mlp_is_two_kernels():
    function, rng = tilewright.compile(WORKLOADS / "mlp.mlir")["mlp"], np.random.default_rng(0)
    arrays = [random_array(rng, s) / 16 for s in [(512, 768), (768, 3072), (3072,), (3072, 768)]]
    x, first, bias, second = arrays
    z = x.astype(float) @ first + bias
    expected = z / 2 * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) @ second
    assert relative_error(function(*arrays), expected) < 1e-5
    assert len(profile(function, arrays)) == 2
