"""The instructions that products of tiles run on, with their tilings and what a step costs."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.backends.cuda.candidates.demands import Occupancy
from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels import fma
from tilewright.backends.cuda.plans import tilings
from tilewright.backends.cuda.plans.tilings import Tiling
from tilewright.schedule.throughput import CYCLES, Step

_BY_THREADS = 3  # the cost of an element that threads put in shared memory, if `cp.async`'s is 1


@dataclass(frozen=True)
class Instruction:
    name: str
    resource: str  # of `Chip.rates`; a chip that lacks it lacks the instruction
    tilings: tuple[Tiling, ...]  # from the smallest, for contractions of any sizes
    variations: tuple[Tiling, ...]  # more, which only the cost at static sizes can choose
    segment: int  # of the depth of a long sum
    longest_chain: int  # the depth up to which a product with many results does without segments
    sharers: int = 1  # warps for which it reads `b` from shared memory once
    is_asynchronous: bool = False  # whether it reads its operands itself, while it multiplies
    is_proven: bool = True

    @property
    def has_producer(self) -> bool:
        return self.tilings[0].has_producer


def with_producer(shape: tuple[int, int], depth: int, stages: int) -> Tiling:
    """Each warp has 16 rows. Registers can change hands only if ptxas knows of just one block."""
    return Tiling(shape, depth, (shape[0] // 16, 1), stages, has_producer=True)


def _with_fmas(shape: tuple[int, int], together: int, depth: int = fma.DEPTH) -> Tiling:
    return Tiling(shape, depth, (2, 2), fma.STAGES, together=together)


# The largest tilings give a thread up to 128 sums, the most that leaves room in its 255 registers.
# Tensor cores round once for 16 products, but towards zero, so their segments are 8 times as long.
WGMMA = Instruction(
    "wgmma",
    "wgmma multiply-adds",
    (Tiling((64, 64), 64, (4, 1), 4), Tiling((128, 256), 64, (8, 1), 4)),
    (
        Tiling((64, 64), 64, (4, 1), 7),
        Tiling((64, 128), 64, (4, 1), 4),
        Tiling((128, 128), 64, (8, 1), 4),
        Tiling((128, 128), 64, (8, 1), 6),
        Tiling((128, 128), 64, (8, 1), 3, together=2),
        Tiling((128, 128), 128, (8, 1), 3),  # with half as many fences and barriers
    ),
    1024,
    1 << 19,
    sharers=4,
    is_asynchronous=True,
)
FED_WGMMA = replace(
    WGMMA,
    tilings=(
        with_producer((64, 64), 64, 8),
        with_producer((128, 128), 64, 6),
        with_producer((128, 256), 64, 4),
    ),
    variations=(with_producer((64, 128), 64, 8), with_producer((64, 256), 64, 5)),
    is_proven=False,  # no TMA copy of ours has run on a GPU; deleting this line lets them win
)
MMA = Instruction(
    "mma.sync",
    "mma.sync multiply-adds",
    (
        Tiling((64, 64), 32, (2, 2), 4, together=3),
        Tiling((128, 64), 32, (2, 2), 4),
        Tiling((128, 128), 32, (2, 2), 4),
    ),
    (
        Tiling((64, 64), 64, (2, 2), 5),
        Tiling((128, 64), 64, (2, 2), 3),
        Tiling((128, 128), 32, (2, 2), 3),
        Tiling((128, 256), 32, (2, 4), 4),
    ),
    1024,
    1 << 19,
)
FMA = Instruction(
    tilings.FMA,
    "f32 multiply-adds",
    # With 8 warps each, two blocks of the largest would spill.
    (_with_fmas((64, 64), 3), _with_fmas((128, 64), 2), _with_fmas((128, 128), 2)),
    (_with_fmas((64, 64), 2, 2 * fma.DEPTH),),
    128,
    1 << 15,
)
TENSOR_CORES = [WGMMA, MMA, FED_WGMMA]


def available(chip: Chip, is_narrow: bool) -> list[Instruction]:
    """`is_narrow` says that both factors are f16, or both bf16, and that the sums are f32.

    Those keep to tensor cores where the chip has them, even at sizes that only count launches.
    """
    return [each for each in TENSOR_CORES if is_narrow and each.resource in chip.rates] or [FMA]


def product_steps(
    instruction: Instruction,
    tiling: Tiling,
    width: int,
    chip: Chip,
    busiest: Occupancy,
    steps: float,
    fetched: dict[str, float],
) -> list[Step]:
    """Each block takes `steps` with factors of `width` bytes, while the chip has some `fetched`."""
    (rows, columns), (down, across) = tiling.shape, tiling.warps
    count = busiest.blocks * steps * tiling.depth
    if instruction is FMA:  # each thread reads its own rows and columns
        read: float = rows * across * fma.LANES[1] + columns * down * fma.LANES[0]
    else:
        read = rows * across + columns * down / instruction.sharers
    written = (rows + columns) * (_BY_THREADS if instruction is FMA else 1)
    loads = {"shared bytes": count * (read + written) * width}
    resource = "f64 multiply-adds" if width == 8 else instruction.resource
    in_use = 2 if instruction.is_asynchronous else 1  # stages; the others hide the latency
    waits = busiest.waves * steps * chip.memory_latency / max(tiling.stages - in_use, 1)
    products = {resource: count * rows * columns, CYCLES: waits, **fetched}
    barriers = Step("barriers", {CYCLES: busiest.waves * steps * chip.shared_latency})
    if instruction.has_producer:
        return [Step("products", products | loads)]
    if instruction.is_asynchronous:
        return [Step("products", products | loads), barriers]
    return [Step("products", products), Step("operands to registers", loads), barriers]
