"""The machine's limits, measured in a process of their own, as each engine's times are."""

import numpy as np

from comparison.worker import Settings, time_slice
from tilewright.backends.cpu.chips import runnable_chip
from tilewright.backends.cpu.limits import Probes
from tilewright.backends.limits import Limits
from tilewright.compiler.program import compile_module
from tilewright.ir.dtypes import dtype_of

_TIMED_BYTES = 16 << 20  # reading less is over too soon for the probe's Python threads


def _holds(narrow: np.dtype, dtype: np.dtype) -> bool:
    """Bytes can be widened for a dot product of 16-bit integers."""
    return narrow == dtype or (narrow.kind == "i" and np.can_cast(dtype, narrow))


class Machine:
    """The requests that the measuring process serves."""

    def __init__(self, settings: Settings):
        self.settings = settings
        self.probes = Probes(compile_module, settings.chip, settings.threads, time_slice)

    def limits(self) -> Limits:
        return self.probes.limits()

    def prepare(self, flops: float, dtype: np.dtype, size: int) -> None:
        """A row has products of `dtype`, and must read or write `size` bytes."""
        chip, threads = self.settings.chip, self.settings.threads
        dots = runnable_chip(chip).dot_products
        usable = (dot for dot in dots if _holds(dtype_of(dot.narrow), dtype))
        group = max((dot.group for dot in usable), default=1)
        self.work, self.size = flops / group, size if size >= _TIMED_BYTES else 0
        self.sized = Probes(compile_module, chip, threads, time_slice, max(size, _TIMED_BYTES))

    def floor(self) -> float:
        """The seconds for the row's multiply-adds alone, or for reading its bytes if that is more.

        A dot-product instruction is taken to issue as often as a multiply-add does.
        """
        limits = self.sized.limits()
        return 1e-9 * max(self.work / limits.gflops, self.size / limits.read_gb_per_second)
