"""The first value of a `memref.global`."""

from __future__ import annotations

import numpy as np

from tilewright.errors import RunError
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, array_of
from tilewright.ir.dtypes import Array, dtype_of


def initial_array(module: Operation, name: str) -> Array:
    """A new array. One that is declared `uninitialized` holds zeros."""
    definition = symbols.symbol_table(module)[name]
    type, value = definition.attributes["type"], definition.attributes["initial_value"]
    try:
        array = np.zeros(type.shape, dtype_of(type.element))
    except (MemoryError, ValueError):
        raise definition.error(f"cannot allocate a {type}: out of memory", RunError) from None
    if value is not UNIT:
        array[...] = array_of(value)
    return array
