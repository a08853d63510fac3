"""A program's own copy of its parameters, which nothing that happens later can change.

A large one lies in the cache, where it takes memory only once it is read. A few bytes of each array
find the entry, and then every byte is compared with what the caller gave. That is several times
quicker than a hash, and trusts neither a file's size and dates nor the cache.
"""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import IO, TYPE_CHECKING

import numpy as np

from tilewright.compiler.helpers import shared_out
from tilewright.ir.dtypes import Array, dtype_named
from tilewright.runtime.parameters.offers import Name, Offer

if TYPE_CHECKING:
    from tilewright.compiler.mapped import Entry, Pieces

_LARGE = 1 << 20  # bytes
_DIGEST, _CHECK = 32, 4
_SHARE = 0.45  # of the cache, so that it never displaces what is derived from it, nor the code


class Snapshot:
    def __init__(self, offers: Mapping[Name, Offer]):
        # The small ones lie together, since reading one may map megabytes of its neighbours.
        names = sorted(offers, key=lambda name: (offers[name].like.nbytes, name))
        self._entry: Entry | None = None
        if sum(offer.like.nbytes for offer in offers.values()) < _LARGE:
            data = [np.frombuffer(b"".join(offers[name].pieces()), np.uint8) for name in names]
            digests = b"".join(hashlib.sha256(each.data).digest() for each in data)
        else:
            self._entry = _stored([offers[name] for name in names])
            data, digests = self._entry.arrays, self._entry.arrays[-1].tobytes()
        self.octets: dict[Name, Array] = dict(zip(names, data))  # read-only
        self._types = {name: (offer.dtype, offer.like.shape) for name, offer in offers.items()}
        self.digests = {name: digests[n * _DIGEST :][:_DIGEST] for n, name in enumerate(names)}

    @cached_property
    def arrays(self) -> dict[Name, Array]:
        return {
            name: self.octets[name].view(dtype_named(dtype)).reshape(shape)
            for name, (dtype, shape) in self._types.items()
        }

    def rest(self) -> None:
        """Frees the memory of the arrays, which stay valid."""
        if self._entry:
            self._entry.rest()


def _check(digests: bytes) -> bytes:
    return zlib.crc32(digests, 1).to_bytes(_CHECK, "little")


def _stored(offers: Sequence[Offer]) -> Entry:
    """Its last array has the SHA-256 of each other one, and a checksum of those."""
    from tilewright.compiler import cache, mapped

    def contents() -> Iterator[Pieces]:
        digests: list[bytes] = []
        yield from (_hashed(offer, digests) for offer in offers)
        yield [joined := b"".join(digests), _check(joined)]

    def is_right(entry: Entry, stream: IO[bytes]) -> bool:
        def is_same(number: int) -> bool:
            position = entry.starts[number]
            for piece in offers[number].pieces():  # not through the mapping, which would stay
                if piece != os.pread(stream.fileno(), len(piece), position):
                    return False
                position += len(piece)
            return True

        last = entry.arrays[-1].tobytes()
        is_whole = last[-_CHECK:] == _check(last[:-_CHECK])
        return is_whole and all(shared_out(is_same, range(len(offers)), sizes[:-1]))

    sizes = [*(offer.like.nbytes for offer in offers), len(offers) * _DIGEST + _CHECK]
    key = cache.key("snapshot", repr(sizes), *(offer.sample().hex() for offer in offers))
    return mapped.obtain(key, sizes, contents, is_right, _SHARE)


def _hashed(offer: Offer, digests: list[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for piece in offer.pieces():
        digest.update(piece)
        yield piece
    digests.append(digest.digest())
