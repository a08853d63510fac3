"""The emulator behind the signatures of the CUDA driver, so that the same host code drives both."""

from __future__ import annotations

import ctypes
import weakref
from ctypes import c_uint8, c_uint32, c_uint64
from typing import Any

import numpy as np

from tilewright.gpu import tensor_maps
from tilewright.gpu.callbacks import Callback
from tilewright.gpu.device import Device, DeviceError, host_bytes
from tilewright.gpu.emulator.loader import Kernel
from tilewright.gpu.entry_points import OUT_OF_MEMORY, EntryPoints
from tilewright.gpu.tensor_maps import TensorMap


def _numbers(kind: Any, count: int, address: int) -> tuple[int, ...]:
    return tuple((kind * count).from_address(address))


class EmulatedDriver:
    def __init__(self, emulator: Any):
        self._emulator = weakref.proxy(emulator)
        self._device: Device = self._emulator
        self.kernels = weakref.WeakValueDictionary[int, Kernel]()  # by their handles
        word, half = c_uint64, c_uint32
        self._callbacks = {
            "cuCtxPushCurrent": Callback(lambda: None),
            "cuCtxPopCurrent": Callback(lambda: None),
            "cuLaunchKernel": Callback(self._launch, word, *[half] * 7, word, word),
            "cuTensorMapEncodeTiled": Callback(
                self._encode, word, half, half, *[word] * 5, half, half
            ),
            "cuMemAllocAsync": Callback(self._allocate, word, word),
            "cuMemFreeAsync": Callback(lambda address: self._emulator.free(address), word),
            "cuMemsetD8Async": Callback(lambda *x: self._fill(1, *x), word, c_uint8, word, word),
            "cuMemsetD32Async": Callback(lambda *x: self._fill(4, *x), word, half, word, word),
            "cuMemcpyDtoHAsync": Callback(self._read, word, word, word, word),
            "cuStreamSynchronize": Callback(lambda stream: self._device.synchronize(stream), word),
            "reclaim": Callback(lambda: None),
        }
        addresses = {name: callback.address for name, callback in self._callbacks.items()}
        # No buffer is used twice, so that each starts as junk and a stale address faults.
        self.entry_points = EntryPoints(addresses, 0, largest_spare=0, are_python=True)

    def _launch(self, handle: int, *numbers: int) -> None:
        *sizes, shared, stream, table = numbers
        kernel = self.kernels[handle]
        widths = [variable.size for variable in kernel.function.parameters]
        parameters = list(map(ctypes.string_at, _numbers(c_uint64, len(widths), table), widths))
        self._device.launch(kernel, sizes[:3], sizes[3:], shared, parameters, stream)

    def _encode(self, target: int, type: int, rank: int, address: int, *numbers: int) -> None:
        sizes, strides, box, _, _, swizzle = numbers
        map = TensorMap(
            address,
            tensor_maps.WIDTHS[type],
            tensor_maps.SWIZZLES[swizzle],
            _numbers(c_uint64, rank, sizes),
            _numbers(c_uint64, rank - 1, strides),
            _numbers(c_uint32, rank, box),
        )
        ctypes.memmove(target, self._device.tensor_map(map.description), tensor_maps.BYTES)

    def _allocate(self, target: int, size: int) -> int:
        try:
            c_uint64.from_address(target).value = self._emulator.allocate(size)
        except DeviceError:
            return OUT_OF_MEMORY
        return 0

    def _fill(self, width: int, address: int, value: int, count: int, stream: int) -> None:
        self._device.fill(address, np.array(value, f"u{width}").tobytes(), count, stream)

    def _read(self, target: int, source: int, size: int, stream: int) -> None:
        self._device.read(host_bytes(target, size), source, stream)
