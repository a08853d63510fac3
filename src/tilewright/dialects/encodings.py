"""Encodings: how a tensor's elements lie in memory, where that is not row-major order.

An encoding is part of the type, and changes neither the shape nor the meaning. MLIR's memrefs have
no place for one, so they carry it as their memory space.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tilewright.ir.attributes import DialectAttr
from tilewright.ir.dtypes import Array, byte_size
from tilewright.ir.types import MemRefType, ShapedType, TensorType, Type

NIBBLES = 8  # in a word


@dataclass(frozen=True)
class Panels(DialectAttr):
    """A matrix of `depth` by `columns`, which are each some axes, cut into panels of columns.

    The panels lie one after another, each in row-major order. The last is filled up with zeros.
    With `nibbles`, the elements have 4 bits, and each eight along the depth are one 32-bit word
    that has the first in its lowest bits. The depth is then a whole number of words.
    """

    width: int = 1
    depth: tuple[int, ...] = ()
    columns: tuple[int, ...] = ()
    nibbles: bool = False

    @staticmethod
    def of(
        width: int, depth: tuple[int, ...], columns: tuple[int, ...], nibbles: bool = False
    ) -> Panels:
        body = f"width = {width}, depth = {list(depth)}, columns = {list(columns)}"
        body += ", nibbles" if nibbles else ""
        return Panels("tilewright.panels", body, None, width, depth, columns, nibbles)

    @property
    def order(self) -> tuple[int, ...] | None:
        """Panels of one column are just the axes in another order, the last fastest."""
        return self.columns + self.depth if self.width == 1 else None

    @property
    def moves_nothing(self) -> bool:
        return not self.nibbles and self.order == tuple(sorted(self.columns + self.depth))

    def encoded(self, array: Array) -> Array:
        """The memory of a tensor with these elements."""
        rows = math.prod(array.shape[axis] for axis in self.depth)
        matrix = array.transpose(self.depth + self.columns).reshape(rows, -1)
        panels = np.zeros((-(-matrix.shape[1] // self.width), rows, self.width), array.dtype)
        for number, panel in enumerate(panels):
            part = matrix[:, number * self.width : (number + 1) * self.width]
            panel[:, : part.shape[1]] = part
        if not self.nibbles:
            return panels
        words = (panels.view(np.uint8) & 15).reshape(len(panels), -1, NIBBLES, self.width)
        pairs = words[:, :, ::2] | words[:, :, 1::2] << 4
        return np.ascontiguousarray(pairs.swapaxes(2, 3)).view("<i4")[..., 0]


def bytes_of(type: ShapedType, count: int) -> int:
    """That so many elements of an array take."""
    encoding = encoding_of(type)
    return count // 2 if encoding and encoding.nibbles else count * byte_size(type.element)


def encoding_of(type: Type) -> Panels | None:
    """An encoding of any other dialect says nothing about our memory."""
    if isinstance(type, TensorType | MemRefType):
        found = type.encoding if isinstance(type, TensorType) else type.memory_space
        return found if isinstance(found, Panels) else None
    return None
