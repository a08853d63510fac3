"""The disk cache of machine code. It can always be deleted, and a fault in it is only a miss.

An entry is the SHA-256 of its key and the rest, then the length of a JSON header, that header, the
object code, and the constants. The key covers the compiler's own source, so an entry is only ever
read by the code that wrote it, and the format needs no versions.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import platformdirs

from tilewright import __version__, files
from tilewright.codegen.llvm import interface as i
from tilewright.errors import Error, Note, Place
from tilewright.ir.dtypes import dtype_named
from tilewright.runtime.checks import Check

_RECORDS = {
    record.__name__: record
    for record in (
        i.Interface,
        i.Fault,
        i.Described,
        i.CheckSite,
        i.Collective,
        i.Kernel,
        i.Launch,
        i.Destination,
        Check,
        Note,
        Place,
    )
}
_DIGEST, _LENGTH = 32, 8


@dataclass(frozen=True)
class Entry:
    code: bytes
    interface: i.Interface


def folder() -> Path:
    return Path(os.environ.get("TILEWRIGHT_CACHE_DIR") or platformdirs.user_cache_dir("tilewright"))


@cache
def _compiler_version() -> str:
    """Changes with any file of the package, so that an edited checkout never meets stale code."""
    stamps = []
    for directory, subfolders, names in os.walk(Path(__file__).parent.parent):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            status = os.stat(os.path.join(directory, name))
            stamps.append((name, status.st_size, status.st_mtime_ns))
    return repr((__version__, llvmlite.__version__, object.__basicsize__, stamps))


def key(*parts: str) -> str:
    digest = hashlib.sha256()
    for part in (_compiler_version(), *parts):
        digest.update(hashlib.sha256(part.encode("utf-8", "surrogatepass")).digest())
    return digest.hexdigest()


def _checksum(key: str, *pieces: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def load(key: str) -> Entry | None:
    try:
        data = memoryview((folder() / key).read_bytes())
    except OSError:
        return None
    if data[:_DIGEST] != _checksum(key, data[_DIGEST:]):
        return None
    position = _DIGEST

    def take(count: int) -> memoryview:
        nonlocal position
        position += count
        return data[position - count : position]

    def decode(item: dict[str, Any]) -> Any:
        if "dtype" in item and "record" not in item:
            dtype = dtype_named(item["dtype"])
            return np.frombuffer(take(math.prod(item["shape"]) * dtype.itemsize), dtype).reshape(
                item["shape"]
            )
        if "code" in item:
            return take(item["code"]).tobytes()
        return _RECORDS[item.pop("record")](**item)

    header = take(int.from_bytes(take(_LENGTH), "little")).tobytes()
    return Entry(*json.loads(header, object_hook=decode))


def store(key: str, entry: Entry) -> None:
    """Does nothing where the folder is full or read-only."""
    blobs: list[bytes] = []

    def encode(item: Any) -> dict[str, Any]:
        if isinstance(item, bytes):
            blobs.append(item)
            return {"code": len(item)}
        if isinstance(item, np.ndarray):
            blobs.append(item.tobytes())
            return {"dtype": item.dtype.name, "shape": item.shape}
        values = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        return {"record": type(item).__name__, **values}

    header = json.dumps([entry.code, entry.interface], default=encode).encode()
    pieces = [len(header).to_bytes(_LENGTH, "little"), header, *blobs]
    with suppress(OSError, Error):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        with files.atomic_writer(folder() / key) as stream:
            stream.writelines([_checksum(key, *pieces), *pieces])
