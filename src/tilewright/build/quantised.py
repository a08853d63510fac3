"""Builds the dequantisation of numbers that are packed several to a byte."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.elementwise import Body, Read, loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counter
from tilewright.build.shapes import replaced
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Val
from tilewright.ir import Value


def unpack(
    e: Emitter, packed: Value, bits: int, axis: int, others: Sequence[Read], body: Body
) -> Value:
    """A tensor with a new `axis`, which counts the numbers of a byte from its lowest bits on.

    `body` gets one number, as an unsigned byte, and an element of each of the `others`. A loop of
    its own picks the number, so every map is a projection and a product can take the op in.
    """
    sizes = sizes_of(e, packed)
    sizes.insert(axis, 8 // bits)

    def element(byte: Val, *rest: Val) -> Val:
        shift = (counter(e, axis) * bits).to(byte.type)
        return body(byte >> shift & (1 << bits) - 1, *rest)

    return mapped(e, [(packed, replaced(loops(len(sizes)), axis)), *others], sizes, element)
