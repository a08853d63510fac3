"""The candidates for attention: each instruction, with the tiles that shared memory holds."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tilewright.backends.cuda.candidates import demands, instructions
from tilewright.backends.cuda.candidates.demands import Occupancy, assumed
from tilewright.backends.cuda.candidates.instructions import FMA, Instruction
from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels import copies
from tilewright.backends.cuda.kernels.launch import runs_on_device
from tilewright.backends.cuda.kernels.softmax import Problem
from tilewright.backends.cuda.plans.attention import AttentionPlan, Extents, Flash
from tilewright.backends.cuda.plans.tilings import Tiling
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
_TILES = ((128, 64), (64, 64), (64, 32))  # queries by keys
_SOFTMAX_OPERATIONS = 6  # for each score, besides its exponential


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    op, nest = attention(group.first.op), Nest.sketch(group.first.view)
    if not all(map(runs_on_device, op.op.body.without_terminator())):
        raise op.op.error("has a score region that cannot run on a GPU", UnsupportedError)
    is_narrow = op.compute_type == F32 and op.narrow_type in (F16, BF16)
    loops = tuple(map(tuple, (op.batch, op.queries, op.keys, op.head, op.values)))
    padded, plain = (Problem.of(op, nest, multiple).extents for multiple in (copies.CHUNK, 1))
    general = _with_fmas(op, plain, chip)
    for instruction in instructions.available(chip, is_narrow):
        found = (
            [(general,)] if instruction is FMA else _ways(op, padded, instruction, chip, general)
        )
        for ways in dict.fromkeys(found):
            plan = AttentionPlan(loops, ways, chip.multiprocessors)
            yield Candidate(plan, _steps(plan, instruction, padded, chip))


def _value_tile(size: Index) -> int:
    return _NARROW if isinstance(size, int) and size <= _NARROW else _WIDE


def _with_fmas(op: Attention, x: Extents, chip: Chip) -> Flash:
    is_wide = op.compute_type == F32 and isinstance(x.values, int)
    shape = 64, _value_tile(x.values) if is_wide else _NARROW
    keys = 64 if chip.shared_bytes > 48 * 1024 else 32
    return Flash(FMA.name, op.compute_type, Tiling(shape, keys, (4, 1), 2))


def _ways(
    op: Attention, x: Extents, instruction: Instruction, chip: Chip, general: Flash
) -> list[tuple[Flash, ...]]:
    """With the largest tiles that fit, and with each smaller one that holds all the queries."""
    heads, wider = list(_HEADS), [general]
    if isinstance(x.head, int):
        heads, wider = [head for head in heads if x.head <= head][:1], []
    few = (
        n for n, (rows, _) in enumerate(_TILES) if isinstance(x.queries, int) and x.queries <= rows
    )
    return [
        (*(_on_tensor_cores(op, x, instruction, chip, head, first) for head in heads), *wider)
        for first in ((0, *few) if heads else ())
    ]


def _on_tensor_cores(
    op: Attention, x: Extents, instruction: Instruction, chip: Chip, head: int, first: int
) -> Flash:
    values = _value_tile(x.values if isinstance(x.values, int) else head)
    is_small = head == values == _NARROW
    for queries, keys in _TILES[first:]:
        # With mma.sync every warp reads all the keys and values, so it takes as many queries as
        # its registers allow.
        rows = queries // 4 if is_small and instruction.sharers == 1 else 16
        tiling = Tiling((queries, values), keys, (queries // rows, 1), 2)
        if _shared_bytes(tiling, head) <= chip.shared_bytes:
            break
    # A second block keeps the tensor cores busy during the softmax, if it fits unspilled.
    if instruction.is_asynchronous and is_small and _is_light(op):
        tiling = replace(tiling, together=2)
    return Flash(instruction.name, element_of(op.operands["query"].type), tiling, head)


def _shared_bytes(tiling: Tiling, head: int) -> int:
    queries, values = tiling.shape
    return 2 * (queries * head + tiling.stages * tiling.depth * (head + values))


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
        *[demands.launch(chip)] * launches,
        *instructions.product_steps(instruction, both, width, chip, busiest, steps, fetched),
        Step("softmax", {"exponentials": scores, FMA.resource: scores * _SOFTMAX_OPERATIONS}),
    ]
