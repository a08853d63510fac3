"""Turns on a GPU, where a call's work may still be queued on some stream when it returns."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from tilewright.backends.cuda.host.launcher import DeviceExecutable
from tilewright.gpu.device import DEFAULT_STREAM, Device, DeviceArray
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.runtime.executable import Destinations, Profile
from tilewright.runtime.turns import Turns

T = TypeVar("T")


class DeviceTurns:
    def __init__(self, turns: Turns, device: Device):
        self._turns, self._order = turns, StreamOrder(device)

    def guarded(self, function: Operation, executable: DeviceExecutable) -> DeviceExecutable:
        """As `Turns.guarded`, for a DeviceExecutable."""
        if function.attributes["sym_name"] not in self._turns.accesses:
            return executable
        return GuardedLauncher(self._turns, self._order, function, executable)


class StreamOrder:
    """Makes the device keep the order of one program's turns, and the host wait for none.

    It remembers marks and not streams, since a stream may be destroyed before the next call.
    """

    def __init__(self, device: Device):
        self._device = device
        self._store: tuple[int, object] | None = None  # the latest one's stream and its end
        self._reads: dict[int, object] = {}  # the end of the latest on each stream since then
        self._lock = threading.Lock()

    def queued(self, stream: int, work: Callable[[], T], stores: bool) -> T:
        device = self._device
        if device.allocator(stream).graph is not None:  # whoever runs the graph orders its runs
            return work()
        earlier = [self._store] if self._store else []
        if stores:
            earlier += self._reads.items()
        for other, mark in earlier:
            if other != stream:
                device.wait(stream, mark)
        try:
            return work()
        finally:
            with self._lock:
                if stores:
                    self._store, self._reads = (int(stream), device.mark(stream)), {}
                else:
                    self._reads[int(stream)] = device.mark(stream)


class GuardedLauncher:
    """A DeviceExecutable that waits for its turn."""

    def __init__(
        self, turns: Turns, order: StreamOrder, function: Operation, launcher: DeviceExecutable
    ):
        self._turns, self._order, self._function, self._launcher = turns, order, function, launcher
        self.device, self.copy = launcher.device, launcher.copy
        self.result_shapes = launcher.result_shapes

    def run(
        self, arguments: Sequence[Array], destinations: Destinations = None, profile: Profile = None
    ) -> list[Array]:
        work = partial(self._launcher.run, arguments, destinations, profile)
        return self._in_turn(DEFAULT_STREAM, work)

    def queue(
        self,
        arguments: Sequence[Array | DeviceArray],
        offered: Sequence[DeviceArray | None],
        stream: int,
        profile: Profile = None,
    ) -> list[DeviceArray]:
        work = partial(self._launcher.queue, arguments, offered, stream, profile)
        return self._in_turn(stream, work)

    def _in_turn(self, stream: int, work: Callable[[], T]) -> T:
        return self._turns.call(self._function, partial(self._order.queued, stream, work))
