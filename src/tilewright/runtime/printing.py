"""What `vector.print` writes. Every target hands its values to this one printer."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from tilewright.ir.dtypes import Array


def write_value(arrays: Sequence[Array], text: str) -> None:
    """Write the value, if there is one, as MLIR's runtime library does; then `text`."""
    sys.stdout.write("".join(map(_text, arrays)) + text)


def _text(array: Array) -> str:
    if array.ndim:
        return f"( {', '.join(_text(np.asarray(row)) for row in array)} )"
    if array.dtype.kind == "c":
        return f"({array.real:g},{array.imag:g})"
    return f"{float(array):g}" if "float" in array.dtype.name else str(int(array))
