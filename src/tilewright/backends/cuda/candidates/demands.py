"""What kernels ask of a chip. No GPU has checked this model.

A demand on a multiprocessor's own resource is that of the busiest one, so a last wave of blocks
that is partly empty costs as much as a full one. L2 and memory serve the whole chip.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.plans.tilings import Tiling
from tilewright.dialects.structured import is_array
from tilewright.ir import Value
from tilewright.ir.dtypes import byte_size
from tilewright.schedule.throughput import CYCLES, Step

MOST_OPERANDS = 32
"""Of one kernel's ops, so that its parameters stay within the 4 KiB that every driver takes."""

ASSUMED_SIZE = 1024  # of what is dynamic: large, since a poor plan costs most there
_LAUNCH_NANOSECONDS = 3_000  # the driver's own cost of one
_SPARE_REGISTERS = 64  # of a thread, for its operands and addresses


def assumed(size: object) -> int:
    return size if isinstance(size, int) else ASSUMED_SIZE


def bytes_of(values: Iterable[Value]) -> int:
    types = (value.shaped for value in set(values) if is_array(value))
    return sum(math.prod(map(assumed, type.shape)) * byte_size(type.element) for type in types)


def launch(chip: Chip) -> Step:
    return Step("launches", {CYCLES: _LAUNCH_NANOSECONDS * chip.gigahertz})


def streaming(
    name: str, chip: Chip, size: float, threads: float, trips: float, l2: float = 0
) -> Step:
    """Moving `size` bytes of memory, where each thread waits for `trips` reads in turn."""
    waves = math.ceil(threads / (chip.multiprocessors * chip.resident_threads))
    waiting = waves * trips * chip.memory_latency
    return Step(name, {"memory bytes": size, "L2 bytes": max(size, l2), CYCLES: waiting})


@dataclass(frozen=True)
class Occupancy:
    blocks: int  # that the busiest multiprocessor runs
    waves: int  # of those that it holds at once, and that hide each other's waits

    @staticmethod
    def of(chip: Chip, tiling: Tiling, blocks: int, shared: int, held: int) -> Occupancy:
        """A block takes `shared` bytes of shared memory, and keeps `held` bytes in registers."""
        registers = held // 4 + tiling.threads * _SPARE_REGISTERS
        limits = (
            chip.shared_bytes // shared,
            max(chip.registers // registers, tiling.together),
            chip.resident_threads // tiling.threads,
        )
        own = math.ceil(blocks / chip.multiprocessors)
        return Occupancy(own, math.ceil(own / max(min(limits), 1)))
