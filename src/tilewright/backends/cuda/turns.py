"""Turns on a GPU, where a call's work may still be queued on some stream when it returns."""

from __future__ import annotations

import weakref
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
    def __init__(self, turns: Turns):
        self._turns = turns
        self._order: StreamOrder | None = None

    def guarded(self, function: Operation, executable: DeviceExecutable) -> DeviceExecutable:
        """As `Turns.guarded`, for a DeviceExecutable."""
        if function.attributes["sym_name"] not in self._turns.accesses:
            return executable
        self._order = self._order or StreamOrder(executable.device)
        return GuardedLauncher(self._turns, self._order, function, executable)


class StreamOrder:
    """Makes the device keep the order of one program's turns, and the host wait for none.

    Two streams of its own do nothing but wait: one for all stores so far, and one for all reads.
    A caller's stream would not serve, since it may be destroyed before the next call.
    """

    def __init__(self, device: Device):
        self._device = device
        self._stores, self._reads = device.create_stream(), device.create_stream()
        for stream in (self._stores, self._reads):
            weakref.finalize(self, device.destroy_stream, stream).atexit = False

    def queued(self, stream: int, work: Callable[[], T], stores: bool) -> T:
        self._device.order(stream, self._stores)
        if stores:
            self._device.order(stream, self._reads)
        try:
            return work()
        finally:
            self._device.order(self._stores if stores else self._reads, stream)


class GuardedLauncher:
    """A DeviceExecutable that waits for its turn."""

    def __init__(
        self, turns: Turns, order: StreamOrder, function: Operation, launcher: DeviceExecutable
    ):
        self._turns, self._order, self._function, self._launcher = turns, order, function, launcher
        self.device, self.copy = launcher.device, launcher.copy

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
    ) -> list[DeviceArray]:
        return self._in_turn(stream, partial(self._launcher.queue, arguments, offered, stream))

    def _in_turn(self, stream: int, work: Callable[[], T]) -> T:
        return self._turns.call(self._function, partial(self._order.queued, stream, work))
