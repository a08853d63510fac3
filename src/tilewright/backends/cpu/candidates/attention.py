"""The candidates for attention: sizes of the blocks of keys, and what takes the lanes."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilewright.backends.cpu.candidates import demands
from tilewright.backends.cpu.candidates.demands import (
    TILE_CYCLES,
    fetching,
    scaled,
    together,
    waiting,
)
from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels.attention.operands import Operands
from tilewright.backends.cpu.plans.attention import KEYS_PER_SHARE, AttentionPlan, Extents
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build import bodies
from tilewright.build.values import Condition, Index, known
from tilewright.dialects.linalg_ext import attention
from tilewright.errors import UnsupportedError
from tilewright.ir.dtypes import byte_size
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Nest
from tilewright.kernels.plans import ALWAYS, NEVER, Candidate, Rule, assumed
from tilewright.kernels.threads import Grain
from tilewright.schedule.throughput import Step

_KEY_TILES = (16, 8)  # in one block of scores
_STRETCH_BLOCKS = 128  # of keys, that are added to one running sum
_CACHED_L2S = 4  # keys and values of this size are near enough without prefetching
_WORK_PER_THREAD = 1 << 17  # multiply-adds
_LARGE = 32  # from which on the code is the same for any size
_SOFTMAX_OPERATIONS = 16  # for each score


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    op = attention(group.first.op)
    if not bodies.is_lanewise(op.op.body):
        message = "has a score region with more than elementwise ops, indices and reads"
        raise op.op.error(message, UnsupportedError)
    tile, given = chip.isa.tile(op.compute_type), Operands.of(op, Nest.sketch(group.first.view))
    x, limit = given.extents, _CACHED_L2S * chip.l2_bytes // byte_size(tile.element)

    def is_distant(x: Extents) -> Condition:
        return x.batch * x.keys * (x.head + x.values) > limit

    few = _most_few_queries(tile, given)
    has_few: Rule[Extents] = Rule(f"at most {few} queries", lambda x: x.queries <= few)
    has_few = has_few.settled(x) if few else NEVER
    loops = tuple(map(tuple, (op.batch, op.queries, op.keys, op.head, op.values)))
    sides = zip(loops, (x.batch, x.queries, x.keys))
    bounds = group.first.view.bounds()
    opened = tuple(
        d for own, size in sides if assumed(size) >= _LARGE for d in own if bounds[d] != 1
    )
    for rule in (ALWAYS, NEVER) if has_few is ALWAYS else (has_few,):
        for key_tiles in _KEY_TILES:
            stretch = _STRETCH_BLOCKS * key_tiles * tile.rows
            plan = AttentionPlan(
                chip.isa.name,
                tile,
                loops,
                key_tiles * tile.rows,
                None if isinstance(x.keys, int) and x.keys <= stretch else stretch,
                0 if rule is NEVER else few,
                rule,
                Rule(f"more than {limit} elements of keys and values", is_distant).settled(x),
                not isinstance(x.keys, int) or x.keys >= 2 * KEYS_PER_SHARE,
                _widths(tile, x.queries),
                tile.heights(x.keys),
                tile.heights(
                    x.values % tile.rows or tile.rows if isinstance(x.values, int) else None
                ),
                Grain.of(_WORK_PER_THREAD, x.work(tile.lanes)),
                open_loops=(opened,),
            )
            threads = 1 if plan.grain.work is None else demands.THREADS
            yield Candidate(plan, demands.shared(_steps(plan, given, chip), threads))


def _most_few_queries(tile: RegisterTile, given: Operands) -> int:
    """The head can take the lanes only if keys and values both run along memory."""
    key, value = given.matrices["key"], given.matrices["value"]
    along = known(key.column_stride, 1) and known(value.row_stride, 1)
    is_plain = len(value.rows.loops) == 1 and not known(value.column_stride, 1)
    return tile.lanes // 2 if along and is_plain else 0


def _widths(tile: RegisterTile, queries: Index) -> tuple[int, ...]:
    if not isinstance(queries, int):
        return tuple(sorted({tile.vectors, 2, 1}, reverse=True))
    last = (queries - 1) % tile.columns // tile.lanes + 1
    return tuple(sorted({last, tile.vectors if queries > tile.columns else last}, reverse=True))


def _steps(plan: AttentionPlan, given: Operands, chip: Chip) -> Iterator[Step]:
    tile, width = plan.tile, byte_size(plan.tile.element)
    batch, queries, keys, head, values = map(demands.size_of, given.walks)
    blocks, size = batch * math.ceil(keys / plan.block_keys), batch * keys * (head + values) * width
    moved = fetching(chip, size, size)
    if plan.has_few.holds(Extents(batch, queries, keys, head, values)):
        vectors = math.ceil(head / tile.lanes) + math.ceil(values / tile.lanes)
        each = {"loads": 2 * vectors, "instructions": 3 * vectors + 3 * math.log2(tile.lanes) + 6}
        yield Step("dot products", together(scaled(each, batch * keys * queries), moved))
        columns = 1
    else:
        columns = math.ceil(queries / tile.lanes)
        panels, vectors = math.ceil(columns / tile.vectors), min(columns, tile.vectors)
        steps = batch * panels * keys * (head + values) / tile.rows
        scores = plan.block_keys * tile.columns * width
        spilled = fetching(chip, blocks * panels * scores * values / tile.rows, scores)
        each = scaled(demands.tile_step(chip, tile, tile.rows, vectors), steps)
        yield Step("register tiles", together(each, moved, spilled))
        rescales = blocks * panels * values / tile.rows
        yield waiting("rescaling the output", rescales * (TILE_CYCLES + 2 * tile.rows * vectors))
    yield Step("softmax", {"instructions": batch * keys * columns * _SOFTMAX_OPERATIONS})
    yield waiting("softmax", blocks * columns * 2 * TILE_CYCLES + chip.core.launch)
