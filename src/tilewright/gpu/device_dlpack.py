"""Borrowing other libraries' device arrays by DLPack, with no copy."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tilewright.gpu.device import (
    DEFAULT_STREAM,
    DLPACK_CPU,
    LEGACY_STREAM,
    NO_WAIT,
    Device,
    DeviceArray,
    row_major,
)
from tilewright.ir.dtypes import dtype_named
from tilewright.runtime import dlpack

CUDA = 2
_EMULATED, _MANAGED = 12, 13
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # NumPy's, by DLPack's type code


def on_device(value: Any) -> bool:
    """Whether this is an array in a GPU's memory, or in an emulator's."""
    if not hasattr(value, "__dlpack_device__"):
        return False
    return int(value.__dlpack_device__()[0]) in (CUDA, _EMULATED, _MANAGED)


def borrow(
    device: Device, value: Any, stream: int = DEFAULT_STREAM, is_ordered: bool = False
) -> DeviceArray:
    """An array over the same memory, ready for work queued on `stream`. Raises BufferError.

    `is_ordered` says that the caller has seen to the wait for the producer's stream.
    """
    dlpack.refuse_lazy(value)
    kind, number = map(int, value.__dlpack_device__())
    managed = kind == _MANAGED and device.dlpack_device[0] == CUDA
    if (kind, number) != device.dlpack_device and not managed:
        raise BufferError(f"it is on DLPack device {kind, number}, not on {device.dlpack_device}")
    if isinstance(value, DeviceArray):
        if not is_ordered:
            device.order(stream, value.stream)
        return value if value.stream == stream else replace(value.shared(), stream=stream)
    waiter = NO_WAIT if is_ordered else int(stream) or LEGACY_STREAM
    # Only a device with streams may be told of one.
    options = {} if kind == DLPACK_CPU else {"stream": waiter}
    try:
        capsule = value.__dlpack__(**options, max_version=(1, 1))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = value.__dlpack__(**options)
    if (tensor := dlpack.tensor_in(capsule)) is None:
        raise BufferError("it was exported in an unknown version of DLPack")
    shape = tuple(tensor.shape[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else row_major(shape)
    address, writable = (tensor.data or 0) + tensor.byte_offset, not dlpack.is_read_only(capsule)
    if tensor.bits >= 8 and address % min(tensor.bits // 8, 16):
        raise BufferError("its elements are not aligned")  # a kernel's fault would end the context
    # A capsule that is left unconsumed calls the producer's deleter when it is dropped.
    dtype = _dtype(tensor.code, tensor.bits, tensor.lanes)
    return DeviceArray(device, address, shape, dtype, strides, capsule, stream, writable)


@cache
def _dtype(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    if lanes == 1 and (code, bits) in dlpack.FOREIGN:
        return dtype_named(dlpack.FOREIGN[code, bits])
    name = f"{_KINDS.get(code)}{bits // 8}"
    known = {f"{d.kind}{d.itemsize}" for d in map(np.dtype, "?bhiqBHIQefdFD")}
    if lanes != 1 or bits % 8 or name not in known:
        raise BufferError(f"its elements, {lanes} x {bits} bits of type {code}, are unknown")
    return np.dtype(name)
