"""The llvm dialect, as far as device code uses it."""

from tilewright.dialects.llvm import functions, instructions, intrinsics, memory, types  # noqa: F401
