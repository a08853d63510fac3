"""Reads `!quant.uniform<i8:f32, scale:zero_point>`, which the parser keeps as text."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from tilewright.errors import UnsupportedError
from tilewright.ir.types import FLOAT_TYPES, FloatType, IntegerType, OpaqueType, Type

_INTEGER = r"-?[0-9]{1,10}"
_PAIR = rf"([0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?)(?::({_INTEGER}))?"
_TYPE = re.compile(
    rf"quant\.uniform<(?P<sign>[iu])i?(?P<width>2|4|8|16|32)"
    rf"(?:<(?P<least>{_INTEGER}):(?P<most>{_INTEGER})>)?:(?P<expressed>\w+)(?::(?P<axis>[0-9]{{1,4}}))?,"
    rf"(?P<pairs>{_PAIR}|\{{{_PAIR}(?:,{_PAIR})*\}})>"
)


@dataclass(frozen=True)
class Quantization:
    """An integer stands for `(integer - zero_point) * scale`."""

    storage: IntegerType
    least: int
    most: int
    expressed: FloatType
    axis: int | None  # along which the scales and the zero points vary
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]


@lru_cache(maxsize=256)
def quantization(element: Type) -> Quantization:
    assert isinstance(element, OpaqueType)
    match = _TYPE.fullmatch("".join(element.text.split()))
    if not match or match["expressed"] not in FLOAT_TYPES:
        raise UnsupportedError(f"the type {element} is not supported")
    width, pairs = int(match["width"]), re.findall(_PAIR, match["pairs"])
    least = 0 if match["sign"] == "u" else -(2 ** (width - 1))
    return Quantization(
        IntegerType(width, "u" if match["sign"] == "u" else ""),
        int(match["least"] or least),
        int(match["most"] or least + 2**width - 1),
        FLOAT_TYPES[match["expressed"]],
        int(match["axis"]) if match["axis"] else None,
        tuple(float(scale) for scale, _ in pairs),
        tuple(int(zero or 0) for _, zero in pairs),
    )
