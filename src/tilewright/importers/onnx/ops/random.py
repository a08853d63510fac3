"""Random numbers, each a hash of its place, its node, the trip of its loop and the model's call.

So each call draws new numbers, and each newly compiled model draws the same series of them.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial

from tilewright.build.strided import Strided
from tilewright.build.values import Val, dot
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import FLOAT, DType
from tilewright.importers.onnx.sizes import Size
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor
from tilewright.ir.types import I64

Draw = Callable[[], Val]
"""Each call gives another number from 0 up to 1."""


def _hashed(key: Val, number: Val | int) -> Val:
    """That output of the generator SplitMix64, seeded with `key`."""

    def signed(bits: int) -> int:
        return bits - 2**64

    x = key + (key.e.like(number, I64).to(I64) + 1) * signed(0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * signed(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * signed(0x94D049BB133111EB)
    return x ^ x >> 31


def _uniform(draw: Draw, low: float, high: float) -> Val:
    return draw() * (high - low) + low


def _normal(draw: Draw, mean: float, scale: float) -> Val:
    """The transform of Box and Muller."""
    radius = ((1.0 - draw()).math("log") * -2.0).math("sqrt")
    return radius * (draw() * math.tau).math("cos") * scale + mean


def _random(
    distribution: Callable[..., Val],
    n: Node,
    like: Tensor | None = None,
    shape: Sequence[Size] = (),
    dtype: int = 0,
    seed: float | None = None,
    **settings: float,
) -> Tensor:
    result: DType = numbers.dtype_of_code(dtype) if dtype else like.dtype if like else FLOAT
    shape, real = like.shape if like else shape, numbers.element(numbers.working(result))
    bits, strides = numbers.precision(result), Strided.row_major(n.sizes(shape))
    key = n.e.const(zlib.crc32(repr(seed).encode()), I64)
    key = _hashed(key, n.scope.new_number())
    for number in (n.calls(), *n.scope.trips):
        key = _hashed(key, number)

    def element(*at: Val) -> Val:
        own, count = _hashed(key, dot(at, strides)), itertools.count()
        return distribution(
            lambda: (_hashed(own, next(count)) >> 64 - bits).to(real) * 2.0**-bits, **settings
        )

    return n.tabulate(shape, result, element)


lowers("RandomUniform RandomUniformLike")(partial(_random, _uniform))
lowers("RandomNormal RandomNormalLike")(partial(_random, _normal))


@lowers("Bernoulli")
def _bernoulli(n: Node, chance: Tensor, dtype: int = 0, seed: float | None = None) -> Tensor:
    wide = n.widened(chance)
    is_hit = n.op("Less", _random(_uniform, n, wide, seed=seed, low=0.0, high=1.0), wide)
    return n.cast(is_hit, numbers.dtype_of_code(dtype) if dtype else chance.dtype)
