"""Attention that is written as separate ops runs in the fused kernel, with those ops' meaning."""

import math

import numpy as np
import pytest
from support import outside
from support.programs import assert_same, both_targets
from support.random_graphs import Graph, Tensor

import tilewright
from tilewright.backends.function import profile

SCORES = "bhmk"


def added_mask(g, s):
    mask = g.input([2, 21, 50])
    g.arrays[-1][0, 3] = -np.inf
    g.arrays[-1][1, :, 9:] = np.finfo(np.float32).min
    return g.binary("add", s, SCORES, mask, "bmk")


def chosen_mask(g, s, hidden=-math.inf):
    mask = g.input([21, 50], "i1")
    g.arrays[-1][5] = False
    body = f"%y = arith.select %x1, %x0, {g.number(hidden)} : T"
    return g.generic([(s, SCORES), (mask, "mk")], SCORES, body)


def causal(g, s):
    body = "%q = <m> %k = <k> %c = arith.cmpi ule, %k, %q : index"
    body += f" %y = arith.select %c, %x0, {g.number(-math.inf)} : T"
    return g.generic([(s, SCORES)], SCORES, body)


def capped(g, s):
    cap = g.number(3.0)
    body = f"%t = arith.divf %x0, {cap} : T %u = math.tanh %t : T %y = arith.mulf %u, {cap} : T"
    return g.generic([(s, SCORES)], SCORES, body)


def named_softmax(g, s):
    out = g.blank([(s, axis) for axis in range(4)])
    name = g.let(f"linalg.softmax dimension(3) ins({s.typed}) outs({out.typed}) -> {out.type}")
    return Tensor(name, s.shape, s.static, s.element)


def safe_softmax(g, s):
    """As PyTorch spells it: a row with no key is zeros."""
    body = f"%t = arith.cmpf oeq, %x0, {g.number(-math.inf)} : T %y = arith.andi %t, %old : i1"
    hidden = g.generic([(s, SCORES)], "bhm", body, fill=1, element="i1")
    body = f"%y = arith.select %x0, {g.number(0)}, %x1 : T"
    return g.generic([(hidden, "bhm"), (g.softmax(s, 3), SCORES)], SCORES, body)


def attend(g, adjust, softmax, shared="bh"):
    q = g.input([2, 3, 21, 8])
    k, v = (g.input([*[2, 3][: len(shared)], 50, width]) for width in (8, 5))
    q = g.generic([(q, "bhmd")], "bhmd", f"%y = arith.mulf %x0, {g.number(0.35)} : T")
    turned = g.generic([(k, f"{shared}kd")], f"{shared}dk", "%y = arith.mulf %x0, %x0 : T")
    weights = softmax(g, adjust(g, g.product(q, "bhmd", turned, f"{shared}dk", SCORES)))
    return g.product(weights, SCORES, v, f"{shared}kn", "bmhn"), weights


def names(g, *results):
    ours, reference = both_targets(g.text(results))
    assert_same(ours(*g.arrays), reference(*g.arrays), 1e-4)
    return [kernel.name for kernel in profile(ours, g.arrays)]


@pytest.mark.parametrize(
    ("adjust", "softmax", "shared", "dynamic"),
    [
        (lambda g, s: s, named_softmax, "bh", 1),
        (added_mask, named_softmax, "bh", 0),
        (added_mask, safe_softmax, "b", 1),
        (chosen_mask, safe_softmax, "bh", 0),
        (chosen_mask, lambda g, s: g.softmax(s, 3), "bh", 0),
        (lambda g, s: chosen_mask(g, s, -3e38), named_softmax, "b", 0),
        (lambda g, s: added_mask(g, capped(g, s)), named_softmax, "bh", 0),
        (causal, named_softmax, "bh", 0),
    ],
)
def test_it_is_recognised_and_hidden_rows_keep_their_meaning(adjust, softmax, shared, dynamic):
    g = Graph(1, dynamic=dynamic, element="f32")
    assert sum("attention" in name for name in names(g, attend(g, adjust, softmax, shared)[0])) == 1


def test_no_keys_give_zeros_as_an_empty_sum_does():
    g = Graph(1, dynamic=1, element="f32")
    ours, _ = both_targets(g.text([attend(g, lambda g, s: s, named_softmax)[0]]))
    q, k, v = g.arrays
    assert not ours(q, k[:, :, :0], v[:, :, :0]).any()


def test_a_softmax_over_another_axis_is_not_attention():
    g = Graph(1, dynamic=0, element="f32")
    found = names(g, attend(g, lambda g, s: s, lambda g, s: g.softmax(s, 2))[0])
    assert not any("attention" in name for name in found)


def test_weights_that_are_returned_too_are_not_computed_twice():
    g = Graph(1, dynamic=0, element="f32")
    assert not any("attention" in name for name in names(g, *attend(g, capped, named_softmax)))


def divided_last(g, inverse=False, axis="bhm"):
    q, k, v = g.input([2, 3, 21, 8]), g.input([2, 3, 21, 8]), g.input([2, 3, 21, 5])
    s = causal(g, g.product(q, "bhmd", k, "bhkd", SCORES))
    shifted = g.binary("sub", s, SCORES, g.fold("max", s, SCORES, "bhm", -math.inf), "bhm")
    powers = g.generic([(shifted, SCORES)], SCORES, "%y = math.exp %x0 : T")
    total = g.fold("add", powers, SCORES, axis, 0)
    if inverse:
        total = g.generic([(total, "bhm")], "bhm", f"%y = arith.divf {g.number(1)}, %x0 : T")
    sums = g.product(powers, SCORES, v, "bhkn", "bhmn")
    body = f"%y = arith.{'mulf' if inverse else 'divf'} %x0, %x1 : T"
    return g.generic([(sums, "bhmn"), (total, "bhm")], "bmhn", body)


@pytest.mark.parametrize(("inverse", "axis"), [(True, "bhm"), (False, "bhk")])
def test_the_division_may_come_last_if_it_is_by_the_sum_of_the_row(inverse, axis):
    g = Graph(1, dynamic=0, element="f32")
    found = names(g, divided_last(g, inverse, axis))
    assert any("attention" in name for name in found) == (axis == "bhm")


def test_no_keys_give_nan_where_the_division_comes_last():
    g = Graph(1, dynamic=1, element="f32")
    ours, _ = both_targets(g.text([divided_last(g)]))
    q, k, v = g.arrays
    assert any("attention" in kernel.name for kernel in profile(ours, g.arrays))
    assert np.isnan(ours(q, k[:, :, :0], v[:, :, :0])).all()


def test_weights_that_are_quantised_stay_so():
    def quantised(g, s):
        body = "%t = arith.truncf %x0 : T to f8E5M2 %y = arith.extf %t : f8E5M2 to T"
        return g.generic([(named_softmax(g, s), SCORES)], SCORES, body)

    g = Graph(1, dynamic=0, element="f32")
    assert not any("attention" in name for name in names(g, attend(g, capped, quantised)[0]))


def test_a_division_of_one_result_among_several_is_left_alone():
    text = """func.func @f(%x: tensor<4x6xf32>, %n: tensor<f32>, %s: tensor<4xf32>)
        -> tensor<4xf32> {
      %r:2 = linalg.generic {iterator_types = ["reduction", "reduction"], indexing_maps = [
          affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> ()>]}
          ins(%x : tensor<4x6xf32>) outs(%s, %n : tensor<4xf32>, tensor<f32>) {
      ^bb0(%v: f32, %row: f32, %all: f32):
        %a = arith.addf %row, %v : f32
        %b = arith.addf %all, %v : f32
        linalg.yield %a, %b : f32, f32
      } -> (tensor<4xf32>, tensor<f32>)
      %all = linalg.broadcast ins(%r#1 : tensor<f32>) outs(%s : tensor<4xf32>) dimensions = [0]
      %q = arith.divf %r#0, %all : tensor<4xf32>
      return %q : tensor<4xf32>
    }"""
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    found = both_targets(text)[0](x, np.float32(0), np.zeros(4, np.float32))
    np.testing.assert_allclose(found, x.sum(1) / x.sum(), rtol=1e-6)


@pytest.mark.parametrize("target", ["cpu", "cuda-emulator"])
def test_widened_inputs_get_weights_of_full_precision(target):
    torch = outside.module("torch")

    class Chain(torch.nn.Module):
        def forward(self, *narrow, type=torch.float32):
            q, k, v = (x.to(type) for x in narrow)
            return (q @ k.mT * 0.25).softmax(-1) @ v

    torch.manual_seed(0)
    inputs = tuple(torch.randn(3, 20, 16).bfloat16())
    got = tilewright.compile(torch.export.export(Chain(), inputs), target)["main"](*inputs)
    np.testing.assert_allclose(got, Chain()(*inputs, type=torch.float64), atol=2e-6)
