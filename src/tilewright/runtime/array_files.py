"""Arrays in files: NumPy's `.npy`, or raw little-endian elements in row-major order."""

from __future__ import annotations

import ast
import math
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from tilewright import files
from tilewright.errors import ArgumentError
from tilewright.ir.dtypes import Array, byte_pieces

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = b"PK\x03\x04"
_LENGTH_BYTES = {b"\1\0": 2, b"\2\0": 4, b"\3\0": 4}  # of the header's length, by version
_LONGEST_HEADER = 10_000
_DESCRIPTION = re.compile(r"([<>|=]?)([?b-iuV][0-9]{0,2})")
_OLD_LONG = re.compile(r"(?<=[0-9])L")  # Python 2 wrote sizes so


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def read_npy(path: str, dtype: np.dtype[Any]) -> Array:
    """The format has no name for bf16 or f8, so anonymous elements are taken to be `dtype`.

    NumPy's reader will not do: it allocates whatever a header claims, overlooks a second array in
    the file, and cannot read the float8_e5m2 that it has written.
    """
    with files.reader(os.path.expanduser(path)) as stream:
        description, is_fortran, shape = _header(stream, path)
        stored = _stored_dtype(description, path)
        data, needed = _rest(stream), math.prod(shape) * stored.itemsize
    if data[needed : needed + len(_NPY_MAGIC)] == _NPY_MAGIC:
        raise ArgumentError(f"{path} holds several arrays; save each to a file of its own")
    if len(data) != needed:
        raise ArgumentError(f"{path} has {len(data)} bytes of data, but its header says {needed}")
    if stored == f"V{dtype.itemsize}" and _is_anonymous(dtype):
        stored = dtype.newbyteorder(">") if description[0] == ">" else dtype
    return _elements(data, stored).reshape(shape, order="F" if is_fortran else "C")


def _header(stream: BinaryIO, path: str) -> tuple[Any, bool, tuple[int, ...]]:
    magic = stream.read(len(_NPY_MAGIC))
    if magic.startswith(_ZIP_MAGIC):
        raise ArgumentError(f"{path} is an archive; save the one array with numpy.save")
    if magic != _NPY_MAGIC:
        raise ArgumentError(f"{path} is not a .npy file; for raw data write SHAPExTYPE=@{path}")
    if len(version := stream.read(2)) == 2 and version not in _LENGTH_BYTES:
        raise ArgumentError(f"{path} is in version {version[0]}.{version[1]} of the .npy format")
    length = int.from_bytes(stream.read(_LENGTH_BYTES.get(version, 0)), "little")
    text = stream.read(min(length, _LONGEST_HEADER)).decode("latin-1")
    try:
        with warnings.catch_warnings(action="ignore"):
            header = ast.literal_eval(_OLD_LONG.sub("", text)) if len(text) == length else None
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
        header = None
    match header:
        case {"descr": description, "fortran_order": bool(is_fortran), "shape": tuple(shape)}:
            if all(type(size) is int and size >= 0 for size in shape):
                return description, is_fortran, shape
    raise ArgumentError(f"cannot read {path}: its header is damaged")


def _stored_dtype(description: Any, path: str) -> np.dtype[Any]:
    if "O" in re.findall(r"'[<>|=]?(O)[0-9]*'", repr(description)):
        raise ArgumentError(f"cannot read {path}: it holds pickled objects")
    if match := isinstance(description, str) and _DESCRIPTION.fullmatch(description):
        try:
            if (dtype := np.dtype("V1" if match[2] == "f1" else description)).itemsize:
                return dtype
        except TypeError:
            pass
    raise ArgumentError(f"{path} holds elements of {str(description)[:60]}, which are no numbers")


def _rest(stream: BinaryIO) -> bytearray:
    data = bytearray()
    while piece := stream.read(files.PIECE):
        data += piece
    return data


def _elements(data: bytearray, dtype: np.dtype[Any]) -> Array:
    """In this machine's byte order, and without a copy."""
    if dtype.kind == "b":  # any other byte than 0 or 1 would not be a valid i1
        flat = np.frombuffer(data, np.uint8)
        return np.minimum(flat, 1, out=flat).view(dtype)
    if dtype.isnative:
        return np.frombuffer(data, dtype)
    unit = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    np.frombuffer(data, f"u{unit}" if unit <= 8 else dtype).byteswap(inplace=True)
    return np.frombuffer(data, dtype.newbyteorder("="))


def read_raw(path: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    with files.reader(os.path.expanduser(path)) as stream:
        data, needed = _rest(stream), math.prod(shape) * dtype.itemsize
    if len(data) != needed:
        advice = f"; it is a .npy file, so write just @{path}" * data.startswith(_NPY_MAGIC)
        raise ArgumentError(f"{path} has {len(data)} bytes, but {needed} are needed{advice}")
    return _elements(data, dtype).reshape(shape)


def write_all(arrays: Mapping[str, Array]) -> None:
    """No file is replaced until every one has been written."""
    with ExitStack() as stack:
        for path, array in arrays.items():
            stream = stack.enter_context(files.atomic_writer(os.path.expanduser(path)))
            if is_npy(path):
                dtype = (
                    np.dtype(f"V{array.itemsize}") if _is_anonymous(array.dtype) else array.dtype
                )
                header = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(stream, header)
            stream.writelines(byte_pieces(array))
            stream.flush()


def _is_anonymous(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "ml_dtypes"
