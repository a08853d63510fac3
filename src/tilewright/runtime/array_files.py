"""Arrays in files: NumPy's `.npy`, or raw little-endian elements in row-major order."""

from __future__ import annotations

import io
import math
import re
import tokenize
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from tilewright import files
from tilewright.errors import ArgumentError
from tilewright.ir.dtypes import Array

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = b"PK\x03\x04"
_ONE_BYTE_FLOAT = re.compile(rb"(\A.{8,12}\{'descr': ')[<|]f1'", re.DOTALL)


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def read_npy(path: str, dtype: np.dtype[Any]) -> Array:
    """The format has no name for bf16 or f8, so anonymous elements are taken to be `dtype`."""
    data = files.read_bytes(path)
    if data.startswith(_ZIP_MAGIC):
        raise ArgumentError(f"{path} is an archive; save the one array with numpy.save")
    if not data.startswith(_NPY_MAGIC):
        raise ArgumentError(f"{path} is not a .npy file; for raw data write SHAPExTYPE=@{path}")
    data = _ONE_BYTE_FLOAT.sub(rb"\1|V1'", data)  # NumPy saves float8_e5m2 so, and can't load it
    try:
        with warnings.catch_warnings(action="ignore"):
            array: Array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        reason = "it holds pickled objects" if "allow_pickle=False" in str(error) else error
        raise ArgumentError(f"cannot read {path}: {reason}") from None
    if array.dtype == f"V{dtype.itemsize}" and _is_anonymous(dtype):
        return array.view(dtype)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_raw(path: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    data, needed = files.read_bytes(path), math.prod(shape) * dtype.itemsize
    if len(data) != needed:
        raise ArgumentError(f"{path} has {len(data)} bytes, but {needed} are needed")
    if dtype.kind == "b":  # any other byte than 0 or 1 would not be a valid i1
        return np.asarray(np.frombuffer(data, np.uint8).reshape(shape) != 0)
    return np.frombuffer(bytearray(data), dtype).reshape(shape)


def write_all(arrays: Mapping[str, Array]) -> None:
    """No file is replaced until every one has been written."""
    with ExitStack() as stack:
        for path, array in arrays.items():
            stream = stack.enter_context(files.atomic_writer(path))
            if is_npy(path):
                dtype = (
                    np.dtype(f"V{array.itemsize}") if _is_anonymous(array.dtype) else array.dtype
                )
                header = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(stream, header)
            stream.write(array.tobytes())
            stream.flush()


def _is_anonymous(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "ml_dtypes"
