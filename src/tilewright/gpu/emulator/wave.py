"""The state of the blocks that run together. A register is an array with a value for each thread.

Those arrays are never changed, only replaced, so a `mov` copies nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeVar

import numpy as np

from tilewright.gpu.device import Size
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.memory import WINDOWS, Heap, Region, Touch, slot_of
from tilewright.gpu.emulator.races import History, Order
from tilewright.gpu.emulator.reports import Cost, global_cost, shared_cost
from tilewright.gpu.emulator.syntax import Statement, Variable
from tilewright.gpu.emulator.threads import Geometry, Lanes
from tilewright.ir.dtypes import Array

SHARED_START = 1024  # the hardware keeps the first KiB too
_WINDOW_SLOTS = {slot_of(start): space for space, start in WINDOWS.items()}
_REMEMBERED_PATTERNS = 1024
T = TypeVar("T")


@dataclass(eq=False)
class Launch:
    """What all the waves of one launch share."""

    grid: Size
    block: Size
    heap: Heap
    parameters: Region
    addresses: dict[Variable, int]  # of all variables but the local ones
    shared_size: int
    shared_holes: Array | None
    dynamic_shared: int
    check_races: bool
    instruction_limit: int | None
    history: History
    costs: dict[Statement, Cost] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)
    watched: list[Region] = field(default_factory=list)
    bank_patterns: dict[tuple[int, bytes], tuple[int, int]] = field(default_factory=dict)

    def cost(self, statement: Statement) -> Cost:
        if statement not in self.costs:
            self.costs[statement] = Cost(statement.line, statement.opcode)
        return self.costs[statement]


class Wave:
    def __init__(self, launch: Launch, geometry: Geometry):
        self.launch = launch
        self.geometry = geometry
        self.live = Lanes(geometry.thread_of < prod(geometry.block), partial=False)
        self.order = Order(launch.history, geometry)
        self.registers: list[Array] = []  # of the call that is running
        self.instructions = 0
        self.changes = 0  # grows with anything that could end another thread's spinning
        self.shared = Region(
            "shared", SHARED_START, launch.shared_size, geometry.blocks, holes=launch.shared_holes
        )
        self.local = Region("local", 0, 0, geometry.size)
        if launch.check_races:
            self.shared.watch()
        self._units: dict[object, Any] = {}

    def unit(self, kind: Callable[[Wave], T]) -> T:
        """The state that a family of instructions keeps, such as the copies in flight."""
        if kind not in self._units:
            self._units[kind] = kind(self)
        unit: T = self._units[kind]
        return unit

    def touches(
        self, space: str, addresses: Array, size: int, threads: Array, alignment: int = 0
    ) -> list[Touch]:
        """Check the accesses of some threads, and sort them by region."""
        if space in WINDOWS:
            return [self._own(space, addresses, size, threads, slice(None), alignment)]
        slots = np.asarray(slot_of(addresses))
        parts: list[tuple[int, Array | slice]] = [(int(slots[0]), slice(None))]
        if (slots != slots[0]).any():
            parts = [(int(slot), np.flatnonzero(slots == slot)) for slot in np.unique(slots)]
        found = []
        for slot, which in parts:
            mine, who = addresses[which], threads[which]
            if space == "generic" and (window := _WINDOW_SLOTS.get(slot)):
                found.append(self._own(window, mine - WINDOWS[window], size, who, which, alignment))
            else:
                region = self._allocation(slot, mine, who)
                found.append(Touch(region, region.offsets(mine, size, who, alignment), who, which))
        return found

    def _own(
        self,
        space: str,
        addresses: Array,
        size: int,
        threads: Array,
        which: Array | slice,
        alignment: int,
    ) -> Touch:
        region = {"shared": self.shared, "local": self.local}.get(space, self.launch.parameters)
        offsets = region.offsets(addresses, size, threads, alignment)
        if space != "param":
            owners = self.geometry.block_of[threads] if space == "shared" else threads
            offsets += owners * region.stride
        return Touch(region, offsets, threads, which)

    def _allocation(self, slot: int, addresses: Array, threads: Array) -> Region:
        region = self.launch.heap.regions.get(slot)
        if region is None:
            deed = f"accesses the address {int(addresses[0]) % 2**64:#x}, which is in no allocation"
            raise Fault(Kind.OUT_OF_BOUNDS, threads[0], deed)
        if self.launch.check_races and region.shadow is None:
            region.watch()
            self.launch.watched.append(region)
        return region

    def count(self, statement: Statement, touch: Touch, size: int) -> None:
        """Add an access's transactions to its instruction's cost."""
        space = touch.region.space
        if space not in ("shared", "global"):
            return
        offsets = touch.offsets
        if len(offsets) < self.geometry.size:
            offsets = np.full(self.geometry.size, -1)
            offsets[touch.threads] = touch.offsets
        cost = self.launch.cost(statement)
        if space == "global":
            sectors, ideal = global_cost(offsets, size)
            cost.global_sectors += sectors
            cost.ideal_sectors += ideal
            return
        patterns, key = self.launch.bank_patterns, (size, offsets.astype(np.int32).tobytes())
        if (counts := patterns.get(key)) is None:
            counts = shared_cost(offsets, size)
            if len(patterns) < _REMEMBERED_PATTERNS:
                patterns[key] = counts
        cost.shared_transactions += counts[0]
        cost.bank_conflicts += counts[1]
