"""The emulator against Triton's PTX: it gives NumPy's answers, and catches faults planted there."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.gpu import ptx
from support.gpu import triton_cases as cases
from support.programs import random_array, relative_error, softmax_attention

from tilewright.gpu.device import DeviceArray
from tilewright.gpu.emulator import Emulator, KernelFault, Kind
from tilewright.gpu.tensor_maps import TensorMap

CHIPS = ["sm_80", "sm_90a"]
MULTIPLY = {"sm_80": "mma.sync", "sm_90a": "wgmma.mma_async"}
SIZES = 80, 144, 176  # no tile divides them
HEAD = 128  # of attention through tensor maps, which takes two boxes


@pytest.fixture(params=ptx.DEVICES)
def open_chip(request):
    def opened(chip):
        ptx.require_chip(device := ptx.open_device(request.param, chip), chip)
        return device

    return opened


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    ("type", "tile", "flips", "warps"),
    [
        ("bf16", (64, 64, 32), (False, False), 4),
        ("fp16", (128, 128, 64), (False, False), 8),
        ("fp16", (64, 64, 64), (True, True), 4),
        ("bf16", (64, 16, 16), (True, False), 4),
        ("fp32", (64, 32, 32), (False, True), 4),
        ("i8", (64, 32, 64), (False, True), 4),
    ],
)
def test_matmul(open_chip, chip, type, tile, flips, warps):
    device = open_chip(chip)
    kernel = cases.matmul(chip, type, tile, flips, warps=warps)
    result, expected = cases.run_matmul(device, kernel, SIZES, type, tile, flips)
    # Triton multiplies f32 as tf32.
    np.testing.assert_allclose(result, expected, atol={"i8": 0, "fp32": 0.08}.get(type, 2e-5))
    assert MULTIPLY[chip] in kernel.ptx


@pytest.mark.parametrize(
    ("chip", "type", "instruction"),
    [
        ("sm_80", "fp64", "f64.f64.f64.f64"),
        ("sm_89", "fp8e5", "m16n8k32.row.col.f32.e5m2"),
        ("sm_90a", "fp8e5", "m64n32k32.f32.e5m2"),
    ],
)
def test_matmul_of_the_widest_and_narrowest_floats(open_chip, chip, type, instruction):
    form = type, (64, 32, 32), (False, True)
    kernel = cases.matmul(chip, *form)
    result, expected = cases.run_matmul(open_chip(chip), kernel, SIZES, *form)
    assert instruction in kernel.ptx
    assert relative_error(result, expected) < (1e-14 if type == "fp64" else 2e-3)


@pytest.mark.parametrize("side", [16, 32, 64])
def test_matmul_through_tensor_maps_of_each_swizzle(open_chip, side):
    device, (m, n, k), tile = open_chip("sm_90a"), SIZES, (64, side, side)
    types = f"tensordesc<fp16[64,{side}]> tensordesc<fp16[{side},{side}]> *fp32 i32 i32"
    kernel = cases.compiled("mapped_matmul", "sm_90a", types, tile)
    a, b = (random_array(np.random.default_rng(1), shape, "f16") for shape in ((m, k), (k, n)))
    stored, parameters = [DeviceArray.from_numpy(device, x) for x in (a, b)], []
    for x, rows in zip(stored, (64, side)):
        map = TensorMap(x.address, 2, 2 * side, x.shape[::-1], (2 * x.shape[1],), (side, rows))
        parameters += [device.tensor_map(map.description), *np.int32(x.shape), *np.int64(x.strides)]
    grid = -(-m // 64), -(-n // side)
    c = np.ones((64 * grid[0], side * grid[1]), np.float32)
    (c,) = kernel.run(device, grid, *parameters, c, np.int32(c.shape[1]), np.int32(k))
    np.testing.assert_allclose(c[:m, :n], a.astype(float) @ b, atol=2e-5)
    assert "cp.async.bulk.tensor" in kernel.ptx and not c[m:].any() and not c[:, n:].any()


def mapped_attention():
    types = f"{f'tensordesc<fp16[1,64,{HEAD}]> ' * 3} *fp32 i32 fp32"
    return cases.compiled("mapped_attention", "sm_90a", types, (HEAD, 64, 64))


def run_mapped_attention(device, kernel):
    """Its error."""
    rng = np.random.default_rng(2)
    q, k, v = (random_array(rng, (2, rows, HEAD), "f16") for rows in (70, 300, 300))
    stored, parameters = [DeviceArray.from_numpy(device, x) for x in (q, k, v)], []
    for x in stored:
        strides = tuple(2 * stride for stride in x.strides[1::-1])
        map = TensorMap(x.address, 2, 128, x.shape[::-1], strides, (64, 64, 1))
        parameters += [device.tensor_map(map.description), *np.int32(x.shape), *np.int64(x.strides)]
    out = np.zeros((2, 128, HEAD), np.float32)
    (out,) = kernel.run(device, (2, 2), *parameters, out, np.int32(300), np.float32(0.125))
    scores = q.astype(float) @ k.astype(float).swapaxes(1, 2) * 0.125
    return relative_error(out[:, :70], softmax_attention(scores, v))


def test_attention_through_tensor_maps(open_chip):
    kernel = mapped_attention()
    assert run_mapped_attention(open_chip("sm_90a"), kernel) < 1e-3
    assert "cp.async.bulk.tensor.3d" in kernel.ptx


@pytest.mark.parametrize(
    ("pattern", "replacement", "kind"),
    [
        (r"(expect_tx[^;]*, )16384;", r"\g<1>16368;", Kind.INVALID),
        (r"(expect_tx[^;]*, )16384;", r"\g<1>16400;", Kind.DEADLOCK),
        (r"(try_wait\.parity[^;]*\], )[^;]*;", r"\g<1>1;", Kind.IN_FLIGHT),
    ],
    ids=["too few bytes", "too many bytes", "wrong phase"],
)
def test_a_fault_at_triton_s_mbarriers_is_caught(pattern, replacement, kind):
    kernel = mapped_attention()
    damaged = replace(kernel, ptx=re.sub(pattern, replacement, kernel.ptx, count=1))
    with pytest.raises(KernelFault) as caught:
        run_mapped_attention(Emulator("sm_90a"), damaged)
    assert caught.value.kind == kind


@pytest.mark.parametrize("chip", CHIPS)
def test_matmul_of_odd_sizes_with_no_promise_of_alignment(open_chip, chip):
    kernel = cases.matmul(chip, multiples="")
    result, expected = cases.run_matmul(open_chip(chip), kernel, (67, 45, 71))
    np.testing.assert_allclose(result, expected, atol=2e-5)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    ("head", "tile", "causal", "warps"), [(64, (64, 32), False, 4), (32, (128, 64), True, 8)]
)
def test_attention(open_chip, chip, head, tile, causal, warps):
    device = open_chip(chip)
    kernel = cases.attention(chip, head, tile, causal, warps)
    result, expected = cases.run_attention(device, kernel, (2, 150, 171), head, tile, causal)
    np.testing.assert_allclose(result, expected, atol=2e-3)


@pytest.mark.parametrize("chip", CHIPS)
def test_triton_s_main_loop_has_no_bank_conflicts(chip):
    cases.run_attention(device := Emulator(chip), cases.attention(chip), (1, 64, 128))
    loop = device.reports[-1].main_loop
    assert loop.named(MULTIPLY[chip]).executions > 0
    assert loop.shared_transactions > 0
    assert loop.bank_conflicts == 0


@pytest.mark.parametrize("chip", CHIPS)
def test_reductions_scans_sorts_and_atomics(open_chip, chip):
    kernel = cases.compiled("rows", chip, "*fp32 *fp32 *fp32 *fp32 *i32 *i32 *fp32 i32", (256,))
    x = np.random.default_rng(0).uniform(-7, 7, (5, 203)).astype(np.float32)
    outputs = [x * 0] * 3 + [np.zeros(5, np.int32), np.zeros(8, np.int32), np.zeros(1, np.float32)]
    _, softmax, sums, ordered, best, counts, total = kernel.run(
        open_chip(chip), [5], x, *outputs, np.int32(203)
    )
    shares = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(softmax, shares / shares.sum(axis=1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(sums, x.cumsum(axis=1, dtype=np.float64), atol=1e-4)
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), atol=1e-3)
    np.testing.assert_array_equal(ordered, np.sort(x)[:, ::-1])
    np.testing.assert_array_equal(best, x.argmax(axis=1))
    np.testing.assert_array_equal(counts, np.bincount(abs(x).astype(int).ravel(), minlength=8))


def test_blocks_take_turns_at_a_spin_lock(open_chip):
    kernel = cases.compiled("locked_sum", "sm_80", "*i32 *i32 *i32", (256,))
    x = np.arange(9 * 256, dtype=np.int32).reshape(9, 256)
    _, total, _ = kernel.run(open_chip("sm_80"), [9], x, x[0] * 0, np.zeros(1, np.int32))
    np.testing.assert_array_equal(total, x.sum(axis=0))


KERNELS = {
    "matmul": (cases.matmul, cases.run_matmul, SIZES),
    "attention": (cases.attention, cases.run_attention, (1, 70, 171)),
}


def planted(name, chip, pattern, replacement, count=0, **options):
    """The error of a kernel whose PTX has been tampered with."""
    build, run, sizes = KERNELS[name]
    kernel = build(chip)
    damaged, changes = re.subn(pattern, replacement, kernel.ptx, count=count)
    assert changes
    result, expected = run(Emulator(chip, **options), replace(kernel, ptx=damaged), sizes)
    return relative_error(result, expected)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("chip", "pattern", "replacement", "kind"),
    [
        *((chip, r"cp\.async\.wait_group[^;]*;", "", Kind.IN_FLIGHT) for chip in CHIPS),
        *((chip, r"(cp\.async\.wait_group\s+)\d", r"\g<1>7", Kind.IN_FLIGHT) for chip in CHIPS),
        ("sm_90a", r"wgmma\.wait_group[^;]*;", "", Kind.IN_FLIGHT),
        ("sm_90a", r"wgmma\.commit_group[^;]*;", "", Kind.IN_FLIGHT),
        ("sm_90a", r"wgmma\.fence[^;]*;", "", Kind.MISSING_FENCE),
        ("sm_90a", r"fence\.proxy[^;]*;", "", Kind.MISSING_FENCE),
    ],
)
def test_a_missing_wait_or_fence_is_caught(name, chip, pattern, replacement, kind):
    with pytest.raises(KernelFault) as caught:
        planted(name, chip, pattern, replacement, count=1)
    assert caught.value.kind == kind


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("chip", CHIPS)
def test_a_dropped_barrier_is_caught_though_lockstep_hides_it(name, chip):
    assert planted(name, chip, r"bar\.sync[^;]*;", "", count=1, check_races=False) < 1e-3
    with pytest.raises(KernelFault, match="with no barrier in between") as caught:
        planted(name, chip, r"bar\.sync[^;]*;", "", count=1)
    assert caught.value.kind == Kind.RACE


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("chip", CHIPS)
def test_a_wrong_swizzle_spoils_the_result(name, chip):
    """The copies now turn one more bit of the row into the column than their readers undo."""
    copy = r"(cp\.async\.cg\.shared\.global \[ )(%r\d+)( [^;]*;)"
    swizzle = r"shr.u32 at, \2, 4; and.b32 at, at, 16; xor.b32 at, at, \2;"
    assert planted(name, chip, copy, rf"{{ .reg .b32 at; {swizzle} \1at\3 }}") > 0.1


def test_a_descriptor_with_the_wrong_swizzle_spoils_the_result():
    multiply = r"(wgmma\.mma_async\S+ \{[^}]*\}, )(%rd\d+)([^;]*;)"
    unswizzled = r"{ .reg .b64 d; or.b64 d, \2, 0xC000000000000000; \1d\3 }"
    assert planted("matmul", "sm_90a", multiply, unswizzled) > 0.1
