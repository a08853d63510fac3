"""What `tilewright tune` has found, in one small file of the cache for each chip and thread count.

These files are not entries, so the cache never evicts them: they take long to make again.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from tilewright import files
from tilewright.backends.base import Backend
from tilewright.compiler import cache
from tilewright.errors import ArgumentError
from tilewright.kernels.findings import Finding
from tilewright.llvm.interface import Compiled

_FILE = re.compile(r"[0-9a-f]{64}\.tuned")

_Table = dict[str, list[Finding]]  # by the kernels' identities


class Tunings:
    """As they were when this was made, and with its own changes since."""

    def __init__(self, key: str, table: _Table):
        self._key, self._table = key, table

    @staticmethod
    def of(backend: Backend) -> Tunings:
        """Ranks follow none. Each machine has its own cache, and a value that every rank computes
        must have the same bits on all."""
        options = backend.options
        key = cache.key("tuned", repr((options.target, backend.chip_name, backend.threads)))
        applies = options.follows_tuning and not options.rank_count and cache.limit()
        return Tunings(key, _read(key) if applies else {})

    def findings(self, identity: str) -> Sequence[Finding]:
        return self._table.get(identity, ())

    def winners(self, identity: str) -> Sequence[Finding]:
        return [each for each in self.findings(identity) if each.winner]

    def digest(self, identities: Iterable[str]) -> str:
        """Of the winners for these kernels. It is empty where there are none."""
        found = [(name, x.shapes, x.winner) for name in identities for x in self.winners(name)]
        return hashlib.sha256(repr(found).encode()).hexdigest() if found else ""

    def asked(self) -> Asked:
        return Asked(self)

    def cached(self, name: str, build: Callable[[], Compiled]) -> Compiled:
        """A function's code. What was cached stays good unless one of its kernels has a winner."""
        plain = cache.key(name)
        if not self._table:
            return cache.obtain(plain, build)
        own = cache.key(name, self._key)

        def current() -> Compiled | None:
            entries = filter(None, map(cache.load, (own, plain)))
            fresh = (x for x in entries if x.interface.tuned == self.digest(x.interface.identities))
            return next(fresh, None)

        if (entry := current()) is None:
            with cache.building(own):
                if (entry := current()) is None:
                    entry = build()
                    cache.store(own if entry.interface.tuned else plain, entry)
        return entry

    def require_room(self) -> None:
        """Fails now, where a search would lose what it finds."""
        if not cache.limit():
            raise ArgumentError("tuned plans live in the cache, but TILEWRIGHT_CACHE_SIZE is 0")
        with self._changing():
            pass

    def keep(self, identity: str, finding: Finding) -> None:
        with self._changing() as table:
            others = [x for x in table.get(identity, ()) if x.shapes != finding.shapes]
            table[identity] = sorted([*others, finding], key=lambda each: each.shapes)

    def forget(self, identities: Iterable[str]) -> int:
        """Gives the number of these kernels that had been tuned."""
        if not (known := self._table.keys() & identities):
            return 0
        with self._changing() as table:
            for identity in known:
                table.pop(identity, None)
        return len(known)

    @contextmanager
    def _changing(self) -> Iterator[_Table]:
        """From what the file holds now, since other processes may be tuning too."""
        with cache.building(self._key):
            yield (table := _read(self._key))
            text = json.dumps(table).encode()
            with files.atomic_writer(_path(self._key)) as stream:
                stream.write(hashlib.sha256(text).hexdigest().encode() + b"\n" + text)
        self._table = table


class Asked:
    """The `Winners` of one compilation, which remember what they were asked for."""

    def __init__(self, tunings: Tunings):
        self._tunings, self.identities = tunings, list[str]()

    def __call__(self, identity: str) -> Sequence[Finding]:
        self.identities.append(identity)
        return self._tunings.winners(identity)

    @property
    def digest(self) -> str:
        return self._tunings.digest(self.identities)


def forget_all() -> None:
    """For every chip and thread count, and from every version of the compiler."""
    try:
        for path in cache.folder().glob("*.tuned"):
            if _FILE.fullmatch(path.name):
                path.unlink(missing_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot remove {error.filename}: {error.strerror}") from None


def _path(key: str) -> str:
    return os.path.join(cache.folder(), f"{key}.tuned")


def _read(key: str) -> _Table:
    """A damaged file counts as none."""
    try:
        with open(_path(key), "rb") as stream:
            checksum, _, text = stream.read().partition(b"\n")
    except OSError:
        return {}
    if checksum != hashlib.sha256(text).hexdigest().encode():
        return {}
    return {
        identity: [Finding(tuple(map(tuple, shapes)), *rest) for shapes, *rest in findings]
        for identity, findings in json.loads(text).items()
    }
