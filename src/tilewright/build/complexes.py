"""Takes complex numbers apart and joins them, as scalars or in a kernel's vectors."""

from __future__ import annotations

from tilewright.build.values import Val
from tilewright.dialects.complex import part_of
from tilewright.ir.types import ComplexType, VectorType

PARTS = ("complex.re", "complex.im")


def flattened(z: Val) -> Val:
    """A vector of complex numbers as twice as many floats, in their order in memory."""
    return z.e.make("vector.bitcast", [z], VectorType((2 * (z.lanes or 0),), part_of(z.element)))


def paired(x: Val) -> Val:
    """The reverse of `flattened`."""
    type = VectorType(((x.lanes or 0) // 2,), ComplexType(x.element))
    return x.e.make("vector.bitcast", [x], type)


def interleaved(a: Val, b: Val) -> Val:
    lanes = a.lanes or 0
    return a.e.shuffle(a, b, [lane + side for lane in range(lanes) for side in (0, lanes)])


def part(z: Val, name: str) -> Val:
    """`name` is one of `PARTS`."""
    if not z.lanes:
        return z.e.make(name, [z], part_of(z.type))
    both = flattened(z)
    return z.e.shuffle(both, both, range(PARTS.index(name), 2 * z.lanes, 2))


def joined(real: Val, imaginary: Val) -> Val:
    if not real.lanes:
        return real.e.make("complex.create", [real, imaginary], ComplexType(real.type))
    return paired(interleaved(real, imaginary))
