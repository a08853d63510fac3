"""Finding accesses that no barrier orders, whatever order the emulator ran them in.

Each access has a stamp: an integer that packs its block, the block's epoch (how many whole-block
barriers it has passed), its thread, and the serial number of the instruction. Each cell of memory
keeps the stamp of its last write and of two reads: those of the lowest and the highest thread in
the newest epoch. If any reader is in another warp or block than a writer, one of those two is.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from math import prod

import numpy as np

from tilewright.gpu.device import Size
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.scalars import WARP
from tilewright.gpu.emulator.threads import Geometry
from tilewright.ir.dtypes import Array

_THREAD_BITS, _EPOCH_BITS = 10, 14
_THREADS = (1 << _THREAD_BITS) - 1
_UNFINISHED = (1 << _EPOCH_BITS) - 1  # the epoch of a copy in flight, which is never in the past
_WIDEST_CELL = 16
_POSTPONED_READS = 1 << 22


class Access(IntEnum):
    PLAIN = 0
    STRONG = 1  # atomic or volatile: two of these never race
    WARPGROUP = 2  # a wgmma's read, which all four warps see end


class History:
    """The instructions of one launch that touched memory, by serial number."""

    def __init__(self, grid: Size):
        block_bits = (prod(grid) - 1).bit_length()
        self.thread_shift = 63 - block_bits - _EPOCH_BITS - _THREAD_BITS
        self.epoch_shift = self.thread_shift + _THREAD_BITS
        self.block_shift = self.epoch_shift + _EPOCH_BITS
        self.serials = (1 << self.thread_shift) - 1
        # Flips the order of blocks and threads, so that a maximum finds the lowest.
        self.mirror = ((1 << block_bits) - 1) << self.block_shift | _THREADS << self.thread_shift
        self.lines = [0]
        self.accesses = bytearray(1)
        self.fenced = False  # threads may now be ordered by flags and locks, which we cannot follow

    @property
    def now(self) -> int:
        return len(self.lines)

    def record(self, line: int, access: Access) -> int:
        if self.now > self.serials:
            raise Fault(Kind.LIMIT, 0, "is in too large a launch to check; set check_races=False")
        self.lines.append(line)
        self.accesses.append(access)
        return len(self.lines) - 1


class Order:
    """What each warp of a wave is known to come after."""

    def __init__(self, history: History, geometry: Geometry):
        self.history = history
        self.geometry = geometry
        # What warp v of its block did before serial known[w, v] happened before warp w's present.
        self.known = np.zeros((geometry.blocks * geometry.warps, geometry.warps), np.int64)
        self.proxy_fences = np.zeros(len(self.known), np.int64)
        self._epochs = np.zeros(geometry.blocks, np.int64)
        self._blocks = (geometry.first + geometry.block_of) << history.block_shift
        self._threads = geometry.thread_of << history.thread_shift
        self.floor = self._blocks  # a stamp of the same block below this is in an earlier epoch

    def stamps(self, threads: Array, line: int, access: Access = Access.PLAIN) -> Array:
        stamps: Array = (self.floor + self._threads)[threads] + self.history.record(line, access)
        return stamps

    def unfinished(self, stamps: Array) -> Array:
        return stamps | _UNFINISHED << self.history.epoch_shift

    def sync_blocks(self, blocks: Array) -> None:
        self.known.reshape(self.geometry.blocks, -1)[blocks] = self.history.now
        self._epochs[blocks] = np.minimum(self._epochs[blocks] + 1, _UNFINISHED - 1)
        epochs = self._epochs << self.history.epoch_shift
        self.floor = self._blocks + np.repeat(epochs, self.geometry.width)

    def sync_warps(self, warps: Array) -> None:
        """The lanes of each warp meet."""
        self.known[warps, warps % self.geometry.warps] = self.history.now

    def release(self, warps: Array) -> Array:
        """All that these warps of one block have done or know of."""
        clock: Array = self.known[warps].max(axis=0)
        clock[warps % self.geometry.warps] = self.history.now
        return clock

    def acquire(self, warps: Array, clock: Array) -> None:
        self.known[warps] = np.maximum(self.known[warps], clock)

    def unordered(self, stamps: Array, threads: Array, access: Access) -> Array:
        """Which earlier accesses could as well come after the present ones of `threads`."""
        history, geometry = self.history, self.geometry
        serial, other = stamps & history.serials, stamps >> history.thread_shift & _THREADS
        mine, warp = geometry.thread_of[threads], threads // WARP
        ordered = (other == mine) | (serial < self.known[warp, other // WARP])
        kinds = np.frombuffer(history.accesses, np.uint8)[serial]
        if (group := kinds == Access.WARPGROUP).any():
            for member in range(4):
                peer = np.where(group, other // WARP + member, 0)
                ordered |= group & ((peer == mine // WARP) | (serial < self.known[warp, peer]))
        ordered &= stamps >> history.block_shift == geometry.first + geometry.block_of[threads]
        if access == Access.STRONG:
            ordered |= kinds == Access.STRONG
        result: Array = ~ordered & (stamps != 0)
        return result

    def unfenced(self, stamps: Array, threads: Array) -> Array:
        """Which writes no proxy fence follows, in their own warp or in that of their reader."""
        writer = stamps >> self.history.thread_shift & _THREADS
        writer = (threads - self.geometry.thread_of[threads] + writer) // WARP
        fence = np.maximum(self.proxy_fences[writer], self.proxy_fences[threads // WARP])
        result: Array = stamps & self.history.serials >= fence
        return result

    def is_unfinished(self, stamps: Array) -> Array:
        result: Array = stamps >> self.history.epoch_shift & _UNFINISHED == _UNFINISHED
        return result

    def note(self, stamp: int, deed: str) -> tuple[str, int]:
        history, stamp = self.history, int(stamp)
        who = self.geometry.name(
            stamp >> history.block_shift, stamp >> history.thread_shift & _THREADS
        )
        return f"{who} {deed} here", history.lines[stamp & history.serials]


class Shadow:
    """The stamps of one piece of memory. A cell is as wide as the narrowest access so far."""

    def __init__(self, size: int, describe: Callable[[int], str], shared: bool):
        self.describe = describe
        self.shared = shared
        self.cell = _WIDEST_CELL
        self.writer, self.highest, self.lowest = np.zeros((3, size // self.cell), np.int64)
        self.held: Array | None = None  # how many wgmmas in flight read each widest cell
        self.holder = 0
        # Most global memory is only read. Its reads matter once a write comes, so they wait.
        self.written = shared
        self.postponed: list[tuple[Array, int, Array]] = []
        self.postponed_count = 0

    def cells(self, offsets: Array, size: int, *each: Array) -> tuple[Array, ...]:
        """The cells that accesses cover, and a value of each access for each of its cells."""
        if size < self.cell:
            arrays = (self.writer, self.highest, self.lowest)
            self.writer, self.highest, self.lowest = (a.repeat(self.cell // size) for a in arrays)
            self.cell = size
        first, count = offsets >> self.cell.bit_length() - 1, size // self.cell
        if count == 1:
            return first, *each
        return (first[:, None] + np.arange(count)).ravel(), *(a.repeat(count) for a in each)

    def check_read(
        self, order: Order, offsets: Array, size: int, threads: Array, access: Access
    ) -> None:
        if not self.written:
            return
        cells, threads = self.cells(offsets, size, threads)
        stamps = self.writer[cells]
        if self.shared and not stamps.all():
            at = int(stamps.argmin())
            deed = f"reads {self._name(cells[at])}, which nothing has written"
            raise Fault(Kind.UNWRITTEN, threads[at], deed)
        self._against(order, stamps, cells, threads, access, "reads", "wrote")
        if access == Access.WARPGROUP and (bad := order.unfenced(stamps, threads)).any():
            at = int(bad.argmax())
            deed = f"reads {self._name(cells[at])} with no fence.proxy.async since it was written"
            raise Fault(Kind.MISSING_FENCE, threads[at], deed, order.note(stamps[at], "wrote it"))

    def note_read(self, order: Order, offsets: Array, size: int, stamps: Array) -> None:
        self.postponed.append((offsets, size, stamps))
        self.postponed_count += len(offsets)
        if self.written or self.postponed_count > _POSTPONED_READS:
            self._catch_up(order)

    def _catch_up(self, order: Order) -> None:
        for offsets, size, stamps in self.postponed:
            cells, stamps = self.cells(offsets, size, stamps)
            np.maximum.at(self.highest, cells, stamps)
            np.maximum.at(self.lowest, cells, stamps ^ order.history.mirror)
        self.postponed, self.postponed_count = [], 0

    def check_write(
        self,
        order: Order,
        offsets: Array,
        size: int,
        threads: Array,
        access: Access,
        changes: Callable[[], Array] | None = None,
    ) -> None:
        """`changes` tells which writes differ from what is there. Equal writes do not race."""
        self.written = True
        self._catch_up(order)
        cells, each = self.cells(offsets, size, threads)
        if self.held is not None and (held := self.held[offsets // _WIDEST_CELL]).any():
            at = int(held.argmax())
            deed = f"writes {self.describe(offsets[at])} while a wgmma may still be reading it"
            raise Fault(Kind.IN_FLIGHT, threads[at], deed, ("a wgmma started here", self.holder))
        stamps = self.writer[cells]
        if changes is not None and self._recent(order, stamps, each).any():
            differs = changes().repeat(size // self.cell)
            stamps = np.where(differs | order.is_unfinished(stamps), stamps, 0)
        self._against(order, stamps, cells, each, access, "writes", "wrote")
        if (highest := self.highest[cells]).any():
            lowest = np.where(highest, self.lowest[cells] ^ order.history.mirror, 0)
            self._against(order, highest, cells, each, access, "writes", "read")
            self._against(order, lowest, cells, each, access, "writes", "read")

    def note_write(self, offsets: Array, size: int, stamps: Array) -> bool:
        """Returns whether several threads wrote one cell."""
        cells, stamps = self.cells(offsets, size, stamps)
        self.writer[cells] = stamps
        return bool((self.writer[cells] != stamps).any())

    def hold(self, offsets: Array, line: int, change: int) -> None:
        if self.held is None:
            self.held = np.zeros(len(self.writer) * self.cell // _WIDEST_CELL, np.int64)
        np.add.at(self.held, offsets // _WIDEST_CELL, change)
        self.holder = line if change > 0 else self.holder

    def _name(self, cell: int) -> str:
        return self.describe(int(cell) * self.cell)

    def _recent(self, order: Order, stamps: Array, threads: Array) -> Array:
        """A quick first sieve for `Order.unordered`."""
        result: Array = (stamps >= order.floor[threads]) if self.shared else stamps != 0
        return result

    def _against(
        self,
        order: Order,
        stamps: Array,
        cells: Array,
        threads: Array,
        access: Access,
        does: str,
        did: str,
    ) -> None:
        recent = self._recent(order, stamps, threads)
        if not recent.any():
            return
        stamps, cells, threads = stamps[recent], cells[recent], threads[recent]
        if (bad := order.is_unfinished(stamps)).any():
            at = int(bad.argmax())
            deed = f"{does} {self._name(cells[at])} before the wait for a copy into it"
            note = order.note(stamps[at], "started the copy")
            raise Fault(Kind.IN_FLIGHT, threads[at], deed, note)
        if not order.history.fenced and (bad := order.unordered(stamps, threads, access)).any():
            at = int(bad.argmax())
            deed = f"{does} {self._name(cells[at])}, which another thread {did}"
            note = order.note(stamps[at], f"{did} it")
            raise Fault(Kind.RACE, threads[at], f"{deed} with no barrier in between", note)
