"""Borrowing the memory of other libraries' arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array


def to_numpy(value: Any) -> Array:
    return np.from_dlpack(value)
