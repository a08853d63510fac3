"""Networks that have their channels first run with them last, and keep their values."""

import random
import re
from dataclasses import replace

import pytest
from support.chips import TEMPLATES
from support.nets import Net
from support.stages import printed_after
from support.twice import seeds

from tilewright.passes.layouts import choosing


def layer(net, x, filters, **options):
    y = net.dense(net.padded(x, (1, 1), (1, 1)), filters, (3, 3), **options)
    return net.relu(net.by_channel("add", y))


def depthwise(net, x):
    return net.depthwise(net.padded(x, (1, 1), (1, 1)), (3, 3))


def transposes(plans):
    return [n for n, plan in enumerate(plans) if "transposed" in plan]


@pytest.mark.parametrize("dynamic", [[], [0]], ids=["static", "any batch"])
def test_only_the_edges_are_transposed(dynamic):
    net = Net(is_last=False, binds=True)
    x = depthwise(net, net.image(2, (13, 11), 32, dynamic))
    x = net.joined([layer(net, x, 24), net.sliced(x, 1, 8, 32)], 1)
    x = net.sliced(net.pooled("max", x, (2, 2)), 2, 1, 12, 2)
    plans = net.check(depthwise(net, x))
    assert transposes(plans) == [0, len(plans) - 1]
    assert sum("windows at a time" in plan for plan in plans) == 3


def test_a_filter_that_is_an_argument_is_not_transposed():
    net = Net(is_last=False)
    x = depthwise(net, net.image(1, (13, 11), 64))
    with printed_after("choose-layouts") as texts:
        net.check(depthwise(net, layer(net, x, 96)))
    assert "tensor<13x11x96xf32>" in texts[0] and "tensor<64x3x3x96xf32>" not in texts[0]


def test_an_image_whose_channels_fill_no_vector_stays_as_it_is():
    net = Net(is_last=False, binds=True)
    with printed_after("choose-layouts") as texts:
        assert not transposes(net.check(net.pooled("max", net.image(1, (40, 130), 2), (1, 1))))
    assert "x130x2xf32" not in texts[0]


def test_images_cross_into_and_out_of_a_loop_s_body():
    """One is carried, and one is read from outside. Both are turned inside."""
    net = Net(is_last=False)
    start, outer = (depthwise(net, net.image(1, (9, 11), 32)) for _ in range(2))
    filters, bounds = net.random(32, 3, 3), [net.number(n, "index") for n in (0, 2, 1)]

    def step(x):
        y = net.depthwise(net.padded(x, (1, 1), (1, 1)), (3, 3), filters)
        return net.combined("add", y, outer)

    head = "scf.for %trip = {} to {} step {}".format(*bounds)
    loop = net.let(f"{head} iter_args(%carried = {start.name}) -> {start.type} {{")
    once = step(net.noted(replace(start, name="%carried"), net.values[start]))
    net.lines.append(f"scf.yield {once.typed} }}")
    twice = net.noted(replace(start, name=loop), net.values[step(once)])
    del net.lines[net.lines.index(f"scf.yield {once.typed} }}") + 1 :]
    assert sum("windows at a time" in plan for plan in net.check(depthwise(net, twice))) == 4


def random_layer(r, net, x, earlier):
    channels, twins = net.channels(x), [y for y in earlier if y.shape == x.shape]
    match r.choice(["dense", "depthwise", "pool", "add", "join", "slice", "pad", "shuffle"]):
        case "dense":
            groups = r.choice([n for n in (1, 1, 2, 3) if channels % n == 0])
            return layer(net, x, r.choice([6, 18, 24]), groups=groups, stride=r.choice([1, 1, 2]))
        case "depthwise":
            return depthwise(net, x)
        case "pool":
            return net.pooled(r.choice(["max", "add"]), net.padded(x, (0, 1), (1, 0)), (2, 2))
        case "add":
            return net.combined("add", x, r.choice(twins))
        case "join":
            return net.joined([x, r.choice(twins)], r.randint(1, 3))
        case "slice":
            size = x.shape[axis := r.randint(1, 3)]
            return net.sliced(x, axis, r.randint(0, size // 2), size, r.choice([1, 1, 2]))
        case "pad":
            return net.padded(x, (r.randint(0, 2), 1), (0, r.randint(0, 2)), fill=2)
    axis = r.randint(1, 3)
    size = x.shape[axis]
    outer = r.choice([n for n in range(1, size + 1) if size % n == 0])
    y = net.reshaped(x, axis, 1, [outer, size // outer])
    at = net.loops(y)
    swapped = [*at[:axis], at[axis + 1], at[axis], *at[axis + 2 :]]
    made = net.generic([(y, at)], swapped, "%y = arith.negf %x0 : T")
    y = net.noted(made, -net.values[y].swapaxes(axis, axis + 1))
    return net.reshaped(y, axis, 2, [size])


@pytest.mark.parametrize("seed", seeds(6))
def test_a_random_network_is_right_whichever_images_are_turned(seed, monkeypatch):
    r, net = random.Random(seed), Net(seed, is_last=False, binds=seed % 3 > 0)

    def any_subset(gains, links):
        return {value for value in gains if r.random() < 0.8}

    if seed % 2:
        monkeypatch.setattr(choosing, "_best_subset", any_subset)
    x = net.image(r.choice([1, 2]), (r.randint(4, 12), r.randint(4, 12)), 18, [0] * (seed % 5 == 4))
    made = [depthwise(net, x)]
    for _ in range(4):
        made.append(random_layer(r, net, made[-1], made))
    results = [made[-1], *r.sample(made[:-1], r.random() < 0.3)]
    net.check(*results, chip=list(TEMPLATES)[seed // 2 % 4])


@pytest.mark.parametrize("dynamic", [[], [0]], ids=["static", "any batch"])
def test_the_statistics_of_short_groups_are_spread_over_their_channels(dynamic):
    net = Net(is_last=False, binds=True)
    x = net.reshaped(depthwise(net, net.image(2, (9, 11), 35, dynamic)), 1, 1, [7, 5])
    sums = net.noted(net.fold("add", x, "ngcyx", "ng", 3), net.values[x].sum((2, 3, 4)) + 3)
    y = net.reshaped(net.combined("sub", x, sums, [0, 1]), 1, 2, [35])
    with printed_after("choose-layouts") as texts:
        plans = net.check(depthwise(net, y))
    assert re.search(r"tensor<.x7x5xf32>", texts[0])
    assert transposes(plans) == [0, len(plans) - 1]
