"""The candidates for attention: each instruction, with the tiles that a block has room for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.backends.cuda.candidates import demands, instructions
from tilewright.backends.cuda.candidates.demands import Occupancy, assumed
from tilewright.backends.cuda.candidates.instructions import FED_WGMMA, FMA, MMA, WGMMA, Instruction
from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels import boxes, copies, epilogue
from tilewright.backends.cuda.kernels.attention import FACTORS, axes_of
from tilewright.backends.cuda.kernels.launch import runs_on_device
from tilewright.backends.cuda.kernels.operands import Expression
from tilewright.backends.cuda.kernels.softmax import Problem
from tilewright.backends.cuda.plans.attention import AttentionPlan, Extents, Flash
from tilewright.backends.cuda.plans.tilings import Tiling
from tilewright.build import bodies
from tilewright.build.values import Index
from tilewright.dialects.linalg_ext import Attention, attention
from tilewright.errors import UnsupportedError
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import BF16, F16, F32, FloatType, element_of
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Nest
from tilewright.kernels.plans import Candidate
from tilewright.schedule.throughput import Step

_HEADS = (64, 128, 256)  # that tensor cores pad a head to
_NARROW, _WIDE = 64, 128  # tiles of values; wider values take several launches
_SOFTMAX_OPERATIONS = 6  # for each score, besides its exponential


@dataclass(frozen=True)
class _Tile:
    """`light` and `heavy` are the widest values with which it spills no registers, if any.

    The first is for what `_is_light`, and the second for all else.
    """

    queries: int
    keys: int
    warps: int
    stages: int = 2
    together: int = 1
    light: int = _WIDE
    heavy: int = _WIDE


_TILES = {
    # A second block keeps the tensor cores busy during the softmax.
    WGMMA: (
        _Tile(128, 64, 8, together=2, heavy=0),
        _Tile(128, 64, 8),
        _Tile(128, 128, 8, heavy=_NARROW),
        _Tile(64, 128, 4, heavy=_NARROW),
        _Tile(64, 64, 4),
    ),
    FED_WGMMA: (
        _Tile(128, 128, 8, heavy=0),
        _Tile(192, 64, 12, stages=3, light=_NARROW, heavy=0),
        _Tile(128, 64, 8, stages=3),
        _Tile(128, 64, 8),
    ),
    # Every warp reads all the keys and values, so it takes as many queries as its registers allow.
    MMA: (
        _Tile(128, 64, 4, light=_NARROW, heavy=0),
        _Tile(128, 32, 4, heavy=_NARROW),
        _Tile(128, 64, 8),
        _Tile(64, 64, 4),
        _Tile(64, 32, 4),
    ),
}


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    op, nest = attention(group.first.op), Nest.sketch(group.first.view)
    if not all(map(runs_on_device, op.op.body.without_terminator())):
        raise op.op.error("has a score region that cannot run on a GPU", UnsupportedError)
    is_narrow = op.compute_type == F32 and op.narrow_type in (F16, BF16)
    loops = tuple(map(tuple, (op.batch, op.queries, op.keys, op.head, op.values)))
    padded, plain = (Problem.of(op, nest, multiple).extents for multiple in (copies.CHUNK, 1))
    general = _with_fmas(op, plain, chip)
    is_held = not isinstance(padded.head, int) or padded.head <= _HEADS[-1]
    for instruction in instructions.available(chip, is_narrow and is_held):
        if instruction.has_producer and not _can_map(op, nest):
            continue
        found = (
            [(general,)] if instruction is FMA else _ways(op, padded, instruction, chip, general)
        )
        for ways in dict.fromkeys(found):
            plan = AttentionPlan(loops, ways, chip.multiprocessors, bodies.uses_indices(op.op.body))
            yield Candidate(plan, _steps(plan, instruction, padded, chip), instruction.is_proven)


def _can_map(op: Attention, nest: Nest) -> bool:
    p = Problem.of(op, nest, copies.CHUNK)
    factors = (Expression((p.arrays[role],)) for role in FACTORS)
    return all(boxes.can_map(factor, p.batch, axes) for factor, axes in zip(factors, axes_of(p)))


def _value_tile(size: Index) -> int:
    return _NARROW if isinstance(size, int) and size <= _NARROW else _WIDE


def _with_fmas(op: Attention, x: Extents, chip: Chip) -> Flash:
    is_wide = op.compute_type == F32 and isinstance(x.values, int)
    shape = 64, _value_tile(x.values) if is_wide else _NARROW
    keys = 64 if chip.shared_bytes > 48 * 1024 else 32
    return Flash(FMA.name, op.compute_type, Tiling(shape, keys, (4, 1), 2))


def _ways(
    op: Attention, x: Extents, instruction: Instruction, chip: Chip, general: Flash
) -> Iterator[tuple[Flash, ...]]:
    """From each tile on, the first that suits each size of head."""
    heads, wider = list(_HEADS), [general]
    if isinstance(x.head, int):
        heads, wider = [head for head in heads if x.head <= head][:1], []
    tiles = _TILES[instruction]
    for first in range(len(tiles)):
        found = [next(_suited(op, x, instruction, chip, head, tiles[first:])) for head in heads]
        yield (*found, *wider)


def _suited(
    op: Attention,
    x: Extents,
    instruction: Instruction,
    chip: Chip,
    head: int,
    tiles: Sequence[_Tile],
) -> Iterator[Flash]:
    """The last tile suits every head, on any chip that has the instruction."""
    values = _value_tile(x.values if isinstance(x.values, int) else head)
    is_light = _is_light(op) and head < _HEADS[-1]
    for tile in tiles:
        shape, warps = (tile.queries, values), (tile.warps, 1)
        tiling = Tiling(shape, tile.keys, warps, tile.stages, together=tile.together)
        if instruction.has_producer:
            tiling = instructions.with_producer(shape, tile.keys, tile.stages)
        has_room = _shared_bytes(tiling, head) * tile.together <= chip.shared_bytes
        if has_room and values <= (tile.light if is_light else tile.heavy):
            yield Flash(instruction.name, element_of(op.operands["query"].type), tiling, head)


def _shared_bytes(tiling: Tiling, head: int) -> int:
    """The output leaves through the room of the others, unless there is a producer."""
    queries, values = tiling.shape
    tiles = 2 * (queries * head + tiling.stages * tiling.depth * (head + values))
    if tiling.has_producer:
        return tiles + 4 * queries * epilogue.PIECE[1]
    return max(tiles, 4 * queries * values)


def _is_light(op: Attention) -> bool:
    """Whether scores meet no mask, and no more than a rule on indices."""
    floats = (each for each in op.op.body for x in each.results if isinstance(x.type, FloatType))
    is_rule = all(each.name in ("arith.select", "arith.constant") for each in floats)
    return is_rule and "mask" not in op.operands


def _steps(plan: AttentionPlan, instruction: Instruction, x: Extents, chip: Chip) -> list[Step]:
    """A dynamic head is taken to be the usual one."""
    batch, queries, keys = map(assumed, (x.batch, x.queries, x.keys))
    head, values = (n if isinstance(n, int) else _HEADS[1] for n in (x.head, x.values))
    sizes = Extents(batch, queries, keys, head, values)
    way = plan.way(sizes)
    tiling, width, (rows, columns) = way.tiling, byte_size(way.element), way.tiling.shape
    ranges, launches = assumed(plan.key_ranges(sizes, tiling)), math.ceil(max(values, 1) / columns)
    tiles, deep = batch * math.ceil(queries / rows), (way.head or head) + columns
    held = rows * (columns + tiling.depth) * max(width, 4)
    shared = _shared_bytes(tiling, way.head) if way.head else held
    busiest = Occupancy.of(chip, tiling, tiles * ranges, shared, held)
    steps = launches * math.ceil(keys / ranges / tiling.depth)
    scores = busiest.blocks * steps * rows * tiling.depth
    moved = launches * keys * (head + min(values, columns)) * width
    fetched: dict[str, float] = {"L2 bytes": tiles * moved, "memory bytes": batch * moved}
    both = replace(tiling, shape=(rows, deep))  # the two products, as one
    return [
        *[demands.launch(chip)] * (launches + 1 if ranges > 1 else launches),
        *instructions.product_steps(instruction, both, width, chip, busiest, steps, fetched),
        Step("softmax", {"exponentials": scores, FMA.resource: scores * _SOFTMAX_OPERATIONS}),
    ]
