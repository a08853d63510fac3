"""Kernels in Triton's language. What Triton makes of them is the outside check on the emulator."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
           TA: tl.constexpr, TB: tl.constexpr):  # fmt: skip
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, k, BK):
        across = start + tl.arange(0, BK)[None, :]
        down = start + tl.arange(0, BK)[:, None]
        at_a = across * m + rows if TA else rows * k + across
        at_b = columns * k + down if TB else down * n + columns
        left = tl.load(a + at_a, (rows < m) & (across < k), 0.0)
        right = tl.load(b + at_b, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def attention(q, k, v, out, queries, keys, scale, D: tl.constexpr, BM: tl.constexpr,
              BN: tl.constexpr, CAUSAL: tl.constexpr):  # fmt: skip
    head = tl.program_id(1)
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    features = tl.arange(0, D)[None, :]
    at_q = (head * queries + rows) * D + features
    query = tl.load(q + at_q, rows < queries, 0.0)
    largest = tl.full((BM,), float("-inf"), tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    end = tl.minimum(keys, (tl.program_id(0) + 1) * BM) if CAUSAL else keys
    for start in range(0, end, BN):
        columns = start + tl.arange(0, BN)
        at_k = (head * keys + columns[:, None]) * D + features
        key = tl.load(k + at_k, columns[:, None] < keys, 0.0)
        scores = tl.dot(query, tl.trans(key)) * (scale * 1.4426950408889634)
        visible = columns[None, :] < keys
        if CAUSAL:
            visible = visible & (columns[None, :] <= rows)
        scores = tl.where(visible, scores, float("-inf"))
        now = tl.maximum(largest, tl.max(scores, 1))
        shares = tl.exp2(scores - now[:, None])
        decay = tl.exp2(largest - now)
        weight = weight * decay + tl.sum(shares, 1)
        value = tl.load(v + at_k, columns[:, None] < keys, 0.0)
        total = tl.dot(shares.to(value.dtype), value, total * decay[:, None])
        largest = now
    tl.store(out + at_q, total / weight[:, None], rows < queries)


@triton.jit
def rows(x, softmax, sums, ordered, best, counts, total, width, BLOCK: tl.constexpr):
    """Reductions, a scan, a sort and atomics: shuffles, votes and shared memory of all kinds."""
    row = tl.program_id(0)
    inside = tl.arange(0, BLOCK) < width
    at = row * width + tl.arange(0, BLOCK)
    values = tl.load(x + at, inside, float("-inf"))
    shares = tl.exp(values - tl.max(values, 0))
    tl.store(softmax + at, shares / tl.sum(shares, 0), inside)
    tl.store(sums + at, tl.cumsum(tl.where(inside, values, 0.0), 0), inside)
    tl.store(ordered + at, tl.sort(values, descending=True), inside)
    tl.store(best + row, tl.argmax(values, 0))
    bins = tl.histogram(tl.abs(values).to(tl.int32), 8, mask=inside)
    tl.atomic_add(counts + tl.arange(0, 8), bins, sem="relaxed")
    tl.atomic_add(total, tl.sum(tl.where(inside, values, 0.0), 0), sem="relaxed")


@triton.jit
def locked_sum(x, total, lock, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    mine = tl.load(x + tl.program_id(0) * BLOCK + at)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + at, tl.load(total + at) + mine)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def mapped_matmul(a, b, c, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """`a` and `b` are tensor maps, and `c` has whole tiles."""
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    rows, columns = row + tl.arange(0, BM)[:, None], column + tl.arange(0, BN)[None, :]
    tl.store(c + rows * n + columns, total)


@triton.jit
def mapped_attention(q, k, v, out, keys, scale, D: tl.constexpr, BM: tl.constexpr,
                     BN: tl.constexpr):  # fmt: skip
    """`q`, `k` and `v` are tensor maps over heads, rows and features. `out` has whole tiles."""
    head, row = tl.program_id(1), tl.program_id(0) * BM
    query = q.load([head, row, 0]).reshape(BM, D)
    largest = tl.full((BM,), float("-inf"), tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for start in range(0, keys, BN):
        scores = tl.dot(query, tl.trans(k.load([head, start, 0]).reshape(BN, D))) * scale
        scores = tl.where(start + tl.arange(0, BN)[None, :] < keys, scores, float("-inf"))
        now = tl.maximum(largest, tl.max(scores, 1))
        shares, decay = tl.exp(scores - now[:, None]), tl.exp(largest - now)
        weight = weight * decay + tl.sum(shares, 1)
        value = v.load([head, start, 0]).reshape(BN, D)
        total = tl.dot(shares.to(value.dtype), value, total * decay[:, None])
        largest = now
    rows = (head * tl.num_programs(0) + tl.program_id(0)) * BM + tl.arange(0, BM)[:, None]
    tl.store(out + rows * D + tl.arange(0, D)[None, :], total / weight[:, None])
