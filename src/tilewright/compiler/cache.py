"""The disk cache of machine code. It can always be deleted, and a fault in it is only a miss.

An entry is the SHA-256 of its key and the rest, then the length of a JSON header, that header, the
objects and the constants, each aligned. The key covers the compiler's own source, so an entry
is only ever read by the code that wrote it, and the format needs no versions.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import os
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any

import filelock
import llvmlite
import numpy as np
import platformdirs

from tilewright import __version__, files
from tilewright.errors import ArgumentError, Error, Note, Place
from tilewright.ir.dtypes import Array, byte_pieces, dtype_named
from tilewright.ir.location import ModelLine
from tilewright.llvm import interface as i
from tilewright.runtime.checks import Check

_RECORDS = {
    record.__name__: record
    for record in (
        i.Interface,
        i.Fault,
        i.KernelFault,
        i.Described,
        i.CheckSite,
        i.Collective,
        i.Timed,
        i.Launch,
        i.Destination,
        i.Named,
        i.Derived,
        Check,
        ModelLine,
        Note,
        Place,
    )
}
_RARELY_READ = ("faults", "kernels")  # of an Interface; a model has thousands
_DIGEST, _LENGTH, _ALIGNMENT = 32, 8, 64
_ENTRY = re.compile(r"[0-9a-f]{64}")  # the folder may be one that holds other files too
_DRAFT = re.compile(r"\.[0-9a-f]{50}\.[0-9a-f]{12}\.tmp|\.[0-9a-f]{64}\.lock")
_PATIENCE_SECONDS = 30  # with another process, which may have been stopped
_SIZE = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]+)?)\s*([KMGT]?)(?:i?B)?\s*", re.IGNORECASE)


class _Unopened(Sequence[Any]):
    """Records that are decoded only if an error or a profile asks for one."""

    def __init__(self, data: bytes):
        self._data = data

    @cached_property
    def _records(self) -> Any:
        return json.loads(zlib.decompress(self._data), object_hook=_record)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: Any) -> Any:
        return self._records[index]

    def __eq__(self, other: object) -> bool:
        return bool(self._records == other)


def _record(item: dict[str, Any]) -> Any:
    return _RECORDS[item.pop("record")](**item)


def _fields(record: Any) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {"record": type(record).__name__, **values}


def folder() -> Path:
    return Path(os.environ.get("TILEWRIGHT_CACHE_DIR") or platformdirs.user_cache_dir("tilewright"))


def limit() -> int:
    """How many bytes the entries may take together. 0 turns the cache off."""
    text = os.environ.get("TILEWRIGHT_CACHE_SIZE") or "4G"
    if not (match := _SIZE.fullmatch(text)):
        raise ArgumentError(f"TILEWRIGHT_CACHE_SIZE must be a size such as 500M or 0, not {text!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " "))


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


def obtain(key: str, build: Callable[[], i.Compiled]) -> i.Compiled:
    """Of several processes that want one entry at once, as ranks do, the first builds it."""
    if not limit():
        return build()
    if (entry := load(key)) is None:
        with building(key):
            if (entry := load(key)) is None:
                store(key, entry := build())
    return entry


@contextmanager
def building(key: str) -> Iterator[None]:
    """Waits for any other process that is building this entry."""
    with ExitStack() as stack:
        with suppress(OSError):  # the lock only saves work
            folder().mkdir(0o700, parents=True, exist_ok=True)
            stack.callback(_remove, path := folder() / f".{key}.lock")
            stack.enter_context(filelock.FileLock(path, _PATIENCE_SECONDS))
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):  # another process may have been quicker
        path.unlink()


def _checksum(key: str, pieces: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256(key.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def aligned_contents(stream: IO[bytes]) -> Array:
    """The file's bytes, read-only, at an address that keeps its arrays aligned."""
    size = os.fstat(stream.fileno()).st_size
    room = np.empty(size + _ALIGNMENT, np.uint8)
    data = room[-room.ctypes.data % _ALIGNMENT :][:size]
    data = data[: stream.readinto(data.data)]  # type: ignore[attr-defined]
    data.flags.writeable = False
    return data


def touch(key: str) -> None:
    """The entries that have gone unused for longest go first."""
    with suppress(OSError):
        os.utime(folder() / key)


def load(key: str) -> i.Compiled | None:
    if not limit():
        return None
    try:
        with open(folder() / key, "rb") as stream:
            data = aligned_contents(stream)
    except (OSError, MemoryError):
        return None
    if data[:_DIGEST].tobytes() != _checksum(key, [data[_DIGEST:].data]):
        return None
    touch(key)
    position = _DIGEST

    def take(count: int, alignment: int = _ALIGNMENT) -> Array:
        nonlocal position
        position += -position % alignment + count
        return data[position - count : position]

    def decode(item: dict[str, Any]) -> Any:
        if "dtype" in item and "record" not in item:
            dtype, shape = dtype_named(item["dtype"]), item["shape"]
            return take(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
        if "splat" in item:
            return np.broadcast_to(item["splat"], item["shape"])
        if "code" in item:
            return take(item["code"]).tobytes()
        return _Unopened(item["unopened"]) if "unopened" in item else _record(item)

    header = take(int.from_bytes(take(_LENGTH, 1).tobytes(), "little"), 1).tobytes()
    return i.Compiled(*json.loads(header, object_hook=decode))


def store(key: str, entry: i.Compiled) -> None:
    """Does nothing where the folder is full or read-only, or the entry alone is over the limit."""
    blobs: list[Array] = []

    def encode(item: Any) -> dict[str, Any]:
        if isinstance(item, bytes):
            blobs.append(np.frombuffer(item, np.uint8))
            return {"code": len(item)}
        if isinstance(item, np.ndarray) and item.size > 1 and not any(item.strides):
            return {"splat": np.array(item.flat[0], item.dtype), "shape": item.shape}
        if isinstance(item, np.ndarray):
            blobs.append(item)
            return {"dtype": item.dtype.name, "shape": item.shape}
        fields = _fields(item)
        for name in _RARELY_READ if isinstance(item, i.Interface) else ():
            text = json.dumps(list(fields[name]), default=_fields)
            fields[name] = {"unopened": zlib.compress(text.encode(), 1)}
        return fields

    def pieces() -> Iterator[bytes]:
        yield len(header).to_bytes(_LENGTH, "little") + header
        position = _DIGEST + _LENGTH + len(header)
        for blob in blobs:
            yield bytes(padding := -position % _ALIGNMENT)
            yield from byte_pieces(blob)
            position += padding + blob.nbytes

    header = json.dumps([entry.objects, entry.interface], default=encode).encode()
    size = _DIGEST + _LENGTH + len(header) + sum(blob.nbytes + _ALIGNMENT for blob in blobs)
    if size > limit():
        return
    with suppress(OSError, Error):
        make_room(key, size)
        with files.atomic_writer(folder() / key, durable=False) as stream:
            stream.write(_checksum(key, pieces()))
            stream.writelines(pieces())


def make_room(key: str, size: int) -> None:
    """For a new entry. Raises OSError."""
    folder().mkdir(0o700, parents=True, exist_ok=True)
    # Scanning the folder is slow, so the key's hash picks which writes do it: about one for
    # each 64th of the limit that is written, with no count shared between processes.
    if int(key[:8], 16) / 2**32 < 64 * size / limit():
        _trim(limit() - size)


def _trim(allowed: int) -> None:
    """Keep the most recently used entries that fit, and delete drafts of killed processes.

    Weights that do not fit leave their room to older code, which is small and slow to rebuild.
    """
    entries = []
    for name in os.listdir(folder()):
        with suppress(OSError):  # another process may be doing the same
            if _ENTRY.fullmatch(name):
                status = os.stat(folder() / name)
                entries.append((status.st_mtime_ns, status.st_size, name))
            elif _DRAFT.fullmatch(name) and os.stat(folder() / name).st_mtime < time.time() - 3600:
                os.unlink(folder() / name)
    for _, size, name in sorted(entries, reverse=True):
        if size <= allowed:
            allowed -= size
        else:
            _remove(folder() / name)
