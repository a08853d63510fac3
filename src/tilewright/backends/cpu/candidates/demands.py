"""What the pieces of CPU kernels ask of a core, in the resources of `Chip.rates`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels.packing import Matrix
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.values import known
from tilewright.dialects import encodings
from tilewright.dialects.structured import Structured, is_array
from tilewright.kernels.nest import Walk
from tilewright.kernels.plans import assumed
from tilewright.schedule.throughput import CYCLES, Step

Demands = dict[str, float]

THREADS = 2
"""What the model takes a call to have. No plan depends on the real number, and this is enough to
favour the kernels whose work threads can share."""

TILE_CYCLES = 25  # to enter and leave a tile's loop
_MATH_COST = 10  # of a math function, in simple operations
_PIECE_CYCLES = 50  # to find where a run of an inner loop starts, which takes divisions


def size_of(walk: Walk) -> int:
    return math.prod(assumed(loop.size) for loop in walk.loops)


def bytes_of(view: Structured, operands: Iterable[int]) -> int:
    arrays = (view.operands[n].shaped for n in operands if is_array(view.operands[n]))
    return sum(encodings.bytes_of(x, math.prod(map(assumed, x.shape))) for x in arrays)


def operation_count(view: Structured) -> int:
    ops = view.body.without_terminator()
    return 1 + sum(_MATH_COST if op.name.startswith("math.") else 1 for op in ops)


def fetching(chip: Chip, moved: float, working_set: float) -> Demands:
    """For bytes that come from the nearest memory that holds what is used between two reads."""
    level = chip.level_holding(working_set)
    return {level: moved} if level else {}


def handing_over(size: float) -> Demands:
    """For an array that one kernel writes and the next reads, most likely on other cores."""
    return {"other cores": size}


def scaled(demands: Mapping[str, float], times: float) -> Demands:
    return {resource: amount * times for resource, amount in demands.items()}


def together(*parts: Mapping[str, float]) -> Demands:
    found: Demands = {}
    for part in parts:
        for resource, amount in part.items():
            found[resource] = found.get(resource, 0) + amount
    return found


def tile_step(chip: Chip, tile: RegisterTile, rows: int, vectors: int) -> Demands:
    """One step along the depth. A sum must wait for its last multiply-add."""
    is_whole = tile.unrolls(rows, vectors)
    sums = rows * vectors * (tile.dot.instructions if tile.dot else 1)
    return {
        "multiply-adds": sums,
        "loads": 1.3 * rows + vectors,  # rows that lie apart meet in the banks of L1
        "instructions": sums + rows + vectors + (1 if is_whole else 8),
        CYCLES: chip.core.latency + 1,
    }


def shared(steps: Iterable[Step], threads: object) -> list[Step]:
    return [Step(step.name, scaled(step.demands, 1 / assumed(threads))) for step in steps]


def waiting(name: str, cycles: float) -> Step:
    return Step(name, {CYCLES: cycles})


def copying(matrix: Matrix, lanes: int, height: int | None = None) -> Demands:
    """For `packing.pack` of the whole matrix, `height` rows at a time, to dense rows."""
    rows, columns, arrays = size_of(matrix.rows), size_of(matrix.columns), len(matrix.arrays)
    down, across = assumed(matrix.rows.inner.size), assumed(matrix.columns.inner.size)
    down, work = min(down, height or down), 2 * arrays if matrix.convert else 0
    runs = rows * columns / across
    each: Demands
    if across >= lanes and (known(matrix.column_stride, 1) or known(matrix.column_stride, 0)):
        each = {"loads": arrays, "stores": 1, "instructions": 8 + work}
        found = together(
            scaled(each, runs * math.ceil(across / lanes)), {"instructions": 16 * runs}
        )
    elif across >= lanes and down >= lanes // 2 and known(matrix.row_stride, 1):
        shuffles = math.log2(lanes) + arrays - 1
        each = {"loads": 2 * arrays, "stores": 1, "shuffles": shuffles}
        each["instructions"] = 11 + shuffles + work
        overlap = math.ceil(2 * down / lanes) * lanes / 2 / down
        found = scaled(each, runs * math.ceil(across / lanes) * overlap)
    else:
        each = {"loads": arrays, "stores": 1, "instructions": 8 + work}
        found = together(scaled(each, rows * columns), {"instructions": 10 * runs})
    if len(matrix.rows.loops) + len(matrix.columns.loops) > 2:
        found["instructions"] += _PIECE_CYCLES * runs / down
    return found


def strided_load(stride: object, lanes: int, is_masked: bool) -> Demands:
    """For `packing.load_strided`."""
    if isinstance(stride, int) and stride in (0, 1, 2):
        count = max(stride, 1)
        masking = 12 * (count - 1) if is_masked else 0
        return {"loads": count, "shuffles": 2 * (count - 1), "instructions": 2 * count + masking}
    if is_masked:
        return {"loads": lanes, "instructions": 7 * lanes}
    return {"loads": lanes, "shuffles": lanes, "instructions": 2 * lanes}
