"""Scaled dot-product attention and `flex_attention`, as the attention op."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from tilewright.affine import Dim
from tilewright.build import products
from tilewright.build.elementwise import Read, each
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counter
from tilewright.build.regions import scalarise, wrapped
from tilewright.build.shapes import regroup
from tilewright.build.values import Val
from tilewright.dialects.linalg_ext import INDEX_OP
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch import graphs, numbers
from tilewright.importers.pytorch.graphs import GraphModule, Size, Tensor, same
from tilewright.importers.pytorch.refusals import RANDOM
from tilewright.importers.pytorch.table import lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Block, Value
from tilewright.ir.types import I64

Score = Callable[[Val], Val]


@dataclass(frozen=True)
class _Problem:
    """The loops are the batch's, one within a group of heads if keys are shared, and four more."""

    c: Call
    query: Tensor
    key: Tensor
    value: Tensor
    scale: Any

    @property
    def is_grouped(self) -> bool:
        return self.query.dim() > 2 and not same(self.query.shape[-3], self.key.shape[-3])

    @property
    def rows(self) -> list[Size]:
        """The trips of the loops up to that over the queries."""
        if not self.is_grouped:
            return list(self.query.shape[:-1])
        *batch, heads, queries, _ = self.query.shape
        return [*batch, self.key.shape[-3], heads // self.key.shape[-3], queries]

    def position(self, loop: int) -> Val:
        """Inside the region. The keys' loop follows the rows'."""
        return counter(self.c.e, loop, INDEX_OP)

    def attend(
        self, mask: Tensor | None, score: Score, with_totals: bool = False
    ) -> Sequence[Value]:
        c, rows = self.c, [Dim(n) for n in range(len(self.rows))]
        keys, head, values = (Dim(len(rows) + n) for n in range(3))
        batch = rows[: self.query.dim() - 2]
        sizes = [c.index(size) for size in self.rows]
        query = regroup(c.e, c[self.query], [*sizes, c.sizes(self.query)[-1]], c.sizes(self.query))
        reads: list[Read] = [
            (query, [*rows, head]),
            (c[self.key], [*batch, keys, head]),
            (c[self.value], [*batch, keys, values]),
            *([] if mask is None else [self._mask(mask, [*rows, keys])]),
        ]
        scale = 1 / torch.sym_sqrt(self.query.shape[-1]) if self.scale is None else self.scale
        factor = c.number(scale, numbers.working(self.query.dtype))
        result = [*sizes, c.index(self.value.shape[-1])], [*rows, values]
        return products.attention(c.e, reads, factor, result, score, with_totals)

    def _mask(self, mask: Tensor, loops: list[Dim]) -> Read:
        """Without the axes along which it is the same."""
        c, mask = self.c, self.c.tracer.unexpanded(mask)
        shape = [1] * (self.query.dim() - mask.dim()) + list(mask.shape)
        if self.is_grouped:
            shape[-3:-2] = [1, 1] if same(shape[-3], 1) else self.rows[-3:-1]
        kept = {loop: c.index(size) for loop, size in zip(loops, shape) if not same(size, 1)}
        return regroup(c.e, c[mask], list(kept.values()), c.sizes(mask)), list(kept)

    def totals(self, mask: Tensor | None, score: Score) -> tuple[Value, Value]:
        """The logarithm of each row's sum of weights, and its largest score."""
        _, peak, total = self.attend(mask, score, with_totals=True)
        return each(self.c.e, peak, lambda m, s: m + s.math("log"), total), peak


def _problem(
    c: Call, query: Tensor, key: Tensor, value: Tensor, scale: Any, groups: bool
) -> _Problem:
    keys_once, values_once = _before_repeating(c, key), _before_repeating(c, value)
    if key.dim() > 2 and graphs.same_sizes(keys_once.shape[:-1], values_once.shape[:-1]):
        groups = groups or (keys_once is not key and same(query.shape[-3], key.shape[-3]))
        key, value = (keys_once, values_once) if groups else (key, value)
    if groups and not same(key.shape[-3], value.shape[-3]):
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    own = 3 if groups else 2  # axes that are not broadcast
    batch = torch.broadcast_shapes(*(x.shape[:-own] for x in (query, key, value)))
    query, key, value = (x.expand(*batch, *x.shape[-own:]) for x in (query, key, value))
    return _Problem(c, query, key, value, scale)


def _before_repeating(c: Call, x: Tensor) -> Tensor:
    """Models repeat each head for its group as `x[:, :, None].expand(...).reshape(...)`."""
    steps = [x]
    while len(steps) < 6 and (source := c.tracer.moved_from(steps[-1])) is not None:
        steps.append(source)
    for spread, once in pairwise(steps):
        if spread.dim() == once.dim() == 5 and x.dim() == 4 and same(once.shape[2], 1):
            batch, heads, group, *rest = spread.shape
            is_repeat = graphs.same_sizes(x.shape, [batch, heads * group, *rest])
            if is_repeat and graphs.same_sizes(once.shape, [batch, heads, 1, *rest]):
                return once.squeeze(2)
            break
    return x


def _causal(problem: _Problem, is_causal: bool) -> Score:
    def score(x: Val) -> Val:
        row, column = (problem.position(len(problem.rows) + n) for n in (-1, 0))
        return x.e.select(column <= row, x, -math.inf)

    return score if is_causal else Val.frozen


@lowers("scaled_dot_product_attention")
def _attention(
    c: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        raise UnsupportedError(RANDOM)
    if same(key.shape[-2], 0):
        return torch.zeros_like(c.out)
    query = query if enable_gqa else query.expand(*c.out.shape[:-1], -1)  # a mask may add axes
    problem = _problem(c, query, key, value, scale, enable_gqa)
    return problem.attend(attn_mask, _causal(problem, is_causal))[0]


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _flash(
    c: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: Any = None,
) -> Any:
    problem = _problem(c, query, key, value, scale, groups=True)
    score = _causal(problem, is_causal)
    return problem.attend(attn_mask, score)[0], lambda: problem.totals(attn_mask, score)[0]


@lowers("higher_order::flex_attention")
def _flex(
    c: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: GraphModule,
    block_mask: Sequence[Any],
    scale: Any,
    _: Any,
    score_others: Sequence[Any] = (),
    mask_others: Sequence[Any] = (),
) -> Any:
    """As in eager PyTorch, the mask's function decides, and its table of blocks is not read."""
    e, tracer = c.e, c.tracer
    problem = _problem(c, query, key, value, scale, groups=True)
    wide, outside = numbers.working(query.dtype), Emitter(tracer.symbols.block)

    def score(x: Val) -> Val:
        batch, *heads, row, column = map(problem.position, range(len(problem.rows) + 1))
        head = heads[0] * c.index(problem.rows[2]) + heads[1] if heads[1:] else heads[0]
        indices = [at.to(I64) for at in (batch, head, row, column)]
        with tracer.symbols.inside(scratch := Block()):
            given = c.tensor(wrapped(e, x.value), [], wide)
            at = [c.tensor(wrapped(e, index.value), [], torch.int64) for index in indices]
            (changed,) = tracer.run(score_mod, [given, *at, *score_others])
            (is_seen,) = tracer.run(block_mask[-1], [*at, *mask_others])
            result = c[torch.where(is_seen, changed.to(wide), -math.inf)]
        return e.val(scalarise(e, outside, scratch, [result])[0])

    def in_base_two(which: int) -> Callable[[], Value]:
        return lambda: each(e, problem.totals(None, score)[which], lambda x: x / math.log(2))

    return problem.attend(None, score)[0], in_base_two(0), in_base_two(1)
