"""Whole workloads at sizes that only a GPU can run. The emulator has one small case of each."""

import numpy as np
import pytest
from support import outside
from support.gpu import ptx
from support.programs import random_array, relative_error, softmax_attention

import tilewright

WORKLOADS = outside.ROOT / "benchmarks/workloads"
REPEATS = 5


def sizes(small, *large):
    on_gpu = [
        pytest.param("cuda", chip, size, marks=pytest.mark.gpu, id=f"{chip}-{size}")
        for chip in ("sm_80", "sm_90a")
        for size in large
    ]
    return pytest.mark.parametrize(
        "target, chip, size", [("cuda-emulator", "sm_80", small), *on_gpu]
    )


def result_of(text, name, target, chip, *arguments):
    """A race would make the runs on a GPU differ."""
    if target == "cuda":
        ptx.require_chip(ptx.open_device("gpu"), chip)
    function = tilewright.compile(text, target=target, chip=chip)[name]
    result = function(*arguments)
    for _ in range(REPEATS if target == "cuda" else 0):
        assert function(*arguments).tobytes() == result.tobytes()
    return result


@pytest.mark.parametrize("type", ["bf16", "f32"])
@sizes((9, 20, 33), (4096, 4096, 4096), (4001, 3003, 2049), (1, 8192, 8192), (70000, 72, 40))
def test_matmul(target, chip, size, type):
    (m, n, k), random = size, np.random.default_rng(0)
    a, b = random_array(random, (m, k), type), random_array(random, (k, n), type)
    result = result_of(WORKLOADS / "matmul.mlir", f"matmul_{type}", target, chip, a, b)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    # Each element, so that one bad tile among thousands shows.
    assert np.abs(result - expected).max() < 1e-3 * k**0.5


@sizes(
    (1, 9, 20, 64), (4, 4096, 4096, 64), (3, 2049, 3001, 128), (70000, 2, 5, 64), (8, 1, 9999, 64)
)
@pytest.mark.parametrize("name", ["attention", "causal_attention"])
def test_attention(target, chip, size, name):
    (heads, queries, keys, width), random = size, np.random.default_rng(0)
    text = (WORKLOADS / "attention.mlir").read_text().replace("x?xf32>", f"x{width}xf16>")
    text = text.replace("tensor.empty(%b, %m, %n)", "tensor.empty(%b, %m)")
    q, k, v = (random_array(random, (heads, n, width), "f16") for n in (queries, keys, keys))
    result = result_of(text, name, target, chip, q, k, v)
    scores = q.astype(np.float64) @ k.astype(np.float64).transpose(0, 2, 1) / 8
    if name == "causal_attention":
        scores[:, ~np.tri(queries, keys, dtype=bool)] = -np.inf
    expected = softmax_attention(scores, v)
    assert relative_error(result, expected) < 2e-3 and np.abs(result - expected).max() < 2e-2


@pytest.mark.parametrize("type", ["bf16", "f32"])
@sizes((3, 40), (9001, 768), (1500, 4096), (300, 30000), (200, 50257), (100_000, 197))
def test_softmax(target, chip, size, type):
    x = random_array(np.random.default_rng(0), size, type)
    matrix = f"tensor<{size[0]}x{size[1]}x{type}>"
    text = f"""func.func @f(%x: {matrix}) -> {matrix} {{
      %r = linalg.softmax dimension(1) ins(%x : {matrix}) outs(%x : {matrix}) -> {matrix}
      return %r : {matrix}
    }}"""
    weights = np.exp(x.astype(np.float64))
    shares = result_of(text, "f", target, chip, x) / (weights / weights.sum(1, keepdims=True))
    assert np.abs(shares - 1).max() < (2e-6 if type == "f32" else 5e-3)


@sizes((3, 5), (70001, 30720), (1, 2**31 + 7))
def test_indices_pass_two_to_the_31(target, chip, size):
    text = """func.func @twice(%a: tensor<?x?xi8>) -> tensor<?x?xi8> {
      %r = arith.addi %a, %a : tensor<?x?xi8>
      return %r : tensor<?x?xi8>
    }"""
    a = np.resize(np.arange(61, dtype=np.int8), size)
    assert np.array_equal(result_of(text, "twice", target, chip, a), a + a)
