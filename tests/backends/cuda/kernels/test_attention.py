import re

import numpy as np
import pytest
from backends.cpu.test_attention import INDICES, RULES, program, scores_of
from support.gpu.emulated import CHIPS, WORKLOADS, Emulated
from support.outside import shared
from support.programs import assert_same, random_array, relative_error, softmax_attention, tensor
from support.rankings import preferring

import tilewright

TOLERANCES = {"f16": 2e-3, "bf16": 2e-2, "f32": 2e-5, "f64": 1e-12}


def with_sizes(text, operands, static):
    """Gives some loops a size in the types, so that fewer kernels are made."""
    types = [tensor([static.get(x) for x in axes], of) for axes, of in operands]
    count = 3 if "online" in text else 1
    inputs, results = types[:-count], ", ".join(types[-count:])
    scale = re.search(r"0\.25 : (\w+)", text)[1]
    text = re.sub(
        r"%a(\d+): tensor<.*?>", lambda found: f"%a{found[1]}: {types[int(found[1])]}", text
    )
    text = re.sub(r"(ins\([^:]*: ).*", rf"\1{', '.join([*inputs[:3], scale, *inputs[3:]])})", text)
    return re.sub(r"(-> \(?|(?:outs\(|return )[^:]*: )tensor<.*>", rf"\1{results}", text)


def compare(text, operands, chip, static, *trials, tolerance=2e-3, prepare=None):
    text, rng = with_sizes(text, operands, static), np.random.default_rng(1)
    ours, reference = Emulated(text, chip=chip), tilewright.compile(text, target="interpreter")["f"]
    for sizes in trials or [{}]:
        shapes = [[(static | sizes)[x] for x in axes] for axes, _ in operands]
        arrays = [random_array(rng, shape, of) for shape, (_, of) in zip(shapes, operands)]
        if prepare:
            prepare(arrays)
        assert_same(ours(*arrays), reference(*arrays), tolerance)
    return ours


@pytest.mark.parametrize("chip", CHIPS)
def test_grouped_attention_runs_on_tensor_cores_without_spills_or_conflicts(chip):
    attend = Emulated(shared("workloads/attention_f16.mlir"), "grouped_attention", chip)
    rng = np.random.default_rng(2)
    for b, m, s in [(2, 1, 3), (1, 3, 0), (1, 37, 203)]:
        q, k, v = (random_array(rng, x, "f16") for x in [(b, 4, m, 64), (b, s, 64), (b, s, 64)])
        expected = softmax_attention(scores_of(q, k[:, None]), v[:, None])
        assert relative_error(attend(q, k, v), expected) < 1e-3, (b, m, s)
    (report,) = attend.reports
    assert report.main_loop.named("mma.sync" if chip == "sm_80" else "wgmma.mma_async").executions
    assert report.bank_conflicts == 0
    attend.assert_no_spills()


@pytest.mark.parametrize("chip", CHIPS)
def test_one_compilation_takes_any_head_size(chip):
    widths = [(5, 3), (72, 128), (136, 130), (260, 7), (0, 2)]
    trials = ({"m": 9, "s": 70, "d": d, "n": n} for d, n in widths)
    text, operands = program("msdn", "md sd sn mn", element="bf16")
    compare(text, operands, chip, {}, *trials, tolerance=2e-2).assert_no_spills()


@pytest.mark.parametrize("name", ["attention", "causal_attention"])
def test_f32_attention_keeps_its_precision(name):
    attend, rng = Emulated(WORKLOADS / "attention.mlir", name), np.random.default_rng(3)
    for b, m, s, d, n in [(2, 3, 5, 4, 1), (1, 2, 0, 3, 3), (1, 2, 2, 3, 0), (1, 70, 131, 11, 67)]:
        q, k, v = (random_array(rng, shape) for shape in [(b, m, d), (b, s, d), (b, s, n)])
        scores = scores_of(q, k)
        if name == "causal_attention":
            scores = np.where(np.tri(m, s, dtype=bool), scores, -np.inf)
        assert relative_error(attend(q, k, v), softmax_attention(scores, v)) < 1e-6, (m, s, d, n)
    attend.assert_no_spills()


@pytest.mark.parametrize(
    ("loops", "maps", "options", "chip"),
    [
        ("msdn", "dm ds ns nm", {"element": "f16"}, "sm_80"),  # everything transposed
        ("msdn", "dm ds ns nm", {"element": "bf16"}, "sm_90a"),
        ("bhmsdn", "bmhd bshd bshn bs bmhn", {"element": "f16", "mask": "i1"}, "sm_90a"),
        ("bmtsednc", "bemd btsde bsctn mt bmcn", {"element": "f16", "mask": "f16"}, "sm_86"),
        ("bmsdn", "bmd bsd bsn sm bmn", {"element": "f64", "score": "f64", "mask": "i8"}, "sm_70"),
    ],
)
def test_any_indexing_maps_masks_and_types(loops, maps, options, chip):
    sizes = dict.fromkeys("bhtec", 2) | {"m": 24, "s": 72, "d": 16, "n": 12}
    tolerance = TOLERANCES[options["element"]]
    compare(*program(loops, maps, **options), chip, sizes, tolerance=tolerance)


@pytest.mark.parametrize(("element", "chip"), [("f16", "sm_90a"), ("f32", "sm_80")])
def test_online_attention_goes_on_from_its_state(element, chip):
    def make_sums_positive(arrays):
        arrays[-1] = np.abs(arrays[-1])

    text, operands = program("msdn", "md sd sn ms mn", element=element, mask="i1", online=True)
    trials = {"m": 11, "s": 67, "n": 70}, {"m": 2, "s": 3, "n": 0}, {"m": 2, "s": 0, "n": 3}
    options = {"tolerance": TOLERANCES[element], "prepare": make_sums_positive}
    compare(text, operands, chip, {"d": 8}, *trials, **options)


@pytest.mark.parametrize(
    ("rule", "chip", "blocks"),
    [("sliding window", "sm_90a", 2), ("outside a window", "sm_80", 4)],
)
def test_blocks_that_a_rule_hides_are_skipped(rule, chip, blocks):
    region = f"{INDICES}{RULES[rule]}\n%r = arith.select %seen, %s, %hidden : f32"
    text, operands = program("bgmsdn", "bgmd bsd bsn bgmn", region, element="f16")
    static, grouped = {"b": 1, "d": 8, "n": 8}, {"g": 2, "m": 70, "s": 90}
    with preferring(lambda plan: "128 queries by 64 keys" in str(plan)) as comment:
        trials = grouped, {"g": 1, "m": 100, "s": 250}
        (report,) = compare(comment + text, operands, chip, static, *trials).reports
    warps = report.block[0] // 32
    assert max(cost.executions for cost in report.named("ex2")) == blocks * warps


@pytest.mark.parametrize(("element", "online"), [("f16", False), ("f32", True)])
def test_few_queries_share_their_keys_among_blocks(element, online):
    def hide_the_first_range(arrays):
        arrays[3][0, :400], arrays[3][1], arrays[-1] = False, False, np.abs(arrays[-1])

    text, operands = program("bmsdn", "bmd bsd bsn ms bmn", "", element, "i1", online)
    sizes = {"b": 2, "m": 3, "s": 530, "d": 8, "n": 5}
    options = {"tolerance": TOLERANCES[element], "prepare": hide_the_first_range}
    attend = compare(text, operands, "sm_90a", sizes, **options)
    assert attend.launched("attention")[0].grid[0] == 4 and attend.launched("join")


def test_masked_rows_give_zeros_and_a_nan_stays_in_the_rows_that_see_it():
    text, operands = program("msdn", "md sd sn ms mn", element="f16", mask="i1")
    attend = Emulated(with_sizes(text, operands, {"m": 4, "s": 150, "d": 8, "n": 8}), chip="sm_90a")
    rng = np.random.default_rng(4)
    q, k, v = (random_array(rng, (rows, 8), "f16") for rows in (4, 150, 150))
    mask = np.ones((4, 150), bool)
    mask[0], mask[1, :149], q[3, 2] = False, False, np.nan
    result = attend(q, k, v, mask, np.full((4, 8), np.nan, np.float16))
    np.testing.assert_array_equal(result[[0, 1, 3]], [np.zeros(8), v[149], np.full(8, np.nan)])
    assert relative_error(result[2], softmax_attention(scores_of(q, k, 0.25), v)[2]) < 1e-3


@pytest.mark.parametrize("chip", ["sm_80", "sm_75"])
def test_huge_scores_still_pick_the_largest_key(chip):
    """With whole blocks of keys, nothing stands between the scaling and the maximum."""

    def enlarge(arrays):
        arrays[0], arrays[1] = (np.sign(x) * 3e4 + x * 4e3 for x in arrays[:2])

    sizes = {"m": 9, "s": 64, "d": 64, "n": 8}
    compare(*program("msdn", "md sd sn mn", element="f16"), chip, sizes, prepare=enlarge)


@pytest.mark.parametrize(("scale", "size"), [("-0.25", 1), ("0.0", 1), ("0.25", 3e3)])
def test_a_scale_is_applied_whatever_its_sign_and_the_size_of_the_scores(scale, size):
    text, _ = program("msdn", "md sd sn mn", element="f16", m=20, s=256, d=64, n=8)
    rng = np.random.default_rng(5)
    q, k, v, out = (random_array(rng, x, "f16") for x in [(20, 64), (256, 64), (256, 8), (20, 8)])
    q[::3] *= size
    k[130:] *= size
    attend = Emulated(text.replace("0.25 :", f"{scale} :"), chip="sm_90a")
    expected = softmax_attention(scores_of(q, k, float(scale)), v)
    assert relative_error(attend(q, k, v, out), expected) < 2e-3


@pytest.mark.parametrize("chip", CHIPS)
def test_dynamic_attention_of_the_corpus(chip):
    path = shared("corpus/iree/linalg_ext_ops/dynamic_attention.mlir")
    for name in ("dynamic_attention_3x4", "dynamic_attention_3x3x4"):
        function = Emulated(path, name, chip)
        function()  # its own checks raise if they fail
        assert function.launched("attention")
