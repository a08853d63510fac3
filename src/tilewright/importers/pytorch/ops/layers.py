"""Normalisations, and the fused layers that PyTorch's modules call for inference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from tilewright.affine import Dim
from tilewright.build import normalising
from tilewright.build.elementwise import Read, aligned, elementwise, loops, mapped
from tilewright.build.values import Val
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Size, Tensor, aten
from tilewright.importers.pytorch.ops.control import repeat
from tilewright.importers.pytorch.ops.indexing import for_training
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value


def _normalised(
    c: Call, x: Tensor, first: int, affine: Sequence[Tensor | None], epsilon: Any
) -> tuple[Value, ...]:
    """Along the axes from `first` on."""
    weight, bias = (None if p is None else aligned(c[p], c.sizes(x)) for p in affine)
    small = c.number(epsilon, numbers.working(x.dtype))
    return normalising.normalise(c.e, c[x], range(first, x.dim()), small, weight, bias)


@lowers("native_layer_norm")
def _layer_norm(
    c: Call, x: Tensor, shape: Sequence[Size], weight: Tensor, bias: Tensor, epsilon: Any
) -> Any:
    return _normalised(c, x, x.dim() - len(shape), (weight, bias), epsilon)


@lowers("native_group_norm")
def _group_norm(c: Call, x: Tensor, weight: Tensor, bias: Tensor, *sizes: Any) -> Any:
    _, channels, _, groups, epsilon = sizes
    shape = [groups, channels // groups] + [1] * (x.dim() - 2)
    affine = [None if given is None else given.view(shape) for given in (weight, bias)]
    return _normalised(c, x.unflatten(1, shape[:2]), 2, affine, epsilon)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    c: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    _: Any,
    epsilon: Any,
) -> Any:
    """One multiply-add for each element, as in PyTorch's own kernel."""
    e, dtype, channels = c.e, numbers.working(x.dtype), c.sizes(mean)
    small, wide = c.number(epsilon, dtype), numbers.element(dtype)

    def scaling(v: Val, w: Val | None = None) -> Val:
        factor = (v.to(wide) + small).math("rsqrt")
        return factor if w is None else factor * w.to(wide)

    def shifting(s: Val, m: Val, b: Val | None = None) -> Val:
        return -(m.to(wide) * s) if b is None else b.to(wide) - m.to(wide) * s

    scale = elementwise(e, [c[p] for p in (variance, weight) if p is not None], channels, scaling)
    shift = elementwise(
        e, [scale, *(c[p] for p in (mean, bias) if p is not None)], channels, shifting
    )
    reads: list[Read] = [(c[x], loops(x.dim())), (scale, [Dim(1)]), (shift, [Dim(1)])]
    result = mapped(e, reads, c.sizes(x), lambda y, s, t: (y.to(wide) * s + t).to(y.type))
    return result, for_training, for_training


def _hidden_where_set(mask: Tensor | None, kind: int | None, like: Tensor) -> Tensor | None:
    """Kind 1 has an entry for each key of each sequence."""
    if mask is None:
        return None
    seen = (mask == 0)[:, None, None] if kind == 1 and mask.dim() == 2 else mask == 0
    return torch.where(seen, 0, -math.inf).to(like.dtype)


def _heads(x: Tensor, count: int) -> Tensor:
    return x.unflatten(2, (count, -1)).transpose(1, 2)


@composes("_native_multi_head_attention")
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    averages: bool = True,
    kind: int | None = None,
) -> tuple[Any, ...]:
    """The fast path of nn.MultiheadAttention."""
    if query is key is value:
        projected = functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        projected = map(
            functional.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3)
        )
    q, k, v = (_heads(x, heads) for x in projected)
    added = _hidden_where_set(mask, kind, query)
    attended = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=added)[0]

    def weights() -> Tensor:
        scores = q @ k.mT / math.sqrt(width // heads)
        found = (scores if added is None else scores + added).softmax(-1)
        return found.mean(1) if averages else found

    return functional.linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias), weights


@composes("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    """The fast path of nn.TransformerEncoderLayer."""
    attention, (uses_gelu, norm_first, epsilon) = arguments[:6], arguments[6:9]
    first, second, up, down = (arguments[n : n + 2] for n in range(9, 17, 2))
    mask, kind = (*arguments[17:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        return _multi_head_attention(y, y, y, *attention, mask, kind=kind)[0]  # type: ignore[call-arg, misc]

    def feed(y: Tensor) -> Tensor:
        y = functional.linear(y, *up)
        return functional.linear(functional.gelu(y) if uses_gelu else y.relu(), *down)

    for block, (weight, bias) in ((attend, first), (feed, second)):
        if norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], weight, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], weight, bias, epsilon)
    return x


@lowers("_ctc_loss")
def _ctc_loss(
    c: Call, scores: Tensor, targets: Tensor, frames: Any, lengths: Any, blank: int = 0, *_: Any
) -> Any:
    """The forward recursion over each target's labels, with a blank around each."""
    frames, lengths = (torch.as_tensor(x).long() for x in (frames, lengths))
    if targets.dim() == 1:
        places = (lengths.cumsum(0) - lengths)[:, None] + torch.arange(targets.shape[0])
        targets = targets[places.clamp(max=targets.shape[0] - 1)]
    own = torch.arange(2 * targets.shape[1] + 1)
    padded = aten.constant_pad_nd(targets.long(), [0, 1])[:, own // 2]
    labels = torch.where((own % 2 == 1) & (own < 2 * lengths[:, None]), padded, blank)
    may_skip = labels != aten.constant_pad_nd(labels, [2, -2], blank)

    def step(time: Tensor, before: Tensor) -> list[Tensor]:
        one, two = (aten.constant_pad_nd(before, [n, -n], -math.inf) for n in (1, 2))
        ways = torch.stack([before, one, two.where(may_skip, -math.inf)]).logsumexp(0)
        after = ways + scores.index_select(0, time)[0].gather(1, labels)
        return [after.where(time < frames[:, None], before)]

    start = torch.where(own == 0, 0, -math.inf).to(scores.dtype).expand(labels.shape)
    (last,) = repeat(c, scores.shape[0], [start], step)
    is_end = (own == 2 * lengths[:, None]) | (own == 2 * lengths[:, None] - 1)
    return -last.where(is_end, -math.inf).logsumexp(1), for_training
