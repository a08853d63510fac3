"""How strips of tiles read windows, run epilogues and end, against float64 NumPy."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from support.chips import TEMPLATES, compiled
from support.guarded import call_guarded
from support.nets import Net
from support.programs import assert_same
from support.rankings import preferring
from support.twice import seeds

from tilewright.backends.cpu.plans.contraction import ContractionPlan
from tilewright.backends.cpu.plans.ways import Extents, FewRows, Tiles
from tilewright.ir.types import F32


def check(net, y, is_wanted, chip="host"):
    """`is_wanted` takes the last of a plan's ways, and the plan."""

    def suits(plan):
        way = plan.ways[-1][0] if isinstance(plan, ContractionPlan) else None
        is_whole = not plan.changes.copied and not plan.changes.turned
        return isinstance(way, Tiles) and is_whole and is_wanted(way, plan)

    with preferring(suits) as comment:
        return net.check(y, chip=chip, comment=comment)


def template(seed):
    return list(TEMPLATES)[seed % len(TEMPLATES)]


@pytest.mark.parametrize("seed", seeds(8))
def test_random_windows_are_read_in_place(seed):
    r, rank = random.Random(seed), [2, 1, 2, 3, 2][seed % 5]
    net = Net(seed, binds=r.random() < 0.5)
    window, stride, dilation, low, high = (
        r.choices(choices, k=rank)
        for choices in ([2, 3], [1, 1, 2], [1, 1, 2], [0, 1, 2], [1, 1, 3])
    )
    pixels = [(k - 1) * d + r.randint(3, 24 // rank) for k, d in zip(window, dilation)]
    filters = r.choice([7, 16, 37, 70])
    dynamic = [0] if net.binds and filters > 64 else []  # other filters might be streamed
    x = net.image(r.choice([1, 2]), pixels, r.choice([3, 9, 16, 70]), dynamic)
    x = net.padded(x, low, high, r.choice([0, 0, 2]))
    y = net.dense(x, filters, window, stride=stride, dilation=dilation)
    y = net.relu(net.by_channel("add", y)) if r.random() < 0.5 else y
    check(net, y, lambda way, _: way.pieces, template(seed))


@pytest.mark.parametrize("seed", seeds(8))
def test_a_filter_with_its_channels_first_is_packed_as_it_lies(seed):
    r, rank = random.Random(seed), [2, 1, 2, 3][seed % 4]
    net = Net(seed, element="f64" if seed % 5 == 4 else "f32")
    window, stride, dilation, low, high = (
        r.choices(choices, k=rank)
        for choices in ([2, 3], [1, 1, 2], [1, 1, 2], [0, 1, 2], [0, 1, 3])
    )
    pixels = [(k - 1) * d + r.randint(3, 18 // rank) for k, d in zip(window, dilation)]
    x = net.image(r.choice([1, 2]), pixels, r.choice([5, 33, 64, 131, 300]), r.choice([[], [0]]))
    x = net.padded(x, low, high, r.choice([0, 2]))
    filters = r.choice([7, 16, 37, 70])
    y = net.dense(x, filters, window, filters_first=True, stride=stride, dilation=dilation)
    y = net.relu(net.by_channel("add", y)) if r.random() < 0.5 else y
    check(net, y, lambda way, _: way.pieces and way.pieces.take_turns, template(seed))


@pytest.mark.parametrize(
    ("chip", "pixels", "window", "stride"),
    [("host", (21, 23), 7, 2), ("AVX-512", (9, 10), 3, 1), ("host", (30, 3), 5, 1)],
)
def test_an_edge_may_cut_the_rows_of_a_first_layer_s_windows(chip, pixels, window, stride):
    """With the channels first, a piece is a row of a window. The last image is narrower."""
    net, margins = Net(is_last=False, binds=True), [window // 2] * 2
    x = net.padded(net.image(2, pixels, 3), margins, margins, fill=2)
    y = net.dense(x, 64, (window, window), stride=stride)
    y = net.depthwise(net.padded(y, (2, 2), (2, 2)), (5, 5))  # which wants its channels last
    check(net, y, lambda way, _: way.pieces and way.pieces.length == window, chip)


@pytest.mark.parametrize(
    ("chip", "channels", "filters", "binds"),
    [("AVX2", 4, 8, True), ("AVX-512", 11, 16, False), ("NEON", 70, 24, True)],
)
def test_the_groups_of_a_convolution_share_one_table(chip, channels, filters, binds):
    net = Net(binds=binds)
    x = net.padded(net.image(2, (9, 11), 5 * channels), (1, 1), (1, 1))
    y = net.relu(net.by_channel("add", net.dense(x, 5 * filters, (3, 3), groups=5, stride=(2, 1))))
    check(net, y, lambda way, _: way.pieces and way.pieces.groups, chip)


@pytest.mark.parametrize("seed", seeds(8))
def test_random_epilogues_run_on_the_registers(seed):
    r, net = random.Random(seed), Net(seed, binds=seed % 3 == 0)
    columns, depth = r.choice([24, 37, 64, 70, 130]), r.choice([17, 64, 200, 256])
    rows = (1 << 21) // (columns * depth) + r.randint(1, 12)
    x = net.argument(net.random(rows, depth))
    y = net.linear(x, net.weight(net.random(depth, columns)), fill=r.choice([0, 1]))
    for axes in r.sample([[1], [0], [0, 1]], r.randint(1, 3)):
        other = net.argument(net.random(*(y.shape[axis] for axis in axes)))
        y = net.combined(r.choice(["add", "mul", "max"]), y, other, axes)
    assert len(check(net, y, lambda way, _: way.finishes, template(seed))) == 1


@pytest.mark.parametrize("residual", ["another array", "its own factor"])
def test_a_finished_tile_may_overwrite_its_residual(residual):
    """The last strip repeats a row, which must not be added to twice."""
    net = Net()
    old = net.linear(net.argument(net.random(431, 3)), net.weight(net.random(3, 70)))
    x = old if residual == "its own factor" else net.argument(net.random(431, 70))
    y = net.combined("add", net.linear(x, net.weight(net.random(70, 70))), old, out=old)
    y = net.linear(y, net.weight(net.random(70, 2)))
    check(net, y, lambda way, _: way.finishes)


@pytest.mark.parametrize(
    ("chip", "rows", "depth", "columns"),
    [("AVX2", 2, 7, 512), ("AVX-512", 13, 261, 1024), ("portable", 16, 530, 1536)],
)
def test_a_few_rows_stream_a_factor_whose_rows_collide(chip, rows, depth, columns):
    net = Net()
    y = net.linear(net.argument(net.random(rows, depth)), net.weight(net.random(depth, columns)))
    with preferring(lambda plan: isinstance(plan, ContractionPlan)) as comment:
        (plan,) = net.check(net.relu(net.by_channel("add", y)), chip=chip, comment=comment)
    assert "a few rows that stream" in plan


def test_any_few_rows_and_any_depth_share_one_compilation():
    net = Net()
    x, w = net.argument(net.random(1, 1), [0, 1]), net.argument(net.random(1, 1), [0, 1])
    with preferring(
        lambda plan: any(isinstance(way, FewRows) and way.rows > 1 for way, _ in plan.ways)
    ) as comment:
        function = compiled(comment + net.source(net.linear(x, w, fill=1)), threads=3)
    for rows in range(2, 18):
        depth, columns = net.r.choice([0, 1, 3, 4, 9, 257, 600]), 512 * net.r.randint(1, 5)
        a, b = net.random(rows, depth), net.random(depth, columns)
        expected = (a.astype(float) @ b + 1).astype(np.float32)
        for found in call_guarded(function, (a, b), expected):
            assert_same(found, expected)


@pytest.mark.parametrize("seed", seeds(8))
def test_small_strips_of_two_heights_share_calls_and_store_only_their_columns(seed):
    r, net = random.Random(seed), Net(seed)
    rows, depth = r.choice([13, 25, 49, 97, 1003]), r.choice([2, 5, 16, 33])
    columns = r.choice([9, 15, 17, 31, 35, 67])
    y = net.linear(net.argument(net.random(rows, depth)), net.weight(net.random(depth, columns)))
    y = net.by_channel("add", y) if seed % 3 == 0 else y

    def is_wanted(way, plan):
        return way.strips_together(plan.tile, depth, columns) > 1 and not plan.has_whole_vectors

    check(net, y, is_wanted, template(seed))


@pytest.mark.parametrize("step", [16, 64, 256, 512])
@pytest.mark.parametrize("threads", [2, 3, 4, 8])
def test_a_shallow_row_gives_every_thread_a_task_whatever_the_step(step, threads):
    way = FewRows(1, 4, step, 16384, False, SimpleNamespace(threads=lambda given, work: given))
    for columns in range(512, 9000, 64):
        cuts = way.cuts(SimpleNamespace(element=F32), Extents(1, 1, columns, 256), threads)
        assert (cuts.pieces - 1) * cuts.length < columns <= cuts.pieces * cuts.length
        assert cuts.pieces * cuts.shares.count >= threads, columns
