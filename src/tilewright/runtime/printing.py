"""What a program prints. Every target hands its values to this one printer."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

import numpy as np

from tilewright.ir.dtypes import Array


def write(text: str) -> None:
    """Bytes that are no UTF-8 are surrogates in `text`, and go out as they are."""
    try:
        sys.stdout.write(text)
    except UnicodeEncodeError:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode("utf-8", "surrogateescape"))


def write_value(arrays: Sequence[Array], text: str) -> None:
    """Write the value, if there is one, as `vector.print` does; then `text`."""
    write("".join(map(_text, arrays)) + text)


def _text(array: Array) -> str:
    if array.ndim:
        return f"( {', '.join(_text(np.asarray(row)) for row in array)} )"
    return number_text(array)


def number_text(number: Array) -> str:
    """As C's `%g` or `%d`, and a complex number as C++ prints it."""
    if number.dtype.kind == "c":
        return f"({number_text(number.real)},{number_text(number.imag)})"
    if "float" not in number.dtype.name:
        return str(int(number))
    return "-nan" if math.isnan(x := float(number)) and math.copysign(1, x) < 0 else f"{x:g}"
