"""What is measured: each row's program, its inputs, and its answer in float64."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

WORKLOADS = Path(__file__).resolve().parent.parent / "workloads"
ATTENTION_SCALE = 0.125
LAYERNORM_EPSILON = 1e-5
TOLERANCE = 1e-5


@dataclass(frozen=True)
class Row:
    name: str
    file: str
    function: str
    kind: str  # which of the peers' functions does the same
    shapes: tuple[tuple[int, ...], ...]
    work: int = 0  # arithmetic operations, a multiply-add being two; 0 where memory is the limit
    dtype: type = np.float32
    peer_tolerance: float = TOLERANCE
    in_mean: bool = True  # false for another spelling of a row

    def inputs(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        if self.dtype is np.int8:
            return [rng.integers(-128, 128, shape, np.int8) for shape in self.shapes]
        return [rng.standard_normal(s, np.float32).astype(self.dtype) for s in self.shapes]

    def reference(self, inputs: list[np.ndarray]) -> np.ndarray:
        return _REFERENCES[self.kind](*(array.astype(np.float64) for array in inputs))


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool = False) -> np.ndarray:
    bias = np.where(np.tri(q.shape[1], k.shape[1], dtype=bool), 0, -np.inf) if causal else 0
    return np.stack([_softmax(q @ k.T * ATTENTION_SCALE + bias) @ v for q, k, v in zip(q, k, v)])


def _layernorm(x: np.ndarray, gain: np.ndarray, bias: np.ndarray) -> np.ndarray:
    deviation = np.sqrt(x.var(-1, keepdims=True) + LAYERNORM_EPSILON)
    return (x - x.mean(-1, keepdims=True)) / deviation * gain + bias


def _conv(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    height, width = x.shape[1] - w.shape[0] + 1, x.shape[2] - w.shape[1] + 1
    taps = (x[:, i : i + height, j : j + width] @ w[i, j] for i, j in np.ndindex(w.shape[:2]))
    return np.maximum(sum(taps), 0)


def _mlp(x: np.ndarray, w1: np.ndarray, b1: np.ndarray, w2: np.ndarray) -> np.ndarray:
    z = x @ w1 + b1
    return z / 2 * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) @ w2


_REFERENCES: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(("matmul", "matmul_bf16", "matmul_i8"), np.matmul),
    "attention": _attention,
    "causal_attention": lambda q, k, v: _attention(q, k, v, causal=True),
    "softmax": _softmax,
    "layernorm": _layernorm,
    "conv": _conv,
    "mlp": _mlp,
}


def _matmul(name: str, m: int, k: int, n: int, function: str = "matmul_f32", **more) -> Row:
    kind = function if "dtype" in more else "matmul"
    return Row(name, "matmul.mlir", function, kind, ((m, k), (k, n)), 2 * m * k * n, **more)


def _attend(name: str, batch: int, queries: int, keys: int, head: int, causal: bool = False) -> Row:
    function = "causal_attention" if causal else "attention"
    scores = queries * (queries + 1) // 2 if causal else queries * keys
    shapes = ((batch, queries, head), (batch, keys, head), (batch, keys, head))
    return Row(name, "attention.mlir", function, function, shapes, 4 * batch * scores * head)


_CUBE = (1024, 1024, 1024)
ROWS = {
    row.name: row
    for row in (
        _matmul("matmul-128", 128, 128, 128),
        _matmul("matmul-1024", *_CUBE),
        _matmul("matmul-1024-generic", *_CUBE, "matmul_generic", in_mean=False),
        _matmul("matmul-2048", 2048, 2048, 2048),
        _matmul("matmul-odd", 997, 515, 1031),
        _matmul("matmul-gemv", 1, 4096, 4096),
        # PyTorch rounds its result to bf16, where ours is f32.
        _matmul("bf16-1024", *_CUBE, "matmul_bf16", dtype=ml_dtypes.bfloat16, peer_tolerance=1e-2),
        _matmul("int8-1024", *_CUBE, "matmul_i8", dtype=np.int8),
        _attend("attention-bert", 12, 512, 512, 64),
        _attend("attention-long", 4, 4096, 4096, 128),
        _attend("attention-causal", 12, 2048, 2048, 64, causal=True),
        _attend("attention-decode", 32, 1, 4096, 128),
        Row("softmax", "rowwise.mlir", "softmax", "softmax", ((4096, 1024),)),
        Row(
            "layernorm", "rowwise.mlir", "layernorm", "layernorm", ((4096, 1024), (1024,), (1024,))
        ),
        Row(
            "conv",
            "conv.mlir",
            "conv_relu",
            "conv",
            ((8, 30, 30, 128), (3, 3, 128, 128)),
            2 * 8 * 28 * 28 * 128 * 3 * 3 * 128,
        ),
        Row(
            "mlp",
            "mlp.mlir",
            "mlp",
            "mlp",
            ((512, 768), (768, 3072), (3072,), (3072, 768)),
            2 * 2 * 512 * 768 * 3072,
        ),
    )
}

_SWEEP_WORK = (1e6, 6e9)  # from a few microseconds to some tens of milliseconds
_SWEEP_ELEMENTS = 3e7


def sweep(count: int, seed: int) -> list[Row]:
    """Random shapes: three matmuls for every two attentions, with log-uniform sizes."""
    r = random.Random(seed)

    def size(low: int, high: int) -> int:
        return round(math.exp(r.uniform(math.log(low), math.log(high))))

    def draw(is_matmul: bool) -> Row:
        if is_matmul:
            m, k, n = size(1, 16384), size(8, 65536), size(1, 16384)
            return _matmul(f"matmul {m}x{k}x{n}", m, k, n)
        head, is_causal = r.choice([32, 40, 64, 80, 96, 128]), r.random() < 0.25
        batch, keys = size(1, 64), r.choice([77, 197, size(32, 4096), size(1024, 131072)])
        queries = keys if is_causal else r.choice([1, keys, keys, size(1, 2048)])
        name = f"{'causal' if is_causal else 'attention'} {batch}x{queries}x{keys}x{head}"
        return _attend(name, batch, queries, keys, head, is_causal)

    rows: list[Row] = []
    while len(rows) < count:
        row = draw(len(rows) % 5 < 3)
        elements = sum(map(math.prod, row.shapes)) + row.shapes[0][-2] * row.shapes[1][-1]
        if _SWEEP_WORK[0] <= row.work <= _SWEEP_WORK[1] and elements <= _SWEEP_ELEMENTS:
            rows.append(row)
    return rows
