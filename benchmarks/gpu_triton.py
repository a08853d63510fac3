"""Triton's side of the GPU benchmark: a matmul and a flash attention, both autotuned."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # Blocks go down bands of eight tiles, so that neighbours share operands in the L2 cache.
    band, inside = tl.program_id(0) // (8 * tl.cdiv(n, BN)), tl.program_id(0) % (8 * tl.cdiv(n, BN))
    height = tl.minimum(tl.cdiv(m, BM) - 8 * band, 8)
    rows = (8 * band + inside % height) * BM + tl.arange(0, BM)[:, None]
    columns = inside // height * BN + tl.arange(0, BN)[None, :]
    steps = tl.arange(0, BK)
    left, right = a + rows % m * k + steps[None, :], b + steps[:, None] * n + columns % n
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        x = tl.load(left, steps[None, :] < k - start, 0.0)
        y = tl.load(right, steps[:, None] < k - start, 0.0)
        total = tl.dot(x, y, total, input_precision="ieee")
        left, right = left + BK, right + BK * n
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def _attend(state, query, k, v, rows, first, end, length, scale, D: tl.constexpr,
            BN: tl.constexpr, MASKED: tl.constexpr, CAUSAL: tl.constexpr):  # fmt: skip
    total, largest, weight = state
    for start in range(first, end, BN):
        keys = start + tl.arange(0, BN)
        at = keys[:, None] * D + tl.arange(0, D)[None, :]
        key = tl.load(k + at, keys[:, None] < length, 0.0) if MASKED else tl.load(k + at)
        scores = tl.dot(query, tl.trans(key))
        if MASKED:
            seen = keys[None, :] <= rows if CAUSAL else keys[None, :] < length
            scores = tl.where(seen, scores, float("-inf"))
        now = tl.maximum(largest, tl.max(scores, 1) * scale)
        shares, decay = tl.exp2(scores * scale - now[:, None]), tl.exp2(largest - now)
        value = tl.load(v + at, keys[:, None] < length, 0.0) if MASKED else tl.load(v + at)
        total = tl.dot(shares.to(value.dtype), value, total * decay[:, None])
        largest, weight = now, weight * decay + tl.sum(shares, 1)
    return total, largest, weight


@triton.jit
def attention(q, k, v, out, length, scale, D: tl.constexpr, CAUSAL: tl.constexpr,
              BM: tl.constexpr, BN: tl.constexpr):  # fmt: skip
    head, first = tl.program_id(1).to(tl.int64) * length * D, tl.program_id(0) * BM
    rows = first + tl.arange(0, BM)[:, None]
    at = head + rows * D + tl.arange(0, D)[None, :]
    query = tl.load(q + at, rows < length, 0.0)
    k, v, scale = k + head, v + head, scale * 1.4426950408889634
    zeros = tl.zeros((BM,), tl.float32)
    state = tl.zeros((BM, D), tl.float32), zeros + float("-inf"), zeros
    clear = (first if CAUSAL else length) // BN * BN  # these keys need no mask
    end = tl.minimum(first + BM, length) if CAUSAL else length
    state = _attend(state, query, k, v, rows, 0, clear, length, scale, D, BN, False, CAUSAL)
    state = _attend(state, query, k, v, rows, clear, end, length, scale, D, BN, True, CAUSAL)
    tl.store(out + at, state[0] / state[2][:, None], rows < length)


def _tuned(kernel, names, choices, key):
    configs = [
        triton.Config(dict(zip(names, tile)), num_warps=warps, num_stages=stages)
        for *tile, warps, stages in choices
    ]
    return triton.autotune(configs[:1] if triton.knobs.runtime.interpret else configs, key)(kernel)


MATMUL_TILES = [  # with warps and stages
    (64, 64, 32, 4, 4),
    (64, 128, 32, 4, 4),
    (128, 128, 32, 4, 4),
    (128, 128, 64, 8, 4),
    (128, 256, 64, 8, 3),
    (128, 256, 64, 8, 4),
]
ATTENTION_TILES = [
    (64, 64, 4, 3),
    (128, 32, 4, 3),
    (128, 64, 4, 3),
    (128, 64, 8, 3),
    (128, 128, 8, 3),
]
_matmul = _tuned(matmul, ("BM", "BN", "BK"), MATMUL_TILES, ["m", "n", "k"])
_attention = _tuned(attention, ("BM", "BN"), ATTENTION_TILES, ["length", "D", "CAUSAL"])


def run_matmul(a, b, c):
    (m, k), n = a.shape, b.shape[1]

    def grid(tile):
        return (triton.cdiv(m, tile["BM"]) * triton.cdiv(n, tile["BN"]),)

    _matmul[grid](a, b, c, m, n, k)
    return c


def run_attention(q, k, v, out, causal):
    heads, length, size = q.shape

    def grid(tile):
        return triton.cdiv(length, tile["BM"]), heads

    _attention[grid](q, k, v, out, length, size**-0.5, size, causal)
    return out
