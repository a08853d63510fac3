"""The cost model: utilisation, traffic, cycles and energy of a tiled loop nest.

Each memory holds one tile of each of its operands, and the instruction holds one more. A tile
stays while loops that do not index its operand run, and is otherwise replaced whole. Transfers
overlap with computing, so the slowest of the array and the memories sets the time.

Tile *levels* count outwards: 0 is the instruction's tile and `i + 1` is that of memory `i`.
*Band* `i` is the loops that step through the tiles of level `i` inside one tile of level `i + 1`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

from tilewright.schedule.accelerator import Accelerator, Instruction, element_bits
from tilewright.schedule.footprint import footprint
from tilewright.schedule.nest import Loop, Nest, ceil_div
from tilewright.schedule.tiles import box_size, swept
from tilewright.schedule.workload import Workload

UNBOUNDED = 1 << 62  # the tile size of a whole loop whose bound is known only at run time


@dataclass(frozen=True, slots=True)
class Traffic:
    """Elements of one operand that move between a memory and the level inside it.

    `spilled` partial results are written and read back; they are not in `read` or `written`.
    """

    memory: str
    operand: str
    read: int
    written: int
    spilled: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Cost:
    """`utilisation` is the share of the array that does useful work while instructions run.

    `bottleneck` is "compute" or the name of the memory that sets `cycles`. `energy` is in pJ.
    """

    utilisation: float
    instructions: int
    compute_cycles: int
    cycles: int
    bottleneck: str
    energy: float
    traffic: tuple[Traffic, ...]


class Link(NamedTuple):
    """Memory `memory` supplies the tiles of level `level` of one operand."""

    memory: int
    operand: int
    level: int


class Model:
    """One op on one instruction of an accelerator."""

    def __init__(self, accelerator: Accelerator, instruction: Instruction, workload: Workload):
        self.accelerator = accelerator
        self.memories = accelerator.memories
        self.instruction = instruction
        self.workload = workload
        self.sizes = workload.sizes
        self.rows = [access.rows for access in workload.schedule._accesses]
        self.output = len(self.rows) - 1
        self.types = workload.element_types or tuple(
            port.types[0] if port.types else "f32" for port in instruction.ports
        )
        self.bits = [element_bits(name) for name in self.types]
        self.indexes = [
            frozenset(o for o in range(len(self.sizes)) if access.uses(o))
            for access in workload.schedule._accesses
        ]
        self.links: list[Link] = []
        levels = [0] * len(self.rows)
        for position, memory in enumerate(self.memories):
            for operand, port in enumerate(instruction.ports):
                if memory.holds is None or port.name in memory.holds:
                    self.links.append(Link(position, operand, levels[operand]))
                    levels[operand] = position + 1
        self.results = footprint(self.rows[-1], Nest.of(self.sizes))
        self._held: dict[tuple[int, tuple[int, ...]], int] = {}

    def held(self, memory: int, tile: tuple[int, ...]) -> int:
        """The bytes that a memory needs for this tile of each of its operands."""
        found = self._held.get((memory, tile))
        if found is None:
            found = self._held[memory, tile] = sum(
                ceil_div(box_size(self.rows[link.operand], tile) * self.bits[link.operand], 8)
                for link in self.links
                if link.memory == memory
            )
        return found

    def fits(self, memory: int, tile: tuple[int, ...]) -> bool:
        capacity = self.memories[memory].capacity
        return capacity is None or self.held(memory, tile) <= capacity

    def overflow(self, tile: tuple[int, ...]) -> str | None:
        """Which memory is too small for an instruction of this tile, or the last for the op."""
        for position, memory in enumerate(self.memories):
            is_last = position == len(self.memories) - 1
            what, needed = ("the op", self.sizes) if is_last else ("one instruction", tile)
            if not self.fits(position, needed):
                return (
                    f"{what} needs {self.held(position, needed):,} bytes of {memory.name}, "
                    f"which has {memory.capacity:,}"
                )
        return None

    def bytes_moved(self, operand: int, moved: int) -> int:
        """The bytes for `moved` elements of tiles. An output's tiles travel both ways."""
        if operand == self.output:
            moved = 2 * moved - (0 if self.workload.reads_output else self.results)
        return -(-moved * self.bits[operand] // 8)

    def steps(self, lanes: Sequence[int | None], tile: Sequence[int]) -> int:
        """How often the whole array fires. It streams through a template loop with no bound."""
        streamed = {o for o, limit in zip(lanes, self.instruction.template.bounds) if not limit}
        return prod(
            size if origin in streamed else ceil_div(size, tile[origin])
            for origin, size in enumerate(self.sizes)
        )

    def compute_cycles(self, steps: int, instructions: int) -> int:
        return ceil(
            steps * self.instruction.cycles + instructions * self.instruction.startup_cycles
        )

    def rates(self, steps: int, moved: Sequence[int]) -> tuple[list[int], float]:
        """Each memory's busy cycles and the whole energy, given the elements on each link."""
        totals = [0] * len(self.memories)
        for link, count in zip(self.links, moved):
            totals[link.memory] += self.bytes_moved(link.operand, count)
        busy = []
        energy = steps * self.instruction.energy
        for memory, total in zip(self.memories, totals):
            busy.append(ceil(total / memory.bandwidth) if memory.bandwidth else 0)
            energy += total * memory.energy
        return busy, energy

    def tile(self, outer: Sequence[Loop]) -> tuple[int, ...]:
        """The tile inside the loops `outer`."""
        sizes = [extent or UNBOUNDED for extent in self.workload.extents]
        for loop in outer:
            if loop.origin is not None:
                sizes[loop.origin] = min(sizes[loop.origin], loop.step)
        return tuple(sizes)

    def hoisted(self, operand: int, outer: Sequence[Loop]) -> int:
        """How many of the loops `outer` the transfer of an operand's tile must stay inside."""
        moving = (
            depth
            for depth, loop in enumerate(outer, 1)
            if loop.origin in self.indexes[operand] and loop.bound != 1
        )
        return max(moving, default=0)

    def cost(self, loops: Sequence[Loop], depths: Sequence[int]) -> Cost:
        """`depths[level]` loops lie outside the tile of each level."""
        moved = []
        for link in self.links:
            outer = loops[: depths[link.level]]
            tile = self.tile(outer[: self.hoisted(link.operand, outer)])
            repeats = prod(
                ceil_div(size, tile[origin])
                for origin, size in enumerate(self.sizes)
                if origin not in self.indexes[link.operand]
            )
            moved.append(repeats * swept(self.rows[link.operand], tile, self.sizes))
        tile = self.tile(loops[: depths[0]])
        steps = self.steps([loop.origin for loop in loops[depths[0] :]], tile)
        instructions = prod(map(ceil_div, self.sizes, tile))
        compute = self.compute_cycles(steps, instructions)
        busy, energy = self.rates(steps, moved)
        cycles = max(compute, *busy)
        return Cost(
            utilisation=prod(self.sizes)
            / (steps * prod(limit or 1 for limit in self.instruction.template.bounds)),
            instructions=instructions,
            compute_cycles=compute,
            cycles=cycles,
            bottleneck="compute" if compute == cycles else self.memories[busy.index(cycles)].name,
            energy=energy,
            traffic=tuple(map(self.traffic, self.links, moved)),
        )

    def traffic(self, link: Link, moved: int) -> Traffic:
        read, written, spilled = moved, 0, 0
        if link.operand == self.output:
            written, spilled = self.results, moved - self.results
            read = written if self.workload.reads_output else 0
        return Traffic(
            self.memories[link.memory].name,
            self.instruction.ports[link.operand].name,
            read,
            written,
            spilled,
            self.bytes_moved(link.operand, moved),
        )
