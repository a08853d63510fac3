"""A batch norm is multiplied into the bound weights before it, where that changes no value."""

import numpy as np
import pytest
from support.nets import Net
from support.stages import printed_after


def batch_norm(net, x, gains=None):
    spread = abs(net.random(net.channels(x))) + 0.5
    x = net.by_channel("div", net.by_channel("sub", x), spread)
    return net.by_channel("add", net.by_channel("mul", x, gains))


def is_folded(net, *results):
    with printed_after("hoist-weights") as texts:
        net.check(*results)
    calls = [line for line in texts[0].splitlines() if "flow.tensor.constant" not in line]
    return not any("arith.divf" in line for line in calls)


@pytest.mark.parametrize(("is_last", "groups"), [(True, 1), (False, 1), (False, 2)])
def test_after_a_padded_convolution(is_last, groups):
    net = Net(is_last=is_last, binds=True)
    x = net.padded(net.image(2, (7, 9), 6), (1, 1), (1, 1))
    y = batch_norm(net, net.dense(x, 18, (3, 3), groups), np.arange(-9, 9, dtype=np.float32))
    assert is_folded(net, net.relu(y))


@pytest.mark.parametrize(
    ("case", "folds"),
    [
        ("plain", True),
        ("the sum starts from one", False),
        ("the sums are returned too", False),
        ("the weight has another use", False),
        ("the weight is an argument", False),
        ("the scale is for each row", False),
        ("the sums are the divisor", False),
    ],
)
def test_after_a_product(case, folds):
    net = Net(binds=True)
    x = net.argument(abs(net.random(12, 20)))
    w = (net.argument if case == "the weight is an argument" else net.weight)(
        abs(net.random(20, 12))
    )
    y = sums = net.linear(x, w, fill=int(case == "the sum starts from one"))
    others = [sums] if case == "the sums are returned too" else []
    if case == "the weight has another use":
        others = [net.linear(net.argument(net.random(3, 20)), w)]
    if case == "the scale is for each row":
        y = net.combined("mul", y, net.weight(net.random(12)), [0])
    if case == "the sums are the divisor":
        k, body = net.weight(net.random(12)), "%y = arith.divf %x1, %x0 : T"
        y = net.noted(net.generic([(y, "mn"), (k, "n")], "mn", body), net.values[k] / net.values[y])
    assert is_folded(net, batch_norm(net, y), *others) == folds


def test_a_channel_without_spread_gives_infinities():
    """`(sum - mean) / 0` is an infinity, where a sum of infinite terms would be NaN."""
    net = Net(binds=True)
    y = net.linear(net.argument(net.random(12, 20)), net.weight(net.random(20, 8)))
    with np.errstate(divide="ignore"):
        y = net.by_channel("div", net.by_channel("sub", y), np.float32([1, 0] * 4))
    net.check(net.by_channel("add", y))


def test_a_weight_that_both_factors_read_is_not_scaled_twice():
    net = Net(binds=True)
    x, w = net.argument(net.random(12, 20)), net.weight(net.random(12, 20))
    left = net.combined("mul", x, w)
    y = net.noted(net.product(left, "mk", w, "nk", "mn"), net.values[left] @ net.values[w].T)
    net.check(batch_norm(net, y))
