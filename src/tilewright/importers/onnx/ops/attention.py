"""The Attention op, as ours. Attention that is spelt in separate nodes is recognised later."""

from __future__ import annotations

import math
from typing import Any

from tilewright.build import products
from tilewright.build.elementwise import Read, loops
from tilewright.build.indices import counter
from tilewright.build.tensors import element_at
from tilewright.build.values import Val, every
from tilewright.dialects.linalg_ext import INDEX_OP
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.broadcasting import fitted
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import BOOL
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor, scalar
from tilewright.ir.types import INDEX


def _by_head(n: Node, x: Tensor, heads: int) -> Any:
    if x.rank == 4:
        return x
    return n.op("Transpose", n.op("Reshape", x, [0, 0, heads, -1]), perm=(0, 2, 1, 3))


@lowers("Attention")
def _attention(
    n: Node,
    given: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    lengths: Tensor | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
) -> Any:
    """One that gives its scores, or wants them in f64, is left to its function body."""
    if any(n.outputs[3:]) or (
        softmax_precision
        and numbers.dtype_of_code(softmax_precision) == numbers.DOUBLE != given.dtype
    ):
        return NotImplemented
    e, scope, query = n.e, n.scope, _by_head(n, given, q_num_heads)
    key, value = _by_head(n, key, kv_num_heads), _by_head(n, value, kv_num_heads)
    if past_key is not None:
        key, value = (
            n.op("Concat", past_key, key, axis=2),
            n.op("Concat", past_value, value, axis=2),
        )
    (batch, heads, queries, width), shared = query.shape, key.shape[1]
    rows = [batch, shared, scope.divide(heads, shared), queries]
    b, h, g, m, s, d, v = loops(7)
    reads: list[Read] = [
        (n.reshape(query, [*rows, width]).value, [b, h, g, m, d]),
        (key.value, [b, h, s, d]),
        (n.cast(value, query.dtype).value, [b, h, s, v]),
    ]
    if mask is not None:
        mask = _whole_mask(n, mask, query, key.shape[2])
        shape = [mask.shape[0], *([1, 1] if mask.shape[1] == 1 else rows[1:3]), *mask.shape[2:]]
        kept = {loop: size for loop, size in zip((b, h, g, m, s), shape) if size != 1}
        reads.append((n.reshape(mask, list(kept.values())).value, list(kept)))
    counts, new = lengths.value if lengths else None, scope.index(queries)
    past = scope.index(past_key.shape[2]) if past_key else 0
    after = 0 if is_causal else right_window_size

    def score(x: Val) -> Val:
        x = (x / softcap).math("tanh") * softcap if softcap else x
        row, column = counter(e, 3, INDEX_OP), counter(e, 4, INDEX_OP)
        count = element_at(e, counts, [counter(e, 0, INDEX_OP)]).to(INDEX) if counts else None
        own = row + (past if count is None else count - new)
        is_seen = every(
            count is None or column < count,
            after < 0 or column <= own + after,
            left_window_size < 0 or column >= own - left_window_size,
        )
        return e.select(is_seen, x, -math.inf)

    working, result = numbers.working(query.dtype), [*rows, value.shape[3]]
    size = e.like(scope.index(width)).to(numbers.element(working))
    factor = size.math("rsqrt") if scale is None else scalar(scope, scale, working)
    (found,) = products.attention(e, reads, factor, (n.sizes(result), [b, h, g, m, v]), score)
    output = n.reshape(n.result(found, result, query.dtype), [batch, heads, *result[3:]])
    if given.rank == 3:
        output = n.reshape(
            n.op("Transpose", output, perm=(0, 2, 1, 3)), [batch, queries, heads * result[4]]
        )
    return output, key, value


def _whole_mask(n: Node, mask: Tensor, query: Tensor, keys: Any) -> Tensor:
    """Of rank 4. One that is too short hides the rest of the keys."""
    mask = n.reshape(mask, [*[1] * (4 - mask.rank), *mask.shape])
    mask = mask if mask.dtype == BOOL else n.cast(mask, query.dtype)
    more = n.scope.maximum(keys - mask.shape[3], 0)
    mask = n.op("Pad", mask, [*[0] * 7, more], 0 if mask.dtype == BOOL else -math.inf)
    return fitted(mask, [*query.shape[:3], keys])
