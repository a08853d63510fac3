"""A batch norm of bound statistics is the epilogue of the product before it."""

import numpy as np
import pytest
from support.nets import Net


def batch_norm(net, x, spreads):
    x = net.by_channel("div", net.by_channel("sub", x), spreads)
    return net.by_channel("add", net.by_channel("mul", x))


@pytest.mark.parametrize("is_last", [True, False])
def test_after_a_padded_convolution(is_last):
    net = Net(is_last=is_last, binds=True)
    y = net.dense(net.padded(net.image(2, (7, 9), 24), (1, 1), (1, 1)), 18, (3, 3))
    plans = net.check(net.relu(batch_norm(net, y, abs(net.random(18)) + 0.5)))
    (product,) = (plan for plan in plans if "register tile" in plan)
    assert "epilogue" in product


def test_a_channel_without_spread_gives_infinities():
    """`(sum - mean) / 0` is an infinity, where a sum of scaled terms would be NaN."""
    net = Net(binds=True)
    y = net.linear(net.argument(net.random(12, 20)), net.weight(net.random(20, 8)))
    with np.errstate(divide="ignore"):
        y = batch_norm(net, y, np.float32([1, 0] * 4))
    net.check(y)
