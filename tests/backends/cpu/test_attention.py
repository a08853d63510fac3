import subprocess
import sys

import numpy as np
import pytest
from support.chips import CHIPS, DISTINCT_CHIPS, compiled
from support.guarded import call_guarded
from support.outside import ROOT
from support.programs import (
    affine_maps,
    assert_same,
    both_targets,
    random_array,
    relative_error,
    softmax_attention,
    tensor,
)
from support.sweeps import sampled

ATTENTION = ROOT / "benchmarks/workloads/attention.mlir"
LENGTHS = [0, 1, 1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 61, 64, 97, 131, 197]
WIDTHS = [1, 2, 3, 4, 7, 8, 16, 17, 40, 64, 67]


def scores_of(q, k, scale=0.125):
    return q.astype(float) @ k.astype(float).swapaxes(-1, -2) * scale


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        *(("attention", chip) for chip in sampled(["host", "AVX-512"], CHIPS)),
        *(("causal_attention", chip) for chip in DISTINCT_CHIPS),
    ],
)
def test_one_compilation_attends_over_hundreds_of_shapes(name, chip):
    attend, rng = compiled(ATTENTION, name, chip, threads=2), np.random.default_rng(1)
    shapes = [
        (rng.integers(4), *rng.choice(LENGTHS, 2), *rng.choice(WIDTHS, 2)) for _ in range(250)
    ]
    shapes += [(1, 523, 1031, 128, 80), (2, 9, 9, 0, 3), (2, 9, 9, 3, 0)]
    shapes += [(1, 1, 9001, 96, 70), (1, 3, 2000, 40, 40), (1, 70, 1500, 64, 64)]  # keys are shared
    for b, m, s, d, n in shapes:
        q, k, v = (random_array(rng, shape) for shape in [(b, m, d), (b, s, d), (b, s, n)])
        scores = scores_of(q, k)
        if name == "causal_attention":
            scores = np.where(np.tri(m, s, dtype=bool), scores, -np.inf)
        expected = softmax_attention(scores, v)
        for actual in call_guarded(attend, (q, k, v), expected.astype(np.float32)):
            assert relative_error(actual, expected) < 1e-5, (b, m, s, d, n)


def test_large_scores_neither_overflow_nor_vanish():
    rng = np.random.default_rng(2)
    q, k, v = (random_array(rng, (1, 300, 8)) for _ in range(3))
    q = np.round(q * 4) * 64
    k = np.round(k * 4)
    reference = softmax_attention(scores_of(q, k), v)
    assert relative_error(compiled(ATTENTION, "attention")(q, k, v), reference) < 1e-3


def test_a_nan_input_stays_nan_in_the_rows_that_see_it():
    rng = np.random.default_rng(3)
    q, k, v = (random_array(rng, (2, 200, 8)) for _ in range(3))
    q[0, 5, 0] = k[1, 150, 1] = np.nan
    is_nan = np.isnan(compiled(ATTENTION, "causal_attention")(q, k, v))
    assert is_nan[0, 5].all() and is_nan[1, 150:].all()
    assert is_nan.sum() == 51 * 8


def program(loops, maps, region="", element="f32", mask=None, online=False, score="f32", **static):
    """`maps` are those of q, k, v, perhaps the mask, and the output. `region` makes %r from %s."""
    q, k, v, *middle, o = maps.split()
    row = "".join(loop for loop in o if loop in q or loop in k)
    arrays = [(q, element), (k, element), (v, element), *((m, mask) for m in middle)]
    outputs = [(o, "f32"), (row, "f32"), (row, "f32")] if online else [(o, element)]
    types = [tensor([static.get(x) for x in axes], of) for axes, of in arrays + outputs]
    names, count = [f"%a{i}" for i in range(len(types))], len(arrays)
    indexing = affine_maps(loops, *map(", ".join, [q, k, v, "", *middle, *(a for a, _ in outputs)]))
    results = ", ".join(types[count:])
    arguments = ", ".join(f"{name}: {type}" for name, type in zip(names, types))
    text = f"""
    func.func @f({arguments}) -> ({results}) {{
      %scale = arith.constant 0.25 : {element}
      %o:{len(outputs)} = iree_linalg_ext.{"online_" * online}attention
          {{indexing_maps = [{indexing}]}}
          ins({", ".join([*names[:3], "%scale", *names[3:count]])}
              : {", ".join([*types[:3], element, *types[3:count]])})
          outs({", ".join(names[count:])} : {results}) {{
        ^bb0(%s: {score}):
          {region}
          iree_linalg_ext.yield {"%r" if region else "%s"} : {score}
      }} -> {results}
      return {", ".join(f"%o#{i}" for i in range(len(outputs)))} : {results}
    }}"""
    return text, arrays + outputs


def compare_on_random_sizes(text, operands, tolerance=2e-5, trials=12, prepare=None):
    ours, reference = both_targets(text)
    rng = np.random.default_rng(4)
    for _ in range(trials):
        sizes = {x: rng.integers(1, 4) for x in "bhgtec"}
        sizes |= {x: rng.choice(LENGTHS[1:]) for x in "ms"} | {x: rng.choice(WIDTHS) for x in "dn"}
        arrays = [random_array(rng, [sizes[x] for x in axes], of) for axes, of in operands]
        if prepare:
            prepare(arrays)
        assert_same(ours(*arrays), reference(*arrays), tolerance)


@pytest.mark.parametrize(
    ("loops", "maps", "options"),
    [
        ("bgmsdn", "bgmd bsd bsn bgmn", {}),  # grouped queries
        ("bgmsdn", "bmgd bsd bns gbnm", {}),  # transposed values and output
        ("bhmsdn", "bmhd bshd bshn bmhn", {}),  # heads inside the sequence
        ("msdn", "dm ds sn mn", {}),
        ("bmtsednc", "bemd btsde bsctn bmcn", {}),  # two loops in each class
        ("bsdn", "bd bsd bsn bn", {}),  # one query
        ("bmsdn", "bmd bsd bsn bms bmn", {"mask": "i1"}),
        ("bmsdn", "bmd bsd bsn bs bmn", {"mask": "i1"}),
        ("bgmsdn", "bgmd bsd bsn sm bgmn", {"mask": "f32"}),
        ("bmsdn", "bmd bsd bsn bm bmn", {"mask": "i8"}),
        ("bmsdn", "bmd bsd bsn bmn", {"element": "f64", "score": "f64"}),
        ("bgmsdn", "bgmd bsd bns ms bgmn", {"element": "f16", "mask": "f16"}),
        ("bmsdn", "bmd bsd bsn bmn", {"element": "bf16"}),
    ],
)
def test_any_indexing_maps_masks_and_types(loops, maps, options):
    tolerance = {"f16": 2e-3, "bf16": 2e-2, "f64": 1e-12}.get(options.get("element"), 2e-5)
    compare_on_random_sizes(*program(loops, maps, **options), tolerance)


def test_online_attention_goes_on_from_its_state():
    def make_sums_positive(arrays):
        arrays[-1] = np.abs(arrays[-1])

    text, operands = program("bmsdn", "bmd bsd bsn ms bmn", mask="i1", online=True)
    compare_on_random_sizes(text, operands, prepare=make_sums_positive)


INDICES = """
    %b = iree_linalg_ext.index 0 : index
    %m = iree_linalg_ext.index 2 : index
    %k = iree_linalg_ext.index 3 : index
    %c20 = arith.constant 20 : index
    %hidden = arith.constant 0xFF800000 : f32
    %gap = arith.subi %m, %k : index
"""
RULES = {
    "sliding window": "%seen = arith.cmpi ult, %gap, %c20 : index",
    "outside a window": "%seen = arith.cmpi uge, %gap, %c20 : index",
    "band": """%far = math.absi %gap : index
        %seen = arith.cmpi sle, %far, %c20 : index""",
    "later keys only": "%seen = arith.cmpi sgt, %k, %m : index",
    "blocks": """%x = arith.divui %m, %c20 : index
        %y = arith.divui %k, %c20 : index
        %seen = arith.cmpi eq, %x, %y : index""",
    "prefix by batch": """%length = arith.muli %b, %c20 : index
        %in_prefix = arith.cmpi slt, %k, %length : index
        %earlier = arith.cmpi sle, %k, %m : index
        %seen = arith.ori %in_prefix, %earlier : i1""",
    "a narrow index that wraps": """%byte = arith.index_cast %gap : index to i8
        %zero = arith.constant 0 : i8
        %seen = arith.cmpi sge, %byte, %zero : i8""",
}


@pytest.mark.parametrize("rule", RULES)
def test_index_rules_hide_only_what_they_say(rule):
    region = f"{INDICES}{RULES[rule]}\n%r = arith.select %seen, %s, %hidden : f32"
    compare_on_random_sizes(*program("bgmsdn", "bgmd bsd bsn bgmn", region), trials=sampled(10, 20))


def test_a_region_may_bias_scores_by_distance():
    region = f"""{INDICES}
        %whole = arith.index_cast %gap : index to i32
        %bias = arith.sitofp %whole : i32 to f32
        %capped = math.tanh %bias : f32
        %r = arith.subf %s, %capped : f32"""
    compare_on_random_sizes(*program("bgmsdn", "bgmd bsd bsn bgmn", region))


def test_masked_rows_give_zeros_and_masked_leading_blocks_no_nan():
    attend = compiled(program("msdn", "md sd sn ms mn", mask="i1")[0])
    rng = np.random.default_rng(5)
    q, k, v = random_array(rng, (3, 4)), random_array(rng, (500, 4)), random_array(rng, (500, 5))
    mask = np.ones((3, 500), bool)
    mask[0], mask[1, :499] = False, False
    result = attend(q, k, v, mask, np.full((3, 5), np.nan, np.float32))
    np.testing.assert_array_equal(result[:2], [np.zeros(5), v[499]])
    assert relative_error(result[2], softmax_attention(scores_of(q, k, 0.25), v)[2]) < 1e-5


@pytest.mark.parametrize("chip", ["host", "AVX-512"])
def test_keys_after_the_last_that_a_mask_leaves_are_trimmed(chip):
    """Their keys are NaN, and so would show in any score that was computed."""
    attend = compiled(program("bmsdn", "bmd bsd bsn bms bmn", mask="i1")[0], chip=chip, threads=3)
    rng = np.random.default_rng(7)
    for m, s in [(1, 9), (2, 300), (5, 131), (37, 70), (70, 523), (3, 2500)]:
        q, k, v = (random_array(rng, (6, *shape)) for shape in [(m, 17), (s, 17), (s, 13)])
        lengths = np.array([0, 1, s - 1, s, *rng.integers(1, s, 2)])
        is_kept = np.arange(s) < lengths[:, None]
        mask = is_kept[:, None] & (rng.random((6, m, s)) < 0.7)
        expected = softmax_attention(np.where(mask, scores_of(q, k, 0.25), -np.inf), v)
        k[~is_kept], like = np.nan, expected.astype(np.float32)
        for actual in call_guarded(attend, (q, k, v, mask, like * 0), like):
            assert_same(actual, like, 2e-5)


@pytest.mark.parametrize(
    ("zeroed", "hidden", "undefined", "empty"),
    [
        ("hidden rows", 0, np.nan, 0),
        ("hidden and NaN rows", 0, 0, 0),
        ("rows without keys", np.nan, np.nan, 0),
        ("no rows", np.nan, np.nan, np.nan),
    ],
)
def test_an_attribute_says_which_rows_are_zeros(zeroed, hidden, undefined, empty):
    text = program("msdn", "md sd sn ms mn", mask="i1")[0]
    text = text.replace("{indexing_maps", f'{{tilewright.zeroed = "{zeroed}", indexing_maps')
    rng, targets = np.random.default_rng(8), both_targets(text, threads=3)
    for m, s in [(3, 0), (3, 9), (40, 131), (3, 9001)]:  # threads share the last one's keys
        q, k, v = (random_array(rng, shape) for shape in [(m, 40), (s, 40), (s, 35)])
        mask = rng.random((m, s)) < 0.9
        expected = softmax_attention(np.where(mask, scores_of(q, k, 0.25), -np.inf), v)
        mask[0], q[1, 2], expected[0], expected[1] = False, np.nan, hidden, undefined
        expected = (expected if s else expected[-1:].repeat(m, 0) + empty).astype(np.float32)
        for attend in targets:
            assert_same(attend(q, k, v, mask, np.ones_like(expected)), expected, 2e-5)


def test_a_mask_of_the_lowest_finite_number_hides_no_whole_row():
    attend = compiled(program("msdn", "md sd sn ms mn", mask="f32")[0])
    rng = np.random.default_rng(6)
    q, k, v = random_array(rng, (9, 4)), random_array(rng, (30, 4)), random_array(rng, (30, 5))
    mask = np.full((9, 30), np.finfo(np.float32).min)
    mask[1:, :7] = 0
    result = attend(q, k, v, mask, np.empty((9, 5), np.float32))
    assert relative_error(result, softmax_attention(scores_of(q, k, 0.25) + mask, v)) < 1e-5


def test_32768_tokens_need_little_memory():
    script = f"""
import resource, numpy as np, tilewright
attend = tilewright.compile({str(ATTENTION)!r})["attention"]
q, k, v, out = (np.full((1, 32768, 16), x, np.float32) for x in (0.5, 0.25, 3.0, 0.0))
attend(q[:, :64], k[:, :64], v[:, :64])
with open("/proc/self/statm") as status:
    before = int(status.read().split()[1]) * resource.getpagesize()
with open("/proc/self/clear_refs", "w") as peak:
    peak.write("5")
attend(q, k, v, out=out)
assert np.allclose(out, 3.0)
with open("/proc/self/status") as status:
    print(next(int(l.split()[1]) * 1024 for l in status if l.startswith("VmHWM")) - before)
"""
    if sys.platform != "linux":
        pytest.skip("peak memory is read from /proc")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 64 * 2**20


@pytest.mark.parametrize(
    ("chip", "element", "group", "head", "values"),
    [
        ("host", "f32", 3, 64, 64),
        ("host", "bf16", 4, 128, 80),
        ("host", "bf16", 1, 23, 7),
        ("haswell", "f16", 5, 40, 43),
        ("NEON", "f64", 2, 9, 10),
        *sampled([], [(chip, "bf16", 3, 33, 64) for chip in CHIPS[1:]]),
    ],
)
def test_groups_of_queries_over_a_growing_cache(chip, element, group, head, values):
    """With static heads, as a model has them."""
    options = {"element": element, "mask": "i1", "score": "f64" if element == "f64" else "f32"}
    text = program("bgmsdn", "bgmd bsd bsn ms bgmn", **options, g=group, d=head, n=values)[0]
    attend = compiled(text, chip=chip, threads=3)
    tolerance = {"f16": 1e-3, "bf16": 6e-3, "f64": 1e-12}.get(element, 1e-5)
    rng = np.random.default_rng(9)
    for b, m, s in [(3, 1, 1), (3, 1, 21), (2, 1, 701), (3, 2, 130), (4, 37, 37), (1, 50, 1100)]:
        shapes = [(b, group, m, head), (b, s, head), (b, s, values)]
        q, k, v = (random_array(rng, shape, element) for shape in shapes)
        mask = np.tri(m, s, s - m, dtype=bool) & (rng.random((m, s)) < 0.9)
        mask[:, : s // 3] = False
        scores = np.where(mask, scores_of(q, k[:, None], 0.25), -np.inf)
        expected = softmax_attention(scores, v[:, None])
        like = expected.astype(q.dtype)
        for actual in call_guarded(attend, (q, k, v, mask, np.ones_like(like)), like):
            assert relative_error(actual, expected) < tolerance, (b, m, s)


def test_a_region_sees_no_score_but_those_of_real_keys():
    region = """%i = arith.fptosi %s : f32 to i64
      %c = arith.constant 64 : i64
      %j = arith.divsi %c, %i : i64
      %r = arith.sitofp %j : i64 to f32"""
    f = compiled(program("bmsdn", "bmd bsd bsn bmn", region)[0], threads=1)
    for queries in (1, 16):
        q, k = np.full((1, queries, 4), 3, np.float32), np.full((1, 5, 4), 3, np.float32)
        np.testing.assert_allclose(f(q, k, k, q), q, rtol=1e-6)
