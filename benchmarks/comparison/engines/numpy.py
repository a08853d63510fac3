"""NumPy, with the BLAS of its wheel. It has no erf, and so no mlp."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from comparison.engines import Form
from comparison.rows import ATTENTION_SCALE, LAYERNORM_EPSILON, Row
from comparison.worker import Settings

VERSION = np.__version__


def _normalise(shifted: np.ndarray) -> np.ndarray:
    np.exp(shifted, out=shifted)
    shifted /= shifted.sum(-1, keepdims=True)
    return shifted


def _attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    scores = (q * ATTENTION_SCALE) @ k.mT
    if bias is not None:
        scores += bias
    scores -= scores.max(-1, keepdims=True)
    return _normalise(scores) @ v


def _layernorm(x: np.ndarray, gain: np.ndarray, bias: np.ndarray) -> np.ndarray:
    y = x - x.mean(-1, keepdims=True)
    y /= np.sqrt(np.vecdot(y, y)[:, None] / x.shape[-1] + LAYERNORM_EPSILON)
    y *= gain
    y += bias
    return y


def _conv(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    y = np.tensordot(np.moveaxis(sliding_window_view(x, w.shape[:2], (1, 2)), 3, 5), w, 3)
    return np.maximum(y, 0, out=y)


def _in_f32(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.astype(np.float32) @ b.astype(np.float32)


def forms(row: Row, inputs: list[np.ndarray], settings: Settings) -> Iterator[Form]:
    x = inputs[0]
    match row.kind:
        case "matmul":
            yield Form("matmul", lambda: np.matmul(*inputs))
        case "matmul_bf16":
            yield Form("matmul in f32", lambda: _in_f32(*inputs))
        case "matmul_i8":
            yield Form("matmul in f32", lambda: _in_f32(*inputs).astype(np.int32))
        case "attention":
            yield Form("matmul, softmax, matmul", lambda: _attention(*inputs, None))
        case "causal_attention":
            bias = np.triu(np.full((x.shape[1], inputs[1].shape[1]), -np.inf, np.float32), 1)
            yield Form("matmul, softmax, matmul", lambda: _attention(*inputs, bias))
        case "softmax":
            yield Form("ufuncs", lambda: _normalise(x - x.max(-1, keepdims=True)))
        case "layernorm":
            yield Form("ufuncs", lambda: _layernorm(*inputs))
        case "conv":
            yield Form("windows, tensordot", lambda: _conv(*inputs))
