"""Reusing device memory, since the driver's own allocation and release are slow and may wait."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from tilewright.gpu.device import DeviceError
from tilewright.gpu.driver_calls import DriverError

_SMALLEST = 512
_MOST_RETIRED = 1024


def _size_class(size: int) -> int:
    """Sizes go up by eighths of a power of two, so that near ones share blocks."""
    step = max(_SMALLEST, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


class Pool:
    """A freed block is retired, for queued work on any stream may still use it.

    Once the retired blocks pass `allowance` bytes, one wait for the device makes them all spare.
    Spare blocks that nobody wanted by the next such wait go back to the driver.
    """

    def __init__(self, call: Callable[..., Any], allowance: int):
        self.call = call
        self.allowance = allowance
        self.sizes: dict[int, int] = {}
        self.spare: dict[int, list[int]] = {}
        self.freed: deque[tuple[int, int]] = deque()  # on their way to `retired`
        self.retired: list[tuple[int, int]] = []
        self.retired_bytes = 0
        self.lock = threading.Lock()

    def allocate(self, size: int) -> int:
        if size < 0:
            raise DeviceError(f"cannot allocate {size} bytes")
        size = _size_class(size)
        with self.lock:
            if not self.spare.get(size) and self._crowded():
                self._recycle()
            address = self.spare[size].pop() if self.spare.get(size) else self._new(size)
        self.sizes[address] = size
        return address

    def free(self, address: int) -> None:
        """Takes no lock and calls no driver, as a finaliser may run it at any moment."""
        if (size := self.sizes.pop(address, None)) is None:
            raise DeviceError(f"cannot free {address:#x}, which is not an allocation")
        self.freed.append((address, size))

    def _retire(self) -> None:
        while self.freed:
            self.retired.append(block := self.freed.popleft())
            self.retired_bytes += block[1]

    def _crowded(self) -> bool:
        self._retire()
        return len(self.retired) > _MOST_RETIRED or self.retired_bytes > self.allowance

    def _recycle(self) -> None:
        self._retire()
        self.call("cuCtxSynchronize")
        self._release()
        retired, self.retired, self.retired_bytes = self.retired, [], 0
        for address, size in retired:
            self.spare.setdefault(size, []).append(address)

    def _release(self) -> None:
        spare, self.spare = self.spare, {}
        for addresses in spare.values():
            for address in addresses:
                self.call("cuMemFree", address)

    def _new(self, size: int) -> int:
        try:
            return int(self.call("cuMemAlloc", size))
        except DriverError as error:
            if error.code != "CUDA_ERROR_OUT_OF_MEMORY":
                raise
        self._recycle()
        self._release()
        return int(self.call("cuMemAlloc", size))
