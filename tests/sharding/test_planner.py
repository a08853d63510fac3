"""Plans by cost: that they are the cheapest, fit in memory, and are what an expert would write."""

import functools
import itertools
import math
import re

import numpy as np
import pytest
from support.layered import layered
from support.outside import ROOT
from support.sharding import ranks as support
from support.sharding.random_programs import Program
from support.sweeps import sampled

from tilewright import Cluster
from tilewright.errors import ArgumentError
from tilewright.sharding.search.cheapest import Problem, cheapest, leanest
from tilewright.sharding.search.planner import RENT, Priced

SLOW = Cluster(flops=1e6, memory_bandwidth=1e7)  # so that even small ops are worth splitting


def names(report):
    return [each["name"] for each in report["collectives"]]


def every_sum(costs, pairs=()):
    """A table with an axis for each variable."""
    sizes = list(map(len, costs))

    def spread(table, *variables):
        return table.reshape([size if v in variables else 1 for v, size in enumerate(sizes)])

    own = sum((spread(each, v) for v, each in enumerate(costs)), np.zeros(sizes))
    return own + sum(spread(table, *pair) for pair, table in dict(pairs).items())


def random_problem(random):
    sizes = random.integers(1, 5, random.integers(1, 8))
    problem, density = Problem([random.integers(0, 9, n) * 1.0 for n in sizes]), random.random()
    for a, b in itertools.product(range(len(sizes)), repeat=2):
        if random.random() < density / 2:
            table = random.integers(0, 9, (sizes[a], sizes[b])) * 1.0
            table[1:, 1:][random.random(table[1:, 1:].shape) < 0.2] = np.inf
            problem.add(a, b, table)
    return problem


def test_the_solver_equals_brute_force_with_and_without_a_limit():
    for random in map(np.random.default_rng, range(sampled(120, 2000))):
        problem = random_problem(random)
        totals = every_sum(problem.costs, problem.pairs)
        assert problem.cost(cheapest(problem)) == totals.min()
        rows = [
            [random.integers(0, 9, len(c)) * (random.random() < 0.6) for c in problem.costs]
            for _ in "ab"
        ]
        peaks, limit = np.maximum(*map(every_sum, rows)), int(random.integers(1, 20))
        rows = [
            {v: each * 1.0 for v, each in enumerate(row) if each.any() or not v} for row in rows
        ]
        found = cheapest(problem, rows, limit)
        best = np.where(peaks <= limit, totals, np.inf).min()
        assert (
            np.inf if found is None or peaks[tuple(found)] > limit else problem.cost(found)
        ) == best
        assert peaks[tuple(leanest(problem, rows))] == peaks[np.isfinite(totals)].min()


def test_the_plan_of_a_random_program_is_the_cheapest_of_all(monkeypatch):
    fastest, checked = Priced.fastest, []

    def by_brute_force_too(self, limit):
        solution, problem = fastest(self, limit), self.problem((1, 0))
        if math.prod(map(len, problem.costs)) <= 300_000:
            least = every_sum(problem.costs, problem.pairs).min()
            assert solution.seconds == pytest.approx(least, rel=1e-9)
            checked.append(solution.received > 0)
        return solution

    monkeypatch.setattr(Priced, "fastest", by_brute_force_too)
    for seed in range(sampled(60, 600)):
        program = Program(seed, 2 + seed % 3, is_annotated=seed % 4 == 0, most_steps=3)
        support.report(program.text, program.ranks, SLOW)
    assert len(checked) > 40 and sum(checked) > 20


def chain(sizes, rows):
    """Products with weights, and a tanh after each."""
    types = [f"tensor<{rows}x{n}xf32>" for n in sizes]
    head = body = ""
    for n, (a, b) in enumerate(itertools.pairwise(sizes)):
        weight, x, y = f"tensor<{a}x{b}xf32>", types[n], types[n + 1]
        head += f'util.global private @w{n} = #flow.parameter.named<"w{n}"> : {weight}\n'
        body += f"""%w{n} = util.global.load @w{n} : {weight}
          %z{n} = arith.constant dense<0.0> : {y}
          %y{n} = linalg.matmul ins(%x{n}, %w{n} : {x}, {weight}) outs(%z{n} : {y}) -> {y}
          %x{n + 1} = math.tanh %y{n} : {y}\n"""
    return f"{head}func.func @f(%x0: {types[0]}) -> {y} {{\n{body}return %x{n + 1} : {y}\n}}"


@pytest.mark.parametrize("seed", range(sampled(2, 20)))
def test_no_annotation_of_the_weights_gives_code_that_is_predicted_to_cost_less(seed):
    """These times come from the collectives that are emitted, and not from the search's own."""
    random = np.random.default_rng(seed)
    text = chain(2 ** random.integers(5, 12, 4), 2 ** random.integers(0, 7))

    def cost(way=()):
        patterns = tuple((f"w{n}", axes) for n, axes in enumerate(way))
        found = support.report(text, 4, Cluster([4]), patterns)["predicted"]
        rent = RENT * found["one_rank_seconds"] / 4 / found["all_weight_bytes"]
        return found["seconds"] + found["weight_bytes"] * min(rent, 1 / Cluster().memory_bandwidth)

    costs = list(map(cost, itertools.product([(), ((0,),), ((), (0,))], repeat=3)))
    assert cost() == pytest.approx(min(costs), rel=1e-3) and min(costs) < max(costs)


def test_the_zeros_that_a_sum_starts_from_are_no_weights():
    text = (ROOT / "examples/sharded_transformer.mlir").read_text()
    predicted = support.report(text, 2, Cluster())["predicted"]
    assert predicted["weight_bytes"] == predicted["all_weight_bytes"] == 0


@pytest.mark.parametrize(("value", "weights"), [("1.5", 0), ("[1.0, 2.0]", 8)])
def test_a_result_that_comes_from_constants_takes_memory_of_its_own(value, weights):
    text = f"""func.func @f() -> tensor<2xf32> {{
      %x = arith.constant dense<{value}> : tensor<2xf32>
      return %x : tensor<2xf32>
    }}"""
    assert support.report(text, 2, Cluster())["predicted"]["peak_bytes"] == weights + 8


def test_identical_layers_get_one_all_reduce_each_and_keep_their_state_split():
    report = support.report(layered(40), 2, Cluster(memory_bandwidth=1e9))
    predicted = report["predicted"]
    assert names(report) == ["all_reduce"] * 40
    assert 2 * predicted["weight_bytes"] == predicted["all_weight_bytes"]
    assert 2 * predicted["state_bytes"] == predicted["all_state_bytes"]


def test_a_saved_plan_moves_what_the_plan_did():
    texts = support.saved_plan(layered(2), 2, SLOW), layered(2)
    saved, original = (support.report(text, 2, SLOW) for text in texts)
    assert saved["predicted"] == pytest.approx(original["predicted"])


def test_a_limit_on_memory_splits_what_would_not_be_split_for_speed():
    text, far = chain([64, 64, 64], 1), functools.partial(Cluster, latency=1.0)
    assert not names(support.report(text, 4, far()))
    for limit in (30_000, 20_000, 10_000):
        report = support.report(text, 4, far(memory_per_rank=limit))
        assert names(report) and limit / 2.5 < report["predicted"]["peak_bytes"] <= limit


def test_what_the_error_says_is_needed_is_enough():
    for text in (
        chain([64, 64, 64], 1),
        layered(2),
        *(Program(n, 4, False).text for n in range(8)),
    ):
        with pytest.raises(
            ArgumentError, match=r"no plan fits in 1 B .* which is .* more"
        ) as found:
            support.report(text, 4, Cluster(memory_per_rank=1))
        needs = int(re.search(r"needs (\d+) bytes", str(found.value))[1])
        peak = support.report(text, 4, Cluster(memory_per_rank=needs))["predicted"]["peak_bytes"]
        assert peak <= min(needs, support.report(text, 4)["predicted"]["peak_bytes"] * 1.5)


def test_each_grid_axis_has_its_own_speed():
    text = chain([1024, 4096, 1024], 4)
    for slow, latency in enumerate([(1.0, 1e-6), (1e-6, 1.0)]):
        report = support.report(text, 4, Cluster([2, 2], latency=latency))
        assert {each["axes"] for each in report["collectives"]} == {(1 - slow,)}


def test_ranks_that_only_repeat_work_get_a_warning():
    (warning,) = support.report(chain([4, 4], 1), 3)["warnings"]
    assert "2 of 3 ranks only repeat work" in warning["message"]
    assert not support.report(chain([1024, 4096, 1024], 4), 3)["warnings"]


def test_ranks_with_empty_shards_get_a_warning():
    patterns = (("w0", ((), (0,))),)
    report = support.report(chain([1 << 20, 3], 1), 4, patterns=patterns)
    assert any(
        "'linalg.matmul' op leaves 1 of 4 ranks idle" in x["message"] for x in report["warnings"]
    )


def test_a_function_without_tensors():
    text = "func.func @f(%a: f32) -> f32 {\n return %a : f32\n}"
    assert support.in_process(text, 2)["f"](1.5) == 1.5


def heads(groups, per_group, size=16):
    """A product whose columns are reshaped to groups of heads, and one that takes them back."""
    width = groups * per_group * size
    x, wide, cut = (f"tensor<1x{n}xf32>" for n in (32, width, f"{groups}x{per_group}x{size}"))
    a, b = f"tensor<32x{width}xf32>", f"tensor<{width}x32xf32>"
    return f"""func.func @f(%x: {x}, %a: {a}, %b: {b}) -> {x} {{
      %z = arith.constant dense<0.0> : {wide}
      %p = linalg.matmul ins(%x, %a : {x}, {a}) outs(%z : {wide}) -> {wide}
      %h = tensor.expand_shape %p [[0], [1, 2, 3]] output_shape [1, {groups}, {per_group}, {size}]
          : {wide} into {cut}
      %s = linalg.softmax dimension(3) ins(%h : {cut}) outs(%h : {cut}) -> {cut}
      %q = tensor.collapse_shape %s [[0], [1, 2, 3]] : {cut} into {wide}
      %y = linalg.matmul ins(%q, %b : {wide}, {b}) outs(%x : {x}) -> {x}
      return %y : {x}
    }}"""


@pytest.mark.parametrize(
    ("groups", "per_group", "ranks"), [(2, 8, 8), (3, 3, 2), (5, 1, 3), (2, 3, 6)]
)
@pytest.mark.parametrize("has_grid", [False, True])
def test_a_split_is_carried_through_a_reshape_into_heads(groups, per_group, ranks, has_grid):
    text, width = heads(groups, per_group), groups * per_group * 16
    cluster = Cluster(
        [ranks] if has_grid else None, flops=1e8, latency=40e-6 / (ranks - 1).bit_length()
    )
    report = support.report(text, ranks, cluster)
    assert names(report) == ["all_reduce"] and len(report["collectives"][0]["axes"]) == len(
        report["grid"]["shape"]
    )
    random = np.random.default_rng(0)
    arguments = [random.standard_normal(s, np.float32) for s in ((1, 32), (32, width), (width, 32))]
    found = support.in_process(text, ranks, cluster=cluster)["f"](*arguments)
    support.assert_same(found, support.on_one_device(text)["f"](*arguments), 1e-4)
