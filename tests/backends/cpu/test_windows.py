"""Depthwise convolution and pooling with the channels in the lanes, against float64 NumPy."""

import random

import numpy as np
import pytest
from support.chips import TEMPLATES, compiled
from support.nets import Net
from support.rankings import preferring
from support.twice import seeds


def slides(plan):
    return "windows at a time" in str(plan)


def check(net, y, chip="host"):
    with preferring(slides) as comment:
        return net.check(y, chip=chip, comment=comment)


@pytest.mark.parametrize("seed", seeds(12))
def test_random_windows(seed):
    r, rank = random.Random(seed), 1 + seed % 3
    net = Net(seed, element=r.choice(["f32", "f32", "f32", "f64"]))
    window, stride, dilation, low, high = (
        r.choices(choices, k=rank)
        for choices in ([2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2], [0, 1, 2], [0, 1, 4])
    )
    spare = [r.randint(n, 24 // rank) for n in stride]
    pixels = [(k - 1) * d + 1 + more for k, d, more in zip(window, dilation, spare)]
    x = net.image(r.choice([1, 2]), pixels, r.choice([3, 8, 17, 32, 37]), r.choice([(), (), [0]]))
    kind, steps = r.choice(["filter", "filter", "max", "add"]), {"stride": stride}
    x = net.padded(x, low, high, r.choice([-np.inf if kind == "max" else 0, 0, 2]))
    if kind == "filter":
        y = net.depthwise(x, window, dilation=dilation, **steps)
    else:
        y = net.pooled(kind, x, window, dilation=dilation, **steps)
    if r.random() < 0.6:
        y = net.relu(net.by_channel("add", y))
    if r.random() < 0.3:
        y = net.combined("add", y, net.argument(net.random(*y.shape)))
    (plan,) = check(net, y, list(TEMPLATES)[seed % 4])
    assert ("padding" in plan) == any(low + high)


@pytest.mark.parametrize("chip", ["host", "AVX-512"])
def test_a_separable_block_takes_this_kernel_unasked(chip):
    net = Net(binds=True)
    x = net.padded(net.image(1, (29, 31), 48), (1, 1), (1, 1))
    y = net.relu(net.by_channel("add", net.depthwise(x, (3, 3))))
    first, second = net.check(net.pooled("max", y, (3, 3), stride=2), chip=chip)
    assert slides(first) and first.endswith("padding, epilogue") and slides(second)


@pytest.mark.parametrize("residual", ["another image", "its own image", "where the sums start"])
def test_a_residual_may_be_overwritten(residual):
    """Eleven windows leave some over, which repeat the last one and must not add to it twice."""
    net = Net()
    old = net.pooled("max", net.image(1, (6, 12), 19), (2, 2))
    x = net.padded(old if residual == "its own image" else net.image(1, (5, 11), 19), *[(1, 1)] * 2)
    if residual == "where the sums start":
        y = net.depthwise(x, (3, 3), onto=old)
    else:
        y = net.combined("add", net.depthwise(x, (3, 3)), old, out=old)
    assert all(map(slides, check(net, net.pooled("add", y, (2, 2)))))


def test_an_infinite_filter_meets_the_padding_and_nothing_else():
    net = Net()
    filters = net.random(3, 3, 11)
    filters[0, 0, 2], filters[1, 2, 10], filters[1, 1, 5] = np.inf, -np.inf, np.inf
    x = net.padded(net.image(1, (5, 9), 11), (1, 1), (1, 1))
    y = net.depthwise(x, (3, 3), filters)
    assert np.isnan(net.values[y]).sum() == 13 + 5
    check(net, y)


def test_indices_can_be_pooled():
    text = """func.func @f(%x: tensor<1x6x7x9xindex>, %y: tensor<1x5x6x9xindex>)
        -> tensor<1x5x6x9xindex> {
      %w = tensor.empty() : tensor<2x2xindex>
      %r = linalg.generic {
          indexing_maps = [affine_map<(n, h, w, c, u, v) -> (n, h + u, w + v, c)>,
            affine_map<(n, h, w, c, u, v) -> (u, v)>,
            affine_map<(n, h, w, c, u, v) -> (n, h, w, c)>],
          iterator_types = ["parallel", "parallel", "parallel", "parallel",
            "reduction", "reduction"]}
          ins(%x, %w : tensor<1x6x7x9xindex>, tensor<2x2xindex>) outs(%y : tensor<1x5x6x9xindex>) {
        ^bb0(%a: index, %unused: index, %old: index):
          %new = arith.addi %old, %a : index
          linalg.yield %new : index
      } -> tensor<1x5x6x9xindex>
      return %r : tensor<1x5x6x9xindex>
    }"""
    x = np.arange(6 * 7 * 9).reshape(1, 6, 7, 9)
    expected = x[:, :-1, :-1] + x[:, 1:, :-1] + x[:, :-1, 1:] + x[:, 1:, 1:]
    np.testing.assert_array_equal(compiled(text)(x, np.zeros_like(expected)), expected)
