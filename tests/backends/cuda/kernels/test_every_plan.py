"""Every candidate plan is right, has no race and spills nothing, whichever the cost model prefers.

A run takes one plan of each of some cases. `TILEWRIGHT_TEST_SWEEP=1` takes every plan of them all.
"""

import itertools
import operator
import random
from functools import partial

import pytest
from support.gpu.emulated import CHIPS, following_plan, offered_plans, small_chips
from support.gpu.plan_cases import (
    attention,
    contraction,
    convolution,
    layer_norm,
    softmax,
    transpose,
)
from support.programs import assert_same
from support.sweeps import sampled

MATMUL = "mk,kn->mn"
SMALL = {
    "products": {
        "many tiles": partial(contraction, MATMUL, "bf16", m=270, n=264, k=328),
        "unaligned": partial(contraction, "bkm,bnk->bnm", "f16", b=2, m=67, n=37, k=141),
        "split": partial(contraction, "mk,nk->mn", "bf16", m=70, n=72, k=2088),
        "segments": partial(contraction, "bmk,bkn->bmn", "f16", b=2, m=5, n=24, k=4504),
        "dynamic": partial(contraction, MATMUL, "bf16", "mnk", m=20, n=70, k=2100),
        "windows": partial(convolution, "f16", 2, 5, 120, 24),
    },
    "ordinary products": {
        "f32": partial(contraction, MATMUL, "f32", m=132, n=140, k=52),
        "f32 split": partial(contraction, "km,nk->mn", "f32", m=67, n=70, k=523),
        "f32 segments": partial(contraction, "bmk,bnk->bmn", "f32", b=2, m=3, n=20, k=780),
        "f32 dynamic": partial(contraction, "mjk,knj->mn", "f32", "jkmn", m=20, n=70, k=99, j=3),
        "f32 windows": partial(convolution, "f32", 2, 7, 30, 20),
        "f64": partial(contraction, MATMUL, "f64", m=20, n=70, k=530),
        "i8": partial(contraction, MATMUL, "i8", m=70, n=68, k=516),
    },
    "attention": {
        "causal 64": partial(attention, "causal", "f16", b=2, g=2, m=300, s=290, d=56),
        "causal 128": partial(attention, "causal", "bf16", "bms", b=2, m=300, s=330, d=128),
        "plain 256": partial(attention, "plain", "f16", m=140, s=200, d=200, n=136),
        "masked 64": partial(attention, "masked", "bf16", "ms", m=135, s=270, d=37),
        "capped 64": partial(attention, "capped", "bf16", "ms", m=135, s=140, d=64),
        "capped 128": partial(attention, "capped", "f16", m=135, s=270, d=72),
        "decoding": partial(attention, "plain", "f16", "s", g=3, m=1, s=1100, d=128),
        "any head": partial(attention, "causal", "f16", "msdn", m=70, s=150, d=40, n=72),
        "f32 causal": partial(attention, "causal", "f32", m=70, s=150, d=20),
    },
    "rows": {
        "short rows": partial(softmax, "f32", 37, 70),
        "odd rows": partial(softmax, "f16", 9, 1027),
        "long rows": partial(softmax, "bf16", 17, 30_008),
        "f64 rows": partial(softmax, "f64", 5, 2050),
        "dynamic rows": partial(softmax, "f32", 7, 1500, is_dynamic=True),
        "layer norm": partial(layer_norm, "f32", 11, 772),
        "transpose": partial(transpose, "f32", 70, 131),
    },
}
LARGE = {
    "bf16": partial(contraction, MATMUL, "bf16", m=2000, n=3000, k=1000),
    "f16 split": partial(contraction, "mk,nk->mn", "f16", m=500, n=600, k=9000),
    "f32": partial(contraction, "mk,nk->mn", "f32", m=2000, n=3000, k=1000),
    "f32 split": partial(contraction, "km,kn->mn", "f32", m=501, n=601, k=3001),
    "f16 windows": partial(convolution, "f16", 9, 56, 64, 136),
    "f32 windows": partial(convolution, "f32", 9, 56, 64, 136),
    **{
        f"{kind} {d}": partial(attention, kind, "bf16", b=3, g=4, m=1500, s=1500, d=d)
        for kind, d in itertools.product(("causal", "masked"), (64, 128, 256))
    },
    "softmax": partial(softmax, "f32", 500, 32_000),
    "layer norm": partial(layer_norm, "f32", 5000, 12_280),
}
ROUNDING = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}


def some(cases, count):
    pairs = list(itertools.product(cases, CHIPS))
    return sampled(random.Random(1).sample(pairs, count), pairs)


def compiled_plans(text, chip):
    plans = [each.plan for each in offered_plans(text, chip)]
    for plan in sampled([random.Random(text).choice(plans)], plans):
        print(plan)  # for the report of a failure
        function = following_plan(partial(operator.eq, plan), text, chip=chip)
        function.assert_no_spills()
        yield function


def check(result, expected):
    assert_same(result, expected.astype(result.dtype), ROUNDING.get(result.dtype.name))


@pytest.mark.parametrize(
    ("kind", "name", "chip"), [(kind, *pair) for kind in SMALL for pair in some(SMALL[kind], 3)]
)
def test_on_the_emulator(kind, name, chip):
    """Which raises at a race. With few multiprocessors, a block takes several shares in turn."""
    text, arrays, answer = SMALL[kind][name]()
    expected = answer()
    with small_chips():
        for function in compiled_plans(text, chip):
            check(function(*arrays), expected)


@pytest.mark.parametrize(("name", "chip"), some(LARGE, 1))
def test_at_sizes_that_only_a_gpu_runs(name, chip):
    """Their constants change what ptxas does with registers."""
    text, arrays, answer = LARGE[name]()
    expected = None
    for function in compiled_plans(text, chip):
        if function.on_gpu:
            expected = answer() if expected is None else expected
            check(function.on_gpu(*arrays), expected)
