"""The emulator against Triton's PTX: it gives NumPy's answers, and catches faults planted there."""

import numpy as np
import pytest
from gpu import triton_cases as cases

from tilewright.gpu.emulator import Emulator

CHIPS = ["sm_80", "sm_90a"]
MULTIPLY = {"sm_80": "mma.sync", "sm_90a": "wgmma.mma_async"}
SIZES = 80, 144, 176  # no tile divides them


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
def test_matmul(chip, type, tile, flips, warps):
    device = Emulator(chip)
    kernel = cases.matmul(chip, type, tile, flips, warps=warps)
    result, expected = cases.run_matmul(device, kernel, SIZES, type, tile, flips)
    # Triton multiplies f32 as tf32.
    np.testing.assert_allclose(result, expected, atol={"i8": 0, "fp32": 0.08}.get(type, 2e-5))
    assert device.reports[-1].main_loop.named(MULTIPLY[chip]).executions > 0


@pytest.mark.parametrize("chip", CHIPS)
def test_matmul_of_odd_sizes_with_no_promise_of_alignment(chip):
    kernel = cases.matmul(chip, multiples="")
    result, expected = cases.run_matmul(Emulator(chip), kernel, (67, 45, 71))
    np.testing.assert_allclose(result, expected, atol=2e-5)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    ("head", "tile", "causal", "warps"), [(64, (64, 32), False, 4), (32, (128, 64), True, 8)]
)
def test_attention(chip, head, tile, causal, warps):
    device = Emulator(chip)
    kernel = cases.attention(chip, head, tile, causal, warps)
    result, expected = cases.run_attention(device, kernel, (2, 150, 171), head, tile, causal)
    np.testing.assert_allclose(result, expected, atol=2e-3)
    loop = device.reports[-1].main_loop
    assert loop.named(MULTIPLY[chip]).executions > 0
    assert loop.shared_transactions > 0
    assert loop.bank_conflicts == 0  # which is what Triton's swizzles are for
