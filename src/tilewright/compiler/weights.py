"""Binding: giving a function's code its parameters, and all that is derived from them.

What is derived is computed once, by code that is compiled for the host, and is then kept in the
cache under a hash of the step's text and of the bytes of its inputs.
"""

from __future__ import annotations

import hashlib
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from tilewright.backends import backend_for
from tilewright.backends.base import Options
from tilewright.compiler.helpers import shared_out
from tilewright.compiler.snapshot import Snapshot
from tilewright.dialects.parameters import Box, NamedParameter
from tilewright.errors import Place, RunError
from tilewright.ir.dtypes import Array, byte_pieces, dtype_named, stand_in
from tilewright.llvm.interface import Derived, Interface, Named
from tilewright.runtime.parameters.matching import Beside, Given, Use, offered, real_paths
from tilewright.runtime.parameters.offers import Name, Offer

if TYPE_CHECKING:
    from tilewright.compiler.mapped import Entry, Pieces

CompileStep = Callable[[str, Options], Callable[..., Array]]
"""Gives the one function of a module's text."""

_PAGE = 4096  # bytes

_Compiled = Callable[[str], Callable[..., Array]]


class Part(NamedTuple):
    """What a rank reads of a parameter: a box, or all of it."""

    scope: str
    key: str
    box: Box | None

    def of(self, offers: Mapping[Name, Offer]) -> Offer:
        whole = offers[self.scope, self.key]
        return whole.part(*zip(*self.box)) if self.box else whole


class Weights:
    """One program's. Its functions share the arrays that they have in common."""

    def __init__(
        self,
        uses: Sequence[Use],
        given: Given,
        beside: Beside | None,
        compile: CompileStep,
        chip: str | None = None,
        parts: Callable[[], Mapping[Name, Part]] | None = None,
    ):
        """The steps are compiled for `chip`. A rank reads only its `parts`."""
        with offered(uses, given, beside) as offers:
            if parts and offers:
                offers = {name: part.of(offers) for name, part in parts().items()}
            self.snapshot = Snapshot(offers)
        self.files = real_paths(given, beside)
        self._compile = compile
        # No sum may depend on the number of threads or on tuning, since the cache keeps it.
        self._options = Options("cpu", chip, threads=1, follows_tuning=False)
        self._arrays: dict[Named | str, Array] = {}  # a derived one by its key

    def parameter(self, parameter: NamedParameter) -> Array:
        """Its value, read-only."""
        return self._typed(Named.of(parameter))

    def bound(self, interface: Interface) -> Interface:
        """The same, with a read-only array in place of each weight. Its dtype is a `stand_in`."""
        keys = [self._key(x) if isinstance(x, Derived) else None for x in interface.globals]
        triples = zip(keys, interface.globals, interface.global_places, strict=True)
        if missing := {k: (x, place) for k, x, place in triples if k and k not in self._arrays}:
            self._derive(missing)
        table = [
            self._arrays[key] if key else self._named(x) if isinstance(x, Named) else x
            for key, x in zip(keys, interface.globals)
        ]
        return replace(interface, globals=table)

    def _typed(self, weight: Named) -> Array:
        return self._named(weight).view(dtype_named(weight.dtype))

    def _named(self, weight: Named) -> Array:
        if weight not in self._arrays:
            whole = self.snapshot.octets[weight.scope, weight.key]
            self._arrays[weight] = _viewed(whole[weight.offset :][: _size(weight)], weight)
        return self._arrays[weight]

    def _key(self, weight: Named | Derived | Array) -> str:
        digest = hashlib.sha256()
        if isinstance(weight, Named):
            digest.update(self.snapshot.digests[weight.scope, weight.key] + b"%d" % weight.offset)
        elif isinstance(weight, Derived):
            digest.update(repr((weight.text, *map(self._key, weight.inputs))).encode())
        else:
            for piece in byte_pieces(weight):
                digest.update(piece)
        return f"{type(weight).__name__} {digest.hexdigest()}"

    def _derive(self, weights: Mapping[str, tuple[Derived, Place | None]]) -> None:
        """They make one entry of the cache, whose last array has a checksum of the others."""
        from tilewright.compiler import mapped
        from tilewright.compiler.cache import key as cache_key

        key = cache_key("derived", backend_for(self._options).key, *weights)
        compiled = cache(lambda text: self._compile(text, self._options))

        def pieces(weight: Derived, place: Place | None, crcs: list[int]) -> Iterator[memoryview]:
            try:
                for part in self._parts(weight, compiled):
                    self.snapshot.rest()
                    crcs.append(_crc(data := part.reshape(-1).view(np.uint8)))
                    yield data.data
            except RunError as error:
                raise RunError(error.message, place) from None

        def checksum(crcs: list[int]) -> bytes:
            return zlib.crc32(repr((key, crcs)).encode()).to_bytes(4, "little")

        def contents() -> Iterator[Pieces]:
            crcs: list[int] = []
            yield from (pieces(weight, place, crcs) for weight, place in weights.values())
            yield [checksum(crcs)]

        def is_right(entry: Entry, stream: IO[bytes]) -> bool:
            each = zip(weights.values(), entry.arrays)
            parts = [part for (weight, _), data in each for part in _in_parts(data, weight)]
            crcs = shared_out(_crc, parts, list(map(len, parts)))
            return entry.arrays[-1].tobytes() == checksum(crcs)

        sizes = [*(_size(weight) for weight, _ in weights.values()), 4]
        entry = mapped.obtain(key, sizes, contents, is_right)
        for (name, (weight, _)), data in zip(weights.items(), entry.arrays):
            self._arrays[name] = _viewed(data, weight)

    def _parts(self, weight: Derived, compiled: _Compiled) -> Iterator[Array]:
        """Each overwrites the one before."""
        inputs = [self._input(each, compiled) for each in weight.inputs]
        shape = [weight.part, *weight.shape[1:]] if weight.part else weight.shape
        try:  # the runtime would keep a result of its own for later calls, which never come
            result = np.empty(shape, dtype_named(weight.dtype))
        except MemoryError:
            raise RunError(f"cannot allocate a weight of shape {shape}: out of memory") from None
        step = partial(compiled(weight.text), *inputs, out=result)
        if weight.part:
            rows = weight.shape[0]
            yield from (step(first)[: rows - first] for first in range(0, rows, weight.part))
        else:
            yield step()

    def _input(self, weight: Named | Derived | Array, compiled: _Compiled) -> Array:
        if isinstance(weight, Derived):
            (whole,) = self._parts(weight, compiled)  # only packing, which comes last, has several
            return whole
        return self._typed(weight) if isinstance(weight, Named) else weight


def _in_parts(data: Array, weight: Derived) -> list[Array]:
    """Its bytes, cut as its step gives them."""
    if not weight.part:
        return [data]
    rows = data.reshape(weight.shape[0], -1)
    return [rows[n : n + weight.part].reshape(-1) for n in range(0, len(rows), weight.part)]


def _crc(data: Array) -> int:
    """Of the sum of each page's words, which is several times quicker than one of every byte."""
    pages, rest = np.split(data, [len(data) // _PAGE * _PAGE])
    sums = pages.view(np.uint64).reshape(-1, _PAGE // 8).sum(1)
    return zlib.crc32(rest.data, zlib.crc32(sums.data))


def _size(weight: Named | Derived) -> int:
    return math.prod(weight.shape) * stand_in(weight.dtype).itemsize


def _viewed(data: Array, weight: Named | Derived) -> Array:
    return data.view(stand_in(weight.dtype)).reshape(weight.shape)
