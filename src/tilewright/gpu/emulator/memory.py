"""The state spaces, and the checked way from an address to its bytes.

The upper bits of a generic address number an allocation or a window on another space. Allocations
are thus far apart, and no stray access to one lands in another.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from tilewright.gpu.device import DeviceError
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.races import Access, Order, Shadow
from tilewright.gpu.emulator.scalars import opaque, round_up
from tilewright.ir.dtypes import Array

SLOT_BITS = 36
_HALF_SLOT = 1 << SLOT_BITS - 1
WINDOWS = {"shared": 1 << SLOT_BITS, "local": 2 << SLOT_BITS, "param": 3 << SLOT_BITS}
FIRST_ALLOCATION = 16
WIDEST_ACCESS = 32
JUNK = 0xFF  # a NaN in every float type, so that what was never written shows in a result


def slot_of(address: Array | int) -> Array | int:
    return address + _HALF_SLOT >> SLOT_BITS


@dataclass(eq=False)
class Region:
    """`copies` of the addresses from `start` on: one for the device, or each block or thread."""

    space: str
    start: int
    size: int
    copies: int = 1
    writable: bool = True
    holes: Array | None = None  # for each byte, whether it lies between two variables
    shadow: Shadow | None = None
    data: Array = field(init=False)

    def __post_init__(self) -> None:
        self.data = np.full(self.copies * self.stride, JUNK, np.uint8)

    @property
    def stride(self) -> int:
        return round_up(self.size, WIDEST_ACCESS)

    def grow(self, size: int) -> None:
        if size > self.size:
            old = self.data.reshape(self.copies, self.stride)
            self.size = size
            self.__post_init__()
            self.data.reshape(self.copies, -1)[:, : old.shape[1]] = old

    def watch(self) -> None:
        self.shadow = Shadow(len(self.data), self.describe, self.space == "shared")

    def describe(self, offset: int) -> str:
        if self.space == "global":
            return f"byte {offset} of the allocation at {self.start:#x}"
        return f"byte {offset % self.stride} of {self.space} memory"

    def offsets(self, addresses: Array, size: int, threads: Array, alignment: int = 0) -> Array:
        """Where accesses lie in one copy. Faults unless all are inside it and aligned."""
        offsets: Array = addresses - self.start
        if int(offsets.view(np.uint64).max()) > self.size - size:
            at = int(((offsets < 0) | (offsets > self.size - size)).argmax())
            raise self._outside(threads[at], size, offsets[at], f"which has {self.size} bytes")
        if np.bitwise_or.reduce(offsets) & (alignment or size) - 1:
            at = int((offsets % (alignment or size)).argmax())
            where = self.describe(offsets[at])
            deed = f"accesses {where}, which is not aligned to {alignment or size} bytes"
            raise Fault(Kind.MISALIGNED, threads[at], deed)
        if self.holes is not None and (bad := self.holes[offsets + size - 1]).any():
            at = int(bad.argmax())
            raise self._outside(threads[at], size, offsets[at], "which is outside every variable")
        return offsets

    def _outside(self, thread: int, size: int, offset: int, why: str) -> Fault:
        what = f"the allocation at {self.start:#x}"
        what = what if self.space == "global" else f"{self.space} memory"
        deed = f"accesses {size} bytes at offset {offset} of {what}, {why}"
        return Fault(Kind.OUT_OF_BOUNDS, thread, deed)

    def get(self, offsets: Array, size: int) -> Array:
        return self.data.view(opaque(size)).take(offsets >> size.bit_length() - 1)

    def put(self, offsets: Array, values: Array) -> None:
        self.data.view(values.dtype).put(offsets >> values.itemsize.bit_length() - 1, values)


@dataclass(frozen=True)
class Touch:
    """The accesses of one instruction to one region. `which` picks them from all of its own."""

    region: Region
    offsets: Array
    threads: Array
    which: Array | slice

    def load(self, size: int, order: Order, line: int, access: Access = Access.PLAIN) -> Array:
        if shadow := self.region.shadow:
            shadow.check_read(order, self.offsets, size, self.threads, access)
            shadow.note_read(order, self.offsets, size, order.stamps(self.threads, line, access))
        return self.region.get(self.offsets, size)

    def store(self, values: Array, order: Order, line: int, access: Access = Access.PLAIN) -> None:
        def changes() -> Array:
            result: Array = self.region.get(self.offsets, values.itemsize) != values
            return result

        self.require_writable()
        if shadow := self.region.shadow:
            shadow.check_write(order, self.offsets, values.itemsize, self.threads, access, changes)
        self.land(values, order, line, access)

    def land(self, values: Array, order: Order, line: int, access: Access = Access.PLAIN) -> None:
        """The part of a store that follows the checks against earlier instructions."""
        region, size = self.region, values.itemsize
        region.put(self.offsets, values)
        if region.shadow is None:
            return
        stamps = order.stamps(self.threads, line, access)
        crowded = region.shadow.note_write(self.offsets, size, stamps) and access == Access.PLAIN
        if crowded and (lost := region.get(self.offsets, size) != values).any():
            at = int(lost.argmax())
            rival = stamps[self.offsets == self.offsets[at]][-1]
            deed = f"writes {region.describe(self.offsets[at])} as another thread does"
            note = order.note(rival, "writes a different value")
            raise Fault(Kind.RACE, self.threads[at], deed, note)

    def require_writable(self) -> None:
        if not self.region.writable:
            deed = f"writes {self.region.describe(self.offsets[0])}, which is read-only"
            raise Fault(Kind.INVALID, self.threads[0], deed)


class Heap:
    """Global memory."""

    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}
        self._slots: Iterator[int] = count(FIRST_ALLOCATION)

    def allocate(self, size: int) -> Region:
        if not 0 <= size < _HALF_SLOT - 256:
            raise DeviceError(f"cannot allocate {size} bytes on the emulator")
        slot = next(self._slots)
        try:
            # No better aligned than the driver promises.
            self.regions[slot] = Region("global", (slot << SLOT_BITS) + 256, size)
        except MemoryError:
            raise DeviceError(f"out of memory for {size} bytes on the emulator") from None
        return self.regions[slot]

    def free(self, address: int) -> None:
        region = self.regions.get(int(slot_of(address)))
        if region is None or region.start != address:
            raise DeviceError(f"cannot free {address:#x}, which is not an allocation")
        del self.regions[int(slot_of(address))]

    def rest(self, address: int) -> Array:
        """The bytes from an address to the end of its allocation."""
        region = self.regions.get(int(slot_of(address)))
        if region is None or not 0 <= address - region.start <= region.size:
            raise DeviceError(f"the address {address:#x} is in no allocation")
        return region.data[address - region.start : region.size]

    def view(self, address: int, size: int) -> Array:
        if size == 0:
            return np.empty(0, np.uint8)
        if not 0 < size <= len(rest := self.rest(address)):
            raise DeviceError(f"{size} bytes at {address:#x} pass the end of their allocation")
        return rest[:size]
