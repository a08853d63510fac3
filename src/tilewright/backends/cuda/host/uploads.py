"""The arguments of one call that are on the host, and their copies on the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.gpu.device import Device, DeviceArray, DeviceError, host_bytes, row_major
from tilewright.ir.dtypes import Array
from tilewright.ir.types import MemRefType, TensorType, Type

_ALIGNMENT = 16  # the most that an element needs


def on_host(device: Device, scalar: Array) -> DeviceArray:
    """It is not copied, since the host's code reads it."""
    return DeviceArray(device, scalar.ctypes.data, (), scalar.dtype, (), scalar)


class Uploads:
    """A context at whose end the host's memrefs have what was stored, even after an error."""

    def __init__(
        self,
        device: Device,
        arguments: Sequence[Array | DeviceArray],
        types: Sequence[Type],
        stream: int,
    ):
        self._device, self._stream = device, stream
        self._spans: list[tuple[Array, DeviceArray]] = []  # of memory behind memrefs, with a copy
        arrays: dict[int, DeviceArray] = {}
        memrefs: dict[int, Array] = {}
        for position, (array, type) in enumerate(zip(arguments, types)):
            if isinstance(array, DeviceArray):
                arrays[position] = array
            elif not isinstance(type, TensorType | MemRefType):
                arrays[position] = on_host(device, array)
            elif device.is_capturing(stream):
                raise DeviceError(
                    f"argument {position} is on the host, so a CUDA graph cannot capture the "
                    "call; copy it to the device first"
                )
            elif isinstance(type, MemRefType) and array.size:
                memrefs[position] = array
            else:
                arrays[position] = DeviceArray.from_numpy(device, array, stream)
        for start, end in _stretches(list(memrefs.values())):
            copy = self._copied(start, end)
            for position, array in memrefs.items():
                if start <= array.ctypes.data < end:
                    arrays[position] = replace(
                        copy,
                        address=copy.address + array.ctypes.data - start,
                        shape=array.shape,
                        dtype=array.dtype,
                        strides=row_major(array.shape),
                    )
        self._arrays = [arrays[position] for position in range(len(arguments))]

    def _copied(self, start: int, end: int) -> DeviceArray:
        host, skew = host_bytes(start, end - start), start % _ALIGNMENT
        memory = DeviceArray.empty(self._device, [skew + host.size], np.uint8, self._stream)
        self._spans.append((host, copy := replace(memory, address=memory.address + skew)))
        self._device.write(copy.address, host, self._stream)
        return copy

    def __enter__(self) -> list[DeviceArray]:
        return self._arrays

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, DeviceError):
            for host, copy in self._spans:
                self._device.read(host, copy.address, self._stream)


def _stretches(arrays: Sequence[Array]) -> list[list[int]]:
    """Where row-major arrays start and end. Those that overlap are one, and so stay aliases."""
    merged: list[list[int]] = []
    for start, size in sorted((array.ctypes.data, array.nbytes) for array in arrays):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], start + size)
        else:
            merged.append([start, start + size])
    return merged
