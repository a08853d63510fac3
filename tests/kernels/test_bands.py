"""Layers that run on a band of their arrays at a time, against float64 NumPy."""

import random
from uuid import uuid4

import pytest
from support.nets import Net
from support.twice import seeds

from tilewright.backends.cpu import generator
from tilewright.kernels import bands


@pytest.fixture
def cuts(monkeypatch):
    """The layers and the height of each choice, with a tiny cache and slow memory."""
    chosen, cut = [], bands.cut

    def noting(found):
        chosen.append((len(found.layers), found.height))
        cut(found)

    monkeypatch.setattr(generator, "Caches", lambda *_: bands.Caches(16_000, 0, 100, 0.01, 0))
    monkeypatch.setattr(bands, "cut", noting)
    return chosen


def check(net, *results):
    net.check(*results, comment=f"// {uuid4()}\n")


def block(net, x, filters, stride=1):
    y = net.padded(net.relu(net.by_channel("add", net.dense(x, 32, (1, 1)))), (1, 1), (1, 1))
    return net.dense(net.depthwise(y, (3, 3), stride=stride), filters, (1, 1))


@pytest.mark.parametrize(
    ("batch", "pixels", "stride", "height"),
    [(8, (3, 5), 1, 2), (7, (3, 5), 1, 2), (1, (40, 6), 1, 5), (1, (41, 6), 2, 3)],
)
def test_a_band_is_some_items_of_a_batch_or_some_rows_of_one(cuts, batch, pixels, stride, height):
    net = Net(binds=True)
    check(net, block(net, net.image(batch, pixels, 4), 4, stride))
    assert cuts == [(3, height)]


@pytest.mark.parametrize(("pixels", "dynamic"), [((13, 13), []), ((2, 2), []), ((5, 5), [0])])
def test_items_that_are_too_large_or_all_fit_or_are_not_counted_run_together(cuts, pixels, dynamic):
    net = Net(binds=True)
    check(net, block(net, net.image(6, pixels, 4, dynamic), 4))
    assert not cuts


def test_a_result_whose_rows_two_bands_need_is_made_once(cuts):
    net = Net(binds=True)
    y = net.dense(net.image(1, (40, 6), 4), 32, (1, 1))
    z = net.dense(net.depthwise(net.padded(y, (1, 1), (1, 1)), (3, 3)), 4, (1, 1))
    check(net, y, z)
    assert [layers for layers, _ in cuts] == [2]


def test_one_stretch_of_layers_may_feed_another(cuts):
    net = Net(binds=True)
    y = block(net, net.image(1, (40, 6), 4), 4)
    check(net, net.sliced(y, 3, 0, 2), net.combined("add", block(net, y, 4), y))
    assert cuts == [(3, 5), (3, 5)]


def test_a_layer_that_mixes_the_rows_waits_for_all_of_them(cuts):
    net = Net()
    y = net.linear(net.argument(net.random(96, 8)), net.weight(net.random(8, 96)))
    check(net, net.linear(net.linear(y, y), net.weight(net.random(96, 2))))
    assert [layers for layers, _ in cuts] == [2]


@pytest.mark.parametrize("seed", seeds(8))
def test_random_layers_with_residuals_and_further_results(cuts, seed):
    r = random.Random(seed)
    net = Net(seed, is_last=r.random() < 0.7, binds=r.random() < 0.5)
    batch, rows = r.choice([(1, r.randint(50, 90)), (1, 64), (r.randint(8, 13), 7)])
    made = [net.dense(net.image(batch, (rows, 5), 3), 32, (1, 1))]
    for _ in range(r.randint(2, 5)):
        window, dilation = r.choice([1, 2, 3, 5]), r.choice([1, 1, 2])
        span, is_same = (window - 1) * dilation, r.random() < 0.6
        low = r.randint(0, span + (0 if is_same else 2))
        high = span - low if is_same else r.randint(max(span - low, 0), span + 3)
        steps = {"stride": (1 if is_same else r.randint(1, 3), 1), "dilation": (dilation, 1)}
        x = net.padded(made[-1], (low, 0), (high, 0), r.choice([0, 1]))
        match r.choice(["dense", "depthwise", "max"]):
            case "dense":
                y = net.dense(x, 32, (window, 1), **steps)
            case "depthwise":
                y = net.depthwise(x, (window, 1), **steps)
            case name:
                y = net.pooled(name, x, (window, 1), **steps)
        alike = [other for other in made if other.shape == y.shape]
        if alike and r.random() < 0.5:
            other = r.choice(alike)
            y = net.combined("add", y, other, out=r.choice([None, other]))
        made.append(y)
    last = net.dense(made[-1], 2, (1, 1))
    check(net, last, *r.sample(made, r.choice([0, 0, 1])))
