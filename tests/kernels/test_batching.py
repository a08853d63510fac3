"""Layers that run on a part of the batch at a time, against float64 NumPy."""

import random
from uuid import uuid4

import pytest
from support.nets import Net
from support.twice import seeds

from tilewright.backends.cpu import generator
from tilewright.kernels import batching


@pytest.fixture
def parts(monkeypatch):
    """The parts that are chosen where the cache is tiny, and all beyond it is slow."""
    chosen, tile = [], batching._tile
    monkeypatch.setattr(generator, "Caches", lambda *_: batching.Caches(6000, 0, 100, 0, 0))
    monkeypatch.setattr(batching, "_tile", lambda layers, n: (chosen.append(n), tile(layers, n)))
    return chosen


def check(net, *results):
    net.check(*results, comment=f"// {uuid4()}\n")


def block(net, x, filters):
    y = net.relu(net.by_channel("add", net.dense(x, 24, (1, 1))))
    return net.dense(net.depthwise(net.padded(y, (1, 1), (1, 1)), (3, 3)), filters, (1, 1))


@pytest.mark.parametrize(("batch", "pixels", "part"), [(6, (5, 5), 2), (5, (5, 5), 1)])
def test_a_part_is_the_most_that_fits_and_divides_the_batch(parts, batch, pixels, part):
    net = Net(binds=True)
    check(net, block(net, net.image(batch, pixels, 4), 4))
    assert parts == [part]


@pytest.mark.parametrize(("pixels", "dynamic"), [((9, 9), []), ((2, 2), []), ((5, 5), [0])])
def test_items_that_are_too_large_or_all_fit_or_are_not_counted_run_together(
    parts, pixels, dynamic
):
    net = Net(binds=True)
    check(net, block(net, net.image(6, pixels, 4, dynamic), 4))
    assert not parts


def test_a_layer_that_mixes_the_items_waits_for_all_of_them(parts):
    net = Net()
    y = net.linear(net.argument(net.random(64, 8)), net.weight(net.random(8, 64)))
    check(net, net.linear(net.linear(y, y), net.weight(net.random(64, 2))))


@pytest.mark.parametrize("seed", seeds(4))
def test_random_blocks_with_residuals_and_further_results(parts, seed):
    r = random.Random(seed)
    net = Net(seed, is_last=r.random() < 0.5, binds=r.random() < 0.5)
    made = [net.image(r.choice([4, 6, 9]), (r.randint(4, 7), r.randint(4, 7)), 4)]
    for _ in range(r.randint(1, 3)):
        y = block(net, made[-1], 4)
        made.append(net.combined("add", y, r.choice(made)) if r.random() < 0.6 else y)
    check(net, *dict.fromkeys([made[-1], r.choice(made[1:])]))
    assert parts
