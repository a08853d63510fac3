"""Moving the lanes of vectors, each taken as one row-major run whatever its rank."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DenseElements
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.types import Type, VectorType, shape_of
from tilewright.transforms.emitter import Emitter, Val

Flattening = Callable[[Emitter, Operation, Val | None], Sequence[Val] | None]
"""Also gets the mask of the `vector.mask` around the op. None leaves the op as it is."""

FLATTENINGS: dict[str, Flattening] = {}


def on(*names: str) -> Callable[[Flattening], Flattening]:
    def add(flattening: Flattening) -> Flattening:
        FLATTENINGS.update(dict.fromkeys(names, flattening))
        return flattening

    return add


def shape(value: Value) -> tuple[int, ...]:
    return tuple(size or 0 for size in shape_of(value.type))


def numbered(sizes: Sequence[int]) -> Array:
    """The number of each lane, in its place. NumPy's indexing then says where lanes go."""
    return np.arange(math.prod(sizes)).reshape(sizes)


def take(source: Val, numbers: Any, second: Val | None = None) -> Val:
    """The lanes with these numbers. Those of `second` are numbered after the source's."""
    order = np.ravel(numbers).tolist()
    if order == list(range(source.lanes or 0)):
        return source
    return source.e.shuffle(source, source if second is None else second, order)


def joined(parts: Sequence[Val]) -> Val:
    if len(parts) == 1:
        return parts[0]
    first, second = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return take(first, range((first.lanes or 0) + (second.lanes or 0)), second)


def constant(e: Emitter, numbers: Any, element: Type) -> Val:
    data = np.ravel(numbers).astype(dtype_of(element))
    type = VectorType(data.shape, element)
    return e.make("arith.constant", [], type, value=DenseElements(type, data))


def as_lanes(value: Val) -> Val:
    """A scalar as a vector of one lane."""
    return value.e.splat(value, 1)


def like(value: Val, type: Type) -> Val:
    """The only lane of a vector, where `type` is a scalar's."""
    return value if isinstance(type, VectorType) else value.e.lane(value, 0)


def both(a: Val | None, b: Val | None) -> Val | None:
    """Two masks as one. None stands for all lanes."""
    return b if a is None else a if b is None else a & b
