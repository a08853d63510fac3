"""The program that makes a row-major copy of a strided array on the device."""

from __future__ import annotations

from tilewright.build.emitter import Emitter
from tilewright.build.modules import module_of
from tilewright.ir import Block, Operation
from tilewright.ir.attributes import DYNAMIC, DenseArray
from tilewright.ir.types import INDEX, IntegerType, MemRefType, StridedLayout


def gather_module(rank: int, word: int) -> Operation:
    """@gather takes a flat array, one of the shape to give, an offset and `rank` strides.

    Elements have `word` bytes.
    """
    element, unknown = IntegerType(8 * word), (None,) * rank
    dense = MemRefType(unknown, element)
    e = Emitter(body := Block([MemRefType((None,), element), dense, *[INDEX] * (1 + rank)]))
    flat, like, offset, *strides = body.arguments
    sizes = e.sizes(like)
    view = e.value(
        "memref.reinterpret_cast",
        [flat, [offset], e.values(sizes), strides],
        MemRefType(unknown, element, StridedLayout(unknown, None)),
        static_offsets=DenseArray((DYNAMIC,)),
        static_sizes=DenseArray((DYNAMIC,) * rank),
        static_strides=DenseArray((DYNAMIC,) * rank),
    )
    copy = e.allocate(dense, sizes).value
    e.op("memref.copy", [view, copy])
    return module_of("gather", body, [copy])
