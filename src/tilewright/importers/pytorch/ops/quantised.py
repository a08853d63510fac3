"""Products with quantised weights, and dequantising.

Each dequantises in elementwise ops and then multiplies floats, which the compiler fuses.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from tilewright.build.elementwise import loops
from tilewright.build.products import contract
from tilewright.build.quantised import unpack
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch.graphs import DType, Tensor, aten
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call, fixed
from tilewright.ir.types import F32

_LEAST_ROWS = 16  # of a block


@composes("_weight_int8pack_mm")
def _int8_matmul(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return x.float() @ (codes.float() * scales.float()[:, None]).t()


@dataclass(frozen=True)
class _Blocks:
    """Some rows of a matrix in 4 bits. A block of them is stored column by column."""

    start: int
    stop: int
    height: int  # of one block
    pairs_halves: bool  # a byte has a row of each half of its block, and not two neighbours

    @property
    def count(self) -> int:
        return (self.stop - self.start) // self.height

    @property
    def rows(self) -> tuple[int, int]:
        """A block's rows as two axes, one of which picks the half of a byte."""
        return (2, self.height // 2) if self.pairs_halves else (self.height // 2, 2)


@cache
def _packing() -> tuple[int, bool]:
    """The height and the pairing of a whole block. They vary with the chip, so PyTorch is asked."""
    marked = torch.zeros(256, 2, dtype=torch.int32, device="cpu")
    marked[0, 1], marked[1, 0] = 1, 2
    packed = aten._convert_weight_to_int4pack_for_cpu(marked, 1).flatten().tolist()
    return 2 * packed.index(1), packed[0] == 0


def _blocks(c: Call, rows: int) -> Iterator[_Blocks]:
    """The whole blocks, and then a last one that is lower."""
    if rows % _LEAST_ROWS:
        raise UnsupportedError(f"the weight has {rows} rows, but needs a multiple of {_LEAST_ROWS}")
    with c.tracer.suspended():
        height, pairs_halves = _packing()
    if whole := rows - rows % height:
        yield _Blocks(0, whole, height, pairs_halves)
    if whole < rows:
        yield _Blocks(whole, rows, rows - whole, pairs_halves=False)


@lowers("_convert_weight_to_int4pack_for_cpu")
def _pack_int4(c: Call, codes: Tensor, _: int) -> Tensor:
    rows, depth = fixed(*codes.shape)
    if depth % 2:
        raise UnsupportedError(f"the weight has {depth} columns, but needs an even number")
    parts = []
    for blocks in _blocks(c, rows):
        some = codes[blocks.start : blocks.stop].reshape(blocks.count, *blocks.rows, depth)
        low, high = some.unbind(1 if blocks.pairs_halves else 2)
        parts.append((low | high << 4).to(torch.uint8).transpose(1, 2).reshape(-1, depth // 2))
    return torch.cat(parts)


@lowers("_weight_int4pack_mm_for_cpu")
def _int4_matmul(c: Call, x: Tensor, packed: Tensor, group: int, scales: Tensor) -> Tensor:
    """`scales` has a scale and an offset for each group of each row."""
    rows, half, depth, group = fixed(*packed.shape, x.shape[1], group)
    if 2 * half != depth or group <= 0 or depth % group:
        raise UnsupportedError(
            f"x has {depth} columns, which must be the weight's {2 * half}, in groups of {group}"
        )
    if fixed(*scales.shape) != (wanted := [depth // group, rows, 2]):
        raise UnsupportedError(f"the scales have shape {list(scales.shape)}, but need {wanted}")
    x = x.reshape(x.shape[0], depth // group, group)
    parts = [_block_product(c, x, packed, scales, blocks) for blocks in _blocks(c, rows)]
    return torch.cat(parts, 1) if parts[1:] else parts[0]


def _block_product(c: Call, x: Tensor, packed: Tensor, scales: Tensor, blocks: _Blocks) -> Tensor:
    """`x` has its depth in groups."""
    some, (batch, groups, group) = slice(blocks.start, blocks.stop), x.shape
    codes = packed[some].reshape(blocks.count, groups, group, blocks.height // 2)
    pair = scales[:, some].reshape(groups, blocks.count, *blocks.rows, 2).unbind(-1)

    def weight(code: Val, scale: Val, offset: Val) -> Val:
        return (code.to(F32, unsigned=True) - 8) * scale.to(F32) + offset.to(F32)

    block, g, _, *row = loops(5)
    reads = [(c[each], [g, block, *row]) for each in pair]
    weights = unpack(c.e, c[codes], 4, 3 if blocks.pairs_halves else 4, reads, weight)
    m, block, *row, g, k = loops(6)
    sizes = [c.index(batch), blocks.count, *blocks.rows]
    total = contract(c.e, (c[x], [m, g, k]), (weights, [block, g, k, *row]), sizes)
    return c.tensor(total, [batch, blocks.count, *blocks.rows], torch.float32).flatten(1)


# The ops of graphs that torch.ao and torchao have quantised


@composes("quantized_decomposed::dequantize_per_tensor")
def _dequantise(
    codes: Tensor, scale: Any, zero: Any, *_: Any, out_dtype: DType | None = None
) -> Tensor:
    """A scale or a zero point that is a tensor counts as the number that it holds."""
    scale, zero = (x.reshape(()) if isinstance(x, torch.Tensor) else x for x in (scale, zero))
    values = codes.to(out_dtype or torch.float32) - zero
    return values.to(torch.promote_types(values.dtype, torch.float32)) * scale


def _scaled(codes: Tensor, scales: Tensor, zeros: Tensor | None, shape: list[Any]) -> Tensor:
    """`shape` is that in which the scales and the zero points broadcast."""
    return (codes if zeros is None else codes - zeros.reshape(shape)) * scales.reshape(shape)


@composes("quantized_decomposed::dequantize_per_channel")
def _dequantise_channels(
    codes: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, *_: Any, **__: Any
) -> Tensor:
    return _scaled(codes, scales, zeros, [-1, *[1] * (codes.dim() - 1 - axis % codes.dim())])


@composes("quantized_decomposed::dequantize_per_channel_group")
def _dequantise_groups(
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    least: int,
    most: int,
    dtype: DType,
    group: int,
    *_: Any,
) -> Tensor:
    rows, depth = codes.shape
    groups = codes.reshape(rows, -1, min(group, depth))
    return _scaled(groups, scales, zeros, [*groups.shape[:2], 1]).flatten(1)
