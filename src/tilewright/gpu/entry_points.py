"""The functions by which native code drives a device: the CUDA driver's, or ones like them."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping

OF_THE_DRIVER = (
    *("cuCtxPushCurrent", "cuCtxPopCurrent", "cuLaunchKernel", "cuTensorMapEncodeTiled"),
    *("cuMemAllocAsync", "cuMemFreeAsync", "cuMemsetD8Async", "cuMemsetD32Async"),
    *("cuMemcpyDtoHAsync", "cuStreamSynchronize"),
)
# The last is `void (*)(stream)`, after which an allocation that failed is worth another try.
NAMES = (*OF_THE_DRIVER, "reclaim")
WORDS = (*NAMES, "CONTEXT", "LARGEST_SPARE")
VERSION = 12000  # of CUDA, whose signatures these have
INVALID_VALUE, OUT_OF_MEMORY = 1, 2


class EntryPoints:
    """A table of `WORDS` at `address`."""

    def __init__(
        self, functions: Mapping[str, int], context: int, largest_spare: int, are_python: bool
    ):
        """A call reuses its own freed buffers of up to `largest_spare` bytes, unasked.

        If they `are_python`, they are `callbacks`.
        """
        words = *(functions[name] for name in NAMES), context, largest_spare
        self._table = (ctypes.c_uint64 * len(WORDS))(*words)
        self.address, self.are_python = ctypes.addressof(self._table), are_python
