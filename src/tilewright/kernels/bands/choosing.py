"""Where a chain of layers gains by running in bands, and how high those are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilewright.dialects.structured import is_array
from tilewright.ir import Operation, Value
from tilewright.ir.dtypes import byte_size
from tilewright.kernels.bands.layers import Bands, Layer

_HIDDEN = 0.25  # of a kernel's arithmetic; shorter waits for memory are taken to hide behind it
_MOST_LAYERS = 12


@dataclass(frozen=True)
class Caches:
    """A backend's facts. Costs are in cycles of one core."""

    size: int  # bytes that a kernel can count on finding in a cache
    near: float  # to move a byte that is there
    far: float  # and one that is not
    trip: float  # for a trip of a kernel's body
    launch: float

    def overflow(self, group: Operation) -> bool:
        used = (v for v in group.captures() if is_array(v) and not v.made_by("tensor.empty"))
        return _bytes([*used, *group.results]) > self.size


def chosen(chain: Sequence[Layer], caches: Caches) -> list[Bands]:
    """The stretches of the chain that gain most in all."""
    best: list[tuple[float, list[Bands]]] = [(0, [])]  # for each number of first layers
    for stop in range(1, len(chain) + 1):
        options = [best[-1]]
        for start in range(max(stop - _MOST_LAYERS, 0), stop - 1):
            if bands := _fitting(chain[start:stop], caches):
                gain, earlier = best[start]
                options.append((gain + _gain(bands, caches), [*earlier, bands]))
        best.append(max(options, key=lambda option: option[0]))
    return best[-1][1]


def _bytes(tensors: Iterable[Value]) -> int:
    return sum((x.shaped.count or 0) * byte_size(x.shaped.element) for x in tensors)


def _arrays(layer: Layer) -> set[Value]:
    """Those that are cut."""
    read = (x.value for x in layer.reads if not x.value.made_by("tensor.empty"))
    return {*read, *layer.op.results}


def _fitting(layers: Sequence[Layer], caches: Caches) -> Bands | None:
    """Bands that fill half of the cache, and are all of one height if that costs little."""
    size, rows = max(_bytes(_arrays(layer)) for layer in layers), layers[-1].rows
    if not caches.size < size <= caches.size * rows:
        return None
    most = max(caches.size * rows // (2 * size), 1)
    even = (height for height in range(most, most * 2 // 3, -1) if rows % height == 0)
    return Bands(layers, next(even, most))


def _gain(bands: Bands, caches: Caches) -> float:
    last = bands.count - 1
    outermost = (bands.rows(number) for number in {0, 1, last - 1, last})
    if (usual := bands.rows(last // 2)) is None or not all(outermost):
        return 0
    passed = {v for layer in bands.layers for v in layer.op.results}.difference(bands.kept)
    gain = -2 * caches.far * _bytes(bands.kept)
    for layer, rows in usual.items():
        arrays, arithmetic = _arrays(layer), layer.trips * caches.trip
        if _bytes(arrays) > caches.size:
            saved = _bytes(arrays & passed) * (caches.far - caches.near)
            gain += max(saved - _HIDDEN * arithmetic, 0)
        share = bands.height / bands.layers[-1].rows
        gain -= arithmetic * last * max(len(rows) / layer.rows - share, 0)
        gain -= last * (caches.launch + _bytes(layer.shared) * caches.near)
    return gain
