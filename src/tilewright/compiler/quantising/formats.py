"""The narrow formats: which one a matrix gets, and the op that gives its values back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.build import shapes
from tilewright.build.elementwise import convert, loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.quantised import unpack
from tilewright.build.values import Val
from tilewright.compiler.quantising import encoding
from tilewright.compiler.quantising.encoding import GROUP, Axes, Meter, Parts, grouped_axis
from tilewright.compiler.quantising.roles import Role
from tilewright.errors import ArgumentError
from tilewright.ir import Value
from tilewright.ir.dtypes import Array
from tilewright.ir.types import BF16, F32, I8, ShapedType, Type

_LEAST = 2.0**-110  # for a matrix's largest value: below it the scales would be subnormal


class Unsuited(Exception):
    """Says why a matrix is left as it is."""


@dataclass(frozen=True)
class Format:
    name: str
    elements: tuple[Type, ...]  # of its parts
    encode: Callable[[Array, Axes, Meter], Parts]
    dequantise: Callable[[Emitter, Sequence[Value], ShapedType, Axes], Value]


@dataclass(frozen=True)
class Converted:
    format: Format
    parts: Parts
    meter: Meter
    note: str  # why the format is not the one that was asked for


def _dequantise_bf16(e: Emitter, parts: Sequence[Value], type: ShapedType, depth: Axes) -> Value:
    return convert(e, parts[0], type.element)


def _dequantise_int8(e: Emitter, parts: Sequence[Value], type: ShapedType, depth: Axes) -> Value:
    (codes, scales), sizes, at = parts, e.sizes(parts[0]), loops(type.rank)
    channels = [axis for axis in range(type.rank) if axis not in depth]
    scales = shapes.regroup(e, scales, [sizes[axis] for axis in channels])
    reads = [(codes, at), (scales, [at[axis] for axis in channels])]
    return mapped(e, reads, sizes, lambda code, scale: (code.to(F32) * scale).to(type.element))


def _dequantise_int4(e: Emitter, parts: Sequence[Value], type: ShapedType, depth: Axes) -> Value:
    (codes, scales), axis = parts, grouped_axis(type.shape, depth)
    assert axis is not None
    at, alone = loops(type.rank + 2), [[n] for n in range(type.rank + 2)]
    scales = shapes.collapse(e, scales, [*alone[:axis], [axis, axis + 1], *alone[axis + 2 : -1]])

    def body(code: Val, scale: Val) -> Val:
        return ((code.to(F32, unsigned=True) - 8) * scale.to(F32)).to(type.element)

    values = unpack(e, codes, 4, axis + 2, [(scales, [*at[: axis + 1], *at[axis + 3 :]])], body)
    return shapes.collapse(e, values, [*alone[:axis], range(axis, axis + 3), *alone[axis + 3 :]])


FORMATS = {
    format.name: format
    for format in (
        Format("bf16", (BF16,), encoding.to_bf16, _dequantise_bf16),
        Format("int8", (I8, F32), encoding.to_int8, _dequantise_int8),
        Format("int4", (I8, BF16), encoding.to_int4, _dequantise_int4),
    )
}


def require_known(weights: object) -> None:
    if not isinstance(weights, str) or weights not in FORMATS:
        names = ", ".join(map(repr, FORMATS))
        raise ArgumentError(f"weights must be {names} or None, not {weights!r}")


def encoded(weights: str, array: Array, role: Role) -> Converted:
    """Raises `Unsuited` if no format can hold the values, or would take fewer bytes."""
    if weights == "bf16" and array.itemsize == 2:
        raise Unsuited("bf16 would make it no smaller")
    if not math.isfinite(peak := encoding.peak_of(array)):
        raise Unsuited("it has a NaN or an infinity")
    if peak > encoding.MOST or 0 < peak < _LEAST:
        raise Unsuited(f"its values are too {'large' if peak > 1 else 'small'} for {weights}")
    note = _against_int4(array, role) if weights == "int4" else ""
    format = FORMATS["int8" if note else weights]
    parts = format.encode(array, role.depth, meter := Meter(peak))
    if sum(part.nbytes for part in parts.values()) >= array.nbytes:
        raise Unsuited(f"{format.name} would make it no smaller")
    return Converted(format, parts, meter, note)


def _against_int4(array: Array, role: Role) -> str:
    if role.is_tied:
        return "it is a tied embedding, whose error goes straight into the logits"
    if (axis := grouped_axis(array.shape, role.depth)) is None:
        return f"its depth is no multiple of {GROUP}"
    if encoding.int4_drowns_a_column(array, axis):
        return "int4's error would drown a nearly constant column"
    return ""
