"""Kernels whose tiles a producer warp brings by TMA, and the checks on their barriers."""

import functools
import itertools
import re
from unittest import mock

import numpy as np
import pytest
from backends.cpu.test_attention import program
from backends.cpu.test_contraction import einsum_program
from support.gpu.emulated import WORKLOADS, following_plan, offered_plans, small_chips
from support.programs import random_array, relative_error
from support.rankings import preferring
from support.sweeps import sampled

import tilewright
from tilewright.gpu.emulator import Emulator, KernelFault

BOXES = "cp.async.bulk.tensor"


def needs_tma(plan):
    return "TMA" in str(plan)


def with_producer(source, name="f"):
    return following_plan(needs_tma, source, name, "sm_90a")


def test_a_block_takes_tile_after_tile_of_every_size():
    with small_chips():
        matmul = with_producer(WORKLOADS / "matmul.mlir", "matmul_bf16")
    rng, kernels = np.random.default_rng(1), set()
    for m, k, n in [(300, 130, 520), (40, 200, 600)]:
        a, b = random_array(rng, (m, k), "bf16"), random_array(rng, (k, n), "bf16")
        assert relative_error(matmul(a, b), a.astype(float) @ b.astype(float)) < 1e-6
        (report,) = matmul.launched("contraction")
        assert report.grid[0] <= 4 and report.named(BOXES).executions and not report.bank_conflicts
        kernels.add(report.kernel)
    assert len(kernels) == 2


def test_a_map_takes_a_matrix_in_up_to_three_batch_loops():
    sizes, spec = dict.fromkeys("abcdj", 2) | {"m": 9, "n": 16, "k": 24}, "abcmk,cbank->bacmn"
    function = with_producer(einsum_program(spec, sizes, False, "f16"))
    rng, operands = np.random.default_rng(2), spec.replace("->", ",").split(",")
    a, b, c = (random_array(rng, [sizes[x] for x in each], "f16") for each in operands)
    expected = np.einsum(spec, a.astype(float), b.astype(float)) + c
    assert relative_error(function(a, b, c), expected) < 4e-4
    assert function.launched("contraction")[0].named(BOXES)
    for spec in ("abcdmk,dcbank->badcmn", "mjk,knj->mn"):
        ranking = offered_plans(einsum_program(spec, sizes, False, "f16"), "sm_90a")
        assert not any(needs_tma(each.plan) for each in ranking)


def test_a_stride_that_no_map_can_have_is_repacked():
    view = "memref<9x16xf16, strided<[?, 1], offset: ?>>"
    function = with_producer(
        f"""func.func @f(%a: memref<9x16xf16>, %at: index, %step: index, %b: memref<16x8xf16>,
                         %c: memref<9x8xf32>) {{
          %v = memref.reinterpret_cast %a to offset: [%at], sizes: [9, 16], strides: [%step, 1]
              : memref<9x16xf16> to {view}
          linalg.matmul ins(%v, %b : {view}, memref<16x8xf16>) outs(%c : memref<9x8xf32>)
          return
        }}"""
    )
    rng = np.random.default_rng(3)
    a, b = random_array(rng, (9, 16), "f16"), random_array(rng, (16, 8), "f16")
    for at, step, rows in [(0, 16, a), (128, -16, a[::-1]), (16, 0, a[[1] * 9])]:
        function(a, at, step, b, c := np.zeros((9, 8), np.float32))
        assert relative_error(c, rows.astype(float) @ b) < 1e-6
        assert len(function.launched("repack")) == (step <= 0)


def ones(*shapes):
    return [np.ones(shape, np.float16) for shape in shapes]


PIPELINES = {
    "product": (
        einsum_program("mk,kn->mn", {"m": 64, "n": 64, "k": 900}, False, "f16"),
        ones((64, 900), (900, 64), (64, 64)),
    ),
    "attention": (
        program("msdn", "md sd sn mn", element="f16", m=9, s=500, d=64, n=8)[0],
        ones((9, 64), (500, 64), (500, 8), (9, 8)),
    ),
}
EXPECT = r"(mbarrier.arrive.expect_tx\S* _, \[%r\d+\]), (\d+);"
WAIT = r"(mbarrier.try_wait\S* %over, \[%r\d+\]), (%r\d+|\d+);"
FAULTS = {
    "half the bytes": (EXPECT, lambda x: f"{x[1]}, {int(x[2]) // 2};", "in flight|bytes more"),
    "too few bytes": (EXPECT, lambda x: f"{x[1]}, {int(x[2]) - 16};", "16 bytes more"),
    "too many bytes": (EXPECT, lambda x: f"{x[1]}, {int(x[2]) + 16};", "deadlock"),
    "wrong phase": (
        WAIT,
        lambda x: f"{{ .reg .b32 other; xor.b32 other, {x[2]}, 1; {x[1]}, other; }}",
        "in flight|unwritten|deadlock|expects nobody more",
    ),
}


@functools.cache
def with_ptx(name):
    """The text by which the cache knows a pipeline, and its PTX."""
    text, arrays = PIPELINES[name]
    spy = mock.patch.object(Emulator, "load", autospec=True, side_effect=Emulator.load)
    with preferring(needs_tma) as comment, spy as load:
        function = tilewright.compile(comment + text, target="cuda-emulator", chip="sm_90a")["f"]
        assert (function(*arrays) == {"product": 901, "attention": 1}[name]).all()
    return comment + text, b"".join(call.args[1] for call in load.call_args_list).decode()


def run_with(name, pattern, damage, site):
    """With the `site`th match of `pattern` changed."""
    (text, _), sites, load = with_ptx(name), itertools.count(), Emulator.load

    def damaged(self, image):
        changed = re.sub(
            pattern, lambda x: damage(x) if next(sites) == site else x[0], image.decode()
        )
        return load(self, changed)

    with mock.patch.object(Emulator, "load", damaged):
        tilewright.compile(text, target="cuda-emulator", chip="sm_90a")["f"](*PIPELINES[name][1])


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", PIPELINES)
def test_a_wrong_phase_or_byte_count_is_caught_wherever_it_is(name, fault):
    pattern, damage, kinds = FAULTS[fault]
    sites = range(len(re.findall(pattern, with_ptx(name)[1])))
    assert sites
    for site in sampled(sites[-1:], sites):
        with pytest.raises(KernelFault, match=kinds):
            run_with(name, pattern, damage, site)


@pytest.mark.parametrize(
    ("pattern", "replacement", "kind"),
    [
        (r"@%p\d+ mbarrier.arrive.shared[^;]*;", "", "deadlock"),
        (r"wait_group.sync.aligned 1", "wait_group.sync.aligned 2", "race"),
    ],
    ids=["never", "early"],
)
def test_a_stage_that_is_released_wrongly_is_caught(pattern, replacement, kind):
    with pytest.raises(KernelFault, match=kind):
        run_with("product", pattern, lambda _: replacement, 0)
