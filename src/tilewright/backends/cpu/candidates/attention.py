"""The candidates for attention: whether keys are packed, and the sizes of their blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tilewright.backends.cpu.candidates import demands
from tilewright.backends.cpu.candidates.demands import (
    TILE_CYCLES,
    Demands,
    fetching,
    scaled,
    together,
    waiting,
)
from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels.attention.operands import Operands
from tilewright.backends.cpu.kernels.launch import CACHE_LINE
from tilewright.backends.cpu.plans.attention import (
    AttentionPlan,
    Extents,
    FewQueries,
    ManyQueries,
    Way,
)
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build import bodies
from tilewright.build.values import Index, known
from tilewright.dialects.linalg_ext import Attention, attention
from tilewright.errors import UnsupportedError
from tilewright.ir.dtypes import byte_size
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Nest
from tilewright.kernels.plans import ALWAYS, NEVER, Candidate, Rule, assumed
from tilewright.kernels.threads import Grain
from tilewright.schedule.throughput import Step

_FEW_STRIPS = 3  # beyond which packing the keys pays
_STREAMED_KEYS = 64  # in a block that is read in place
_PACKED_KEYS = (512, 256, 128)
_STRETCH_BLOCKS = 128  # of keys, that are added to one running sum
_WORK_PER_THREAD = 50_000  # multiply-adds
_USUAL_HEAD = 128  # what a dynamic head is taken to be
_USUAL_STRIPS = 8
_LARGE = 32  # from which on the code is the same for any size
_SOFTMAX_OPERATIONS = 18  # for each vector of scores
_ROW_OPERATIONS = 40  # for each query and block of keys


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    op = attention(group.first.op)
    if not bodies.is_lanewise(op.op.body):
        message = "has a score region with more than elementwise ops, indices and reads"
        raise op.op.error(message, UnsupportedError)
    given = Operands.of(op, Nest.sketch(group.first.view))
    x, bounds = given.extents, group.first.view.bounds()
    loops = tuple(map(tuple, (op.batch, op.queries, op.keys, op.head, op.values)))
    opened = tuple(d for own in loops[:3] for d in own if assumed(bounds[d]) >= _LARGE)
    streamed = _few(op, given, chip)
    most = _FEW_STRIPS * streamed.tile.rows
    has_few: Rule[Extents] = Rule(f"at most {most} queries", lambda x: x.queries <= most)
    has_few = has_few.settled(x) if _can_stream(given) else NEVER
    few, packed = (streamed, has_few), [(w, ALWAYS) for w in _many(op, given, chip)]
    offers: list[tuple[tuple[Way, Rule[Extents]], ...]]
    if has_few is ALWAYS:
        offers = [(few,), (packed[0],)]
    else:
        offers = [(many,) if has_few is NEVER else (few, many) for many in packed]
    for ways in offers:
        plan, way = AttentionPlan(chip.isa.name, loops, ways, open_loops=(opened,)), ways[-1][0]
        threads = 1 if way.grain.work is None else demands.THREADS
        yield Candidate(plan, demands.shared(_steps(way, given, chip), threads))


def _can_stream(given: Operands) -> bool:
    """Whether each key and each value is a run of memory, and they are evenly spaced."""
    matrices = (given.matrices[role] for role in ("key", "value"))
    return all(each.is_plane and known(each.column_stride, 1) for each in matrices)


def _few(op: Attention, given: Operands, chip: Chip) -> FewQueries:
    """A strip has as many queries as there are sure to be, such as the heads of a group.

    Where there may be more it has at least two, since each strip reads all keys again.
    """
    tile, x = chip.isa.tile(op.compute_type), given.extents
    sure = math.prod(loop.size for loop in given.queries.loops if isinstance(loop.size, int))
    sure = sure if isinstance(x.queries, int) else max(sure, 2)
    rows = _even_part(sure, min(chip.isa.registers // 5, 4))
    vectors = 4 if rows > 1 or not isinstance(x.values, int) else 8
    if isinstance(x.values, int):
        vectors = _even_part(max(x.values // tile.lanes, 1), vectors)
    grain = Grain.of(_WORK_PER_THREAD, FewQueries.work(x))
    tile = replace(tile, rows=rows, vectors=vectors)
    return FewQueries(tile, _STREAMED_KEYS, _stretch(x, _STREAMED_KEYS), grain)


def _many(op: Attention, given: Operands, chip: Chip) -> Iterator[ManyQueries]:
    tile, x = chip.isa.tile(op.compute_type), given.extents
    dots = (dot for dot in chip.dot_products if dot.narrow == op.narrow_type)
    if not op.is_online:
        tile = replace(tile, dot=next((dot for dot in dots if dot.wide == tile.element), None))
    value_widths = _widths(tile, x.values, _vectors(tile, x.values))
    tile = replace(tile, vectors=_vectors(tile, x.keys))
    is_trimmed = "mask" in op.operands or bodies.uses_indices(op.op.body)
    key_widths = _widths(tile, None if is_trimmed else x.keys, tile.vectors)
    grain = Grain.of(_WORK_PER_THREAD, ManyQueries.work(x))
    # All strips together have to fetch as much as one of them reads.
    read = tile.unrolled * tile.vectors * chip.isa.vector_bytes / CACHE_LINE
    strips = math.ceil(x.queries / tile.rows) if isinstance(x.queries, int) else _USUAL_STRIPS
    lines = math.ceil(read / strips)
    for keys in _PACKED_KEYS:
        block = keys // tile.columns * tile.columns
        yield ManyQueries(tile, block, _stretch(x, block), grain, key_widths, value_widths, lines)


def _vectors(tile: RegisterTile, size: Index) -> int:
    """Across a tile, so that the last one of a short row is not much narrower than the others."""
    if not isinstance(size, int):
        return tile.vectors
    return _even_part(math.ceil(size / tile.lanes), tile.vectors)


def _even_part(count: int, most: int) -> int:
    """The size of the fewest parts, as equal as can be, of which none has more than `most`."""
    return math.ceil(count / math.ceil(count / most))


def _stretch(x: Extents, block: int) -> int | None:
    length = _STRETCH_BLOCKS * block
    return None if isinstance(x.keys, int) and x.keys <= length else length


def _widths(tile: RegisterTile, size: Index | None, most: int) -> tuple[int, ...]:
    """Of the tiles that cover so many columns."""
    if not isinstance(size, int):
        return tuple(range(most, 0, -1))
    last = (size - 1) % (most * tile.lanes) // tile.lanes + 1
    return tuple(sorted({last, most if size > most * tile.lanes else last}, reverse=True))


def _steps(way: Way, given: Operands, chip: Chip) -> Iterator[Step]:
    tile, lanes = way.tile, way.tile.lanes
    batch, queries, keys = map(demands.size_of, (given.batch, given.queries, given.keys))
    head, values = (
        size if isinstance(size, int) else _USUAL_HEAD
        for size in (given.head.size, given.values.size)
    )
    vectors = math.ceil(head / lanes) + math.ceil(values / lanes)  # of a key and its value
    size = batch * keys * (head + values) * byte_size(given.matrices["key"].buffer.element)
    strips = batch * math.ceil(queries / tile.rows)
    moved, rows = fetching(chip, size, size), strips * tile.rows
    if isinstance(way, FewQueries):
        each: Demands = {"loads": 2 * vectors + tile.rows, "multiply-adds": tile.rows * vectors}
        each["instructions"] = each["loads"] + tile.rows * (vectors + 3)
        yield Step("dot products", together(scaled(each, strips * keys), moved))
    else:
        each = {"loads": 2, "stores": 1, "shuffles": math.log2(lanes) / 2, "instructions": 12}
        yield Step("packing", together(scaled(each, batch * keys * vectors), moved))
        packed = vectors * chip.isa.vector_bytes / tile.group
        reread = fetching(chip, strips * keys * packed, 4 * min(keys, way.block_keys) * packed)
        step = demands.tile_step(chip, tile, tile.rows, tile.vectors)
        steps = strips * keys * vectors / tile.vectors / tile.group
        yield Step("register tiles", together(scaled(step, steps), reread))
    blocks = math.ceil(keys / way.block_keys)
    each_row = math.ceil(keys / lanes) * _SOFTMAX_OPERATIONS + blocks * _ROW_OPERATIONS
    yield Step("softmax", {"instructions": rows * each_row})
    yield waiting("softmax", strips * blocks * 4 * TILE_CYCLES + chip.core.launch)
