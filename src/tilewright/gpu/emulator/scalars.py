"""PTX's types, and the NumPy types that hold them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

WARP = 32


@dataclass(frozen=True, eq=False)
class Scalar:
    """A type. One that packs two numbers in a register, such as f16x2, has a `count` of 2."""

    name: str
    dtype: np.dtype[Any]
    count: int = 1

    @cached_property
    def size(self) -> int:
        return self.dtype.itemsize * self.count

    @cached_property
    def bits(self) -> int:
        return 8 * self.size

    @cached_property
    def is_float(self) -> bool:
        return self.name.startswith(("f", "bf", "tf", "e"))

    @cached_property
    def signed(self) -> bool:
        return self.name[0] == "s"

    @cached_property
    def raw(self) -> Scalar:
        """The untyped bits of the same width."""
        return self if self.name == "pred" else TYPES[f"b{self.bits}"]

    @cached_property
    def doubled(self) -> Scalar:
        return TYPES[f"{self.name[0]}{2 * self.bits}"]


_SINGLE: dict[str, Any] = {
    **{f"{kind}{8 * size}": f"u{size}" for kind in "bu" for size in (1, 2, 4, 8)},
    **{f"s{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    "b128": "V16",
    "pred": np.bool_,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
TYPES = {name: Scalar(name, np.dtype(dtype)) for name, dtype in _SINGLE.items()}
TYPES |= {
    f"{name}x2": Scalar(f"{name}x2", TYPES[name].dtype, 2)
    for name in ("f16", "bf16", "f32", "e4m3", "e5m2", "s16", "u16")
}
PRED, U32, S32, U64, F32, F64 = (TYPES[n] for n in ("pred", "u32", "s32", "u64", "f32", "f64"))


def opaque(size: int) -> np.dtype[Any]:
    """The type that moves `size` bytes as one element."""
    return np.dtype(f"u{size}" if size <= 8 else f"V{size}")


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
