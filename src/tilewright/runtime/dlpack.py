"""Borrowing the memory of other libraries' arrays.

NumPy does the borrowing, but knows neither bf16 nor the 8-bit floats. So an exported tensor of
such a type is relabelled as unsigned integers on its way to NumPy, and viewed as itself after.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array, dtype_named

# The numbers and the layouts are those of dlpack.h, version 1.1.
_HOST_DEVICES = {1, 3, 11, 13}  # CPU, pinned CUDA, pinned ROCm, and managed CUDA memory
_DEVICE_NAMES = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 14: "oneAPI"}
_UNSIGNED = 1
_READ_ONLY, _COPIED = 1, 2  # flags
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
FOREIGN = {  # by type code and width
    (4, 16): "bfloat16",
    **{(code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)},
}


class Tensor(ctypes.Structure):
    """A DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _versioned_in(capsule: object) -> _Versioned | None:
    if (name := _capsule_name(capsule)) != b"dltensor_versioned":
        return None
    versioned = _Versioned.from_address(_capsule_pointer(capsule, name))
    return versioned if versioned.major == 1 else None


def tensor_in(capsule: object) -> Tensor | None:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return Tensor.from_address(_capsule_pointer(capsule, name))
    return versioned.tensor if (versioned := _versioned_in(capsule)) else None


def is_read_only(capsule: object) -> bool:
    """A copy that the producer has made counts too: it would never see what is stored there."""
    versioned = _versioned_in(capsule)
    return versioned is not None and bool(versioned.flags & (_READ_ONLY | _COPIED))


def mark_copied(capsule: object) -> None:
    if versioned := _versioned_in(capsule):
        versioned.flags |= _COPIED


def refuse_lazy(value: Any) -> None:
    """Raises BufferError for a tensor whose memory is not all that it stands for."""
    if getattr(value, "requires_grad", False):
        raise BufferError("it requires grad, and no gradient would flow; pass tensor.detach()")
    if hasattr(value, "is_neg") and value.is_neg():  # PyTorch would export it without its sign
        raise BufferError("it is a lazily negated view; pass tensor.resolve_neg()")


class _Relabelling:
    """Stands between an array and NumPy. What it changes belongs to this one export."""

    def __init__(self, value: Any):
        self.value = value
        self.true_type: str | None = None
        self.is_read_only = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.value.__dlpack__(**options)
        tensor, self.is_read_only = tensor_in(capsule), is_read_only(capsule)
        if tensor is not None and (tensor.code, tensor.bits) in FOREIGN:
            self.true_type, tensor.code = FOREIGN[tensor.code, tensor.bits], _UNSIGNED
        return capsule


def to_numpy(value: Any) -> Array:
    """An array over the same memory, which keeps `value`'s alive. Raises BufferError."""
    refuse_lazy(value)
    device = int(value.__dlpack_device__()[0]) if hasattr(value, "__dlpack_device__") else 1
    if device not in _HOST_DEVICES:
        name = _DEVICE_NAMES.get(device, f"type {device}")
        raise BufferError(f"it is on a {name} device; copy it to the CPU first")
    export: Any = _Relabelling(value)
    array = np.from_dlpack(export)
    if export.is_read_only:
        array.flags.writeable = False
    return array if export.true_type is None else array.view(dtype_named(export.true_type))
