"""What the functions of mlir-runner's libraries do. Every target hands its operands to these."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tilewright.dialects.runner import LibraryFunction
from tilewright.ir import types as t
from tilewright.ir.dtypes import Array, as_bits, dtype_of
from tilewright.runtime.printing import number_text, write

_MARKS = {"printOpen": "( ", "printClose": " )", "printComma": ", ", "printNewline": "\n"}
_TOLERANCES = {"float32": 1e-6, "float64": 1e-12}  # relative; other types must be equal
_MOST_SHOWN = 10  # of the elements that differ


@dataclass(frozen=True)
class _View:
    """A memref. `elements` may be a copy, so the rest says where they lie."""

    elements: Array
    address: int
    offset: int
    strides: list[int]

    def __str__(self) -> str:
        return (
            f"base@ = {self.address:#x} rank = {self.elements.ndim} offset = {self.offset} "
            f"sizes = {list(self.elements.shape)} strides = {self.strides}"
        )


def call_library(name: str, operands: Sequence[Array]) -> list[Array]:
    """`operands` are those of a `tilewright.library_call`. Gives its results."""
    function = LibraryFunction.named(name)
    assert function is not None
    match function.family:
        case "printMemref" | "printMemrefShape":
            (view,) = _views(function, iter(operands))
            is_ranked = isinstance(function.type.inputs[0], t.MemRefType)
            data = f" data = \n{_data(view.elements)}" if function.family == "printMemref" else ""
            write(f"{'' if is_ranked else 'Unranked '}Memref {view}{data}\n")
        case "verifyMemRef":
            return [np.array(_differences(*_views(function, iter(operands))), np.int64)]
        case "rtclock":
            return [np.array(time.time())]
        case "nanoTime":
            return [np.array(time.time_ns(), np.int64)]
        case "printFlops":
            sys.stderr.write(f"{float(operands[0]) / 1e9:f} GFLOPS\n")
        case "printI64" | "printU64":
            write(number_text(operands[0].view(np.int64 if name == "printI64" else np.uint64)))
        case _:
            write(_MARKS.get(name) or number_text(operands[0]))
    return []


def _views(function: LibraryFunction, operands: Iterator[Array]) -> Iterator[_View]:
    element = t.element_of(function.type.inputs[0])
    dtype = np.uint64 if element == t.INDEX else dtype_of(element)
    for array in operands:
        address, offset, *strides = map(int, islice(operands, 2 + array.ndim))
        yield _View(array.view(dtype), address, offset, strides)


def _element(x: Array) -> str:
    """C++ prints an 8-bit integer as a character."""
    return x.tobytes().decode("ascii", "surrogateescape") if x.itemsize == 1 else number_text(x)


def _data(array: Array) -> str:
    return _rows(array, 1) if array.ndim else f"[{_element(array)}]"


def _rows(array: Array, depth: int) -> str:
    if array.ndim == 1:
        return f"[{(', ' + ' ' * depth).join(map(_element, array))}]"
    separator = ", \n" + " " * depth
    return f"[{separator.join(_rows(row, depth + 1) for row in array)}]"


def _differences(actual: _View, expected: _View) -> int:
    """How many elements differ, or -1 if the shapes or the layouts do."""
    a, e = actual.elements, expected.elements
    layouts = [(view.elements.shape, view.offset, view.strides) for view in (actual, expected)]
    if layouts[0] != layouts[1]:
        sys.stderr.write(f"{actual}{expected}")
        return -1
    with np.errstate(all="ignore"):
        if tolerance := _TOLERANCES.get(a.dtype.name):
            agree = np.isfinite(a) & np.isfinite(e) & (abs(a - e) <= tolerance * abs(e))
        else:
            agree = a == e if a.dtype.kind == "c" else as_bits(a) == as_bits(e)
    wrong = np.argwhere(~agree)
    for index in map(tuple, wrong[:_MOST_SHOWN]):
        offset = actual.offset + sum(i * stride for i, stride in zip(index, actual.strides))
        sys.stderr.write(f"{_element(a[index])} != {_element(e[index])} offset = {offset}\n")
    return len(wrong)
