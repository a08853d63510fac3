"""Reading and writing a safetensors file.

The package checks the file and describes it. We read the elements ourselves, since it would load
each array whole, and gives NumPy no 8-bit floats. A user's file is never mapped: one that was
rewritten in place would change a live program's weights, or end the process.
"""

from __future__ import annotations

import math
import os
import re
import stat
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright import files
from tilewright.errors import ArgumentError, UnsupportedError
from tilewright.ir.dtypes import Array, stand_in
from tilewright.runtime.parameters.offers import Offer

_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_CONVERT = "load it with the library that wrote it, and pass its arrays or save them as safetensors"
_OTHER_FILES = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the weights; run `git lfs pull`",
    rb"PK\x03\x04": f"is a zip archive, as torch.save and numpy.savez write; {_CONVERT}",
    rb"\x80[\x02-\x05]": f"is a pickle, as torch.save once wrote; {_CONVERT}",
    rb"GGUF|IRPA|\x93NUMPY|\x89HDF": f"has weights in another format; {_CONVERT}",
    rb'\s*\{\s*"': "is JSON; if it is an index, give each of the .safetensors files that it lists",
    rb"(?i)\s*<(!doctype|html)": "is a web page, not the weights; download them again",
    rb"\Z": "is empty",
}


def can_hold(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _DTYPES.values()


def write(path: str, arrays: dict[str, Array], metadata: dict[str, str]) -> None:
    """Atomically, and straight from the arrays' memory."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    dense = {key: np.require(array, requirements="C") for key, array in arrays.items()}
    with files.atomic_draft(path) as draft:
        try:
            save_file(dense, draft, metadata)
        except SafetensorError as error:
            reason = str(error).rpartition("I/O error: ")[2].partition(" (os error")[0]
            raise ArgumentError(f"cannot write {files.argument_text(path)}: {reason}") from None


class _Entry(NamedTuple):
    code: str  # of its dtype
    shape: tuple[int, ...]
    start: int  # in bytes, from the end of the header


class WeightFile:
    """Whoever opens it must close it."""

    def __init__(self, path: str | os.PathLike[str]):
        self.name, self._path = files.argument_text(path), path
        with files.reader(path) as stream:
            self._status = os.fstat(stream.fileno())
            if not stat.S_ISREG(self._status.st_mode):
                raise ArgumentError(f"{self.name} must be a file, not a pipe or a device")
            head = stream.read(64)
            self._data = 8 + int.from_bytes(head[:8], "little")
            self.entries = self._described(head)
            if not os.path.samestat(self._status, os.stat(path)):
                raise self._changed()
            self._descriptor = os.dup(stream.fileno())

    def close(self) -> None:
        os.close(self._descriptor)

    def is_same(self, other: WeightFile) -> bool:
        return os.path.samestat(self._status, other._status)

    def is_for(self, path: str) -> bool:
        return os.path.realpath(self._path) == os.path.realpath(path)

    def offer(self, key: str) -> Offer:
        code, shape, start = self.entries[key]
        if code in _DTYPES:
            with suppress(ValueError):  # no elements, but sizes that NumPy cannot hold
                like = np.broadcast_to(np.zeros((), stand_in(_DTYPES[code])), shape)
                return Offer(_DTYPES[code], like, partial(self._read, self._data + start))
        raise UnsupportedError(f"is {code} of shape {list(shape)}, which is not supported")

    def require_unchanged(self) -> None:
        """After reading, since a file that was being written would give a mix of two versions."""
        now, then = os.fstat(self._descriptor), self._status
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise self._changed()

    def _changed(self) -> ArgumentError:
        return ArgumentError(f"{self.name} changed while it was being read; try again")

    def _read(self, base: int, start: int, stop: int) -> bytes:
        try:
            data = os.pread(self._descriptor, stop - start, base + start)
        except OSError as error:
            raise ArgumentError(f"cannot read {self.name}: {error.strerror}") from None
        if len(data) < stop - start:
            raise self._changed()
        return data

    def _described(self, head: bytes) -> dict[str, _Entry]:
        """The format leaves no gaps, so each array starts where the one before ends."""
        from safetensors import SafetensorError, safe_open

        entries, start = {}, 0
        try:
            with safe_open(self._path, "numpy", backend="pread") as file:
                self.metadata: dict[str, str] = file.metadata() or {}
                for key in file.offset_keys():
                    part = file.get_slice(key)
                    entries[key] = entry = _Entry(part.get_dtype(), tuple(part.get_shape()), start)
                    bits = re.search(r"\d+", entry.code)
                    start += math.prod(entry.shape) * (int(bits[0]) if bits else 8) // 8
        except SafetensorError as error:
            raise ArgumentError(f"{self.name} {self._fault(head, str(error))}") from None
        if self._data + start != self._status.st_size:
            raise self._changed()
        return entries

    def _fault(self, head: bytes, reason: str) -> str:
        if head[8:9] != b"{":
            found = (fault for start, fault in _OTHER_FILES.items() if re.match(start, head))
            return next(found, "is not a safetensors file")
        if self._data > self._status.st_size or "not fully covered" in reason:
            size = self._status.st_size
            return f"is truncated or padded: its {size} bytes are not what its header describes"
        return f"is a damaged safetensors file: {reason}"
