"""The emulator as a Device."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from itertools import count
from math import prod

import numpy as np

from tilewright.gpu import device
from tilewright.gpu.device import DEFAULT_STREAM, Allocation, DeviceError, Parameter, Size
from tilewright.gpu.emulator.entry_points import EmulatedDriver
from tilewright.gpu.emulator.loader import Kernel, Module
from tilewright.gpu.emulator.memory import Heap, Region
from tilewright.gpu.emulator.races import History
from tilewright.gpu.emulator.reports import Report
from tilewright.gpu.emulator.scalars import WARP, round_up
from tilewright.gpu.emulator.scheduler import Scheduler
from tilewright.gpu.emulator.syntax import Variable
from tilewright.gpu.emulator.threads import Geometry
from tilewright.gpu.emulator.wave import Launch, Wave
from tilewright.gpu.tensor_maps import TensorMap
from tilewright.ir.dtypes import Array

# The KiB of shared memory that one block can have, from the CUDA programming guide.
_SHARED_KIB = {
    **dict.fromkeys((50, 52, 53, 60, 61, 62), 48),
    70: 96,
    72: 96,
    75: 64,
    80: 163,
    86: 99,
    87: 163,
    89: 99,
    90: 227,
    100: 227,
    101: 227,
    103: 227,
    120: 99,
    121: 99,
}
_STATIC_SHARED = 48 * 1024
_THREADS_PER_WAVE = 8192  # enough to hide Python's overhead, and few enough to stay in the cache
_SHARED_PER_WAVE = 4 << 20
_EXTENSION_DEVICE = 12  # DLPack's type for memory that no other library can reach
_numbers = count()


class _Allocator:
    graph = None

    def __init__(self, emulator: Emulator):
        self._emulator = emulator

    def allocate(self, size: int) -> Allocation:
        return Allocation(self._emulator.allocate(size), self._emulator.free, self._emulator.free)


class Emulator:
    """A GPU that executes PTX on the CPU. Each request is done, or has failed, when it returns.

    `reports` holds the latest launches, the newest last.
    """

    multiprocessors = 4

    def __init__(
        self, chip: str = "sm_80", check_races: bool = True, instruction_limit: int | None = None
    ):
        self.chip = chip.rstrip("af")
        known = {f"sm_{number}": size for number, size in _SHARED_KIB.items()}
        if self.chip not in known:
            raise DeviceError(f"the emulator has no chip {chip}; it has {', '.join(known)}")
        self.shared_bytes = known[self.chip] * 1024
        self.dlpack_device = _EXTENSION_DEVICE, next(_numbers)
        self.check_races = check_races
        self.instruction_limit = instruction_limit
        self.reports: deque[Report] = deque(maxlen=256)
        self.heap = Heap()
        self._streams = {DEFAULT_STREAM, 1, 2}  # CUDA's two other names for a default stream
        self._handles = count(3)
        self._running = threading.Lock()
        self._driver = EmulatedDriver(self)
        self.entry_points = self._driver.entry_points

    def handle(self, kernel: device.Kernel, widths: Sequence[int]) -> int:
        kernel = self._own(kernel)
        device.check_widths(kernel.name, widths, [v.size for v in kernel.function.parameters])
        self._driver.kernels[id(kernel)] = kernel
        return id(kernel)

    def refusal(self, entry_point: str, status: int) -> DeviceError:
        """All else that goes wrong in its entry points is raised there."""
        return DeviceError("out of memory on the emulator")

    def allocator(self, stream: int) -> _Allocator:
        return _Allocator(self)

    def allocate(self, size: int) -> int:
        return self.heap.allocate(size).start

    def free(self, address: int) -> None:
        self.heap.free(address)

    def write(self, address: int, source: Array, stream: int = DEFAULT_STREAM) -> None:
        self.synchronize(stream)
        self.heap.view(address, source.nbytes)[:] = device.bytes_of(source)

    def read(self, target: Array, address: int, stream: int = DEFAULT_STREAM) -> None:
        self.synchronize(stream)
        device.bytes_of(target, writing=True)[:] = self.heap.view(address, target.nbytes)

    def copy(self, target: int, source: int, size: int, stream: int = DEFAULT_STREAM) -> None:
        self.write(target, self.heap.view(source, size), stream)

    def fill(self, address: int, pattern: bytes, count: int, stream: int = DEFAULT_STREAM) -> None:
        device.check_pattern(address, pattern)
        self.write(address, np.tile(np.frombuffer(pattern, np.uint8), count), stream)

    def load(self, image: bytes | str) -> Module:
        return Module(image, self.chip, self.heap)

    def tensor_map(self, description: bytes) -> bytes:
        if not (map := TensorMap.read(description)).is_valid:
            raise DeviceError(f"a bulk copy cannot read {map}")
        return description

    def create_stream(self) -> int:
        self._streams.add(stream := next(self._handles))
        return stream

    def destroy_stream(self, stream: int) -> None:
        self.synchronize(stream)
        if stream <= 2:
            raise DeviceError("a default stream cannot be destroyed")
        self._streams.remove(stream)

    def mark(self, stream: int, is_timed: bool = False) -> float:
        self.synchronize(stream)
        return time.perf_counter()

    def wait(self, stream: int, mark: float) -> None:
        self.synchronize(stream)

    def seconds_between(self, start: float, end: float) -> float:
        return end - start

    def order(self, later: int, earlier: int) -> None:
        self.synchronize(later)
        self.synchronize(earlier)

    def is_capturing(self, stream: int) -> bool:
        return False

    def hold(self, arrays: object, size: int, stream: int) -> None:
        self.synchronize(stream)

    def synchronize(self, stream: int | None = None) -> None:
        if stream is not None and stream not in self._streams:
            raise DeviceError(f"there is no stream {stream}")

    def _own(self, kernel: device.Kernel) -> Kernel:
        if not isinstance(kernel, Kernel) or kernel.module.heap is not self.heap:
            raise DeviceError(f"{kernel.name} was loaded on another device")
        return kernel

    def check_launch(
        self, kernel: device.Kernel, grid: Sequence[int], block: Sequence[int], shared: int
    ) -> tuple[Size, Size]:
        kernel, sizes = self._own(kernel), device.launch_sizes(kernel.name, grid, block)
        _check_block(kernel, sizes[1])
        declared = kernel.shared_layout(max(shared, 0)).declared
        static = declared - shared
        if shared < 0 or declared > self.shared_bytes or static > _STATIC_SHARED:
            raise DeviceError(
                f"{kernel.name} asks for {static} bytes of static and {shared} of dynamic shared "
                f"memory, but {self.chip} has {self.shared_bytes}, of which {_STATIC_SHARED} static"
            )
        return sizes

    def launch(
        self,
        kernel: device.Kernel,
        grid: Sequence[int],
        block: Sequence[int],
        shared: int,
        parameters: Sequence[Parameter],
        stream: int = DEFAULT_STREAM,
    ) -> None:
        self.synchronize(stream)
        kernel = self._own(kernel)
        grid, block = self.check_launch(kernel, grid, block, shared)
        layout = kernel.shared_layout(shared)
        region, places = _pack(kernel, parameters)
        launch = Launch(
            grid,
            block,
            self.heap,
            region,
            kernel.module.addresses | layout.addresses | places,
            layout.size,
            layout.holes,
            shared,
            self.check_races,
            self.instruction_limit,
            History(grid),
        )
        with self._running:
            _run(kernel, launch)
        costs = tuple(sorted(launch.costs.values(), key=lambda cost: cost.line))
        printed = "".join(launch.printed)
        self.reports.append(Report(costs, kernel.name, grid, block, layout.declared, printed))


def _run(kernel: Kernel, launch: Launch) -> None:
    module, blocks = kernel.module, prod(launch.grid)
    together = min(
        _THREADS_PER_WAVE // round_up(prod(launch.block), WARP),
        _SHARED_PER_WAVE // max(launch.shared_size, 1),
    )
    try:
        with np.errstate(all="ignore"):
            for first in range(0, blocks, together):
                geometry = Geometry(launch.grid, launch.block, first, min(together, blocks - first))
                wave = Wave(launch, geometry)
                Scheduler(wave, module.routines, kernel.name, module.source.text).run()
    finally:
        for region in launch.watched:
            region.shadow = None
        if launch.printed:
            sys.stdout.write("".join(launch.printed))


def _check_block(kernel: Kernel, block: Size) -> None:
    limits = kernel.function.limits
    if "reqntid" in limits and (*limits["reqntid"], 1, 1)[:3] != block:
        raise DeviceError(f"{kernel.name} needs a block of {limits['reqntid']}, but got {block}")
    if "maxntid" in limits and prod(block) > prod(limits["maxntid"]):
        most = prod(limits["maxntid"])
        raise DeviceError(f"{kernel.name} takes at most {most} threads, but got {prod(block)}")


def _pack(kernel: Kernel, parameters: Sequence[Parameter]) -> tuple[Region, dict[Variable, int]]:
    declared = kernel.function.parameters
    values = device.parameter_bytes(kernel.name, parameters, [v.size for v in declared])
    places, data = {}, b""
    for variable, value in zip(declared, values):
        places[variable] = round_up(len(data), variable.alignment)
        data = data.ljust(places[variable], b"\0") + value
    region = Region("param", 0, len(data), writable=False)
    region.data[: len(data)] = np.frombuffer(data, np.uint8)
    return region, places
